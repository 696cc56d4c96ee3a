"""Calls over TLS or through a proxy, and WebSockets, all of which aiohttp makes."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from yarl import URL

from earpiece.errors import BadReply, ReplyTooLarge
from earpiece.upstream.address import Address
from earpiece.upstream.transport import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    USER_AGENT,
    CannotConnect,
    Take,
)
from earpiece.wire.body import Buffer, Json, dumps, loads
from earpiece.wire.reply.errors import from_status
from earpiece.wire.secrets import Redactor

_WRITE_BYTES = 1 << 21
_PING_SECONDS = 30  # of silence on a WebSocket. Without a pong in half that time, it is lost.
_CLOSE_SECONDS = 1
_REFUSAL_BYTES = 1 << 16
_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)


class SessionTransport:
    """One upstream's aiohttp sessions, each opened when it is first needed."""

    def __init__(self, address: Address) -> None:
        self._address, self._timeout = address, address.settings.timeout_seconds
        self._session: aiohttp.ClientSession | None = None
        self._sockets: aiohttp.ClientSession | None = None

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], body: Sequence[Buffer], once: bool
    ) -> "_Response":
        session = self._session = self._session or self._open()
        data = _Pieces(body) if len(body) > 1 else aiohttp.BytesPayload(body[0]) if body else None
        with _as_os_errors():
            async with asyncio.timeout(self._timeout):
                response = await session.request(
                    method,
                    url,
                    headers=headers,
                    data=data,
                    allow_redirects=False,
                    skip_auto_headers=("content-type",),
                    middlewares=(_only_once,) if once else None,
                )
        return _Response(response, self._timeout)

    async def open_socket(self, url: URL, headers: dict[str, str]) -> "Socket":
        session = self._sockets = self._sockets or self._open(_only_upgrades)
        with _as_os_errors():
            async with asyncio.timeout(self._timeout):
                socket = await session.ws_connect(
                    url,
                    headers=headers,
                    heartbeat=_PING_SECONDS,
                    timeout=aiohttp.ClientWSTimeout(ws_close=_CLOSE_SECONDS),
                    max_msg_size=self._address.max_reply_bytes,
                    decode_text=False,
                )
        return Socket(socket, self._address)

    async def close(self) -> None:
        for session in filter(None, (self._session, self._sockets)):
            await session.close()

    def _open(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            headers={"user-agent": USER_AGENT},
            proxy=self._address.proxy,
            middlewares=middlewares,
        )


class _Response:
    def __init__(self, response: aiohttp.ClientResponse, timeout: float) -> None:
        self._response, self._content, self._timeout = response, response.content, timeout
        self._waiting_since: float | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self.status: int = response.status
        self.headers = {name.lower(): response.headers[name] for name in response.headers}

    @property
    def is_over(self) -> bool:
        return self._content.is_eof()

    def read_whole(self) -> bytes | None:
        is_here = self._content.is_eof() and not self._content.exception()
        return self._content.read_nowait() if is_here else None

    async def feed(self, take: Take) -> None:
        self._waiting_since = time.monotonic()
        if self._watchdog is None and not self.is_over:
            self._watch()
        try:
            with _as_os_errors():
                while not take(piece := await self._content.readany()) and piece:
                    self._waiting_since = time.monotonic()
        finally:
            self._waiting_since = None

    def release(self) -> None:
        self._response.release()
        if self._watchdog:
            self._watchdog.cancel()

    def _watch(self) -> None:
        """aiohttp's `sock_read` would set a timer for each event, and run while nobody reads."""
        waited = time.monotonic() - self._waiting_since if self._waiting_since else 0
        if (left := self._timeout - waited) > 0:
            self._watchdog = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self._content.set_exception(TimeoutError())


class Socket:
    """An open WebSocket that carries JSON events. Whoever holds it closes it."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[bool], address: Address) -> None:
        self._socket, self._address = socket, address
        self.on_close: Callable[[], None] | None = None
        self.redactor: Redactor | None = None

    async def send(self, event: Json) -> None:
        """Waits while the upstream does not read."""
        try:
            async with asyncio.timeout(self._address.settings.timeout_seconds):
                await self._socket.send_frame(dumps(event), aiohttp.WSMsgType.TEXT)
        except TimeoutError:
            raise self._address.timed_out() from None
        except _FAULTS:
            raise self._lost() from None

    async def receive(self) -> Json:
        """The next event, with no key in it."""
        message = await self._socket.receive()
        if getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
            raise ReplyTooLarge(self._address.max_reply_bytes)
        if message.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            raise self._lost()
        event = loads(self.redactor.redact(message.data) if self.redactor else message.data)
        if not (isinstance(event, dict) and isinstance(event.get("type"), str)):
            raise BadReply(f"Upstream '{self._address.name}' sent a message that is no event.")
        return event

    async def aclose(self) -> None:
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()
        await self._socket.close()

    def _lost(self) -> BadReply:
        message = f"The WebSocket to upstream '{self._address.name}' was lost."
        return BadReply(message, code="stream_broken")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """aiohttp's own words may quote the URL, with its key. So only the fault's kind is kept."""
    try:
        yield
    except aiohttp.ClientConnectorError as fault:
        raise CannotConnect from getattr(fault, "os_error", fault)
    except aiohttp.ConnectionTimeoutError as fault:
        raise CannotConnect from fault
    except TimeoutError:
        raise
    except _FAULTS as fault:
        raise ConnectionError(type(fault).__name__) from None


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """After these faults, aiohttp would send a GET, PUT or DELETE again."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as fault:
        raise aiohttp.ClientConnectionResetError from fault


async def _only_upgrades(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Left to itself, aiohttp would follow a redirect, and drop the body of a refusal."""
    response = await send(request)
    if response.status == 101:
        return response
    async with response:
        raw = await response.content.read(_REFUSAL_BYTES)
    error = from_status(response.status, raw, response.headers)
    if response.status in (200, 403, 404, 405):  # Starlette's answer for an unknown socket is 403
        error.message += " If it has no WebSocket for this model, remove `realtime: native`."
    raise error


class _Pieces(aiohttp.Payload):
    """A body of known length that is written from its pieces, without joining them."""

    def __init__(self, pieces: Sequence[Buffer]) -> None:
        super().__init__(pieces, content_type="application/octet-stream")
        self._pieces = pieces

    @property
    def size(self) -> int:
        return sum(map(len, self._pieces))

    @property
    def autoclose(self) -> bool:
        return True  # there is nothing to close

    async def write(self, writer: AbstractStreamWriter) -> None:
        for piece in self._pieces:
            for start in range(0, len(piece), _WRITE_BYTES):
                await writer.write(memoryview(piece)[start : start + _WRITE_BYTES])

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._pieces).decode(encoding, errors)
