"""The limits on a client's connection that uvicorn has no setting for.

`Connection` stands between the socket and uvicorn's own protocol, and speaks to both through
asyncio's interface alone. uvicorn still parses each request and writes each reply.
"""

import asyncio
import re
import select
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, cast

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from earpiece.errors import BadRequest, GatewayError, Overloaded, SlowSender, TooLarge
from earpiece.proxy.budget import Budget
from earpiece.settings import Settings
from earpiece.wire.body import JSON, dumps

BUDGET = "earpiece.budget"  # the key under which the app's lifespan gives us its `Budget`
LEASE = "earpiece.lease"  # a key of the scope. Whoever sets it releases the lease after the reply.
KEEP_ALIVE_SECONDS = 75  # longer than clients keep an idle connection, so they close it first

_CONNECTION = "earpiece.connection"
_MAX_HEAD_BYTES = 1 << 18
_MOST_EXCESS, _EXCESS_SECONDS = 1024, 2  # connections past the cap, and their time to ask
_BATCH_FROM_BYTES, _BATCH_TO_BYTES = 1 << 16, 1 << 22
_SEND_CHECKS = 8  # within `send_timeout_seconds`
_HANG_UP_CHECK_SECONDS, _TCP_PROBE_SECONDS = 1, 10

_END_OF_HEAD = b"\r\n\r\n"
_CONTENT_LENGTH = re.compile(rb"(?i)\r\ncontent-length:[ \t]*0*(\d+)")
_OTHER_UPGRADE = re.compile(rb"(?i)\r\nupgrade:(?![ \t]*websocket[ \t]*\r)[^\r]*")


def connection_of(scope: Scope) -> "Connection | None":
    """None if the app runs on a server that is not ours."""
    connection: Connection | None = scope["state"].get(_CONNECTION) if "state" in scope else None
    return connection


class Connections:
    """One worker's connections. Give uvicorn `serve` as its app, and `accept` as its `http`."""

    def __init__(self, settings: Settings, app: ASGIApp) -> None:
        self.settings, self._app = settings, app
        self._admitted: set[Connection] = set()
        self._excess: dict[Connection, None] = {}  # oldest first

    def accept(self, *, app_state: dict[str, Any], **arguments: Any) -> "Connection":
        state = dict(app_state)
        inner = HttpToolsProtocol(app_state=state, **arguments)
        connection = state[_CONNECTION] = Connection(inner, self, state.get(BUDGET))
        return connection

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs the app, and tells the connection when a request is over."""
        if not (connection := connection_of(scope)):
            await self._app(scope, receive, send)
            return
        if connection in self._excess:
            self.admit(connection)  # a place may have come free
        if connection.is_excess and scope["type"] == "http":
            send = _as_last_reply(receive, send)
        try:
            await self._app(scope, receive, send)
        finally:
            connection.end_request()

    def admit(self, connection: "Connection") -> None:
        """Past the cap, a connection is kept only to be told so, or to have a probe answered."""
        connection.is_excess = len(self._admitted) >= self.settings.max_connections
        if connection.is_excess:
            self._excess[connection] = None
            if len(self._excess) > _MOST_EXCESS:
                self.remove(oldest := next(iter(self._excess)))
                oldest.refuse(too_many_connections())
        else:
            self._excess.pop(connection, None)
            self._admitted.add(connection)

    def remove(self, connection: "Connection") -> None:
        self._admitted.discard(connection)
        self._excess.pop(connection, None)


def too_many_connections() -> Overloaded:
    return Overloaded(
        "The gateway has too many connections. Open fewer at once, or raise max_connections.",
        code="too_many_connections",
    )


def _as_last_reply(receive: Receive, send: Send) -> Send:
    """Closes the connection after the reply. The body is discarded first, since closing a socket
    with unread bytes resets it, and the client might then never see the reply."""

    async def send_last(message: Message) -> None:
        if message["type"] == "http.response.start":
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXCESS_SECONDS):
                    while (await receive()).get("more_body"):
                        pass
            message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
        await send(message)

    return send_last


class _Position:
    """Where the client is in its stream of requests. httptools calls these methods."""

    is_in_head = is_in_body = False
    heads = 0

    def on_message_begin(self) -> None:
        self.is_in_head = True

    def on_headers_complete(self) -> None:
        self.is_in_head, self.is_in_body = False, True
        self.heads += 1

    def on_message_complete(self) -> None:
        self.is_in_body = False

    def parser(self) -> httptools.HttpRequestParser:
        """With no `on_body` to call, it skips a body without copying it."""
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # such data is ignored
        return parser


class Writer:
    """The socket as uvicorn gets it. While it is corked, what is written is gathered."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, list[bytes]()
        self.write: Callable[[bytes], None] = transport.write
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def cork(self) -> None:
        self.write = self._held.append

    def uncork(self) -> None:
        self.write = self._transport.write
        if self._held and not self.is_closing():
            self.write(b"".join(self._held))
        self._held.clear()

    def close(self) -> None:
        self.uncork()
        self._transport.close()


class Connection(asyncio.Protocol):
    """One client's connection. A peer that neither sends nor reads cannot hold it for long."""

    def __init__(self, inner: asyncio.Protocol, owner: Connections, budget: Budget | None) -> None:
        self._inner, self._owner, self._budget = inner, owner, budget
        self._loop = asyncio.get_running_loop()
        self._position = _Position()
        self._parser: httptools.HttpRequestParser | None = self._position.parser()
        self._head = bytearray()  # an unfinished one; uvicorn gets it whole
        self._batch: list[bytes] = []  # what uvicorn gets at the end of this turn of the loop
        self._stated_bytes = self._requests_ended = 0
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._on_hang_up: Callable[[], None] | None = None
        self.is_excess = False
        self.takes_writes = True

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.writer = Writer(self._transport)
        self._inner.connection_made(cast(asyncio.Transport, self.writer))
        self._start_timer("idle", KEEP_ALIVE_SECONDS, self._check_idle, 0)
        self._owner.admit(self)
        if self.is_excess:
            self._start_timer("head", _EXCESS_SECONDS, self.refuse, too_many_connections())

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            self._inner.data_received(data)
            return
        position = self._position
        was_in_body, heads = position.is_in_body, position.heads
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            is_alone = not was_in_body and position.heads == heads + 1
            self._upgrade(data, upgrade.args[0] if is_alone else None)
            return
        except httptools.HttpParserError:
            self.refuse(BadRequest("This is not a valid HTTP request."))
            return
        if was_in_body:
            self._pass_on(data)
        elif position.heads == heads:
            self._hold_head(data)
        elif self._head or position.is_in_body or len(data) > _BATCH_FROM_BYTES:
            self._begin_request(data)
        else:  # a small request that came in one piece
            self._inner.data_received(data)
        if position.heads > heads and "head" in self._timers:
            self._stop_timer("head")

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self.takes_writes = False
        self._inner.pause_writing()
        self._watch_sending()

    def resume_writing(self) -> None:
        self.takes_writes = True
        self._inner.resume_writing()
        self._stop_timer("send")
        self._watch_sending()  # a reply's last bytes may still be left

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.remove(self)
        for name in list(self._timers):
            self._stop_timer(name)
        self._head.clear()
        self._batch.clear()
        self._inner.connection_lost(exc)
        if self._on_hang_up:
            self._on_hang_up()

    # What the app calls.

    @property
    def has_whole_body(self) -> bool:
        return not self._position.is_in_body

    def report_hang_up(self, callback: Callable[[], None]) -> bool:
        """Far cheaper than a task that waits for ASGI's message. Returns False if that task is
        needed too: only a socket that is being read reports its end."""
        self._on_hang_up = callback
        is_read = not self._transport.is_closing() and self._transport.is_reading()
        return is_read and not self._position.is_in_body

    @contextmanager
    def polling_for_hang_up(self, callback: Callable[[], None]) -> Iterator[None]:
        """For a request that waits before it reads on, while uvicorn leaves the socket unread."""
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if _has_hung_up(self._transport):
                self._transport.abort()
                callback()
            else:
                timer = self._loop.call_later(_HANG_UP_CHECK_SECONDS, check)

        if not self._transport.is_closing():
            _probe_when_idle(self._transport)
        timer = self._loop.call_later(_HANG_UP_CHECK_SECONDS, check)
        try:
            yield
        finally:
            timer.cancel()

    def end_request(self) -> None:
        self._requests_ended += 1
        self._watch_sending()
        # A pipelined head, or the rest of a body that was refused, may never come.
        if self._position.is_in_head or self._position.is_in_body:
            self._watch_head()

    def refuse(self, error: GatewayError) -> None:
        """Answers what never became a request for the app, and closes the connection."""
        if self._transport.is_closing():
            return
        body = dumps(error.body())
        headers = {"content-type": JSON, "content-length": len(body), "connection": "close"}
        lines = [f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in (headers | error.headers()).items()]
        if not self._is_serving() or isinstance(error, BadRequest):
            self._transport.write("\r\n".join(lines).encode() + _END_OF_HEAD + body)
        self._transport.close()

    # Reading.

    def _hold_head(self, data: bytes) -> None:
        if not self._head:
            self._watch_head()
        self._head += data
        if len(self._head) > _MAX_HEAD_BYTES:
            self._refuse_large_head()

    def _with_held_head(self, data: bytes) -> bytes:
        if self._head:
            data, self._head = bytes(self._head) + data, bytearray()
        return data

    def _begin_request(self, data: bytes) -> None:
        data = self._with_held_head(data)
        if self._position.is_in_body or len(data) > _MAX_HEAD_BYTES:
            end = data.find(_END_OF_HEAD, 0, _MAX_HEAD_BYTES)
            if end < 0 and len(data) > _MAX_HEAD_BYTES:
                self._position.heads -= 1
                self._refuse_large_head()
                return
            stated = _CONTENT_LENGTH.search(data, 0, end)
            self._stated_bytes = int(stated[1]) if stated else 0
        self._pass_on(data)

    def _refuse_large_head(self) -> None:
        self.refuse(TooLarge(f"The request's headers are over {_MAX_HEAD_BYTES >> 10} KiB."))

    def _pass_on(self, data: bytes) -> None:
        """uvicorn stops reading after each 64 KiB, so a clip would take many turns of the loop,
        and be copied once more to join them. While memory is plentiful, it gets a batch."""
        if not self._batch and not self._may_batch(data):
            self._inner.data_received(data)
            return
        self._batch.append(data)
        if self.has_whole_body or sum(map(len, self._batch)) > self._stated_bytes:
            self._pass_batch_on()
        elif len(self._batch) == 1:
            self._loop.call_soon(self._pass_batch_on)

    def _may_batch(self, data: bytes) -> bool:
        is_usual_clip = _BATCH_FROM_BYTES < len(data) < self._stated_bytes <= _BATCH_TO_BYTES
        return is_usual_clip and bool(self._budget and self._budget.has_room(self._stated_bytes))

    def _pass_batch_on(self) -> None:
        batch, self._batch = self._batch, []
        for data in batch:
            if not self._transport.is_closing():
                self._inner.data_received(data)

    def _upgrade(self, data: bytes, head_end: int | None) -> None:
        """`head_end` is the place in `data`, or None if the request is pipelined behind another."""
        self._position.heads -= 1
        if head_end is None:
            self.refuse(BadRequest("A request with 'Upgrade' cannot be pipelined."))
            return
        head = self._with_held_head(data[:head_end])
        if len(head) > _MAX_HEAD_BYTES:
            self._refuse_large_head()
            return
        plain, offers = _OTHER_UPGRADE.subn(b"", head)
        if offers:
            # Java's client and `curl --http2` offer HTTP/2 with every request, and httptools
            # then skips the body. So the request is read again without the offer.
            self._parser = self._position.parser()
            self.data_received(plain)
            if head_end < len(data) and not self._transport.is_closing():
                self.data_received(data[head_end:])
            return
        if head.startswith(b"GET "):
            self._inner.data_received(head)
        if (websocket := self._transport.get_protocol()) is self:
            self.refuse(BadRequest("Only a GET can be upgraded, and only to a WebSocket."))
            return
        # uvicorn has handed the socket to its WebSocket protocol, which we wrap in turn.
        self._inner, self._parser = cast(asyncio.Protocol, websocket), None
        self._transport.set_protocol(self)
        self._position.heads += 1
        self._stop_timer("head")

    # Timers.

    def _is_serving(self) -> bool:
        return self._position.heads > self._requests_ended

    def _check_idle(self, ended_before: int) -> None:
        """uvicorn's own keep-alive timer starts only with a reply, and any byte cancels it."""
        is_busy = self._is_serving() or "head" in self._timers
        if is_busy or self._requests_ended > ended_before:
            self._start_timer("idle", KEEP_ALIVE_SECONDS, self._check_idle, self._requests_ended)
        else:
            self._transport.close()

    def _watch_head(self) -> None:
        if not (self._is_serving() or self.is_excess or self._transport.is_closing()):
            self._start_timer("head", self._owner.settings.body_timeout_seconds, self._end_stall)

    def _end_stall(self) -> None:
        if self._position.is_in_head:
            seconds = self._owner.settings.body_timeout_seconds
            self.refuse(SlowSender(f"The request's headers took over {seconds:g} s."))
        self._transport.close()

    def _watch_sending(self) -> None:
        if "send" not in self._timers and self._transport.get_write_buffer_size():
            self._check_sending_later(-1, 0)

    def _check_sending_later(self, unsent: int, stalled_checks: int) -> None:
        seconds = self._owner.settings.send_timeout_seconds / _SEND_CHECKS
        self._start_timer("send", seconds, self._check_sending, unsent, stalled_checks)

    def _check_sending(self, unsent_before: int, stalled_checks: int) -> None:
        if not self._transport.get_write_buffer_size():
            self._stop_timer("send")
            return
        unsent = _unsent_bytes(self._transport)
        stalled_checks = stalled_checks + 1 if unsent == unsent_before else 0
        if stalled_checks == _SEND_CHECKS:
            self._transport.abort()
        else:
            self._check_sending_later(unsent, stalled_checks)

    def _start_timer(self, name: str, seconds: float, *call: Any) -> None:
        self._stop_timer(name)
        self._timers[name] = self._loop.call_later(seconds, *call)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()


def _has_hung_up(transport: asyncio.Transport) -> bool:
    """Has the peer closed a socket that is not being read? Only Linux tells a polite close."""
    if transport.is_closing() or sys.platform == "win32":
        return transport.is_closing()
    poller = select.poll()
    poller.register(transport.get_extra_info("socket").fileno(), getattr(select, "POLLRDHUP", 0))
    return bool(poller.poll(0))


def _probe_when_idle(transport: asyncio.Transport) -> None:
    """A peer's close can be stuck behind the bytes that we do not read. TCP's probes find it."""
    connection = transport.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _TCP_PROBE_SECONDS)


def _unsent_bytes(transport: asyncio.Transport) -> int:
    """The kernel's share matters: it takes more only once a megabyte or so has left it."""
    in_kernel = 0
    if sys.platform == "linux":
        import fcntl
        import termios

        size = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
        in_kernel = int.from_bytes(size, sys.byteorder)
    return transport.get_write_buffer_size() + in_kernel
