"""A weighted fair queue, for sharing something scarce between keys and then between their runs."""

import heapq
import itertools
from collections.abc import Hashable
from typing import Any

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
