"""Calls the upstream for a plan, and accepts its reply only if it is an answer."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from earpiece.errors import BadReply
from earpiece.proxy.budget import offload
from earpiece.proxy.plan import Plan
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Call, Caller
from earpiece.wire.body import JSON, Json, dumps
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.reply.transcripts import TRUNCATED
from earpiece.wire.request.shapes import AudioPart


def encode(plan: Plan, chunk: AudioPart | None = None) -> Awaitable[Call]:
    """Returns the call for the whole request, or for one chunk of its long clip."""
    size = plan.audio.size if plan.audio.parts else 0  # a text request skips the sum
    if chunk and chunk.content:
        size += chunk.content.size
    return offload(size, _write, plan, chunk)


def _write(plan: Plan, chunk: AudioPart | None) -> Call:
    rules = plan.rules
    pieces, content_type = rules.route.body.write(*with_audio(plan, chunk), rules)
    return Call(rules.route, pieces, content_type, rules.query)


def with_audio(plan: Plan, chunk: AudioPart | None) -> tuple[Json, AudioPart | None]:
    """Returns the body with its audio in place, and the file that goes beside it in a form."""
    parts, rules = plan.audio.parts, plan.rules
    if plan.audio.long and chunk:
        parts = {**parts, plan.audio.long.clip.slot: [chunk]}
    if not parts:
        return plan.body, None
    assert rules.audio is not None
    own, chosen = rules.audio.shape, plan.target.upstream.settings.audio_format
    # A URL goes in the provider's own shape, which is the one known to take it.
    shapes = chosen or own, "audio_url" if chosen == "audio_url" else own
    return rules.route.body.with_audio(plan.body, plan.request.messages_key, parts, shapes, rules)


@dataclass(slots=True)
class BufferedReply:
    """An upstream's reply, read to its end."""

    raw: bytes
    content_type: str
    parsed: Json
    headers: Mapping[str, str]
    changes: tuple[str, ...] = ()
    resent_seconds: float = 0  # of audio that was sent again, to complete a transcript
    sound: Sequence[tuple[float, float]] = ()  # where the audio is not quiet, if times are wanted
    flags: tuple[str, ...] = ()


def is_stream(reply: Reply) -> bool:
    return reply.headers.get("content-type", "").startswith("text/event-stream")


async def send_once(plan: Plan, caller: Caller, chunk: AudioPart | None) -> BufferedReply:
    """Returns the upstream's reply to the plan's request, or to one chunk."""
    call = await encode(plan, chunk)
    reply = await plan.target.upstream.call(call, caller, partial(read_buffered, plan))
    if plan.rules.route.reply.mark_if_cut(reply.parsed, plan.rules):
        return replace(reply, raw=dumps(reply.parsed), changes=(TRUNCATED,))
    return reply


async def read_buffered(plan: Plan, reply: Reply) -> BufferedReply:
    kind = plan.rules.route.reply
    try:
        if is_stream(reply) and (assembly := kind.assembly()):
            parsed = await _assemble(reply, assembly, kind.expected_choices(plan.body))
            return BufferedReply(dumps(parsed), JSON, _checked(parsed, plan), reply.headers)
        raw, content_type = await reply.read(), reply.headers.get("content-type", JSON)
    finally:
        reply.close()
    parsed = kind.parse(raw, content_type, plan.body)
    raise_if_error(parsed)
    return BufferedReply(raw, content_type, _checked(parsed, plan), reply.headers)


def _checked(parsed: Any, plan: Plan) -> Json:
    if not isinstance(parsed, dict):
        lack = "is not a JSON object"
    elif key := plan.rules.route.reply.lacks(parsed):
        lack = f"has no '{key}'"
    else:
        return parsed
    raise BadReply(
        f"Upstream '{plan.target.upstream.name}' answered 200, but its reply {lack}. "
        "Check that its base_url is that of an OpenAI-compatible server."
    )


async def _assemble(reply: Reply, assembly: Assembly, choices: int | None) -> Json:
    reader = StreamReader(
        ReplyStats(), max_bytes=reply.max_bytes, choices=choices, edit=assembly.add
    )
    while not reader.done:
        reader.feed(await reply.next_bytes())
    if reader.error:
        raise reader.error
    return assembly.reply()
