"""Shares something scarce between keys, and then between their runs: weighted fair queuing."""

import asyncio
import heapq
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Any

from earpiece.errors import Overloaded

Owner = tuple[str, str]  # a client's key, and a run

_arrivals = itertools.count()


class FairQueue:
    """A tree of waiting jobs. A job's path, such as (key, run, job), names a child at each level.

    At each level, the child that has been served least goes next. A new child starts at the level's
    clock: the service that each child would have had under exactly equal sharing. The clock only
    advances, so every job's turn comes. Within a run, cheap jobs go ahead of dear ones.
    """

    __slots__ = ("_children", "_clock", "_cost", "_heap", "_place")

    def __init__(self) -> None:
        self._children: dict[Hashable, FairQueue] = {}
        self._heap: list[tuple[float, int, Hashable]] = []  # the children's places, some outdated
        self._place: tuple[float, int, Hashable] = (0, 0, None)  # served, arrival and name
        self._clock = self._cost = 0.0

    def __bool__(self) -> bool:
        return bool(self._children)

    def add(self, path: tuple[Hashable, ...], cost: float) -> None:
        """Adds a job. All paths in one queue have the same length, and `cost` is above zero."""
        name, is_job = path[0], len(path) == 1
        if (child := self._children.get(name)) is None:
            child = self._children[name] = FairQueue()
            self._put(child, self._clock + (cost if is_job else 0), name)
        if is_job:
            child._cost = cost
        else:
            child.add(path[1:], cost)

    def peek(self) -> tuple[Any, ...]:
        """Returns the path of the job whose turn it is, or () if there is none."""
        while self._children:
            place = self._heap[0]
            if (child := self._children.get(place[2])) is not None and child._place is place:
                return (place[2], *child.peek())
            heapq.heappop(self._heap)
        return ()

    def pop(self) -> tuple[Any, ...]:
        """Removes the job whose turn it is, charges its owners for it, and returns its path."""
        path = self.peek()
        self._charge(path)
        self.remove(path)
        return path

    def remove(self, path: tuple[Hashable, ...]) -> None:
        """Removes a job without charging for it. It need not be in the queue."""
        if path and (child := self._children.get(path[0])) is not None:
            child.remove(path[1:])
            if not child:
                del self._children[path[0]]

    def _charge(self, path: tuple[Hashable, ...]) -> float:
        if not path:
            return self._cost
        child = self._children[path[0]]
        cost = child._charge(path[1:])
        self._clock += cost / len(self._children)
        self._put(child, child._place[0] + cost, path[0])
        return cost

    def _put(self, child: "FairQueue", served: float, name: Hashable) -> None:
        child._place = (served, next(_arrivals), name)
        heapq.heappush(self._heap, child._place)
        if len(self._heap) > 2 * len(self._children) + 8:
            self._heap = sorted(one._place for one in self._children.values())


class Scheduler:
    """Lets a fixed number of jobs run at once, and queues the others fairly.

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
        """Waits for a slot. `cost` is the job's size, such as the seconds that it decodes."""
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
