"""The fields of a call to a transcription route, from an upload or from a chat request."""

from dataclasses import replace

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes
from earpiece.providers.model import Rules
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.transcripts import TEXT_FORMATS, TIMED_FORMATS
from earpiece.wire.request import Request

_STREAM_FIELDS = ("stream", "stream_include_usage", "stream_continuous_usage_stats")
_CHAT_ONLY = ("messages", "stream", "stream_options", "extra_body")
_WHERE = "on its transcription route"
# The chat fields that mean the same on a transcription route that has them.
_SHARED = (
    *("model", "temperature", "top_p", "top_k", "min_p", "seed", "max_completion_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("language", "prompt", "hotwords", "to_language", "vllm_xargs"),
)

Edited = tuple[Json, list[str]]  # the fields, and the changes that made them


def wanted_format(request: Request) -> str:
    return str(request.body.get("response_format") or "json")


def fields_for_backend(request: Request, body: Json, rules: Rules, *, is_cut: bool) -> Edited:
    """Asks for a form of reply that the backend has, and from which the wanted one can be built."""
    fields, wanted, changes = dict(body), wanted_format(request), []
    is_built = wanted not in rules.response_formats or (is_cut and wanted in TEXT_FORMATS)
    if is_built and wanted in (*TEXT_FORMATS, *TIMED_FORMATS):
        is_timed = wanted in TIMED_FORMATS
        has_times = is_timed and "verbose_json" in rules.response_formats
        fields["response_format"] = "verbose_json" if has_times else "json"
        changes.append("changed:response_format")
        if is_timed and not rules.allows("response_format"):  # Mistral gives times when asked so
            fields.setdefault("timestamp_granularities", ["segment"])
    if request.stream and (is_cut or not rules.allows("stream")):
        fields = {name: value for name, value in fields.items() if name not in _STREAM_FIELDS}
    return fields, changes


def fields_from_chat(request: Request, body: Json, rules: Rules, strict: bool) -> Edited:
    """For `audio_via: transcriptions`. Such a model takes one clip, and reads no instruction."""
    if len(request.slots) != 1:
        raise BadRequest(
            f"This model only transcribes, so it takes exactly one clip, not {len(request.slots)}.",
            param=request.slots[1].place if request.slots else "messages",
            code="audio_not_supported",
        )
    changes, fields = Changes(replace(rules, route="chat"), strict), {}
    if any(text_of(message.get("content")).strip() for message in dicts(body["messages"])):
        changes.note("dropped", "messages.text")
    for name, value in {**as_dict(body.get("extra_body")), **body}.items():
        new_name = "max_completion_tokens" if name == "max_tokens" else name
        if value is None or name in _CHAT_ONLY:
            continue
        if new_name in _SHARED and rules.allows(new_name):
            fields[new_name] = value
            if new_name != name:
                changes.note("renamed", name, new_name)
        elif new_name == "max_completion_tokens":
            changes.lose("dropped", name, _WHERE)
        else:
            changes.leave_out(name, value, _WHERE)
    return fields, changes.listed()
