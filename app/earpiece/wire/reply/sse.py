"""Server-sent events, as bytes. Text functions would also split at U+2028, so none is used."""

import re
from typing import Any

from earpiece.errors import ReplyTooLarge
from earpiece.wire.body import dumps

DONE = b"data: [DONE]\n\n"

_EVENT_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")


class Framer:
    """Regroups what the network delivers into blocks of whole events, byte for byte."""

    def __init__(self, max_event_bytes: int) -> None:
        self._max_event_bytes = max_event_bytes
        self._pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        """The events that `data` completes; empty if it completes none."""
        is_small = not self._pending and len(data) <= self._max_event_bytes
        if is_small and data.endswith((b"\n\n", b"\r\n\r\n")):
            return data
        searched = max(0, len(self._pending) - 3)
        self._pending += data
        end = longest = 0
        for match in _EVENT_END.finditer(self._pending, searched):
            # A last CR may be the first half of a CRLF.
            if match.end() < len(self._pending) or not match[0].endswith(b"\r"):
                end, longest = match.end(), max(longest, match.end() - end)
        if max(longest, len(self._pending) - end) > self._max_event_bytes:
            raise ReplyTooLarge(self._max_event_bytes)
        block = bytes(self._pending[:end])
        del self._pending[:end]
        return block

    def rest(self) -> bytes:
        """What is left when the stream ends: an event with no blank line after it."""
        rest, self._pending = bytes(self._pending), bytearray()
        return rest


def split_events(block: bytes) -> list[bytes]:
    """The events of a block, each with its own ending, so that they add up to the block."""
    ends = [match.end() for match in _EVENT_END.finditer(block)]
    spans = zip([0, *ends], [*ends, len(block)], strict=True)
    return [block[start:end] for start, end in spans if end > start]


def field_of(event: bytes, name: bytes = b"data") -> bytes:
    """A field's value, its lines joined; empty for a comment."""
    prefix = name + b":"
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[len(prefix) :].strip() for line in lines if line.startswith(prefix))


def write_event(data: Any, name: bytes = b"") -> bytes:
    return (b"event: %s\n" % name if name else b"") + b"data: %s\n\n" % dumps(data)
