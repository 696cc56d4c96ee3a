"""HTTP and WebSockets out. aiohttp's faults become the gateway's errors here, and nowhere else."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from yarl import URL

from earpiece import __version__
from earpiece.errors import (
    BadReply,
    GatewayError,
    ReplyTooLarge,
    TimedOut,
    Unreachable,
    out_of_handles,
)
from earpiece.upstream.address import Address
from earpiece.wire.body import Buffer, Json, dumps, loads
from earpiece.wire.reply.errors import from_status
from earpiece.wire.secrets import Redactor

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # vLLM closes an idle connection at 5.0 s, so ours expire first
_WRITE_BYTES = 1 << 21
_PING_SECONDS = 30  # of silence on a WebSocket. Without a pong in half that time, it is lost.
_CLOSE_SECONDS = 1
_REFUSAL_BYTES = 1 << 16
_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)


class NotConnected(Unreachable):
    """No connection was made, so the upstream has seen nothing of the call."""


class Reply:
    """A reply whose status and headers have come. Whoever holds it closes it."""

    def __init__(self, response: aiohttp.ClientResponse, address: Address) -> None:
        self._response, self._content, self._address = response, response.content, address
        self.status: int = response.status
        self.headers: Mapping[str, str] = response.headers
        self.max_bytes = address.max_reply_bytes
        self.on_close: Callable[[], None] | None = None
        self._redactor: Redactor | None = None
        self._waiting_since: float | None = None
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def is_over(self) -> bool:
        return self._content.is_eof()

    def hide_keys(self, redactor: Redactor) -> None:
        """Keeps keys out of the headers and of all that is read, so no later step can leak one."""
        self._redactor = redactor
        if self.status < 300 and "text/event-stream" in self.headers.get("content-type", ""):
            redactor.expect_events(self.max_bytes)
        values = "\n".join(self.headers.values()).encode(errors="replace")
        if redactor.redact(values) != values:
            self.headers = {
                name.lower(): redactor.redact(value.encode(errors="replace")).decode()
                for name, value in self.headers.items()
            }

    async def read(self) -> bytes:
        """Returns the whole body, unless it is over `max_reply_mb`."""
        if self._content.is_eof() and not self._content.exception():  # as a usual reply is by now
            data = self._content.read_nowait()
        elif (self._response.content_length or 0) > self.max_bytes:
            raise ReplyTooLarge(self.max_bytes)
        else:
            data = await self.read_up_to(self.max_bytes + 1)
        if len(data) > self.max_bytes:
            raise ReplyTooLarge(self.max_bytes)
        return self._redactor.redact_reply(data) if self._redactor else data

    async def read_up_to(self, size: int) -> bytes:
        """Returns the body's start. It may go a little past `size`."""
        body = BytesIO()  # grows in place and hands its buffer over, so nothing is held twice
        while body.tell() < size and (data := await self.next_bytes()):
            body.write(data)
        return body.getvalue()

    async def next_bytes(self) -> bytes:
        """Whatever has arrived; empty at the end."""
        self._waiting_since = time.monotonic()
        if self._watchdog is None and not self.is_over:
            self._watch()
        try:
            while True:
                piece = await self._content.readany()
                data = self._redactor.feed(piece) if self._redactor else piece
                if data or not piece:
                    return data
        except TimeoutError:
            raise timed_out(self._address) from None
        except _FAULTS:
            message = f"Upstream '{self._address.name}' broke off its reply."
            raise BadReply(message, code="stream_broken") from None
        finally:
            self._waiting_since = None

    def close(self) -> None:
        """Frees the connection. If the reply is not over, that cancels it at the upstream."""
        self._response.release()
        if self._watchdog:
            self._watchdog.cancel()
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()

    def _watch(self) -> None:
        """One timer for the whole reply. aiohttp's would be set anew for each event of a stream."""
        waited = time.monotonic() - self._waiting_since if self._waiting_since else 0
        if (left := self._address.settings.timeout_seconds - waited) > 0:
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
            raise timed_out(self._address) from None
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


class Connections:
    """One upstream's pool. It has no size limit: the queue in front of it sets that."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._session: aiohttp.ClientSession | None = None
        self._sockets: aiohttp.ClientSession | None = None

    async def send(
        self, url: URL, headers: dict[str, str], body: Sequence[Buffer], relayed: str | None = None
    ) -> Reply:
        """A POST, or a GET if there is no body. A redirect could leak a key: none is followed.

        `relayed` is the method of a client's own call, which is sent as it is, and only once.
        """
        session = self._session = self._session or self._open()
        data = _Pieces(body) if len(body) > 1 else aiohttp.BytesPayload(body[0]) if body else None
        try:
            async with asyncio.timeout(self._address.settings.timeout_seconds):
                response = await session.request(
                    relayed or ("POST" if body else "GET"),
                    url,
                    headers=headers,
                    data=data,
                    allow_redirects=False,
                    skip_auto_headers=("content-type",) if relayed else None,
                    middlewares=(_only_once,) if relayed else None,
                )
        except _FAULTS as fault:
            raise self._as_error(url, fault) from None
        return Reply(response, self._address)

    async def open_socket(self, url: URL, headers: dict[str, str]) -> Socket:
        session = self._sockets = self._sockets or self._open(_only_upgrades)
        try:
            async with asyncio.timeout(self._address.settings.timeout_seconds):
                socket = await session.ws_connect(
                    url,
                    headers=headers,
                    heartbeat=_PING_SECONDS,
                    timeout=aiohttp.ClientWSTimeout(ws_close=_CLOSE_SECONDS),
                    max_msg_size=self._address.max_reply_bytes,
                    decode_text=False,
                )
        except _FAULTS as fault:
            raise self._as_error(url, fault) from None
        return Socket(socket, self._address)

    async def close(self) -> None:
        for session in filter(None, (self._session, self._sockets)):
            await session.close()

    def _open(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers={"user-agent": f"earpiece/{__version__}"},
            proxy=self._address.proxy,
            middlewares=middlewares,
        )

    def _as_error(self, url: URL, fault: Exception) -> GatewayError:
        if isinstance(fault, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return out_of_handles(fault) or NotConnected(self._cannot_reach(url, fault))
        if isinstance(fault, TimeoutError):
            return timed_out(self._address)
        return Unreachable(self._cannot_reach(url, fault))

    def _cannot_reach(self, url: URL, fault: Exception) -> str:
        cause = getattr(getattr(fault, "os_error", None), "strerror", None) or type(fault).__name__
        return (
            f"Cannot reach upstream '{self._address.name}' at {url.origin()}: {cause}. "
            "Check that it is running, and that its base_url is right."
        )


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


def timed_out(address: Address) -> TimedOut:
    return TimedOut(f"Upstream '{address.name}' was silent for too long. Raise timeout_seconds.")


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
