"""Translates between chat and uploads, for a model that has only one of the two.

`audio_via: transcriptions` serves chat with a model that only transcribes. `uploads_via: chat`
serves a transcription or a translation with a model that only chats.
"""

from dataclasses import replace
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes
from earpiece.providers.model import Rules
from earpiece.providers.parameters import lift_extra_body
from earpiece.providers.schema import ValueRule
from earpiece.routes import Route
from earpiece.wire.body import Json, as_dict, dicts, text_of
from earpiece.wire.reply.reasoning import said_text
from earpiece.wire.reply.stats import gravest
from earpiece.wire.reply.transcripts import TEXT_FORMATS, TIMED_FORMATS, response_format
from earpiece.wire.request import Request
from earpiece.wire.request.forms import from_form, from_json_text

_CHAT_ONLY = ("messages", "stream", "stream_options", "extra_body")
_ON_UPLOADS = "on its transcription route"
# The chat fields that mean the same on a transcription route that has them.
_SHARED = (
    *("model", "temperature", "top_p", "top_k", "min_p", "seed", "max_completion_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("language", "prompt", "hotwords", "to_language", "vllm_xargs"),
)
_IN_CHOICE = ("text", "logprobs", "finish_reason")
_CHAT_USAGE = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}

_TRANSCRIBE = "Transcribe the audio word for word, in its own language. Reply with only the text."
_TRANSLATE = "Translate the speech in the audio into {}. Reply with only the translation."
# Chat has no fields for these, so they become sentences of the prompt.
_HINTS = {
    "language": "The language of the audio is: {}.",
    "languages": "The language of the audio is one of: {}.",
    "keywords": "These terms may occur: {}.",
    "hotwords": "These terms may occur: {}.",
    "prompt": "Context, which is not part of the audio: {}",
}
_SPEAKER_FIELDS = ("diarize", "known_speaker_names", "known_speaker_references")
# The gateway builds the reply, so it acts on these itself.
_NOT_SENT = (
    *("response_format", "timestamp_granularities", "include", "to_language", *_SPEAKER_FIELDS),
    *("stream", "stream_include_usage", "stream_continuous_usage_stats"),
)
_TRANSCRIPT_USAGE = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "prompt_tokens_details": "input_token_details",
}
_VIA_CHAT = "with uploads_via: chat"


def chat_to_upload(
    route: Route, request: Request, body: Json, rules: Rules, strict: bool
) -> tuple[Json, list[str]]:
    """A model that only transcribes takes one clip, and reads no instruction."""
    if len(request.slots) != 1:
        raise BadRequest(
            f"This model only transcribes, so it takes exactly one clip, not {len(request.slots)}.",
            param=request.slots[1].place if request.slots else "messages",
            code="audio_not_supported",
        )
    changes, fields = Changes(replace(rules, route=route), strict), {}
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
            changes.lose("dropped", name, _ON_UPLOADS)
        else:
            changes.leave_out(name, value, _ON_UPLOADS)
    return fields, changes.listed()


def transcript_to_chat(transcript: Json) -> Json:
    """Token counts take chat's names; none is made up."""
    message = {"role": "assistant", "content": text_of(transcript.get("text"))}
    others = {key: value for key, value in transcript.items() if key not in _IN_CHOICE}
    if isinstance(usage := transcript.get("usage"), dict):
        others["usage"] = {_CHAT_USAGE.get(name, name): count for name, count in usage.items()}
    tokens = [{"top_logprobs": [], **token} for token in dicts(transcript.get("logprobs"))]
    logprobs = {"content": tokens} if tokens else None
    reason = transcript.get("finish_reason") or "stop"
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": reason}
    return {**others, "choices": [choice]}


def upload_to_chat(
    route: Route, request: Request, body: Json, rules: Rules, strict: bool
) -> tuple[Json, list[str]]:
    changes = Changes(replace(rules, route=route), strict)
    changes.note("translated", route.name, rules.route.name)
    fields = lift_extra_body(body, changes)
    _refuse_what_needs_times(fields, changes)
    # The provider may have a field of its own for a hint.
    hints = {n: fields.pop(n) for n in _HINTS if n in fields and n not in rules.renames}
    changes.leave_out("chunking_strategy", fields.pop("chunking_strategy", None), _VIA_CHAT)
    if "messages" in fields or not changes.is_neutral("n", fields.pop("n", None)):
        raise _refusal("messages" if "messages" in fields else "n", "this field")

    chat = {name: _typed(name, value) for name, value in fields.items() if name not in _NOT_SENT}
    if "logprobs" in _listed(fields.get("include")):
        chat["logprobs"] = True
    if rules.allows("temperature") and not rules.values.get("temperature", ValueRule()).needs:
        chat.setdefault("temperature", 0)  # the default of an upload; that of chat is 1

    instruction = _TRANSCRIBE if rules.upload_prompt is None else rules.upload_prompt
    if route.intent == "translation":
        if not instruction:
            raise _refusal("model", "a translation from a model that takes no instruction")
        instruction = _TRANSLATE.format(fields.get("to_language") or "English")
    else:
        changes.leave_out("to_language", fields.get("to_language"), _VIA_CHAT)
    notes = [_HINTS[name].format(", ".join(_listed(v))) for name, v in hints.items() if v]
    return chat | {"messages": _messages(request, instruction, notes)}, changes.listed()


def _refuse_what_needs_times(fields: Json, changes: Changes) -> None:
    if response_format(fields) not in ("json", *TEXT_FORMATS, *TIMED_FORMATS):
        raise _refusal("response_format", "this format. Use json, text, verbose_json, srt or vtt")
    if "word" in _listed(fields.get("timestamp_granularities")):
        raise _refusal("timestamp_granularities", "the times of words")
    for name in _SPEAKER_FIELDS:
        if from_form(fields.get(name)):
            raise _refusal(name, "the labels of speakers")


def _messages(request: Request, instruction: str, notes: list[str]) -> list[Json]:
    """The audio goes before the text, as Qwen's models need."""
    if instruction:
        text = {"type": "text", "text": "\n".join([instruction, *notes])}
        return [{"role": "user", "content": [*request.slots, text]}]
    context = [{"role": "system", "content": "\n".join(notes)}] if notes else []
    return [*context, {"role": "user", "content": list(request.slots)}]


def _typed(name: str, value: Any) -> Any:
    """A form spells every value as text, and chat wants numbers, booleans and objects."""
    if isinstance(value, dict):
        return {key: _typed(key, member) for key, member in value.items()}
    return value if name in ("model", "user", "stop") else from_form(from_json_text(value))


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def _refusal(param: str, what: str) -> BadRequest:
    return BadRequest(
        f"'{param}': this model only chats (uploads_via: chat), so it cannot serve {what}.",
        param=param,
        code="unsupported_parameter",
    )


def chat_to_transcript(chat: Json) -> Json:
    choice = dicts(chat["choices"])[0]
    said = as_dict(choice.get("message"))
    transcript: Json = {"text": said_text(said.get("content"))}
    if gravest(None, choice.get("finish_reason")) == "length":
        transcript["finish_reason"] = "length"
    if logprobs := as_dict(choice.get("logprobs")).get("content"):
        transcript["logprobs"] = logprobs
    if usage := as_dict(chat.get("usage")):
        renamed = {_TRANSCRIPT_USAGE.get(name, name): count for name, count in usage.items()}
        transcript["usage"] = {"type": "tokens", **renamed}
    return transcript
