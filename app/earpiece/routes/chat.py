"""Chat completions, and `/explain`, their dry run."""

import time

from earpiece.routes.base import (
    BOOLEAN,
    INTEGER,
    MESSAGES,
    Route,
    choice_count,
    object_of,
    wrong_type,
)
from earpiece.wire.body import Json, as_dict
from earpiece.wire.reply.chat import ChatJoiner

_BODY = object_of(
    "messages", messages=MESSAGES, metadata={"type": "object"}, n=INTEGER, stream=BOOLEAN
)
# Structured replies from separate chunks cannot be concatenated.
_UNJOINABLE = (
    *("tools", "functions", "structured_outputs", "regex", "ebnf", "grammar"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    # Nor can token ids: end to end, they would be a sequence that the model never saw or wrote.
    *("return_token_ids", "return_token_ids_only", "return_prompt_token_ids"),
    *("return_tokens_as_token_ids", "return_prompt_text", "top_prompt_logprobs", "echo"),
    *("return_hidden_states", "return_routed_experts"),
)


class ChatRoute(Route):
    """A route that takes messages, and whose replies to a long clip's chunks can be joined."""

    replies_with_messages = joins_chunks = True
    no_audio_advice = (
        "Use a model that hears audio, or set 'audio_via: transcriptions' on this one."
    )

    def check(self, body: Json) -> None:
        if not body.get("messages"):
            raise wrong_type("messages", "a list of at least one message")
        super().check(body)
        for index, message in enumerate(body["messages"]):
            if not isinstance(message, dict):
                raise wrong_type(f"messages[{index}]", "an object")
            if not isinstance(message.get("content"), str | list | None):
                raise wrong_type(f"messages[{index}].content", "text or a list of parts")

    def expected_choices(self, body: Json) -> int | None:
        return choice_count(body)

    def unjoinable(self, body: Json) -> str | None:
        if name := next((name for name in _UNJOINABLE if body.get(name)), None):
            return f"'{name}'"
        if body.get("prompt_logprobs") is not None and body["prompt_logprobs"] is not False:
            return "'prompt_logprobs'"  # 0 asks for those of the prompt's own tokens
        if as_dict(body.get("response_format")).get("type", "text") != "text":
            return "a JSON response format"
        if isinstance(body.get("modalities"), list) and "audio" in body["modalities"]:
            return "spoken output"
        return None

    def joiner(self, body: Json, request_id: str, model: str | None) -> ChatJoiner:
        head = {"id": f"chatcmpl-{request_id}", "created": int(time.time()), "model": model}
        choices = min(choice_count(body) or 1, 128)
        return ChatJoiner(head, choices, with_usage=self.wants_usage(body))


CHAT = ChatRoute(
    "chat",
    "/chat/completions",
    "Create a chat completion",
    _BODY,
    answer_key="choices",
    has_stream_options=True,
)
EXPLAIN = ChatRoute(
    "explain",
    "/explain",
    "Show what a chat request would become",
    _BODY,
    under_v1=False,
    is_recorded=False,
    dry_run_of=CHAT,
)
