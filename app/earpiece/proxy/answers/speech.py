"""Answers a request for speech with the upstream's audio, passed on as it arrives."""

from contextlib import closing
from functools import partial

import pybase64

from earpiece.audio.formats.headers import sniff
from earpiece.errors import BadReply
from earpiece.proxy.answers.relay import open_stream
from earpiece.proxy.call import BufferedReply, is_stream, read_buffered
from earpiece.proxy.encode import encode
from earpiece.proxy.exchange import EVENT_STREAM, Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.upstream.http import Reply
from earpiece.wire.body import JSON
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.request.parts import AudioPart

_BYTES = "application/octet-stream"

_Opened = tuple[Reply, StreamReader | None, bytes]  # with a reader if the reply is made of events


async def relay_speech(exchange: Exchange, plan: Plan) -> Answer:
    call = await encode(plan)
    started = await plan.target.upstream.call(call, exchange.attempt.caller, partial(_open, plan))
    reader = None if isinstance(started, BufferedReply) else started[1]
    stats = reader.stats if reader else ReplyStats()
    stats.note_token()
    stats.has_output = True
    if isinstance(started, BufferedReply):
        stats.add({"usage": started.parsed.get("usage")})
        body, changes = _from_json(started, exchange, plan)
        yield Findings(changes, stats=stats, upstream_headers=started.headers)
        yield body
        return

    reply, _, data = started
    with closing(reply):
        content_type = EVENT_STREAM if reader else reply.headers.get("content-type", _BYTES)
        yield Findings(stats=stats, upstream_headers=reply.headers, stream_type=content_type)
        yield data
        if reader:
            while not reader.done:
                yield reader.feed(await reply.next_bytes())
            if reader.error:
                raise reader.error
        else:
            while data := await reply.next_bytes():
                yield data
    yield FinalBody(reader.closing if reader else b"")


async def _open(plan: Plan, reply: Reply) -> BufferedReply | _Opened:
    """Waits for the first bytes, so that a reply without audio still gets a status and a retry."""
    if is_stream(reply):
        return await open_stream(plan, reply, read_all=True)
    if reply.headers.get("content-type", "").startswith((JSON, "text/")):
        return await read_buffered(plan, reply)
    if not (data := await reply.next_bytes()):
        raise BadReply(f"Upstream '{plan.target.upstream.name}' answered 200, but with no audio.")
    return reply, None, data


def _from_json(reply: BufferedReply, exchange: Exchange, plan: Plan) -> tuple[FinalBody, list[str]]:
    """Mistral wraps its audio in JSON, which only a client that asks for JSON expects."""
    encoded = reply.parsed.get("audio_data")
    if not isinstance(encoded, str) or JSON in exchange.headers.get("accept", ""):
        return FinalBody(reply.raw, reply.content_type), []
    try:
        audio = pybase64.b64decode(encoded, validate=True)
    except ValueError:
        raise BadReply("The audio in the upstream's reply is not valid base64.") from None
    content_type = AudioPart(None, kind).media_type if (kind := sniff(audio[:64])) else _BYTES
    return FinalBody(audio, content_type), ["translated:json>audio"]
