"""uvicorn's HTTP protocol, with limits on a request's head, and fewer copies of its body."""

import asyncio

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from earpiece.errors import GatewayError, SlowSender, TooLarge
from earpiece.wire.body import dumps

_MAX_HEAD_BYTES = 1 << 18


class GuardedProtocol(HttpToolsProtocol):
    """A timer runs whenever a peer holds the connection and no request of its is being served."""

    def __init__(self, *args: object, head_seconds: float, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)  # type: ignore[arg-type]
        self._head_seconds = head_seconds
        self._head_bytes = 0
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
            self._head_bytes = 0
            self._stop_timer()
        elif was_idle:  # an unfinished head, or the rest of a body that was refused
            self._wait_for_head(len(data))

    def _wait_for_head(self, size: int) -> None:
        if not self._head_bytes:
            self._stop_timer()
            error = SlowSender(f"The request's headers took over {self._head_seconds:g} s.")
            self._timer = self.loop.call_later(self._head_seconds, self._refuse, error)
        self._head_bytes += size
        if self._is_in_head() and self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(TooLarge(f"The request's headers are over {_MAX_HEAD_BYTES >> 10} KiB."))

    def on_body(self, body: bytes) -> None:
        """Hands a piece on as it is, where uvicorn would copy it into a buffer and out again."""
        if self.cycle.body or self.cycle.response_complete:
            super().on_body(body)
        else:
            self.cycle.body = body  # type: ignore[assignment]
            self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        if self.cycle.more_body:  # it was refused before its end, and the rest may never come
            self._wait_for_head(0)
        super().on_response_complete()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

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
