"""`uploads_via: chat`: serves a transcription or a translation with a model that only chats."""

from dataclasses import replace
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes
from earpiece.providers.extra_body import lift
from earpiece.providers.fields import from_form, from_json_text
from earpiece.providers.model import Rules
from earpiece.providers.schema import ValueRule
from earpiece.routes import Route
from earpiece.routes.transcription import TRANSLATIONS
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.reply.reasoning import said_text
from earpiece.wire.reply.stats import gravest
from earpiece.wire.reply.transcripts import TEXT_FORMATS, TIMED_FORMATS, response_format
from earpiece.wire.request import Request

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
_USAGE_NAMES = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "prompt_tokens_details": "input_token_details",
}
_WHERE = "with uploads_via: chat"


def request(
    route: Route, request: Request, body: Json, rules: Rules, strict: bool
) -> tuple[Json, list[str]]:
    changes = Changes(replace(rules, route=route), strict)
    changes.note("translated", route.name, rules.route.name)
    fields, lifted = lift(body, changes.rules)
    for name in lifted:
        changes.note("renamed", f"extra_body.{name}", name)
    _refuse_what_needs_times(fields, changes)
    # The provider may have a field of its own for a hint.
    hints = {n: fields.pop(n) for n in _HINTS if n in fields and n not in rules.renames}
    changes.leave_out("chunking_strategy", fields.pop("chunking_strategy", None), _WHERE)
    if "messages" in fields or not changes.is_neutral("n", fields.pop("n", None)):
        raise _refusal("messages" if "messages" in fields else "n", "this field")

    chat = {name: _typed(name, value) for name, value in fields.items() if name not in _NOT_SENT}
    if "logprobs" in _listed(fields.get("include")):
        chat["logprobs"] = True
    if rules.allows("temperature") and not rules.values.get("temperature", ValueRule()).needs:
        chat.setdefault("temperature", 0)  # the default of an upload; that of chat is 1

    instruction = _TRANSCRIBE if rules.upload_prompt is None else rules.upload_prompt
    if route is TRANSLATIONS:
        if not instruction:
            raise _refusal("model", "a translation from a model that takes no instruction")
        instruction = _TRANSLATE.format(fields.get("to_language") or "English")
    else:
        changes.leave_out("to_language", fields.get("to_language"), _WHERE)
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


def reply(chat: Json) -> Json:
    """Returns a chat reply as a transcript."""
    choice = dicts(chat["choices"])[0]
    said = as_dict(choice.get("message"))
    transcript: Json = {"text": said_text(said.get("content"))}
    if gravest(None, choice.get("finish_reason")) == "length":
        transcript["finish_reason"] = "length"
    if logprobs := as_dict(choice.get("logprobs")).get("content"):
        transcript["logprobs"] = logprobs
    if usage := as_dict(chat.get("usage")):
        renamed = {_USAGE_NAMES.get(name, name): count for name, count in usage.items()}
        transcript["usage"] = {"type": "tokens", **renamed}
    return transcript
