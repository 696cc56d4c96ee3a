"""Calls to an upstream, and their replies. A transport's faults become our errors here."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING

from yarl import URL

from earpiece.errors import (
    BadReply,
    GatewayError,
    ReplyTooLarge,
    Unreachable,
    out_of_handles,
    release_frames,
)
from earpiece.upstream.address import Address
from earpiece.upstream.direct import DirectTransport
from earpiece.upstream.transport import CannotConnect, Response, Take, Transport
from earpiece.wire.body import Buffer
from earpiece.wire.secrets import Redactor

if TYPE_CHECKING:
    from earpiece.upstream.session import SessionTransport, Socket


class NotConnected(Unreachable):
    """No connection was made, so the upstream has seen nothing of the call."""


class Reply:
    """A reply whose status and headers have come. Whoever holds it closes it."""

    on_close: Callable[[], None] | None = None
    _redactor: Redactor | None = None

    def __init__(self, response: Response, address: Address) -> None:
        self._response, self._address = response, address
        self.status, self.max_bytes = response.status, address.max_reply_bytes
        self.headers: Mapping[str, str] = response.headers  # by names in lower case

    @property
    def is_over(self) -> bool:
        return self._response.is_over

    def hide_keys(self, redactor: Redactor) -> None:
        """Keeps keys out of the headers and of all that is read, so no later step can leak one."""
        self._redactor = redactor
        if self.status < 300 and "text/event-stream" in self.headers.get("content-type", ""):
            redactor.expect_events(self.max_bytes)
        values = "\n".join(self.headers.values()).encode(errors="replace")
        if redactor.redact(values) != values:
            self.headers = {
                name: redactor.redact(value.encode(errors="replace")).decode()
                for name, value in self.headers.items()
            }

    async def read(self) -> bytes:
        """Returns the whole body, unless it is over `max_reply_mb`."""
        if (data := self._response.read_whole()) is None:
            if int(self._response.headers.get("content-length", 0)) > self.max_bytes:
                raise ReplyTooLarge(self.max_bytes)
            data = await self.read_up_to(self.max_bytes + 1)
        if len(data) > self.max_bytes:
            raise ReplyTooLarge(self.max_bytes)
        return self._redactor.redact_reply(data) if self._redactor else data

    async def read_up_to(self, size: int) -> bytes:
        """Returns the body's start. It may go a little past `size`."""
        body = BytesIO()  # grows in place and hands its buffer over, so nothing is held twice

        def keep(data: bytes) -> bool:
            body.write(data)
            return body.tell() >= size

        await self.feed(keep)
        return body.getvalue()

    async def next_bytes(self) -> bytes:
        """Whatever has arrived; empty at the end."""
        return await self.read_up_to(1)

    async def feed(self, take: Take) -> None:
        """Gives the body to `take` as it arrives, until that has enough or has had the end."""
        try:
            await self._response.feed(_redacted(take, self._redactor) if self._redactor else take)
        except TimeoutError:
            raise self._address.timed_out() from None
        except OSError:
            message = f"Upstream '{self._address.name}' broke off its reply."
            raise BadReply(message, code="stream_broken") from None

    def close(self) -> None:
        """Frees the connection. If the reply is not over, that cancels it at the upstream."""
        self._response.release()
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()


def _redacted(take: Take, redactor: Redactor) -> Take:
    def take_redacted(piece: bytes) -> bool:
        if (data := redactor.feed(piece)) and take(data):  # at the end, what it had held back
            return True
        return not piece and take(b"")

    return take_redacted


class Connections:
    """One upstream's connections."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._direct = DirectTransport(address.settings.timeout_seconds)
        self._session: SessionTransport | None = None
        if address.proxy or any(URL(base).scheme == "https" for base in address.bases):
            self._with_aiohttp()  # now, so that no request waits for the import

    async def send(
        self, url: URL, headers: dict[str, str], body: Sequence[Buffer], relayed: str | None = None
    ) -> Reply:
        """A POST, or a GET if there is no body. A redirect could leak a key: none is followed.

        `relayed` is the method of a client's own call, which is sent as it is, and only once.
        """
        is_direct = url.scheme == "http" and self._may_call_directly
        transport: Transport = self._direct if is_direct else self._with_aiohttp()
        method = relayed or ("POST" if body else "GET")
        try:
            response = await transport.send(method, url, headers, body, relayed is not None)
        except OSError as fault:
            raise self._as_error(url, fault) from None
        return Reply(response, self._address)

    async def open_socket(self, url: URL, headers: dict[str, str]) -> "Socket":
        try:
            return await self._with_aiohttp().open_socket(url, headers)
        except OSError as fault:
            raise self._as_error(url, fault) from None

    async def close(self) -> None:
        await self._direct.close()
        if self._session:
            await self._session.close()

    @cached_property
    def _may_call_directly(self) -> bool:
        """Only on uvloop. asyncio's own loop would copy each body, outside the memory's budget."""
        is_asyncios = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
        return not (self._address.proxy or is_asyncios)

    def _with_aiohttp(self) -> "SessionTransport":
        if not self._session:
            from earpiece.upstream.session import SessionTransport  # a tenth of a second

            self._session = SessionTransport(self._address)
        return self._session

    def _as_error(self, url: URL, fault: OSError) -> GatewayError:
        release_frames(fault)
        if isinstance(fault, TimeoutError):
            return self._address.timed_out()
        if not (isinstance(fault, CannotConnect) and (cause := fault.__cause__)):
            return Unreachable(self._cannot_reach(url, str(fault)))
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        return out_of_handles(cause) or NotConnected(self._cannot_reach(url, reason))

    def _cannot_reach(self, url: URL, cause: str) -> str:
        return (
            f"Cannot reach upstream '{self._address.name}' at {url.origin()}: {cause}. "
            "Check that it is running, and that its base_url is right."
        )
