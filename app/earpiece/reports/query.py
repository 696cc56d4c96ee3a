"""The one interface between a route or a command and the code that reads runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from earpiece.reports.cache import RunCache


class Query(ABC):
    """A question about the stored runs. Subclasses are dataclasses that hold its arguments."""

    body: bytes = b""  # the request's body, which is too large to pickle with the arguments

    @abstractmethod
    def answer(self, runs: RunCache) -> Iterator[bytes]:
        """Yields the reply in pieces. Other queries run between pieces, so yield b"" to pause."""
