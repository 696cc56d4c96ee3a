"""Reads the text out of many events of a stream at once, without building their other fields."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from earpiece.wire.body import Json, as_dict
from earpiece.wire.reply.reasoning import said_text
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


def read_deltas(events: bytes) -> tuple[dict[int, list[str]], list[tuple[int, Json]]]:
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
