"""Sends chat requests with httpx, any number at once."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import httpx

from earpiece.evaluation.answers import Answer, Body, Failed, Send
from earpiece.evaluation.gateway import GatewayClient, describe_error, error_of

CONNECTION_RETRIES = 3
BUSY_RETRIES = 30
LONGEST_WAIT_SECONDS = 60


@asynccontextmanager
async def http_sender(gateway: GatewayClient) -> AsyncIterator[Send]:
    """Uses one client per request in flight, because httpx's pool is slow when it is large."""
    idle: list[httpx.AsyncClient] = []

    async def send(body: Body) -> Answer:
        if not idle:
            idle.append(await clients.enter_async_context(httpx.AsyncClient(**gateway.options)))
        client = idle.pop()
        try:
            return _read(await _post(client, json.dumps(body).encode()))
        except httpx.HTTPError as error:
            raise Failed(gateway.describe_fault(error), outage=True) from None
        finally:
            idle.append(client)

    async with AsyncExitStack() as clients:
        yield send


async def _post(client: httpx.AsyncClient, content: bytes) -> httpx.Response:
    """Retries a lost connection and a busy gateway. The gateway retries upstream errors."""
    faults = tries = 0
    while True:
        headers = {"content-type": "application/json", "x-stainless-retry-count": str(tries)}
        tries += 1
        try:
            reply = await client.post("/v1/chat/completions", content=content, headers=headers)
        except httpx.TransportError:
            if (faults := faults + 1) > CONNECTION_RETRIES:
                raise
            await asyncio.sleep(0.25 * 2**faults)
            continue
        if (wait := _wait(reply)) is None or tries > BUSY_RETRIES:
            return reply
        await asyncio.sleep(wait)


def _wait(reply: httpx.Response) -> float | None:
    """How long a busy gateway asks us to wait. None if it does not ask for another try."""
    try:
        seconds = float(reply.headers["retry-after"])
    except (KeyError, ValueError):
        return None
    busy = reply.status_code in (429, 503)
    return min(max(0.1, seconds), LONGEST_WAIT_SECONDS) if busy else None


def _read(reply: httpx.Response) -> Answer:
    if not reply.is_success:
        unreachable = error_of(reply).get("code") == "upstream_unreachable"
        outage = unreachable or reply.status_code in (401, 402, 403, 404, 429, 503)
        raise Failed(f"{reply.status_code}: {describe_error(reply)}", outage=outage)
    try:
        return Answer.read(reply.json(), reply.headers)
    except ValueError:
        raise Failed("The reply is not JSON.") from None
