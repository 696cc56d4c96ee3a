"""Answers with the upstream's own reply, byte for byte unless a transform edits it."""

import asyncio
from contextlib import closing, suppress
from functools import partial

from earpiece.errors import BadReply, GatewayError
from earpiece.proxy.call import BufferedReply, encode, is_stream, read_buffered
from earpiece.proxy.complete import send_complete
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings, SendNow
from earpiece.proxy.loops.guard import flags_for, flags_of_reply
from earpiece.proxy.plan import Plan
from earpiece.upstream.http import Reply
from earpiece.wire.body import dumps
from earpiece.wire.reply.reasoning import without_reasoning
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader

_DRAIN_SECONDS = 0.05

_OpenStream = tuple[Reply, StreamReader, bytes]  # with the events that have arrived so far


async def relay(exchange: Exchange, plan: Plan) -> Answer:
    caller, transform = exchange.attempt.caller, plan.transform
    started: BufferedReply | _OpenStream
    if plan.request.stream:
        read = partial(open_stream, plan, read_all=exchange.needs_text)
        started = await plan.target.upstream.call(await encode(plan), caller, read)
    else:
        started = await send_complete(plan, caller, exchange.audio_seconds)
    if isinstance(started, BufferedReply):
        for item in await _from_buffered(plan, started):
            yield item
        return

    reply, reader, events = started
    with closing(reply):
        yield Findings(stats=reader.stats, upstream_headers=reply.headers)
        while True:
            if transform and transform.changes:
                yield Findings(transform.changes)
            if events:
                yield events
            if reader.done:
                break
            try:
                send_now = exchange.send_now if plan.may_send_now else None
                events = await _next_events(plan, reply, reader, send_now)
            except GatewayError:
                if not reader.closing:
                    raise
                break
        if reader.error:
            raise reader.error
        await _drain(reply)
    held = transform and await transform.last_event()
    flags = flags_for(plan.guard, [without_reasoning("".join(reader.stats.texts))])
    yield Findings(transform.changes if transform else (), flags)
    yield FinalBody((write_event(held) if held else b"") + reader.closing)


async def open_stream(plan: Plan, reply: Reply, *, read_all: bool) -> BufferedReply | _OpenStream:
    """Waits for data, so that an error in the first event still gets a status and a retry."""
    if not is_stream(reply):
        return await read_buffered(plan, reply)
    reader = StreamReader(
        ReplyStats(),
        max_bytes=reply.max_bytes,
        choices=plan.rules.route.reply.expected_choices(plan.body),
        hide_usage=plan.hides_usage,
        read_all=read_all,
        edit=plan.transform.edit if plan.transform else None,
    )
    events = b""
    while not (reader.started or reader.done):
        data, transform = await reply.next_bytes(), plan.transform
        events += await transform.run(reader.feed, data) if transform else reader.feed(data)
    if not reader.started:
        raise reader.error or BadReply("The upstream's stream held no answer.")
    return reply, reader, events


async def _next_events(
    plan: Plan, reply: Reply, reader: StreamReader, send_now: SendNow | None
) -> bytes:
    """Returns the next events that `send_now` does not take. Those that it takes wake no task."""
    if plan.transform:
        return await plan.transform.run(reader.feed, await reply.next_bytes())
    left = b""

    def take(data: bytes) -> bool:
        nonlocal left
        if (events := reader.feed(data)) and not (send_now and send_now(events)):
            left = events
            return True
        return reader.done

    await reply.feed(take)
    return left


async def _drain(reply: Reply) -> None:
    """A connection is reused only if its reply was read to the end."""
    if not reply.is_over:
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await reply.next_bytes()


async def _from_buffered(plan: Plan, reply: BufferedReply) -> list[Findings | bytes | FinalBody]:
    """A client that asked for a stream gets one, even if the upstream answered in one piece."""
    transform, stats = plan.transform, ReplyStats()
    is_edited = transform and await transform.edit_complete(reply.parsed)
    stats.add(reply.parsed)
    changes = [*reply.changes, *(transform.changes if transform else ())]
    found = Findings(
        changes,
        (*flags_of_reply(plan.guard, reply.parsed), *reply.flags),
        stats=stats,
        upstream_headers=reply.headers,
        resent_seconds=reply.resent_seconds,
    )
    request = plan.request
    if request.stream and (events := plan.route.reply.as_stream(reply.parsed, request.body)):
        return [found, b"".join(map(write_event, events)), FinalBody(DONE)]
    return [found, FinalBody(dumps(reply.parsed) if is_edited else reply.raw, reply.content_type)]
