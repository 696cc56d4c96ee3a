"""Answers with the upstream's own reply, byte for byte unless an edit is due."""

import asyncio
from contextlib import closing, suppress

from earpiece.errors import BadReply, GatewayError
from earpiece.proxy.exchange import Client, Exchange, Last
from earpiece.proxy.outputs import Editor
from earpiece.proxy.plan import Plan
from earpiece.proxy.replies import Whole, ask, expected_choices, is_stream, read_whole
from earpiece.upstream.http import Reply
from earpiece.wire.body import dumps
from earpiece.wire.reply.joining import as_events
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.reply.transcripts import transcript_event

_GOODBYE_SECONDS = 0.05


async def relay(exchange: Exchange, plan: Plan, editor: Editor | None) -> Last:
    if not plan.request.stream:
        return _whole(exchange, await ask(exchange, plan), editor)

    async def read(reply: Reply) -> Whole | tuple[Reply, StreamReader, bytes]:
        if not is_stream(reply):
            return await read_whole(exchange, plan, reply)
        exchange.attempt.upstream_headers, exchange.attempt.stats = reply.headers, ReplyStats()
        reader = StreamReader(
            exchange.attempt.stats,
            choices=expected_choices(plan),
            hide_usage=plan.hides_usage,
            read_all=exchange.options.reference is not None,
            edit=editor.edit if editor else None,
        )
        return reply, reader, await _first_events(reply, reader)

    started = await plan.target.upstream.call(await plan.call(), exchange, read)
    if isinstance(started, Whole):
        return await _as_stream(exchange, plan, started, editor)
    reply, reader, first = started
    with closing(reply):
        await exchange.send_events(first)
        # In a task of its own, an event wakes two coroutines and not the whole pipeline's stack.
        await asyncio.create_task(_pass_on(reply, reader, exchange.client))
    held = editor.last_event() if editor else None
    return Last((write_event(held) if held else b"") + reader.closing)


def _whole(exchange: Exchange, whole: Whole, editor: Editor | None) -> Last:
    is_edited = editor and editor.edit(whole.parsed)
    exchange.attempt.stats.add(whole.parsed)
    return Last(dumps(whole.parsed) if is_edited else whole.raw, whole.content_type)


async def _first_events(reply: Reply, reader: StreamReader) -> bytes:
    """Waits for data, so that an error in the first event still gets a status and a retry."""
    events = b""
    while not (reader.started or reader.done):
        events += reader.feed(await reply.next_bytes())
    if not reader.started:
        raise reader.error or BadReply("The upstream's stream held no answer.")
    return events


async def _pass_on(reply: Reply, reader: StreamReader, client: Client) -> None:
    while not reader.done:
        try:
            data = await reply.next_bytes()
        except GatewayError:
            if reader.closing:
                return
            raise
        if events := reader.feed(data):
            await client.send(events)
    if reader.error:
        raise reader.error
    if not reply.is_over:  # a connection is reused only if its reply was read to the end
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await reply.next_bytes()


async def _as_stream(exchange: Exchange, plan: Plan, whole: Whole, editor: Editor | None) -> Last:
    """The client asked for a stream, and the upstream answered in one piece."""
    last = _whole(exchange, whole, editor)
    if plan.rules.is_form:
        text = str(whole.parsed["text"])
        events = [transcript_event(text), whole.parsed | transcript_event(text, is_last=True)]
    elif "choices" in whole.parsed:
        events = as_events(whole.parsed, with_usage=plan.request.wants_usage)
    else:
        return last
    await exchange.send_events(b"".join(map(write_event, events)))
    return Last(DONE)
