"""Builds chat replies: one from the replies to a clip's chunks, or a stream from a complete one."""

from typing import Any

from earpiece.wire.body import Json, as_dict, dicts, text_of
from earpiece.wire.reply.assembly import NAMING_KEYS, index_of
from earpiece.wire.reply.joining import (
    Addition,
    Joiner,
    LinesOf,
    gap,
    merge,
    replace_usage,
    sum_usage,
)
from earpiece.wire.reply.reasoning import said_text
from earpiece.wire.reply.stats import all_counts, gravest
from earpiece.wire.reply.timing import Sound

_PER_CALL_KEYS = ("id", "created", "object", "choices", "usage", "earpiece")
_PACK_KEYS = ("segments", "words", "duration")  # their times are not those of the call
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")
_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


class ChatJoiner(Joiner):
    """Joins chat replies, choice by choice."""

    def __init__(self, head: Json, choices: int = 1, *, with_usage: bool = False) -> None:
        """`head` gives `id`, `created` and `model` where no upstream does."""
        self._fallback = head | {"model": head.get("model") or ""}
        self._count, self._with_usage = choices, with_usage
        self._head: Json = {}
        self._choices: dict[int, Json] = {}
        self._usages: list[Any] = []

    def add(self, reply: Json, start: float, end: float | None, sound: Sound = ()) -> Addition:
        return self._add(reply)

    def add_lines(self, reply: Json, lines_of: LinesOf) -> Addition:
        choice = dicts(reply["choices"])[0]
        said = _as_text(as_dict(choice.get("message")))
        lines = lines_of(reply | {"text": said_text(said.get("content"))})
        text = "".join(line.text for line in lines)
        others = {key: value for key, value in reply.items() if key not in _PACK_KEYS}
        added = self._add(others | {"choices": [choice | {"message": said | {"content": None}}]})
        message = self._choices[index_of(choice)]["message"]
        message["content"] = (message["content"] or "") + text
        added.events[0]["choices"][0]["delta"]["content"] = text
        return added

    def _add(self, reply: Json) -> Addition:
        if not self._usages:
            self._head = {key: reply[key] for key in ("id", "created") if reply.get(key)}
        self._usages.append(reply.get("usage"))
        others = {key: value for key, value in reply.items() if key not in _PER_CALL_KEYS}
        unmerged = merge(self._head, others)
        events = []
        for choice in dicts(reply.get("choices")):
            step, left = self._add_choice(choice)
            events.append(self._event([step], others))
            if left:
                unmerged.setdefault("choices", []).append({"index": step["index"], **left})
        said = as_dict(dicts(reply["choices"])[0].get("message"))
        return Addition(said_text(said.get("content")).strip(), events, unmerged)

    def _add_choice(self, choice: Json) -> tuple[Json, Json]:
        index, said = index_of(choice), _as_text(as_dict(choice.get("message")))
        whole = self._choices.setdefault(index, {"index": index, "message": {}})
        message = whole["message"]
        delta = _continuation(message, said)
        whole["finish_reason"] = gravest(whole.get("finish_reason"), choice.get("finish_reason"))
        others = {k: v for k, v in choice.items() if k not in ("message", "finish_reason")}
        left = merge(whole, others)
        # Audio files cannot be concatenated, so a later one stays in its chunk's entry.
        apart = {"audio": said["audio"]} if said.get("audio") and message.get("audio") else {}
        apart |= merge(message, {k: v for k, v in said.items() if k not in apart}, join_text=True)
        step = {**others, "index": index, "delta": delta, "finish_reason": None}
        return step, left | {"message": apart} if apart else left

    def reply(self, seconds: float | None) -> Json:
        choices = [
            {**choice, "message": {"role": "assistant", "content": "", **choice["message"]}}
            for choice in self._finished()
        ]
        reply = {**self._head, **self._names(), "object": "chat.completion", "choices": choices}
        usages = self._usages or [dict.fromkeys(_COUNTS, 0)]  # if every chunk was silent
        return replace_usage(reply, sum_usage(usages))

    def last_events(self, reply: Json) -> list[Json]:
        role = {} if self._choices else {"role": "assistant", "content": ""}
        finishes = [
            {"index": choice["index"], "delta": role, "finish_reason": choice["finish_reason"]}
            for choice in self._finished()
        ]
        usage = token_usage(reply) if self._with_usage else None
        return [self._event(finishes, {}), *([self._event([], {"usage": usage})] if usage else [])]

    def write(self, reply: Json) -> tuple[bytes, str]:
        return super().write(replace_usage(reply, token_usage(reply)))

    def _finished(self) -> list[Json]:
        choices = self._choices or {i: {"index": i, "message": {}} for i in range(self._count)}
        return [
            {**choices[index], "finish_reason": _finish_reason(choices[index])}
            for index in sorted(choices)
        ]

    def _event(self, choices: list[Json], fields: Json) -> Json:
        return {**fields, **self._names(), "object": "chat.completion.chunk", "choices": choices}

    def _names(self) -> Json:
        return {key: self._head.get(key) or value for key, value in self._fallback.items()}


def _as_text(said: Json) -> Json:
    """Mistral's content may be a list of parts, with the reasoning among them."""
    if not isinstance(content := said.get("content"), list):
        return said
    reasoning = reasoning_of(said)
    return said | {"content": said_text(content)} | ({"reasoning": reasoning} if reasoning else {})


def reasoning_of(said: Json) -> str:
    """Providers keep it under one of two keys or, like Mistral, in parts of the content."""
    in_parts = "".join(text_of(part.get("thinking")) for part in dicts(said.get("content")))
    return text_of(said.get("reasoning") or said.get("reasoning_content")) or in_parts


def _finish_reason(choice: Json) -> str:
    """A provider's own word for an ordinary end, such as `eos`, becomes `stop`."""
    reason = gravest(None, choice.get("finish_reason"))
    return str(reason) if reason in _FINISH_REASONS else "stop"


def token_usage(reply: Json) -> Json | None:
    """One count alone stays as it came. Chat's usage has no place for a duration alone."""
    if counts := all_counts(usage := as_dict(reply.get("usage"))):
        return usage | dict(zip(_COUNTS, counts, strict=True))
    return usage if any(type(usage.get(name)) is int for name in _COUNTS) else None


def _continuation(message: Json, said: Json) -> Json:
    """Returns the message `said` as a delta that continues `message`."""
    delta: Json = {} if message else {"role": "assistant"}
    for key, value in said.items():
        if isinstance(value, str) and key not in NAMING_KEYS:
            before = message.get(key)
            delta[key] = gap(before if isinstance(before, str) else "", value.strip())
            delta[key] += value.strip()
        elif key == "tool_calls" and value:
            first = len(dicts(message.get(key)))
            delta[key] = [{**call, "index": i} for i, call in enumerate(dicts(value), first)]
        elif value is not None and key != "role":
            delta[key] = value
    return delta


def as_events(reply: Json, *, with_usage: bool) -> list[Json]:
    """Returns a complete chat or completions reply as stream events, with its text untouched."""
    head = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
    choices = dicts(reply.get("choices"))
    for choice in choices:
        if "message" in choice:
            head |= {"object": "chat.completion.chunk", "model": head.get("model") or ""}
            choice["finish_reason"] = _finish_reason(choice)
            delta = choice["delta"] = _as_text(as_dict(choice.pop("message")))
            for index, call in enumerate(dicts(delta.get("tool_calls"))):
                call["index"] = index
    usage = [{**head, "choices": [], "usage": counts}] if (counts := token_usage(reply)) else []
    return [{**head, "choices": choices}, *(usage if with_usage else [])]
