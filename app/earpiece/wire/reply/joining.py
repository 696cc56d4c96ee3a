"""Joins the replies to a clip's chunks: their texts, their usage and their other fields."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from earpiece.wire.body import JSON, Json, dumps
from earpiece.wire.languages import UNSPACED
from earpiece.wire.reply.assembly import NAMING_KEYS, as_parts
from earpiece.wire.reply.timing import Sound

_PUNCTUATION = "\u3000-\u303f\uff00-\uff9f"  # with full-width letters and half-width kana
_ENDS_UNSPACED = re.compile(rf"[{UNSPACED}{_PUNCTUATION}]\W*\Z")
_STARTS_UNSPACED = re.compile(rf"\W*[{UNSPACED}{_PUNCTUATION}]")


class Addition(NamedTuple):
    """What one chunk's reply adds to the joined reply."""

    text: str
    events: list[Json]  # these carry it to a client that streams
    unmerged: Json  # its values that had no place in the joined reply
    changes: tuple[str, ...] = ()


class Line(NamedTuple):
    """One segment of a dialogue."""

    segment: Json
    text: str  # as it continues the dialogue's text: on a new line with a label, for a new speaker


# Takes a transcript of one channel's turns, and returns the lines of any channel that are then due.
LinesOf = Callable[[Json], list[Line]]


class Joiner(ABC):
    """Builds one reply from the replies to a clip's chunks, which it takes in order.

    The complete reply and the events of the stream say the same.
    """

    @abstractmethod
    def add(self, reply: Json, start: float, end: float | None, sound: Sound = ()) -> Addition:
        """Takes the reply to the audio between two times. `sound` counts from `start`."""

    @abstractmethod
    def add_lines(self, reply: Json, lines_of: LinesOf) -> Addition:
        """Like `add`, for a clip that is split by channel."""

    @abstractmethod
    def reply(self, seconds: float | None) -> Json:
        """Returns the joined reply to a clip of this length."""

    @abstractmethod
    def last_events(self, reply: Json) -> list[Json]:
        """Returns the events that end the stream. The first is the finishing event."""

    def write(self, reply: Json) -> tuple[bytes, str]:
        """Returns the joined reply as a body, with its content type."""
        return dumps(reply), JSON


def gap(before: str, after: str) -> str:
    """What goes between two texts: a space, unless their script uses none."""
    if not (before and after) or before[-1] in "。、，！？":
        return ""
    return "" if _ENDS_UNSPACED.search(before[-8:]) and _STARTS_UNSPACED.match(after) else " "


def join_texts(before: str, after: str) -> str:
    before, after = before.strip(), after.strip()
    return before + gap(before, after) + after


def replace_usage(reply: Json, usage: Json | None) -> Json:
    """A copy of the reply with this usage, or with none."""
    others = {key: value for key, value in reply.items() if key != "usage"}
    return others | {"usage": usage} if usage else others


def sum_usage(usages: Sequence[Any]) -> Json | None:
    """Adds up usage, details included. A count that some chunk lacks is left out of the sum."""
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
