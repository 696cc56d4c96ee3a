"""Calls the upstream for a plan, and accepts its reply only if it is an answer."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from earpiece.errors import BadReply
from earpiece.proxy.encode import encode
from earpiece.proxy.plan import Plan
from earpiece.proxy.translations.upload_formats import mark_if_cut
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import JSON, Json, dicts, dumps
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.reply.transcripts import TRUNCATED
from earpiece.wire.request.parts import AudioPart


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


def is_stream(reply: Reply) -> bool:
    return reply.headers.get("content-type", "").startswith("text/event-stream")


async def send_once(plan: Plan, caller: Caller, chunk: AudioPart | None) -> BufferedReply:
    """Returns the upstream's reply to the plan's request, or to one chunk."""
    call = await encode(plan, chunk)
    reply = await plan.target.upstream.call(call, caller, lambda reply: read_buffered(plan, reply))
    if mark_if_cut(reply.parsed, plan.rules):
        return replace(reply, raw=dumps(reply.parsed), changes=(TRUNCATED,))
    return reply


async def read_buffered(plan: Plan, reply: Reply) -> BufferedReply:
    route = plan.rules.route
    with closing(reply):
        if is_stream(reply) and route.replies_with_messages:
            parsed = await _assemble(reply, route.expected_choices(plan.body))
            return BufferedReply(dumps(parsed), JSON, _checked(parsed, plan), reply.headers)
        raw, content_type = await reply.read(), reply.headers.get("content-type", JSON)
    parsed = route.parse_reply(raw, content_type, plan.body)
    raise_if_error(parsed)
    return BufferedReply(raw, content_type, _checked(parsed, plan), reply.headers)


def _checked(parsed: Any, plan: Plan) -> Json:
    key = plan.rules.route.answer_key
    if isinstance(parsed, dict) and _has(parsed, key):
        return parsed
    lack = f"has no '{key}'" if isinstance(parsed, dict) else "is not a JSON object"
    raise BadReply(
        f"Upstream '{plan.target.upstream.name}' answered 200, but its reply {lack}. "
        "Check that its base_url is that of an OpenAI-compatible server."
    )


def _has(reply: Json, key: str | None) -> bool:
    return bool(dicts(reply.get(key))) if key == "choices" else key is None or key in reply


async def _assemble(reply: Reply, choices: int | None) -> Json:
    assembly = Assembly()
    reader = StreamReader(
        ReplyStats(), max_bytes=reply.max_bytes, choices=choices, edit=assembly.add
    )
    while not reader.done:
        reader.feed(await reply.next_bytes())
    if reader.error:
        raise reader.error
    return assembly.reply()
