"""Reads a stream as it passes: what to forward, what to note, and whether it ended well."""

import re
from collections.abc import Callable

from earpiece.errors import BadReply, GatewayError, ReplyTooLarge, UpstreamError
from earpiece.wire.body import Json, loads
from earpiece.wire.reply.errors import raise_if_error
from earpiece.wire.reply.sse import Framer, field_of, split_events, write_event
from earpiece.wire.reply.stats import ReplyStats

# Once the answer has begun, only events that match this are parsed.
# A false match in the model's text only costs time.
_NOTABLE = re.compile(rb'"(?:usage":\s*\{|finish_reason":\s*"|error"|type":\s*"(?:resp|trans))')
_LAST_TYPES = (
    "response.completed",
    "response.incomplete",
    "speech.audio.done",
    "transcript.text.done",
    "transcription.done",
)

Edit = Callable[[Json], bool]  # changes an event in place, and says whether it did


class StreamReader:
    """Reads an upstream's event stream, fed as bytes, and returns what to forward.

    It holds back the closing event, so that the record can be written before that leaves.
    """

    def __init__(
        self,
        stats: ReplyStats,
        *,
        max_bytes: int = 1 << 28,
        choices: int | None = None,
        hide_usage: bool = False,
        read_all: bool = False,
        edit: Edit | None = None,
    ) -> None:
        """With `choices`, a stream that lacks `[DONE]` is whole once that many have finished."""
        self.started = False  # an event with data, and not only a comment, has come
        self.done = False
        self.closing = b""
        self.error: GatewayError | None = None
        self.stats, self._choices, self._hide_usage = stats, choices, hide_usage
        self._edit, self._read_all = edit, read_all or edit is not None
        self._framer, self._max_bytes, self._kept = Framer(max_bytes), max_bytes, 0

    def feed(self, data: bytes) -> bytes:
        """Returns the bytes to forward, and sets `error` and `done`. Empty `data` means the end."""
        if not data:
            return self._end()
        block = self._framer.feed(data)
        may_skip = self.stats.has_output and not (self._read_all or self.closing)
        # This runs for each event of each stream, and `find` takes half the time of `in`.
        is_plain = block.find(b"[DONE]") < 0 and block.find(b"event:") < 0
        if may_skip and is_plain and not _NOTABLE.search(block):
            self.stats.skip(block)
            return block
        if self._edit or self.closing or not self.started:  # these bytes are kept, so they count
            self._kept += len(block)
        if max(self._kept, self.stats.text_size) > self._max_bytes:
            raise ReplyTooLarge(self._max_bytes)
        return b"".join([self._read(event) for event in split_events(block)])

    def _end(self) -> bytes:
        """Returns the last bytes once the upstream closes. Sets `error` if it closed too soon."""
        rest = self._framer.rest()
        is_whole = field_of(rest) == b"[DONE]" or loads(field_of(rest)) is not None
        forward = self._read(rest.rstrip() + b"\n\n") if is_whole else b""
        finished = self._choices is not None and self.stats.finishes >= self._choices
        if not (self.error or self.closing or finished):
            self.error = BadReply(
                "The upstream's stream ended before its answer did.", code="stream_broken"
            )
        self.done = True
        return forward

    def _read(self, event: bytes) -> bytes:
        if self.done:
            return b""
        data = field_of(event)
        if self.closing or data == b"[DONE]":
            self.closing += event
            self.done = data == b"[DONE]"
            return b""
        try:
            forward = self._read_data(event, data) if data else event
        except GatewayError as error:
            self.error, self.done = error, True
            return b""
        self.started = self.started or bool(data)
        return forward

    def _read_data(self, event: bytes, data: bytes) -> bytes:
        parsed, name = loads(data), field_of(event, b"event")
        raise_if_error(parsed)
        if name == b"error":
            raise UpstreamError(data.decode(errors="replace"))
        if not isinstance(parsed, dict):
            return event
        if self._edit and self._edit(parsed):
            event = write_event(parsed, name)
        self.stats.add(parsed)
        if parsed.get("type") in _LAST_TYPES:
            self.closing = event
            return b""
        if self._hide_usage and parsed.get("usage") and not parsed.get("choices"):
            return b""
        return event
