"""HTTP out. aiohttp's faults become the gateway's errors here, and nowhere else."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from earpiece import __version__
from earpiece.errors import BadReply, GatewayError, TimedOut, Unreachable
from earpiece.upstream.address import Address
from earpiece.wire.body import Buffer

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # vLLM closes an idle connection at 5.0 s, so ours expire first
_WRITE_BYTES = 1 << 21
_FAULTS = (aiohttp.ClientError, OSError)


class NotConnected(Unreachable):
    """No connection was made, so the upstream has seen nothing of the call."""


class Reply:
    """A reply whose status and headers have come. Whoever holds it closes it."""

    __slots__ = ("_name", "_response", "headers", "on_close", "status")

    def __init__(self, response: aiohttp.ClientResponse, name: str) -> None:
        self._response, self._name = response, name
        self.status: int = response.status
        self.headers: Mapping[str, str] = response.headers
        self.on_close: Callable[[], None] | None = None

    @property
    def is_over(self) -> bool:
        return self._response.content.is_eof()

    async def read(self) -> bytes:
        try:
            return await self._response.read()
        except _FAULTS as fault:
            raise self._broken(fault) from None

    async def next_bytes(self) -> bytes:
        """Whatever has arrived; empty at the end."""
        try:
            return await self._response.content.readany()
        except _FAULTS as fault:
            raise self._broken(fault) from None

    def close(self) -> None:
        """Frees the connection. If the reply is not over, that cancels it at the upstream."""
        self._response.release()
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()

    def _broken(self, fault: Exception) -> GatewayError:
        if isinstance(fault, TimeoutError):
            return _timed_out(self._name)
        return BadReply(f"Upstream '{self._name}' broke off its reply.", code="stream_broken")


class Connections:
    """One upstream's pool. It has no size limit: the queue in front of it sets that."""

    def __init__(self, address: Address) -> None:
        self._name, self._settings, self._proxy = address.name, address.settings, address.proxy
        self._session: aiohttp.ClientSession | None = None

    async def send(self, url: URL, headers: dict[str, str], body: Sequence[Buffer]) -> Reply:
        """A POST, or a GET if there is no body. A redirect could leak a key: none is followed."""
        session = self._session or self._open()
        data: Buffer | _Pieces | None = body[0] if body else None
        if len(body) > 1:
            data = _Pieces(body, self._settings.timeout_seconds)
        try:
            response = await session.request(
                "POST" if body else "GET", url, headers=headers, data=data, allow_redirects=False
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as fault:
            raise NotConnected(self._cannot_reach(url, fault)) from None
        except TimeoutError:
            raise _timed_out(self._name) from None
        except _FAULTS as fault:
            raise Unreachable(self._cannot_reach(url, fault)) from None
        return Reply(response, self._name)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(_CONNECT_SECONDS, self._settings.timeout_seconds),
                sock_read=self._settings.timeout_seconds,
            ),
            headers={"user-agent": f"earpiece/{__version__}"},
            proxy=self._proxy,
        )
        return self._session

    def _cannot_reach(self, url: URL, fault: Exception) -> str:
        cause = getattr(getattr(fault, "os_error", None), "strerror", None) or type(fault).__name__
        return (
            f"Cannot reach upstream '{self._name}' at {url.origin()}: {cause}. "
            "Check that it is running, and that its base_url is right."
        )


def _timed_out(name: str) -> TimedOut:
    return TimedOut(f"Upstream '{name}' was silent for too long. Raise its timeout_seconds.")


class _Pieces(aiohttp.Payload):
    """A body of known length that is written from its pieces, without joining them."""

    _autoclose = True

    def __init__(self, pieces: Sequence[Buffer], timeout_seconds: float) -> None:
        super().__init__(pieces)
        self._size = sum(map(len, pieces))
        self._timeout_seconds = timeout_seconds

    async def write(self, writer: AbstractStreamWriter) -> None:
        # aiohttp starts its own clock only once the body has left.
        async with asyncio.timeout(self._timeout_seconds):
            for piece in self._value:
                for start in range(0, len(piece), _WRITE_BYTES):
                    await writer.write(memoryview(piece)[start : start + _WRITE_BYTES])

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)
