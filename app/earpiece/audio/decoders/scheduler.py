"""Decides which job gets the next free decoder."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from earpiece.audio.fairness import FairQueue, Owner
from earpiece.errors import Overloaded


class Scheduler:
    """Shares decoder slots fairly: between keys, then between each key's runs.

    Long jobs may hold all slots but one, so a short job never waits for a long one to end.
    """

    def __init__(self, slots: int, max_waiting: int) -> None:
        self._slots, self._max_waiting = max(2, slots), max_waiting
        self._queues = {False: FairQueue(), True: FairQueue()}  # by whether the jobs are long
        self._running = {False: 0, True: 0}
        self._waiting: Counter[str] = Counter()  # by key

    @property
    def waiting(self) -> int:
        return self._waiting.total()

    @asynccontextmanager
    async def slot(self, owner: Owner, cost: float, *, long: bool) -> AsyncIterator[None]:
        """Waits for a slot. `cost` is about the seconds of audio that the job will decode."""
        turn = asyncio.get_running_loop().create_future()
        self._queues[long].add((*owner, turn), cost)
        try:
            self._dispatch()
            if not turn.done():
                await self._wait(owner[0], turn)
            yield
        finally:
            self._queues[long].remove((*owner, turn))
            if turn.done() and not turn.cancelled():
                self._running[long] -= 1
                self._dispatch()

    async def _wait(self, key: str, turn: asyncio.Future[None]) -> None:
        if self._waiting[key] >= self._max_waiting:
            raise Overloaded(
                f"Every decoder is busy, and {self._max_waiting} of your clips already wait. Send "
                "fewer at once, or raise `decode_workers` or `max_waiting`."
            )
        self._waiting[key] += 1
        try:
            await turn
        finally:
            self._waiting[key] -= 1

    def _dispatch(self) -> None:
        while sum(self._running.values()) < self._slots:
            long = bool(self._queues[True]) and self._running[True] < self._slots - 1
            if not self._queues[long]:
                return
            if not (turn := self._queues[long].pop()[-1]).cancelled():
                self._running[long] += 1
                turn.set_result(None)
