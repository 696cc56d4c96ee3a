"""The ASGI side of one request: its body in, its reply out, and word of a hang-up."""

import asyncio
from collections.abc import Awaitable

from starlette.types import Receive, Send

from earpiece.api.connection.body import BodyReader
from earpiece.api.connection.protocol import Connection
from earpiece.proxy.budget import Lease

_SMALL_BYTES = 1 << 14


class AsgiClient:
    """A client's connection, as the pipeline sees it."""

    def __init__(
        self,
        connection: Connection | None,
        body: BodyReader | None,
        receive: Receive,
        send: Send,
    ) -> None:
        """`body` is None for a route that needs none. One that is sent anyway is never kept."""
        self._connection, self._body, self._receive, self._send = connection, body, receive, send
        self._serving: asyncio.Task[object] | None = None
        self.has_left = False

    async def read_body(self, lease: Lease) -> bytes | bytearray:
        body = await self._body.read(lease) if self._body else b""
        self._serving = asyncio.current_task()
        if not (self._connection and self._connection.report_hang_up(self._on_hang_up)):
            self._watcher = asyncio.create_task(self._watch())  # the loop keeps a weak reference
        return body

    async def _watch(self) -> None:
        """Ends by itself: ASGI also reports a disconnect once the reply is complete."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._on_hang_up()

    def _on_hang_up(self) -> None:
        if self._serving and not self.has_left:
            self.has_left = True
            self._serving.cancel()

    def stop_watching(self) -> None:
        self._serving = None

    async def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        """A small reply leaves in one packet, which saves the client a wake-up too."""
        connection = self._connection
        # Past the cap on connections, a reply waits for the body, and may first have to ask for it.
        if connection and not connection.is_excess and len(body) < _SMALL_BYTES:
            connection.writer.cork()
        try:
            await self.start(status, {**headers, "content-length": str(len(body))})
            await self._send({"type": "http.response.body", "body": body})
        finally:
            if connection:
                connection.writer.uncork()

    def start(self, status: int, headers: dict[str, str]) -> Awaitable[None]:
        pairs = [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
        return self._send({"type": "http.response.start", "status": status, "headers": pairs})

    def send(self, data: bytes, *, more: bool = True) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": data, "more_body": more})

    def send_now(self, data: bytes) -> bool:
        """Runs ASGI's `send` by hand, with no task. It waits only if the socket is full."""
        if not (self._connection and self._connection.takes_writes):
            return False
        message = {"type": "http.response.body", "body": data, "more_body": True}
        for _ in self._send(message).__await__():
            raise RuntimeError("The server waited to write to a socket that had room.")
        return True
