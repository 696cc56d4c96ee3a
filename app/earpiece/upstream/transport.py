"""What carries a call to an upstream. `direct.py` and `session.py` each hold one such transport.

A transport reports a fault as an `OSError`, of which `TimeoutError` means that the server was
silent for too long.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from yarl import URL

from earpiece import __version__
from earpiece.wire.body import Buffer

CONNECT_SECONDS = 10
IDLE_SECONDS = 4  # vLLM closes an idle connection at 5.0 s, so ours expire first
USER_AGENT = f"earpiece/{__version__}"

# Takes the next bytes of a body, which are empty at its end. Returns True if it wants no more yet.
Take = Callable[[bytes], bool]


class CannotConnect(OSError):
    """No connection was made. Its `__cause__` says why."""


class Response(Protocol):
    """A reply whose status and headers have come."""

    status: int
    headers: dict[str, str]  # by names in lower case; the first of each

    @property
    def is_over(self) -> bool:
        """Has all of the body arrived, read or not?"""

    def read_whole(self) -> bytes | None:
        """Returns the body if that needs no waiting."""

    def feed(self, take: Take) -> Awaitable[None]:
        """Gives the body to `take` as it arrives, until that has enough or has had the end."""

    def release(self) -> None:
        """Frees the connection. If the reply is not over, that cancels it at the upstream."""


class Transport(Protocol):
    """One upstream's pool. It has no size limit: the queue in front of it sets that."""

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], body: Sequence[Buffer], once: bool
    ) -> Response:
        """Follows no redirect. Unless `once`, a GET that meets a closed connection is repeated."""

    async def close(self) -> None: ...
