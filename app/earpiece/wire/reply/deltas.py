"""Reads the text out of many events of a stream at once, without building their other fields."""

from contextlib import suppress
from typing import Any

import msgspec

from earpiece.wire.body import Json, as_dict, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.sse import field_of, split_events


class _Delta(msgspec.Struct, frozen=True, gc=False):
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


def read_deltas(events: bytes) -> tuple[str, list[Json]]:
    """Returns the first choice's text, and the pieces of its tool calls."""
    texts, calls = [], []
    for event in _decode(events):
        for choice in event.choices:
            if choice.index:
                continue
            delta = choice.delta
            if delta.tool_calls:
                calls += dicts(delta.tool_calls)
            if type(text := delta.content) is not str or not text:
                text = text_of(text or as_dict(delta.audio).get("transcript") or choice.text)
            texts.append(text)
    return "".join(texts), calls


def _decode(events: bytes) -> list[_DeltaEvent]:
    with suppress(ValueError, RecursionError):  # events of one `data` line each are JSON Lines
        return _decoder.decode_lines(events.removeprefix(b"data:").replace(b"\ndata:", b"\n"))
    found = []
    for event in split_events(events):
        with suppress(ValueError, RecursionError):
            found.append(_decoder.decode(field_of(event)))
    return found
