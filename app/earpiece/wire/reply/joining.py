"""Joins the replies to a clip's chunks into one chat reply, whole or streamed."""

import re
from collections.abc import Sequence
from typing import Any

from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.reply.assembly import NAMING_KEYS, as_parts, index_of
from earpiece.wire.reply.stats import gravest
from earpiece.wire.scripts import UNSPACED

_PUNCTUATION = "\u3000-\u303f\uff00-\uff9f"  # with full-width letters and half-width kana
_ENDS_UNSPACED = re.compile(rf"[{UNSPACED}{_PUNCTUATION}]\W*\Z")
_STARTS_UNSPACED = re.compile(rf"\W*[{UNSPACED}{_PUNCTUATION}]")
_PER_CALL_KEYS = ("id", "created", "object", "choices", "usage", "earpiece")


def gap(before: str, after: str) -> str:
    """What goes between two texts: a space, unless their script uses none."""
    if not (before and after) or before[-1] in "。、，！？":
        return ""
    return "" if _ENDS_UNSPACED.search(before[-8:]) and _STARTS_UNSPACED.match(after) else " "


def join_texts(before: str, after: str) -> str:
    before, after = before.strip(), after.strip()
    return before + gap(before, after) + after


def sum_usage(usages: Sequence[Any]) -> Json | None:
    """The sum, details included. A count that some chunk lacks is left out, not understated."""
    if not usages or not all(isinstance(usage, dict) for usage in usages):
        return None
    total = _sum(usages)
    return {
        key: value
        for key, value in total.items()
        if not _is_number(value) or all(_is_number(usage.get(key)) for usage in usages)
    }


def _sum(values: Sequence[Any]) -> Any:
    given = [value for value in values if value is not None]
    if given and all(isinstance(value, dict) for value in given):
        keys = dict.fromkeys(key for value in given for key in value)
        return {key: _sum([value.get(key) for value in given]) for key in keys}
    if given and all(map(_is_number, given)):
        return sum(given)
    return given[0] if given else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def merge(whole: Json, more: Json, *, join_text: bool = False) -> Json:
    """Adds `more` to `whole`, and returns the values that had no place in it."""
    unmerged: Json = {}
    for key, value in more.items():
        so_far = whole.get(key)
        is_text = join_text and isinstance(value, str) and key not in NAMING_KEYS
        if is_text and isinstance(so_far, str | None):
            whole[key] = join_texts(so_far or "", value)
        elif so_far is None or value is None:
            whole[key] = so_far if value is None else value
        elif isinstance(so_far, dict) and isinstance(value, dict):
            whole[key] = dict(so_far)
            if inner := merge(whole[key], value, join_text=join_text):
                unmerged[key] = inner
        elif isinstance(so_far, list) or isinstance(value, list):
            whole[key] = as_parts(so_far) + as_parts(value)
        elif so_far != value:
            unmerged[key] = value
    return unmerged


class Joiner:
    """Takes the chunks' replies in order. `reply()` and the stream's events say the same."""

    def __init__(self, head: Json, choices: int = 1) -> None:
        """`head` gives `id`, `created` and `model` where no upstream does."""
        self._fallback, self._count = head, choices
        self._head: Json = {}
        self._choices: dict[int, Json] = {}
        self._usages: list[Any] = []

    def add(self, reply: Json) -> tuple[list[Json], Json]:
        """The events that carry this reply on, and its values that could not be merged."""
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
        return events, unmerged

    def _add_choice(self, choice: Json) -> tuple[Json, Json]:
        index, said = index_of(choice), as_dict(choice.get("message"))
        whole = self._choices.setdefault(index, {"index": index, "message": {}})
        message = whole["message"]
        delta = _continuation(message, said)
        whole["finish_reason"] = gravest(whole.get("finish_reason"), choice.get("finish_reason"))
        others = {k: v for k, v in choice.items() if k not in ("message", "finish_reason")}
        left = merge(whole, others)
        # Two audio files do not add up to one, so a later one stays with its chunk.
        apart = {"audio": said["audio"]} if said.get("audio") and message.get("audio") else {}
        apart |= merge(message, {k: v for k, v in said.items() if k not in apart}, join_text=True)
        step = {**others, "index": index, "delta": delta, "finish_reason": None}
        return step, left | {"message": apart} if apart else left

    def reply(self) -> Json:
        choices = [
            {**choice, "message": {"role": "assistant", "content": "", **choice["message"]}}
            for choice in self._finished()
        ]
        reply = {**self._fallback, **self._head, "object": "chat.completion", "choices": choices}
        return reply | {"usage": usage} if (usage := self._usage()) else reply

    def last_events(self, *, with_usage: bool) -> list[Json]:
        """One finish reason per choice, in one event, and then the usage."""
        role = {} if self._choices else {"role": "assistant", "content": ""}
        finishes = [
            {"index": choice["index"], "delta": role, "finish_reason": choice["finish_reason"]}
            for choice in self._finished()
        ]
        usage = self._usage() if with_usage else None
        return [self._event(finishes, {}), *([self._event([], {"usage": usage})] if usage else [])]

    def _finished(self) -> list[Json]:
        choices = self._choices or {i: {"index": i, "message": {}} for i in range(self._count)}
        return [
            {**choices[index], "finish_reason": choices[index].get("finish_reason") or "stop"}
            for index in sorted(choices)
        ]

    def _usage(self) -> Json | None:
        if not self._usages:  # every chunk was silent, so nothing was spent
            return {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        return sum_usage(self._usages)

    def _event(self, choices: list[Json], fields: Json) -> Json:
        head = {key: self._head.get(key) or value for key, value in self._fallback.items()}
        return {**fields, **head, "object": "chat.completion.chunk", "choices": choices}


def _continuation(message: Json, said: Json) -> Json:
    """`said` as a delta that continues `message`."""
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
    """A whole chat or completions reply as a stream, with its text untouched."""
    head = {key: value for key, value in reply.items() if key not in ("choices", "usage")}
    choices = dicts(reply.get("choices"))
    for choice in choices:
        if "message" in choice:
            head["object"] = "chat.completion.chunk"
            delta = choice["delta"] = as_dict(choice.pop("message"))
            for index, call in enumerate(dicts(delta.get("tool_calls"))):
                call["index"] = index
    usage = [{**head, "choices": [], "usage": reply["usage"]}] if reply.get("usage") else []
    return [{**head, "choices": choices}, *(usage if with_usage else [])]
