"""Answers a request for speech with the upstream's audio, passed on as it arrives."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

import pybase64

from earpiece.audio import riff
from earpiece.audio.headers import sniff
from earpiece.errors import BadReply, ReplyTooLarge
from earpiece.proxy.budget import offload
from earpiece.proxy.call import encode, is_stream
from earpiece.proxy.exchange import EVENT_STREAM, Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.upstream.http import Reply
from earpiece.wire.body import JSON, Json, as_dict, loads
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.sse import field_of, split_events, write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.request.shapes import AudioPart

_BYTES, _PCM = "application/octet-stream", "audio/pcm"
_TEXT_TYPES = ("text/", "json", "xml")
_AUDIO_KEYS = ("audio", "audio_data", "b64", "delta")  # of an event: OpenAI, Mistral, Together
_LONGEST_HEADER = 1 << 16


class _Speech(NamedTuple):
    """An upstream's speech, of which the first piece has arrived."""

    reply: Reply
    first: bytes
    rest: AsyncGenerator[bytes, None] | None  # None if the first piece is all
    content_type: str
    stats: ReplyStats
    changes: tuple[str, ...] = ()
    reader: StreamReader | None = None  # if it comes as events


async def relay_speech(exchange: Exchange, plan: Plan) -> Answer:
    read = partial(_open, plan, JSON in exchange.headers.get("accept", ""))
    speech = await plan.target.upstream.call(await encode(plan), exchange.attempt.caller, read)
    with closing(speech.reply):
        speech.stats.note_token()
        yield Findings(speech.changes, stats=speech.stats, upstream_headers=speech.reply.headers)
        is_audio = not (speech.reader or speech.content_type == JSON)
        as_events = is_audio and plan.request.body.get("stream_format") == "sse"
        if not (speech.rest or as_events):
            yield FinalBody(speech.first, speech.content_type)
            return
        if as_events:
            yield Findings(["translated:audio>events"])
        else:
            yield Findings(stream_type=speech.content_type)
        yield _as_events(speech.first) if as_events else speech.first
        if speech.rest:
            async with aclosing(speech.rest) as rest:
                async for data in rest:
                    yield _as_events(data) if as_events else data
    if as_events:
        yield FinalBody(write_event({"type": "speech.audio.done"}))
    else:
        yield FinalBody(speech.reader.closing if speech.reader else b"")


async def _open(plan: Plan, takes_json: bool, reply: Reply) -> _Speech:
    """Waits for the first audio, so that a reply without any still gets a status and a retry."""
    stats, content_type = ReplyStats(), reply.headers.get("content-type", _BYTES)
    if is_stream(reply):
        reader = StreamReader(stats, max_bytes=reply.max_bytes, read_all=True)
        events = _events(reply, reader)
        return _Speech(reply, await _first(events, plan), events, EVENT_STREAM, stats, (), reader)
    pieces = _bytes(reply)
    first = await _first(pieces, plan)
    if _is_text(content_type, first):
        raw = first + await reply.read()
        if len(raw) > reply.max_bytes:
            raise ReplyTooLarge(reply.max_bytes)
        return await offload(len(raw), _from_json, plan, takes_json, reply, raw)
    if _format(plan.request.body) == "pcm" and _format(plan.body) == "wav":
        pieces = _samples(first, pieces, plan.body.get("sample_rate"))
        return _Speech(
            reply, await _first(pieces, plan), pieces, _PCM, stats, ("converted:wav>pcm",)
        )
    return _Speech(reply, first, pieces, content_type, stats)


def _is_text(content_type: str, first: bytes) -> bool:
    """Some servers label every reply as audio. Samples may start with a brace, but are not JSON."""
    if any(kind in content_type for kind in _TEXT_TYPES):
        return True
    return first.startswith(b"{") and isinstance(loads(first), dict)


def _format(body: Json) -> object:
    return body.get("response_format")


async def _first(pieces: AsyncGenerator[bytes, None], plan: Plan) -> bytes:
    async for piece in pieces:
        if piece:
            return piece
    raise _no_audio(plan)


def _no_audio(plan: Plan) -> BadReply:
    """What came in its place is not quoted, since it may hold the upstream's key."""
    return BadReply(f"Upstream '{plan.target.upstream.name}' answered 200, but with no audio.")


async def _bytes(reply: Reply) -> AsyncGenerator[bytes, None]:
    while data := await reply.next_bytes():
        yield data


async def _events(reply: Reply, reader: StreamReader) -> AsyncGenerator[bytes, None]:
    """Yields a stream's events from the first one that holds audio."""
    has_begun = False
    while not reader.done:
        events = reader.feed(await reply.next_bytes())
        if not has_begun:
            from_audio = list(dropwhile(_lacks_audio, split_events(events)))
            events = b"".join(from_audio)
            has_begun = bool(events)
        yield events
    if reader.error:
        raise reader.error


def _lacks_audio(event: bytes) -> bool:
    return not any(map(as_dict(loads(field_of(event))).get, _AUDIO_KEYS))


def _as_events(audio: bytes) -> bytes:
    """Each holds less than a second of samples, since clients limit the length of a line."""
    view = memoryview(audio)
    pieces = (
        pybase64.b64encode_as_string(view[at : at + 32_000]) for at in range(0, len(view), 32_000)
    )
    return b"".join(write_event({"type": "speech.audio.delta", "audio": one}) for one in pieces)


async def _samples(
    head: bytes, rest: AsyncGenerator[bytes, None], rate: object
) -> AsyncGenerator[bytes, None]:
    """Yields a WAV's samples without its header, for a provider that has no `pcm`."""
    while not (layout := riff.read_layout(memoryview(head), len(head))):
        if len(head) > _LONGEST_HEADER or not (more := await anext(rest, b"")):
            raise BadReply("The upstream was asked for a WAV file, and sent something else.")
        head += more
    if (layout.encoding, layout.bits, layout.channels) != (riff.PCM, 16, 1) or (
        rate not in (None, layout.sample_rate)
    ):
        raise BadReply(
            f"The upstream's audio has {layout.channels} channel(s) of {layout.bits} bits at "
            f"{layout.sample_rate} Hz, which is not the pcm that was asked for. Ask for wav."
        )
    # A WAV that is written as it is made states a length of 0, or the largest there is.
    left = int.from_bytes(head[layout.start - 4 : layout.start], "little") or 1 << 32
    data = head[layout.start :] or await anext(rest, b"")
    while data:
        yield data[: max(0, left)]
        left, data = left - len(data), await anext(rest, b"")


def _from_json(plan: Plan, takes_json: bool, reply: Reply, raw: bytes) -> _Speech:
    """Mistral wraps its audio in JSON, which only a client that asks for JSON expects.

    OpenRouter does so too, or gives a link, if the request has fields of its own that ask for it.
    """
    raise_if_error(parsed := loads(raw))
    parsed, stats = as_dict(parsed), ReplyStats()
    stats.add({"usage": parsed.get("usage")})
    link = parsed.get("url") if plan.body.get("output_delivery") == "url" else None
    if not ((encoded := parsed.get("audio_data") or parsed.get("audio")) or link):
        raise _no_audio(plan)
    if link or takes_json or plan.body.get("timestamp_granularities"):
        return _Speech(reply, raw, None, JSON, stats)
    try:
        audio = pybase64.b64decode(encoded or "", validate=True)
    except (ValueError, TypeError):
        raise BadReply("The audio in the upstream's reply is not valid base64.") from None
    changes = ("translated:json>audio",)
    if _format(plan.body) != "pcm":
        content_type = AudioPart(None, kind).media_type if (kind := sniff(audio[:64])) else _BYTES
        return _Speech(reply, audio, None, content_type, stats, changes)
    if plan.rules.float_pcm:
        return _Speech(
            reply, _as_pcm16(audio), None, _PCM, stats, (*changes, "converted:float32>pcm")
        )
    return _Speech(reply, audio, None, _PCM, stats, changes)


def _as_pcm16(floats: bytes) -> bytes:
    import numpy as np  # slow to import

    samples = np.nan_to_num(np.frombuffer(floats, "<f4", count=len(floats) // 4))
    return bytes((samples.clip(-1, 1) * 32767).round().astype("<i2").tobytes())
