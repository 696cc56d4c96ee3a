"""Holds calls back to an upstream's `max_concurrency` and `requests_per_minute`."""

import asyncio
import time

from earpiece.errors import Overloaded
from earpiece.settings import UpstreamSettings


class CallQueue:
    """The calls that wait for one upstream, in order. Workers share its limits evenly."""

    def __init__(self, name: str, settings: UpstreamSettings, workers: int) -> None:
        most, per_minute = settings.max_concurrency, settings.requests_per_minute
        self._name, self._max_waiting = name, -(-settings.max_queue // workers)
        self._places = asyncio.Semaphore(max(1, most // workers)) if most else None
        self._interval = 60 * workers / per_minute if per_minute else 0
        self._turn = asyncio.Lock()
        self._next_start = 0.0
        self._waiting = 0

    async def enter(self, *, admitted: bool) -> None:
        """An `admitted` call, a retry or a later chunk, is never refused: its work has begun."""
        if not (self._places or self._interval):
            return
        if not admitted and self._waiting >= self._max_waiting and self._must_wait():
            raise Overloaded(
                f"The queue for upstream '{self._name}' is full. "
                "Send fewer requests at once, or raise its max_queue.",
                retry_after=max(1, self._interval),
            )
        self._waiting += 1
        try:
            if self._places:
                await self._places.acquire()
            await self._keep_pace()
        finally:
            self._waiting -= 1

    def leave(self) -> None:
        if self._places:
            self._places.release()

    def _must_wait(self) -> bool:
        is_full = self._places is not None and self._places.locked()
        return is_full or self._turn.locked() or time.monotonic() < self._next_start

    async def _keep_pace(self) -> None:
        try:
            async with self._turn:
                if (wait := self._next_start - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                self._next_start = time.monotonic() + self._interval
        except asyncio.CancelledError:
            self.leave()
            raise
