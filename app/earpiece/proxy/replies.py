"""Reads an upstream's reply, and accepts it only if it is an answer."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypedDict

import msgspec

from earpiece.errors import BadReply
from earpiece.proxy.exchange import JSON, Exchange
from earpiece.proxy.plan import Plan
from earpiece.upstream.http import Reply
from earpiece.wire.body import Json, dicts, dumps, loads
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.reply.transcripts import TEXT_FORMATS
from earpiece.wire.request.parts import AudioPart

_MUST_HAVE = {
    "chat": "choices",
    "completions": "choices",
    "transcriptions": "text",
    "translations": "text",
}


@dataclass(slots=True)
class Whole:
    raw: bytes
    content_type: str
    parsed: Json


class _WithoutVectors(TypedDict, total=False):
    """An embeddings reply can hold millions of numbers, and none of them is needed here."""

    error: Any
    usage: Any


def is_stream(reply: Reply) -> bool:
    return reply.headers.get("content-type", "").startswith("text/event-stream")


def expected_choices(plan: Plan) -> int | None:
    """How many finish reasons make a stream whole; None where they prove nothing."""
    count = plan.body.get("n") or 1
    is_counted = plan.rules.route == "chat" or isinstance(plan.body.get("prompt"), str)
    return count if is_counted and not plan.rules.is_form and isinstance(count, int) else None


async def ask(exchange: Exchange, plan: Plan, chunk: AudioPart | None = None) -> Whole:
    """The whole reply to a plan's request, or to one chunk of it."""
    return await plan.target.upstream.call(
        await plan.call(chunk), exchange, lambda reply: read_whole(exchange, plan, reply)
    )


async def read_whole(exchange: Exchange, plan: Plan, reply: Reply) -> Whole:
    with closing(reply):
        exchange.attempt.upstream_headers = reply.headers
        if is_stream(reply) and plan.rules.route == "chat":
            parsed = await _assemble(reply, expected_choices(plan))
            return Whole(dumps(_checked(parsed, plan)), JSON, parsed)
        raw, content_type = await reply.read(), reply.headers.get("content-type", JSON)
    parsed = _parse(raw, plan.rules.route)
    raise_if_error(parsed)
    wants_text = plan.rules.is_form and str(plan.body.get("response_format")) in TEXT_FORMATS
    if wants_text and not content_type.startswith("text/html"):
        return Whole(raw, content_type, {"text": _spoken_lines(raw)})
    return Whole(raw, content_type, _checked(parsed, plan))


def _parse(raw: bytes, route: str) -> Any:
    try:
        return (
            msgspec.json.decode(raw, type=_WithoutVectors) if route == "embeddings" else loads(raw)
        )
    except ValueError:
        return loads(raw)


def _checked(parsed: Any, plan: Plan) -> Json:
    key = _MUST_HAVE.get(plan.rules.route)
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
    reader = StreamReader(ReplyStats(), choices=choices, edit=assembly.add)
    while not reader.done:
        reader.feed(await reply.next_bytes())
    if reader.error:
        raise reader.error
    return assembly.reply()


def _spoken_lines(raw: bytes) -> str:
    """The words of a plain transcript or of subtitles, for the word error rate."""
    lines = raw.decode(errors="replace").splitlines()
    timed = {number for number, line in enumerate(lines) if "-->" in line}
    is_cue_head = timed | {number - 1 for number in timed}
    return " ".join(
        line for number, line in enumerate(lines) if number not in is_cue_head and line != "WEBVTT"
    )
