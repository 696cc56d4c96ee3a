"""Holds decoded chunks on disk until the model is ready for them."""

import asyncio
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TypeVar

from earpiece.errors import Unavailable
from earpiece.processes.disk import has_room
from earpiece.wire.body import Buffer

T = TypeVar("T")


@dataclass(slots=True)
class Spool:
    """The disk space that all clips' spool files share, in bytes."""

    limit: float
    used: int = 0


class SpoolFile:
    """One clip's waiting chunks, in an unlinked file. They are read in the order written."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._file: IO[bytes] | None = None
        self._size = self._read_to = 0
        self._turn = asyncio.Lock()
        self._thread_lock = threading.Lock()  # a cancelled call's thread may still be running

    async def write(self, data: Buffer) -> bool:
        """Returns False, and writes nothing, if the spool or the disk has no room."""
        async with self._turn:
            if self._spool.used + len(data) > self._spool.limit:
                return False
            self._grow(len(data))
            if not (written := await self._in_thread(lambda: self._append(data))):
                self._grow(-len(data))
            return written

    async def read(self, count: int) -> bytes:
        async with self._turn:
            data = await self._in_thread(lambda: self._read(count))
            if self._read_to == self._size:
                await self._in_thread(self._delete)
                self._grow(-self._size)
            return data

    def close(self) -> None:
        """Does not wait, since deleting a large file takes a while."""
        if self._size:
            self._grow(-self._size)
            asyncio.get_running_loop().run_in_executor(None, self._locked, self._delete)

    def _grow(self, count: int) -> None:
        self._size += count
        self._spool.used += count

    def _append(self, data: Buffer) -> bool:
        if not has_room(tempfile.gettempdir(), len(data)) or not self._size:
            return False
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.seek(0, 2)
        self._file.write(data)
        return True

    def _read(self, count: int) -> bytes:
        assert self._file
        self._file.seek(self._read_to)
        self._read_to += count
        return self._file.read(count)

    def _delete(self) -> None:
        file, self._file, self._read_to = self._file, None, 0
        if file:
            with suppress(OSError):  # on a full disk, the last bytes cannot be flushed
                file.close()

    async def _in_thread(self, action: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(self._locked, action)
        except OSError as error:
            raise Unavailable(
                f"The gateway cannot keep decoded audio in its temporary folder: {error.strerror}. "
                "Free some space there, or set TMPDIR to another folder."
            ) from None

    def _locked(self, action: Callable[[], T]) -> T:
        with self._thread_lock:
            return action()
