"""uvicorn's HTTP protocol, with limits on a request's head, and a cheaper way in for its body."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from earpiece.errors import GatewayError, SlowSender, TooLarge
from earpiece.wire.body import dumps

_MAX_HEAD_BYTES = 1 << 18
_UNASKED_BYTES = 1 << 16  # of a body, before the app asks for it; it may be waiting for memory
_READ_AHEAD_BYTES = 1 << 21


class _Unread(list[bytes]):
    """Stands in for uvicorn's buffer, which would copy each piece in and then out again."""

    size = 0

    def __bytes__(self) -> bytes:
        return b"".join(self)


class GuardedProtocol(HttpToolsProtocol):
    """A timer runs whenever a peer holds the connection and no request of its is being served."""

    def __init__(self, *args: Any, head_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._head_seconds = head_seconds
        self._head_bytes = self._body_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        was_idle = self._is_idle()
        super().data_received(data)
        if not self._is_idle():
            self._stop_timer()
        elif was_idle:  # an unfinished head, or the rest of a body that was refused
            self._wait_for_head(len(data))

    def on_message_begin(self) -> None:
        self._head_bytes = self._body_bytes = 0
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        """uvicorn stops reading past every 64 KiB, so a clip would take many turns of the loop."""
        cycle: Any = self.cycle
        if cycle.response_complete:
            return
        if not cycle.body:
            cycle.body = _Unread()
        cycle.body.append(body)
        cycle.body.size += len(body)
        before, self._body_bytes = self._body_bytes, self._body_bytes + len(body)
        if before <= _UNASKED_BYTES < self._body_bytes or cycle.body.size > _READ_AHEAD_BYTES:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_response_complete(self) -> None:
        if self.cycle.more_body and self.cycle.response_complete:
            self._wait_for_head(0)  # it was refused before its end, and the rest may never come
        super().on_response_complete()

    def _wait_for_head(self, size: int) -> None:
        if not (self._head_bytes and self._timer):
            self._stop_timer()
            error = SlowSender(f"The request's headers took over {self._head_seconds:g} s.")
            self._timer = self.loop.call_later(self._head_seconds, self._refuse, error)
        self._head_bytes += size
        if self._is_in_head() and self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(TooLarge(f"The request's headers are over {_MAX_HEAD_BYTES >> 10} KiB."))

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _is_in_head(self) -> bool:
        return self.scope is not (self.cycle.scope if self.cycle else None)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse(self, error: GatewayError) -> None:
        if not self.transport.is_closing():
            if self._is_in_head():
                body = dumps(error.body())
                head = b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body)
                self.transport.write(STATUS_LINE[error.status] + head + b"\r\n" + body)
            self.transport.close()
