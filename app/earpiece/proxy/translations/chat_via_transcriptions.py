"""`audio_via: transcriptions`: serves a chat request with a model that only transcribes."""

from dataclasses import replace

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes
from earpiece.providers.model import Rules
from earpiece.routes.chat import CHAT
from earpiece.wire.body import Json, as_dict, dicts, text_of
from earpiece.wire.request import Request

_CHAT_ONLY = ("messages", "stream", "stream_options", "extra_body")
_WHERE = "on its transcription route"
# The chat fields that mean the same on a transcription route that has them.
_SHARED = (
    *("model", "temperature", "top_p", "top_k", "min_p", "seed", "max_completion_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("language", "prompt", "hotwords", "to_language", "vllm_xargs"),
)
_IN_CHOICE = ("text", "logprobs", "finish_reason")
_USAGE_NAMES = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}


def request(request: Request, body: Json, rules: Rules, strict: bool) -> tuple[Json, list[str]]:
    """Such a model takes one clip, and reads no instruction."""
    if len(request.slots) != 1:
        raise BadRequest(
            f"This model only transcribes, so it takes exactly one clip, not {len(request.slots)}.",
            param=request.slots[1].place if request.slots else "messages",
            code="audio_not_supported",
        )
    changes, fields = Changes(replace(rules, route=CHAT), strict), {}
    if any(text_of(message.get("content")).strip() for message in dicts(body["messages"])):
        changes.note("dropped", "messages.text")
    for name, value in {**as_dict(body.get("extra_body")), **body}.items():
        new_name = "max_completion_tokens" if name == "max_tokens" else name
        if value is None or name in _CHAT_ONLY:
            continue
        if new_name in _SHARED and (rules.allows(new_name) or new_name in rules.renames):
            fields[new_name] = value
            if new_name != name:
                changes.note("renamed", name, new_name)
        elif new_name == "max_completion_tokens":
            changes.lose("dropped", name, _WHERE)
        else:
            changes.leave_out(name, value, _WHERE)
    return fields, changes.listed()


def reply(transcript: Json) -> Json:
    """Returns a transcript as a chat reply. Token counts take chat's names; none is made up."""
    message = {"role": "assistant", "content": text_of(transcript.get("text"))}
    others = {key: value for key, value in transcript.items() if key not in _IN_CHOICE}
    if isinstance(usage := transcript.get("usage"), dict):
        others["usage"] = {_USAGE_NAMES.get(name, name): count for name, count in usage.items()}
    tokens = [{"top_logprobs": [], **token} for token in dicts(transcript.get("logprobs"))]
    logprobs = {"content": tokens} if tokens else None
    reason = transcript.get("finish_reason") or "stop"
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": reason}
    return {**others, "choices": [choice]}
