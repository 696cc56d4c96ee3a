"""Chat completions, their dry run `/explain`, and the older completions of a prompt."""

import time
from typing import Annotated

import msgspec

from earpiece.errors import BadRequest
from earpiece.routes.base import (
    BOOLEAN,
    INTEGER,
    MESSAGES,
    TEXT,
    Body,
    Dialect,
    Reply,
    Route,
    wrong_type,
)
from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.chat import ChatJoiner

# Structured replies from separate chunks cannot be concatenated.
_UNJOINABLE = (
    *("tools", "functions", "structured_outputs", "regex", "ebnf", "grammar"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    # Nor can token ids: end to end, they would be a sequence that the model never saw or wrote.
    *("return_token_ids", "return_token_ids_only", "return_prompt_token_ids"),
    *("return_tokens_as_token_ids", "return_prompt_text", "top_prompt_logprobs", "echo"),
    *("return_hidden_states", "return_routed_experts"),
)


class Messages(Body):
    """A body that must hold a conversation."""

    no_audio_advice = (
        "Use a model that hears audio, or set 'audio_via: transcriptions' on this one."
    )

    def check(self, fields: Json) -> None:
        if not fields.get("messages"):
            raise wrong_type("messages", "a list of at least one message")
        super().check(fields)
        for index, message in enumerate(fields["messages"]):
            if not isinstance(message, dict):
                raise wrong_type(f"messages[{index}]", "an object")
            if not isinstance(message.get("content"), str | list | None):
                raise wrong_type(f"messages[{index}].content", "text or a list of parts")


class Completion(Reply):
    """A reply with `choices`."""

    def lacks(self, reply: Json) -> str | None:
        return None if dicts(reply.get("choices")) else "choices"

    def ask_for_usage(self, sent: Json, dialect: Dialect) -> bool:
        if not (sent.get("stream") and dialect.allows("stream_options")):
            return False
        sent["stream_options"] = {**as_dict(sent.get("stream_options")), "include_usage": True}
        return True

    def expected_choices(self, sent: Json) -> int | None:
        return _choice_count(sent) if isinstance(sent.get("prompt"), str) else None


_Note = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,128}\Z")]  # it goes into a header
_Notes = Annotated[list[_Note], msgspec.Meta(max_length=64)]


class Chat(Completion):
    """A reply whose choices are messages."""

    edited_by = ("audio_output_dir", "extract_debug_info")

    def expected_choices(self, sent: Json) -> int | None:
        return _choice_count(sent)

    def assembly(self) -> Assembly:
        return Assembly()

    def unjoinable(self, fields: Json) -> str | None:
        if name := next((name for name in _UNJOINABLE if fields.get(name)), None):
            return f"'{name}'"
        if fields.get("prompt_logprobs") is not None and fields["prompt_logprobs"] is not False:
            return "'prompt_logprobs'"  # 0 asks for those of the prompt's own tokens
        if as_dict(fields.get("response_format")).get("type", "text") != "text":
            return "a JSON response format"
        if isinstance(fields.get("modalities"), list) and "audio" in fields["modalities"]:
            return "spoken output"
        return None

    def joiner(self, asked: Json, request_id: str, model: str | None) -> ChatJoiner:
        head = {"id": f"chatcmpl-{request_id}", "created": int(time.time()), "model": model}
        choices = min(_choice_count(asked) or 1, 128)
        return ChatJoiner(head, choices, with_usage=self.wants_usage(asked))


class Explanation(Reply):
    """What a request would become."""

    source = "plan"


class Heard(msgspec.Struct, forbid_unknown_fields=True):
    """What the turns of a live session made of one clip."""

    text: str
    latency_s: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None
    turns: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    changes: _Notes = []
    flags: _Notes = []

    @classmethod
    def read(cls, given: object) -> "Heard":
        try:
            return msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            raise BadRequest(
                f"'heard' must be an object with the clip's 'text': {str(error)[:200]}.",
                param="heard",
            ) from None


def _choice_count(fields: Json) -> int | None:
    return count if isinstance(count := fields.get("n") or 1, int) else None


CHAT = Route(
    "chat",
    "/chat/completions",
    Messages("messages", messages=MESSAGES, metadata={"type": "object"}, n=INTEGER, stream=BOOLEAN),
    Chat(),
    summary="Create a chat completion",
)
EXPLAIN = Route(
    "explain",
    "/explain",
    CHAT.body,
    Explanation(),
    summary="Show what a chat request would become",
    under_v1=False,
    is_recorded=False,
    dry_run_of=CHAT,
)
LIVE_CLIP = Route(
    "live_clip",
    "/live_clips",
    CHAT.body,
    Chat(),
    summary="Record a clip as one sample, with what a live session `heard` in it",
    under_v1=False,
    dry_run_of=CHAT,
)
COMPLETIONS = Route(
    "completions",
    "/completions",
    Body("prompt", prompt=TEXT, stream=BOOLEAN),
    Completion(),
    summary="Complete a prompt",
    operation="text_completion",
)
