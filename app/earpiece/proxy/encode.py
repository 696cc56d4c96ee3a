"""Turns a plan into the bytes of a call, with the audio in the backend's shape."""

from earpiece.proxy.admission.offload import offload
from earpiece.proxy.plan import Plan
from earpiece.upstream.upstream import Call
from earpiece.wire.body import Json, write_body
from earpiece.wire.request.forms import write_form
from earpiece.wire.request.parts import AudioPart, audio_part, fill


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
