"""Holds calls back to an upstream's `max_concurrency` and `requests_per_minute`."""

import asyncio
import time

from earpiece.errors import Overloaded
from earpiece.processes.turns import Turns
from earpiece.settings import UpstreamSettings


class CallQueue:
    """The calls that wait for one upstream. Keys take turns, and workers share its limits evenly.

    The call whose turn it is waits for a free place and for its time. The others wait behind it.
    """

    def __init__(self, name: str, settings: UpstreamSettings, workers: int) -> None:
        most, per_minute = settings.max_concurrency, settings.requests_per_minute
        self._name, self._max_waiting = name, -(-settings.max_queue // workers)
        self._places = asyncio.Semaphore(max(1, most // workers)) if most else None
        self._interval = 60 * workers / per_minute if per_minute else 0
        self._turns = Turns(self._max_waiting - 1, self._refusal)
        self._next_start = 0.0

    async def enter(self, key: str, *, admitted: bool) -> None:
        """An `admitted` call, a retry or a later chunk, is never refused: its work has begun."""
        if not (self._places or self._interval):
            return
        if not (admitted or self._max_waiting) and self._must_wait():
            raise self._refusal()
        await self._turns.acquire(key, refusable=not admitted)
        try:
            if self._places:
                await self._places.acquire()
            await self._keep_pace()
        finally:
            self._turns.release()

    def leave(self) -> None:
        if self._places:
            self._places.release()

    def _must_wait(self) -> bool:
        is_full = self._places is not None and self._places.locked()
        return is_full or time.monotonic() < self._next_start

    async def _keep_pace(self) -> None:
        try:
            if (wait := self._next_start - time.monotonic()) > 0:
                await asyncio.sleep(wait)
        except asyncio.CancelledError:
            self.leave()
            raise
        self._next_start = time.monotonic() + self._interval

    def _refusal(self) -> Overloaded:
        return Overloaded(
            f"The queue for upstream '{self._name}' is full. "
            "Send fewer requests at once, or raise its max_queue.",
            retry_after=max(1, self._interval),
        )
