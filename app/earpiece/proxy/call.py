"""Calls the upstream for a plan, and accepts its reply only if it is an answer."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from earpiece.errors import BadReply
from earpiece.proxy.encode import encode
from earpiece.proxy.plan import Plan
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import JSON, Json, dicts, dumps
from earpiece.wire.messages import text_of
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.reply.transcripts import one_segment
from earpiece.wire.request.parts import AudioPart


@dataclass(slots=True)
class BufferedReply:
    """An upstream's reply, read to its end."""

    raw: bytes
    content_type: str
    parsed: Json
    headers: Mapping[str, str]
    changes: tuple[str, ...] = ()


def is_stream(reply: Reply) -> bool:
    return reply.headers.get("content-type", "").startswith("text/event-stream")


async def send(
    plan: Plan, caller: Caller, seconds: float | None, chunk: AudioPart | None = None
) -> BufferedReply:
    """Returns the reply to the plan's request, or to one chunk. `seconds` is the audio's length."""
    call = await encode(plan, chunk)
    reply = await plan.target.upstream.call(call, caller, lambda reply: read_buffered(plan, reply))
    is_verbose = plan.rules.route.is_form and plan.body.get("response_format") == "verbose_json"
    if not is_verbose or _transcript(reply):
        return reply
    # vLLM builds verbose_json from timed segments only, and loses text that has no times.
    fields = {k: v for k, v in plan.body.items() if k != "timestamp_granularities"}
    plain = replace(plan, body=fields | {"response_format": "json"})
    if not (text := _transcript(await send(plain, caller, seconds, chunk))):
        return reply
    parsed = reply.parsed | {"text": text, "segments": one_segment(text, seconds or 0)}
    return BufferedReply(dumps(parsed), JSON, parsed, reply.headers, ("estimated:timestamps",))


def _transcript(reply: BufferedReply) -> str:
    return text_of(reply.parsed.get("text")).strip()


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
