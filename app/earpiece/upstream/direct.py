"""Calls to a server on plain HTTP with no proxy between, which is how a self-hosted model is run.

Such a server takes thousands of calls and events a second, and there a general client would add a
third to the cost of each. httptools parses the replies. `session.py` has every other case.
"""

import asyncio
import itertools
import socket
import time
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import aiohappyeyeballs
import httptools
from yarl import URL

from earpiece.upstream.transport import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    USER_AGENT,
    CannotConnect,
    Take,
)
from earpiece.wire.body import Buffer

_UNREAD_BYTES = 1 << 16  # past this, the socket is not read until the reply's reader has caught up
_MOST_HEAD_BYTES = 1 << 18  # of headers, trailers or anything else that is no part of a body
_UNPACKED_BYTES = 1 << 18  # at a time
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305
_LOOKUP_SECONDS = 10  # for which a name's addresses are kept
_UNPACKED, _NOT_UNPACKED = ("gzip", "x-gzip", "deflate"), ("br", "zstd", "compress")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class DirectTransport:
    """One upstream's connections. Each is kept for the next call, and carries one at a time."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._is_closed = timeout, False
        self._idle: defaultdict[tuple[str, int], dict[_Connection, None]] = defaultdict(dict)
        self._lookups: dict[tuple[str, int], asyncio.Task[Any]] = {}
        self._opened = itertools.count()

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], body: Sequence[Buffer], once: bool
    ) -> "_Response":
        if self._is_closed:
            raise RuntimeError("The upstream's connections are closed.")
        server, head = _head(method, url, *headers.items())
        if body or method not in ("GET", "HEAD"):
            head += b"content-length: %d\r\n" % sum(map(len, body))
        idle = self._idle[server]
        while True:
            is_reused = bool(idle)
            connection = idle.popitem()[0] if idle else await self._connect(*server)
            if is_reused and connection.transport.is_closing():
                continue
            response = _Response(connection, has_body=method != "HEAD")
            try:
                await response.ask([head + b"\r\n", *body])
                return response
            except BaseException as fault:
                response.release()
                # A server may close an idle connection just as a call is written to it.
                may_repeat = is_reused and method == "GET" and not once
                if not (may_repeat and isinstance(fault, ConnectionError)):
                    raise

    async def close(self) -> None:
        self._is_closed = True
        for idle in self._idle.values():
            for connection in list(idle):
                connection.close()

    async def _connect(self, host: str, port: int) -> "_Connection":
        loop = asyncio.get_running_loop()
        connection = _Connection(self._idle[host, port], self._timeout)
        try:
            async with asyncio.timeout(min(CONNECT_SECONDS, self._timeout)):
                found = await asyncio.shield(self._look_up(host, port))
                first = next(self._opened) % len(found)  # a name may stand for several servers
                opened = await aiohappyeyeballs.start_connection(
                    found[first:] + found[:first], happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
                )
                await loop.create_connection(lambda: connection, sock=opened)
        except OSError as fault:
            raise CannotConnect from fault
        return connection

    def _look_up(self, host: str, port: int) -> asyncio.Task[Any]:
        """A burst of new connections shares one lookup. One that fails is not kept."""
        loop = asyncio.get_running_loop()

        def forget_later(lookup: asyncio.Task[Any]) -> None:
            seconds = 0 if lookup.cancelled() or lookup.exception() else _LOOKUP_SECONDS
            loop.call_later(seconds, self._lookups.pop, (host, port))

        if (host, port) not in self._lookups:
            lookup = loop.create_task(loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            lookup.add_done_callback(forget_later)
            self._lookups[host, port] = lookup
        return self._lookups[host, port]


@lru_cache(maxsize=64)
def _head(method: str, url: URL, *headers: tuple[str, str]) -> tuple[tuple[str, int], bytes]:
    """Returns the server's address, and the request's first line with these headers."""
    fields = {"host": url.host_port_subcomponent or "", "user-agent": USER_AGENT}
    fields |= {"accept": "*/*", "accept-encoding": "identity", **dict(headers)}
    lines = [f"{method} {url.raw_path_qs} HTTP/1.1", *map(": ".join, fields.items())]
    if any("\r" in line or "\n" in line for line in lines):
        raise ValueError("A header for the upstream holds a line break.")
    return (url.raw_host or "", url.port or 80), "\r\n".join([*lines, ""]).encode()


class _Connection(asyncio.Protocol):
    """A connection and its one timer. During a call, the `_Response` is the socket's protocol."""

    def __init__(self, idle: dict["_Connection", None], timeout: float) -> None:
        self._idle, self._timeout, self._idle_since = idle, timeout, time.monotonic()
        self.loop = asyncio.get_running_loop()
        self.response: _Response | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._check_time()

    def data_received(self, data: bytes) -> None:
        self.close()  # nothing was asked, so this must not be taken for the next call's reply

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def keep(self) -> None:
        self.response, self._idle_since, self._idle[self] = None, time.monotonic(), None
        self.transport.set_protocol(self)

    def close(self) -> None:
        self.response = None
        self._idle.pop(self, None)
        self._timer.cancel()
        self.transport.abort()

    def _check_time(self) -> None:
        """It runs often enough that no call or event has to set a timer of its own."""
        now, response = time.monotonic(), self.response
        if response:
            left = (response.waiting_since or now) + self._timeout - now
        else:
            left = self._idle_since + IDLE_SECONDS - now
        self._timer = self.loop.call_later(min(left, IDLE_SECONDS, self._timeout), self._check_time)
        if left <= 0 and response:
            response.fail(TimeoutError())
        elif left <= 0:
            self.close()


class _Response(asyncio.Protocol):
    """One call's reply. Its reader gets each piece straight from the socket's callback."""

    def __init__(self, connection: _Connection, *, has_body: bool) -> None:
        self._connection, self._has_body = connection, has_body
        self.status, self.is_over, self._keeps_alive = 0, False, False
        self.headers: dict[str, str] = {}
        self.waiting_since: float | None = None
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # for httptools
        self._unread = 0  # bytes from the socket that wait for the reader
        self._outside_body = 0  # bytes from the socket since the last that were of the body
        self._unpacker: _Unpacker | None = None
        self._take: Take | None = None
        self._fault: OSError | None = None

    def ask(self, request: Sequence[Buffer]) -> asyncio.Future[None]:
        """Returns a future that is done when the status and the headers have come."""
        connection = self._connection
        if connection.transport.is_closing():
            raise ConnectionError("it closed the connection")
        self._parser, connection.response = httptools.HttpResponseParser(self), self
        self._parser.set_dangerous_leniencies(  # as aiohttp does for replies
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        connection.transport.set_protocol(self)
        # The calls of one turn of the loop leave together, so the server is woken only once.
        connection.loop.call_soon(self._write, request)
        self._waiter: asyncio.Future[None] = connection.loop.create_future()
        self.waiting_since = time.monotonic()
        return self._waiter

    def read_whole(self) -> bytes | None:
        return self._next_piece() if self.is_over and not self._unpacker else None

    def feed(self, take: Take) -> asyncio.Future[None]:
        self._waiter, self._take = self._connection.loop.create_future(), take
        self._offer(take)
        return self._waiter

    def release(self) -> None:
        connection, self._take = self._connection, None
        if connection.response is not self:
            return
        is_all_sent = not connection.transport.get_write_buffer_size()  # a refusal may come early
        if self._keeps_alive and is_all_sent:
            self._read_on()
            connection.keep()
        else:
            connection.transport.set_protocol(connection)
            connection.close()
        del self._parser  # it refers back to this reply

    def fail(self, fault: OSError) -> None:
        """What has arrived can still be read, and a reply that was whole stays so."""
        self._keeps_alive, self._fault = False, fault
        take = self._take
        self.release()
        if take:
            self._offer(take)
        elif self.waiting_since:
            self._wake(None if self.status else fault)

    # What asyncio calls.

    def data_received(self, data: bytes) -> None:
        count = len(self._pieces)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(self._fault or ConnectionError("its reply is not valid HTTP"))
            return
        self._outside_body = 0 if len(self._pieces) > count else self._outside_body + len(data)
        if self._outside_body > _MOST_HEAD_BYTES:
            self.fail(ConnectionError("its reply's headers are too long"))
        elif self._take:
            self._offer(self._take)
        elif self.status:
            self._unread += len(data)
            if self._unread > _UNREAD_BYTES:
                self._connection.transport.pause_reading()
            self._wake()

    def eof_received(self) -> None:
        is_chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
        if self.status and not (is_chunked or "content-length" in self.headers):
            self.is_over = True
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(ConnectionError("it closed the connection"))

    # What httptools calls.

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second reply")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else it is a trailer
            self.headers.setdefault(name.decode().lower(), value.strip().decode(errors="replace"))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:  # the real reply follows
            self.headers.clear()
            return
        encoding = self.headers.get("content-encoding", "").lower()
        if encoding in _UNPACKED:  # some servers compress unasked
            self._unpacker = _Unpacker()
        elif encoding and any(name in encoding for name in (*_UNPACKED, *_NOT_UNPACKED)):
            self._fault = ConnectionError("its reply has a content-encoding that was not asked for")
            raise self._fault
        self.status, self.is_over = status, not self._has_body

    def on_message_complete(self) -> None:
        if self.status:
            self.is_over, self._keeps_alive = True, self._parser.should_keep_alive()

    # Writing and reading.

    def _write(self, request: Sequence[Buffer]) -> None:
        if not self._connection.transport.is_closing():
            self._connection.transport.writelines(request)

    def _offer(self, take: Take) -> None:
        try:
            while self._pieces or self.is_over or self._unpacker:
                if not ((piece := self._next_piece()) or self.is_over):
                    break
                if take(piece) or not piece:
                    self._wake()
                    return
        except Exception as error:
            self._wake(error)
            return
        self.waiting_since = time.monotonic()
        if self._fault:
            self._wake(self._fault)
        elif self._unread:
            self._read_on()

    def _next_piece(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        return self._unpacker.next_piece(data, is_last=self.is_over) if self._unpacker else data

    def _read_on(self) -> None:
        if self._unread > _UNREAD_BYTES:
            self._connection.transport.resume_reading()
        self._unread = 0

    def _wake(self, error: Exception | None = None) -> None:
        self._take = self.waiting_since = None
        if self._waiter.done():
            return
        if error:
            self._waiter.set_exception(error)
        else:
            self._waiter.set_result(None)


class _Unpacker:
    """Unpacks a body step by step, so that its reader's limit holds."""

    def __init__(self) -> None:
        self._member: Any = None  # gzip allows several, end to end
        self._packed = b""

    def next_piece(self, arrived: bytes, *, is_last: bool) -> bytes:
        """Returns nothing only if more must arrive first, or if the body has ended."""
        self._packed += arrived
        while self._member or self._packed:
            member = self._member or zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                data = member.decompress(self._packed, _UNPACKED_BYTES)
            except zlib.error:
                raise ConnectionError("its reply cannot be unpacked") from None
            self._packed = member.unused_data if member.eof else member.unconsumed_tail
            self._member = None if member.eof else member
            if data or not (member.eof or is_last):
                return data
            if not member.eof:
                raise ConnectionError("its packed reply is cut off")
        return b""
