"""What the record needs to know of a reply, noted as the reply passes."""

import time
from typing import Any

from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.conversation import call_ids, kept_id, reply_digest
from earpiece.wire.messages import text_of
from earpiece.wire.reply.deltas import read_deltas

_OUTPUT_KEYS = ("tool_calls", "function_call", "audio")
_THOUGHT_KEYS = ("reasoning", "reasoning_content", "refusal")
_CUT_SHORT = ("length", "model_length", "max_output_tokens")
_COUNT_NAMES = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "total_tokens": "total_tokens",
}
_UNREAD_BYTES = 1 << 16  # of skipped events, which are then read in one go
_MOST_SKIPPED_TEXT = 1 << 20  # characters; a longer stream gets no digest
_MOST_CALLS = 1024


class ReplyStats:
    """Takes a whole reply, or a stream's events one by one, of any route."""

    def __init__(self) -> None:
        self.usage: Json = {}
        self.finish_reason: str | None = None
        self.finishes = 0
        self.first_token_at: float | None = None
        self.has_output = False  # text, a tool call or audio; reasoning alone is no answer
        self.texts: list[str] = []  # of the first choice
        self.text_size = 0
        self.reply_id: str | None = None
        self._calls: dict[str, None] = {}  # the ids of the first choice's tool calls
        self._unread = bytearray()
        self._skipped_text = 0

    def skip(self, events: bytes) -> None:
        """Takes events that only carry on a stream's text. Reading many at once costs far less."""
        self._unread += events
        if len(self._unread) > _UNREAD_BYTES:
            self._read_skipped()

    def digest(self) -> str | None:
        """The `reply_digest` of the first choice, once the reply has ended."""
        if self._unread:
            self._read_skipped()
        if self._skipped_text > _MOST_SKIPPED_TEXT:
            return None
        return reply_digest("".join(self.texts), list(self._calls))

    def add(self, reply: Json) -> None:
        if self._unread:
            self._read_skipped()
        if self.reply_id is None:
            self.reply_id = kept_id(reply.get("id"))
        # Some providers repeat a running total in each event, so the last one counts.
        usage = reply.get("usage") or as_dict(reply.get("x_groq")).get("usage")
        self.usage = as_dict(usage) or self.usage
        if "choices" in reply:
            for choice in dicts(reply["choices"]):
                self._add_choice(choice)
        elif isinstance(reply.get("response"), dict):
            self.add(reply["response"])
        elif "output" in reply:
            self._add_response(reply)
        elif "delta" in reply:
            self.note_token()
            if reply.get("type") in ("response.output_text.delta", "transcript.text.delta"):
                self.add_text(text_of(reply["delta"]))
        elif "text" in reply:
            self.texts = []
            self.add_text(text_of(reply["text"]))
            if reason := reply.get("finish_reason"):
                self._note_finish(str(reason))

    def add_text(self, text: str, *, is_first_choice: bool = True) -> None:
        if text:
            self.note_token()
            self.has_output = self.has_output or not text.isspace()
            if is_first_choice:
                self.texts.append(text)
                self.text_size += len(text)

    def count(self, name: str) -> int | None:
        count = self.usage.get(name, self.usage.get(_COUNT_NAMES[name]))
        return count if type(count) is int and 0 <= count < 2**53 else None

    def _add_choice(self, choice: Json) -> None:
        said = as_dict(choice.get("message") or choice.get("delta"))
        text = said.get("content") or as_dict(said.get("audio")).get("transcript")
        self.add_text(text_of(text or choice.get("text")), is_first_choice=not choice.get("index"))
        if said.get("tool_calls") and not choice.get("index"):
            self._add_calls([said])
        if not self.has_output:
            self.has_output = any(map(said.get, _OUTPUT_KEYS))
            if self.has_output or any(map(said.get, _THOUGHT_KEYS)):
                self.note_token()
        if reason := choice.get("finish_reason"):
            self._note_finish(str(reason))

    def _add_response(self, response: Json) -> None:
        items = [item for item in dicts(response["output"]) if item.get("type") != "reasoning"]
        if items:
            self.texts = []
            self.add_text("".join(text_of(item.get("content")) for item in items))
            self._add_calls(items)
            self.has_output |= any(item.get("type") != "message" for item in items)
        if response.get("status") in ("completed", "incomplete"):
            reason = as_dict(response.get("incomplete_details")).get("reason")
            self._note_finish(str(reason or "stop"))

    def _add_calls(self, items: list[Json]) -> None:
        if len(self._calls) < _MOST_CALLS:
            self._calls |= dict.fromkeys(call_ids(items))

    def _read_skipped(self) -> None:
        if self._skipped_text <= _MOST_SKIPPED_TEXT:
            text, calls = read_deltas(bytes(self._unread))
            self.texts.append(text)
            self._skipped_text += len(text)
            self._add_calls([{"tool_calls": calls}])
        self._unread.clear()

    def note_token(self) -> None:
        if self.first_token_at is None:
            self.first_token_at = time.monotonic()

    def _note_finish(self, reason: str) -> None:
        self.finishes += 1
        self.finish_reason = gravest(self.finish_reason, reason[:32])


def gravest(earlier: Any, later: Any) -> Any:
    """The finish reason that stands for two: `length` above all, and any other above `stop`."""
    if earlier in _CUT_SHORT or later in _CUT_SHORT:
        return "length"
    return later or earlier if earlier in (None, "stop") else earlier
