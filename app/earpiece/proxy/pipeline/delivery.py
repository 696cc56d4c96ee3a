"""Passes an answer on to the client, and writes down the findings that come with it."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing

from earpiece.errors import (
    GatewayError,
)
from earpiece.proxy.exchange import EVENT_STREAM, Answer, Exchange, FinalBody, Findings


def deliver(exchange: Exchange, answer: Answer) -> Awaitable[FinalBody]:
    """Sends all but the final body. After a stream's first bytes, no fallback can take over."""
    delivery = _deliver(exchange, answer)
    # In a task of its own, each event of a stream resumes fewer coroutines.
    return asyncio.create_task(delivery) if exchange.stream else delivery


async def _deliver(exchange: Exchange, answer: Answer) -> FinalBody:
    client = exchange.client
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, bytes):
                if not client.is_streaming:
                    headers = exchange.reply_headers(exchange.attempt.stream_type)
                    await client.start(200, headers, None)
                await client.send(item)
            elif isinstance(item, Findings):
                exchange.note(item)
            else:
                body = item
    if exchange.attempt.caller.redacted:
        exchange.note(Findings(["redacted:key"]))
    return body


async def send_final_body(exchange: Exchange, body: FinalBody, error: GatewayError | None) -> None:
    if not exchange.client.is_streaming:
        headers = exchange.reply_headers(body.content_type) | (error.headers() if error else {})
        await exchange.client.start(error.status if error else 200, headers, len(body.data))
    elif error and exchange.attempt.stream_type != EVENT_STREAM:
        return  # the server closes the connection, so broken audio is not taken for complete
    await exchange.client.send(body.data, more=False)
