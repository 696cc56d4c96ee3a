"""A clip's chunks, as their reader sees them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from earpiece.errors import release_frames
from earpiece.wire.body import Buffer


@dataclass(frozen=True, slots=True)
class Chunk:
    """A stretch of a clip, as a 16 kHz mono WAV. Times are seconds from the clip's start."""

    start: float
    end: float
    wav: Buffer
    silent: bool  # digital silence
    last: bool
    speech: bool = True  # False if `vad` was asked for, and found none


class Cutting(ABC):
    """A clip that is being cut. Iterate over it for the chunks, and close it to stop the work."""

    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._count = self._taken = 0  # `work` calls `_announce` for each chunk
        self._changed = asyncio.Event()
        self._finished = False
        self._work = asyncio.create_task(work)
        self._work.add_done_callback(self._wake_reader)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._finished:
            raise StopAsyncIteration
        while self._taken == self._count and not self._work.done():
            self._changed.clear()
            await self._changed.wait()
        if self._work.done():
            self._work.result()  # raise a failure at once, so that no more of a bad clip is sent
        chunk = await self._take()
        self._taken += 1
        if chunk.last:
            self._finished = True
            await self._work  # or closing now would kill a healthy decoder
        return chunk

    async def count(self) -> int:
        """Waits until the last chunk is cut, and returns how many there are.

        If the spool is full, that happens only as the chunks are read.
        """
        await asyncio.shield(self._work)
        return self._count

    async def aclose(self) -> None:
        self._finished = True
        self._work.cancel()
        self._work.add_done_callback(_forget_traceback)

    @abstractmethod
    async def _take(self) -> Chunk:
        """Returns the oldest chunk that was announced and not yet taken."""

    def _announce(self) -> None:
        self._count += 1
        self._changed.set()

    def _wake_reader(self, _: object) -> None:
        self._changed.set()


def _forget_traceback(work: asyncio.Task[None]) -> None:
    """A task's traceback leads back to the task, and that cycle would keep the clip in memory."""
    with suppress(asyncio.CancelledError):
        release_frames(work.exception())
