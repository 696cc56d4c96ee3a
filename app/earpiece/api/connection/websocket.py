"""Stands around uvicorn's WebSocket protocol, for the three things that ASGI does not tell apps."""

import asyncio
from copy import copy
from typing import TYPE_CHECKING, Any, cast

from starlette.types import Scope
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

if TYPE_CHECKING:
    from earpiece.realtime.session import Session

_WEBSOCKET = "earpiece.websocket"


def attach(scope: Scope, session: "Session | None") -> None:
    """Lets the session hear from its connection. That does nothing on a server that is not ours."""
    if websocket := scope.get("state", {}).get(_WEBSOCKET):
        websocket.session = session


class WebSocket(asyncio.Protocol):
    """Tells a session of a shutdown, of a message that is still arriving, and of a hang-up while
    it is not reading."""

    def __init__(self, *, server_state: Any, app_state: dict[str, Any], **arguments: Any) -> None:
        # The server shuts down each of its `connections`, so we take the inner one's place there.
        self._connections, inner_state = server_state.connections, copy(server_state)
        inner_state.connections = set()
        self._inner = WebSocketsSansIOProtocol(
            server_state=inner_state, app_state=app_state | {_WEBSOCKET: self}, **arguments
        )
        self.session: Session | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._connections.add(self)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)
        # uvicorn stops reading whenever it has a whole message.
        is_partial = not self._socket.is_closing() and self._socket.is_reading()
        if is_partial and self.session and (granted := self.session.count_arriving(len(data))):
            self._socket.pause_reading()
            granted.add_done_callback(self._read_on)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._inner.connection_lost(exc)
        if self.session:
            self.session.hang_up()

    def shutdown(self) -> None:
        """uvicorn would close the socket at once, and the turns in hand would be lost."""
        if self.session:
            self.session.shut_down()
        else:
            self._inner.shutdown()

    def _read_on(self, granted: asyncio.Future[None]) -> None:
        if not (self._socket.is_closing() or granted.cancelled() or granted.exception()):
            self._socket.resume_reading()
