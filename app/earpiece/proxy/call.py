"""Calls the upstream for a plan, and accepts its reply only if it is an answer."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from earpiece.errors import BadReply
from earpiece.proxy.budget import offload
from earpiece.proxy.plan import Plan
from earpiece.proxy.translations.upload_formats import mark_if_cut
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Call, Caller
from earpiece.wire.body import JSON, Json, dicts, dumps, write_body
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from earpiece.wire.reply.transcripts import TRUNCATED
from earpiece.wire.request.forms import write_form
from earpiece.wire.request.shapes import AudioPart, audio_part, fill


async def encode(plan: Plan, chunk: AudioPart | None = None) -> Call:
    """Returns the call for the whole request, or for one chunk of its long clip."""
    size = plan.audio.size + (chunk.content.size if chunk and chunk.content else 0)
    return await offload(size, _write, plan, chunk)


def _write(plan: Plan, chunk: AudioPart | None) -> Call:
    route, (body, upload) = plan.rules.route, with_audio(plan, chunk)
    if route.is_form and plan.rules.upload == "multipart":
        form = write_form(body, upload, list_brackets=plan.rules.list_brackets)
        return Call(route, *form, query=plan.rules.query)
    return Call(route, write_body(body) if route.schema else (), query=plan.rules.query)


def with_audio(plan: Plan, chunk: AudioPart | None) -> tuple[Json, AudioPart | None]:
    """Returns the body with its audio in place, and the file that goes beside it in a form."""
    parts = plan.audio.parts
    if plan.audio.long and chunk:
        parts = {**parts, plan.audio.long.clip.slot: [chunk]}
    if not parts:
        return plan.body, None
    if plan.rules.route.is_form:
        ((part,),) = parts.values()
        return _with_upload(plan, part)
    key = plan.request.messages_key
    shaped = {slot: [_shaped(plan, part) for part in some] for slot, some in parts.items()}
    return {**plan.body, key: fill(plan.body[key], shaped)}, None


def _shaped(plan: Plan, part: AudioPart) -> Json:
    assert plan.rules.audio is not None
    chosen = plan.target.upstream.settings.audio_format
    # A URL goes in the provider's own shape, which is the one known to take it.
    is_chosen = chosen and (part.content or chosen == "audio_url")
    return audio_part(part, str(chosen) if is_chosen else plan.rules.audio.shape)


def _with_upload(plan: Plan, part: AudioPart) -> tuple[Json, AudioPart | None]:
    if plan.rules.upload == "json":
        return {**plan.body, "input_audio": audio_part(part, "input_audio")["input_audio"]}, None
    if part.content:
        return plan.body, part
    name = next((key for key in ("url", "file_url") if plan.rules.allows(key)), "file")
    return {**plan.body, name: part.url}, None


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
