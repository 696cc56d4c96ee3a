"""What the record needs to know of a reply, noted as the reply passes."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.conversation import call_ids, kept_id, reply_digest
from earpiece.wire.reply.reasoning import said_text, without_reasoning
from earpiece.wire.reply.sse import field_of, split_events

_THOUGHT_KEYS = ("reasoning", "reasoning_content", "refusal")
_CUT_SHORT = ("length", "model_length", "max_output_tokens")
_COUNT_NAMES = {  # in chat, and on the other routes
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "total_tokens": "total_tokens",
}
_UNREAD_BYTES = 1 << 16  # of skipped events, which are then read in one go
# Characters for each of up to 16 choices. A stream with more gets no digest.
_MAX_SKIPPED_TEXT = 1 << 20
_MAX_CALLS = 1024
_MAX_CHOICES = 1 << 14  # vLLM's limit on `n`


class ChoiceStats:
    """What one choice of a reply says. A reply of a route without choices is one choice."""

    __slots__ = ("calls", "finish_reason", "has_call_or_audio", "is_whole", "texts")

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.calls: dict[str, None] = {}  # the ids of its tool calls
        self.finish_reason: str | None = None
        self.has_call_or_audio = False
        self.is_whole = True  # False if the end of its text was not kept

    @property
    def text(self) -> str:
        return "".join(self.texts)

    def is_empty(self) -> bool:
        """Reasoning alone is no answer."""
        if self.has_call_or_audio or not self.is_whole:
            return False
        return not without_reasoning(self.text).strip()

    def digest(self) -> str | None:
        return reply_digest(self.text, list(self.calls)) if self.is_whole else None

    def add_calls(self, items: list[Json]) -> None:
        if len(self.calls) < _MAX_CALLS:
            self.calls |= dict.fromkeys(call_ids(items))


class ReplyStats:
    """Takes a whole reply, or a stream's events one by one, of any route."""

    def __init__(self) -> None:
        self.usage: Json = {}
        self.finish_reason: str | None = None
        self.finishes = 0
        self.first_token_at: float | None = None
        self.has_output = False  # text, a tool call or audio, in any choice
        self.text_size = 0
        self.reply_id: str | None = None
        self._choices = [ChoiceStats()]
        self._unread = bytearray()
        self._skipped_text = 0

    @property
    def texts(self) -> list[str]:
        """The pieces of the first choice's text, as far as they have been read."""
        return self._choices[0].texts

    def skip(self, events: bytes) -> None:
        """Takes events that only carry on a stream's text. Reading many at once costs far less."""
        self._unread += events
        if len(self._unread) > _UNREAD_BYTES:
            self._read_skipped()

    def choices(self) -> list[ChoiceStats]:
        """Every choice, by its index, once the reply has ended. There is at least one."""
        if self._unread:
            self._read_skipped()
        return self._choices

    def add(self, reply: Json) -> None:
        if self._unread:
            self._read_skipped()
        if self.reply_id is None:
            self.reply_id = kept_id(reply.get("id"))
        # Some providers repeat a running total in each event, so the last one counts.
        self.usage = usage_of(reply) or self.usage
        if "choices" in reply:
            for position, choice in enumerate(dicts(reply["choices"])):
                index = choice.get("index")
                self._add_choice(choice, self._choice(index if type(index) is int else position))
        elif isinstance(reply.get("response"), dict):
            self.add(reply["response"])
        elif "output" in reply:
            self._add_response(reply)
        elif "delta" in reply:
            self.note_token()
            if reply.get("type") in ("response.output_text.delta", "transcript.text.delta"):
                self._add_text(said_text(reply["delta"]), self._choices[0])
        elif "text" in reply:
            self.texts.clear()
            self._add_text(said_text(reply["text"]), self._choices[0])
            if reason := reply.get("finish_reason"):
                self._note_finish(str(reason), self._choices[0])

    def note_token(self) -> None:
        if self.first_token_at is None:
            self.first_token_at = time.monotonic()

    def _choice(self, index: int) -> ChoiceStats:
        if not 0 <= index < _MAX_CHOICES:
            return ChoiceStats()
        while index >= len(self._choices):
            self._choices.append(ChoiceStats())
        return self._choices[index]

    def _add_text(self, text: str, noted: ChoiceStats) -> None:
        if text:
            self.note_token()
            self.has_output = self.has_output or not text.isspace()
            noted.texts.append(text)
            self.text_size += len(text)

    def _add_choice(self, choice: Json, noted: ChoiceStats) -> None:
        said = as_dict(choice.get("message") or choice.get("delta"))
        text = said.get("content") or as_dict(said.get("audio")).get("transcript")
        self._add_text(said_text(text or choice.get("text")), noted)
        if said.get("tool_calls") or said.get("function_call") or said.get("audio"):
            self.has_output = noted.has_call_or_audio = True
            noted.add_calls([said])
            self.note_token()
        elif self.first_token_at is None and (text or any(map(said.get, _THOUGHT_KEYS))):
            self.note_token()
        if reason := choice.get("finish_reason"):
            self._note_finish(str(reason), noted)

    def _add_response(self, response: Json) -> None:
        noted = self._choices[0]
        items = [item for item in dicts(response["output"]) if item.get("type") != "reasoning"]
        if items:
            noted.texts.clear()
            self._add_text("".join(said_text(item.get("content")) for item in items), noted)
            noted.add_calls(items)
            if any(item.get("type") != "message" for item in items):
                self.has_output = noted.has_call_or_audio = True
        if response.get("status") in ("completed", "incomplete"):
            reason = as_dict(response.get("incomplete_details")).get("reason")
            self._note_finish(str(reason or "stop"), noted)

    def _read_skipped(self) -> None:
        if self._choices[0].is_whole:
            texts, others = _read_deltas(bytes(self._unread))
            for index, pieces in texts.items():
                self._choice(index).texts.append(text := "".join(pieces))
                self._skipped_text += len(text)
            for index, delta in others:
                self._choice(index).has_call_or_audio = True
                self._choice(index).add_calls([delta])
        if self._skipped_text > _MAX_SKIPPED_TEXT * min(len(self._choices), 16):
            for noted in self._choices:
                noted.is_whole = False
        self._unread.clear()

    def _note_finish(self, reason: str, noted: ChoiceStats) -> None:
        self.finishes += 1
        self.finish_reason = gravest(self.finish_reason, reason[:32])
        noted.finish_reason = gravest(noted.finish_reason, reason[:32])


def gravest(earlier: Any, later: Any) -> Any:
    """The finish reason that stands for two: `length` above all, and any other above `stop`."""
    if earlier in _CUT_SHORT or later in _CUT_SHORT:
        return "length"
    return later or earlier if earlier in (None, "stop") else earlier


def usage_of(reply: Json) -> Json:
    return as_dict(reply.get("usage") or as_dict(reply.get("x_groq")).get("usage"))


def counts_in(usage: Json) -> list[int | None]:
    """Tokens in, out and in all, each as far as the upstream gave it."""
    counts = []
    for name, other_name in _COUNT_NAMES.items():
        count = usage[name] if name in usage else usage.get(other_name)
        counts.append(count if type(count) is int and 0 <= count < 2**53 else None)
    return counts


def all_counts(usage: Json) -> tuple[int, int, int] | None:
    """Tokens in, out and in all. OpenAI's types require the three, and two give the third."""
    match counts_in(usage):
        case [int(prompt), int(completion), total]:
            return prompt, completion, total or prompt + completion
        case [int(prompt), None, int(total)] if total >= prompt:
            return prompt, total - prompt, total
        case [None, int(completion), int(total)] if total >= completion:
            return total - completion, completion, total
    return None


class _Delta(msgspec.Struct, frozen=True, gc=False):
    """The few fields that are read of a skipped event."""

    content: Any = None
    audio: Any = None
    tool_calls: Any = None


class _DeltaChoice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta = _Delta()
    text: str | None = None  # in a completion's stream


class _DeltaEvent(msgspec.Struct, gc=False):
    choices: tuple[_DeltaChoice, ...] = ()


_decoder = msgspec.json.Decoder(_DeltaEvent)


def _read_deltas(events: bytes) -> tuple[dict[int, list[str]], list[tuple[int, Json]]]:
    """Returns each choice's pieces of text, and the deltas with a tool call or audio, by index."""
    texts, others = defaultdict[int, list[str]](list), []
    for event in _decode(events):
        for choice in event.choices:
            delta, index = choice.delta, choice.index or 0
            if delta.tool_calls or delta.audio:
                others.append((index, {"tool_calls": delta.tool_calls}))
            if type(text := delta.content) is not str or not text:
                text = said_text(text or as_dict(delta.audio).get("transcript") or choice.text)
            texts[index].append(text)
    return texts, others


def _decode(events: bytes) -> list[_DeltaEvent]:
    with suppress(ValueError, RecursionError):  # events of one `data` line each are JSON Lines
        return _decoder.decode_lines(events.removeprefix(b"data:").replace(b"\ndata:", b"\n"))
    found = []
    for event in split_events(events):
        with suppress(ValueError, RecursionError):
            found.append(_decoder.decode(field_of(event)))
    return found
