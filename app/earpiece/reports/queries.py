"""The questions that a route or a command can ask about the stored runs.

The gateway only passes them on to the reports process. Each one imports the code that answers it
when it is asked, so that the gateway never loads that code, or NumPy with it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from earpiece.reports.cache import RunCache


class Query(ABC):
    """A question about the stored runs. Subclasses are dataclasses that hold its arguments."""

    body: bytes = b""  # the request's body, which is too large to pickle with the arguments

    @abstractmethod
    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        """Yields the reply in pieces. Other queries run between pieces, so yield b"" to pause."""
