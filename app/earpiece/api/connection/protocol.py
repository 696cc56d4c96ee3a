"""uvicorn's HTTP protocol, with limits on slow peers, and a cheaper way in for a body."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from earpiece.api.connection.sockets import has_hung_up, probe_when_idle, unsent_bytes
from earpiece.errors import GatewayError, SlowSender, TooLarge
from earpiece.proxy.budget import Budget
from earpiece.wire.body import dumps

# Keys of a scope's `state`. The protocol gives the first to the app, and gets the second from it.
CONNECTION, BUDGET = "earpiece.connection", "earpiece.budget"

_MAX_HEAD_BYTES = 1 << 18
_UNASKED_BYTES = 1 << 16  # of a body, before the app asks for it; it may have to wait for memory
_READ_AHEAD_BYTES = 1 << 19
_WHOLE_BYTES = 1 << 21
_HANG_UP_CHECK_SECONDS = 1


class _Unread(list[bytes]):
    """Stands in for uvicorn's buffer, whose copying makes a 30 s WAV cost a sixth more."""

    size = 0

    def __bytes__(self) -> bytes:
        return b"".join(self)


class _HeldHead:
    """Stands in for a reply's transport, so that its head and body leave in one system call."""

    def __init__(self, cycle: Any) -> None:
        self._cycle, self._transport, self._head = cycle, cycle.transport, b""
        self.close, self.is_closing = self._transport.close, self._transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            self._cycle.transport = self._transport
            self._transport.write(self._head + data)
        self._head = data


class GuardedProtocol(HttpToolsProtocol):
    """One client's connection. A peer that neither sends nor reads cannot hold it for long."""

    def __init__(self, *args: Any, head_seconds: float, send_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.app_state = {**self.app_state, CONNECTION: self}
        self._head_seconds, self._send_seconds = head_seconds, send_seconds
        self._head_bytes = self._body_bytes = 0
        self._reads_whole = False
        self._on_lost: Callable[[], None] | None = None
        self._timer: asyncio.TimerHandle | None = None  # runs while no request is being served
        self._send_timer: asyncio.TimerHandle | None = None  # runs while bytes wait to be sent

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self._stop_send_timer()
        super().connection_lost(exc)
        if self._on_lost:
            self._on_lost()

    def hold_head(self) -> None:
        """Call this before a small reply whose body follows at once."""
        # With a pipeline, `cycle` is a later request's. A reply to HEAD has no body to wait for.
        if not self.pipeline and self.cycle.scope["method"] != "HEAD":
            self.cycle.transport = _HeldHead(self.cycle)  # type: ignore[assignment]

    def write_chunk(self, data: bytes) -> bool:
        """Sends a stream's bytes without going through ASGI. Returns False if they must wait."""
        cycle = self.cycle
        if (
            self.flow.write_paused
            or self.pipeline
            or cycle.disconnected
            or not cycle.chunked_encoding
        ):
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def report_hang_up(self, callback: Callable[[], None]) -> bool:
        """Far cheaper than a task that waits for ASGI's message. Returns False if it cannot."""
        if self.transport.is_closing() or self.cycle.more_body:
            return False
        self._on_lost = callback
        self.flow.resume_reading()  # only a socket that is being read reports its end
        return True

    @property
    def has_whole_body(self) -> bool:
        return not self.cycle.more_body

    def data_received(self, data: bytes) -> None:
        was_idle = self._is_idle()
        self._unset_keepalive_if_required()
        self._parse(data)
        if not self._is_idle():
            self._stop_timer()
        elif was_idle:  # an unfinished head, or the rest of a body that was refused
            self._wait_for_head(len(data))

    def _parse(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client and `curl --http2` offer HTTP/2 with every request, and the parser
            # then skips the body. So the request is read again without the offer.
            kept = [b"%s: %s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade"]
            if len(kept) == len(self.headers):  # CONNECT
                self.send_400_response("Invalid HTTP request received.")
                return
            line = b"%s %s HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
            self.parser = httptools.HttpRequestParser(self)
            self._parse(b"".join([line, *kept, b"\r\n", data[upgrade.args[0] :]]))

    def _should_upgrade(self) -> bool:
        return True  # makes uvicorn leave a request that offers an upgrade to `_parse`

    @contextmanager
    def paused(self, on_hang_up: Callable[[], None]) -> Iterator[None]:
        """Reads no more of the body for now, and looks for a hang-up in another way."""

        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if has_hung_up(self.transport):
                self.transport.abort()
                on_hang_up()
            else:
                timer = self.loop.call_later(_HANG_UP_CHECK_SECONDS, check)

        if not self.transport.is_closing():
            self.flow.pause_reading()
            probe_when_idle(self.transport)
        timer = self.loop.call_later(_HANG_UP_CHECK_SECONDS, check)
        try:
            yield
        finally:
            timer.cancel()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_sending()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_send_timer()
        self._watch_sending()  # a reply's last bytes may still be left

    def _watch_sending(self) -> None:
        if self._send_timer is None and self.transport.get_write_buffer_size():
            self._send_timer = self.loop.call_later(
                self._send_seconds / 8, self._check_sending, -1, 0
            )

    def _check_sending(self, unsent_before: int, stalled_checks: int) -> None:
        self._send_timer = None
        if not self.transport.get_write_buffer_size():
            return
        unsent = unsent_bytes(self.transport)
        stalled_checks = stalled_checks + 1 if unsent == unsent_before else 0
        if stalled_checks == 8:
            self.transport.abort()
        else:
            self._send_timer = self.loop.call_later(
                self._send_seconds / 8, self._check_sending, unsent, stalled_checks
            )

    def _stop_send_timer(self) -> None:
        if self._send_timer:
            self._send_timer.cancel()
            self._send_timer = None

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
        if before <= _UNASKED_BYTES < self._body_bytes:
            self._reads_whole = self._may_read_whole()
            if not self._reads_whole:
                self.flow.pause_reading()
        elif cycle.body.size > _READ_AHEAD_BYTES and not self._reads_whole:
            self.flow.pause_reading()
        cycle.message_event.set()

    def _may_read_whole(self) -> bool:
        """A usual clip is read in one turn and copied once, unless memory is getting short."""
        budget: Budget | None = self.app_state.get(BUDGET)
        stated = int(dict(self.headers).get(b"content-length", 0))
        return 0 < stated <= _WHOLE_BYTES and budget is not None and budget.has_room(stated)

    def on_response_complete(self) -> None:
        if self.cycle.more_body and self.cycle.response_complete:
            self._wait_for_head(0)  # it was refused before its end, and the rest may never come
        self._on_lost = None
        self._watch_sending()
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
