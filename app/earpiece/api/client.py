"""The ASGI side of one request: its body in, its reply out, and word of a hang-up."""

import asyncio
from collections.abc import Mapping

from starlette.types import Receive, Send

from earpiece.api.body import read_body
from earpiece.proxy.budget import Lease
from earpiece.settings import Settings


class AsgiClient:
    def __init__(
        self, headers: Mapping[str, str], receive: Receive, send: Send, settings: Settings
    ) -> None:
        self._headers, self._receive, self._send, self._settings = headers, receive, send, settings
        self._watcher: asyncio.Task[None] | None = None
        self.is_streaming = self.has_left = False

    async def read_body(self, lease: Lease) -> bytes | bytearray:
        body = await read_body(self._headers, self._receive, lease, self._settings)
        self._watcher = asyncio.create_task(self._watch(asyncio.current_task()))
        return body

    async def _watch(self, serving: asyncio.Task[object] | None) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.has_left = True
        if serving:
            serving.cancel()

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def start(self, status: int, headers: dict[str, str], length: int | None) -> None:
        """Without a `length`, the reply is a stream."""
        self.is_streaming = length is None
        pairs = [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
        if length is not None:
            pairs.append((b"content-length", b"%d" % length))
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def send(self, data: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
