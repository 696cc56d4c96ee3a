"""Holds decoded chunks until the model is ready for them."""

import asyncio
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from earpiece.errors import Unavailable

_IN_MEMORY = 1 << 20  # a chunk of 30 s

T = TypeVar("T")


class Spool:
    """Bytes that are read back in the order written. Past 1 MiB they go to an unlinked file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        self._read_to = self._written_to = 0

    async def write(self, data: bytes) -> None:
        def write() -> None:
            if self._read_to == self._written_to:
                self._read_to = self._written_to = 0
            self._file.seek(self._written_to)
            self._written_to += self._file.write(data)

        await self._in_thread(write)

    async def read(self, count: int) -> bytes:
        def read() -> bytes:
            self._file.seek(self._read_to)
            self._read_to += count
            return self._file.read(count)

        return await self._in_thread(read)

    def close(self) -> None:
        """Does not wait: freeing a large file takes a while."""
        asyncio.get_running_loop().run_in_executor(None, self._locked, self._close)

    def _close(self) -> None:
        with suppress(OSError):  # on a full disk, the last bytes cannot be flushed
            self._file.close()

    async def _in_thread(self, action: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(self._locked, action)
        except OSError as error:
            raise Unavailable(
                f"The gateway cannot keep decoded audio in its temporary folder: {error.strerror}. "
                "Free some space there, or set TMPDIR to another folder."
            ) from None

    def _locked(self, action: Callable[[], T]) -> T:
        with self._lock:
            return action()
