"""Admission: a budget for the bytes that requests hold, shared so that none can stall the rest.

A request gets memory in one of three ways:

- From the pool, if it fits and nobody is waiting. Waiters take turns by key, then by run.
- From the reserve, a further quarter of the pool's size, if it is small. So a short clip does not
  wait behind long ones.
- By an overdraft. Waiters hold memory too, so they could all wait for each other. One request may
  therefore exceed the limit so that it can finish. If it stalls for a second, another may.
"""

import asyncio
from bisect import insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import ParamSpec, TypeVar

from earpiece.audio.fairness import FairQueue, Owner
from earpiece.errors import OutOfMemory

FREE_BYTES = 1 << 16  # a request this small never waits
RESERVE_SHARE = 1 / 4
OVERDRAFT_SHARE = 1 / 2  # once the pool is exceeded by this much, no other request may exceed it
_STALL_SECONDS = 30  # if the one that does then stalls for this long, waiters are refused
_INLINE_BYTES = 1 << 22  # about a millisecond of work; below that a thread costs more than it saves

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(slots=True, eq=False)
class _Wait:
    lease: "Lease"
    owner: Owner
    size: int
    need: int  # with what the request expects to ask for next
    total: int  # with what it holds too
    granted: asyncio.Future[None]


class Budget:
    """The memory for one worker's requests."""

    def __init__(self, capacity: int, max_waiting: int = 4096) -> None:
        self.capacity, self._max_waiting = capacity, max_waiting
        self._reserve = _Reserve(int(capacity * RESERVE_SHARE))
        self._used = self._peak = 0  # of the pool
        self._held_by_waiters = 0
        self._queue = FairQueue()
        self._by_key: dict[str, dict[_Wait, None]] = {}  # oldest first
        self.waiting = 0
        self._overdrawer: Lease | None = None
        self._promised = 0  # what the overdrawer still expects to take
        self._idle_reviews = 0  # since it last took any

    @property
    def held(self) -> int:
        return self._used + self._reserve.used

    def has_room(self, size: int) -> bool:
        """Is the pool at most half full, even with `size` bytes more?"""
        return self._used + size <= self.capacity / 2

    def take_peak(self) -> int:
        """Returns the most that the pool has held since the last call."""
        peak, self._peak = self._peak, self._used
        return peak

    def ask(self, lease: "Lease", size: int, need: int) -> asyncio.Future[None] | None:
        """Gives the lease `size` bytes, or returns a future that is done once it has them."""
        if lease is self._overdrawer:
            self._promised, self._idle_reviews = need - size, 0
        elif self.waiting or not self._fits(size, need):
            total = lease.held + need
            return None if self._reserve.take(lease, size, total) else self._wait(lease, size, need)
        self._book(lease, size)
        return None

    def release(self, lease: "Lease") -> None:
        if lease.waits or lease.pooled or lease.reserved or lease is self._overdrawer:
            for wait in list(lease.waits):
                self._remove(wait)
            if lease is self._overdrawer:
                self._overdrawer, self._promised = None, 0
            self._book(lease, -lease.pooled)
            self._reserve.take_back(lease, lease.reserved)
            self._wake()

    def take_back(self, lease: "Lease", size: int) -> None:
        from_reserve = min(size, lease.reserved)
        self._reserve.take_back(lease, from_reserve)
        self._book(lease, -min(size - from_reserve, lease.pooled))
        self._wake()

    def review_overdraft(self, lease: "Lease") -> None:
        """Runs each second. Passes the overdraft on, if the memory then stays within its bound."""
        if lease is not self._overdrawer:
            return
        self._idle_reviews += 1
        ceiling = self.capacity * (1 + OVERDRAFT_SHARE)
        # All that blocks the waiters is one stalled request, and what they hold themselves.
        while (
            self._used > ceiling
            and self._idle_reviews > _STALL_SECONDS
            and self._is_held_by_waiters()
        ):
            waits = (wait for waits in self._by_key.values() for wait in waits)
            self._turn_away(max(waits, key=lambda wait: wait.lease.pooled).lease)
        if self._used > ceiling:
            asyncio.get_running_loop().call_later(1, self.review_overdraft, lease)
        else:
            self._overdrawer, self._promised = None, 0
            self._wake()

    def _fits(self, size: int, need: int) -> bool:
        """In a pool that is over half full, a request starts only what it could also finish."""
        return self.has_room(size) or self._used + self._promised + need <= self.capacity

    def _is_held_by_waiters(self) -> bool:
        """False if running requests hold over half the pool. It is then enough to wait for them."""
        return self._used - self._held_by_waiters <= self.capacity / 2

    def _book(self, lease: "Lease", size: int) -> None:
        lease.pooled += size
        self._used += size
        self._peak = max(self._peak, self._used)
        if lease.waits:
            self._held_by_waiters += size

    def _wait(self, lease: "Lease", size: int, need: int) -> asyncio.Future[None] | None:
        holds, granted = lease.held, asyncio.get_running_loop().create_future()
        wait = _Wait(lease, lease.owner, size, need, holds + need, granted)
        # A request that is nearly served goes first, since its end frees the most.
        self._queue.add((*wait.owner, wait), max(FREE_BYTES, need - holds))
        self._reserve.add_waiter(wait)
        self._by_key.setdefault(wait.owner[0], {})[wait] = None
        self._held_by_waiters += 0 if lease.waits else lease.pooled
        lease.waits.append(wait)
        self.waiting += 1
        self._wake()
        if self.waiting > self._max_waiting:
            # The key with the most waiters loses its newest one.
            waits = max(self._by_key.get(wait.owner[0], {}), *self._by_key.values(), key=len)
            self._turn_away(next(reversed(waits)).lease)
            self._wake()
        return None if granted.done() and not granted.exception() else granted

    def _turn_away(self, lease: "Lease") -> None:
        """The request ends as soon as it sees the error, so its memory counts as free at once."""
        for wait in list(lease.waits):
            self._remove(wait)
            if not wait.granted.done():
                wait.granted.set_exception(OutOfMemory())
        self._book(lease, -lease.pooled)

    def _remove(self, wait: _Wait) -> None:
        lease, key = wait.lease, wait.owner[0]
        self._queue.remove((*wait.owner, wait))
        self._reserve.remove_waiter(wait)
        del self._by_key[key][wait]
        if not self._by_key[key]:
            del self._by_key[key]
        lease.waits.remove(wait)
        self._held_by_waiters -= 0 if lease.waits else lease.pooled
        self.waiting -= 1

    def _grant(self, wait: _Wait, size: int) -> None:
        self._remove(wait)
        self._book(wait.lease, size)
        if not wait.granted.done():
            wait.granted.set_result(None)

    def _wake(self) -> None:
        """The first waiter is never overtaken in the pool, so a large request does not starve."""
        while self.waiting:
            first: _Wait = self._queue.peek()[-1]
            if first.granted.done():  # its request has given up
                self._remove(first)
            elif self._fits(first.size, first.need):
                self._queue.pop()
                self._grant(first, first.size)
            elif self._overdrawer is None and self._is_held_by_waiters():
                # One that holds memory already frees more by ending.
                holders = (w for w in self._by_key[first.owner[0]] if w.lease.pooled)
                chosen = next((w for w in holders if w.owner == first.owner), first)
                if chosen is first:
                    self._queue.pop()
                self._begin_overdraft(chosen.lease, chosen.need - chosen.size)
            else:
                break
        while wait := self._reserve.serve_one():
            self._grant(wait, 0)

    def _begin_overdraft(self, lease: "Lease", promised: int) -> None:
        self._overdrawer, self._promised, self._idle_reviews = lease, promised, 0
        for wait in list(lease.waits):
            self._grant(wait, wait.size)
        asyncio.get_running_loop().call_later(1, self.review_overdraft, lease)


class _Reserve:
    """Memory for small requests. Each leaves room for smaller ones, and for other keys and runs."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self.used = capacity, 0
        self._held: Counter[str | Owner] = Counter()  # by key, and by key and run
        self._owners: dict[Lease, Owner] = {}
        self._waits: dict[Owner, list[_Wait]] = {}  # smallest first

    def take(self, lease: "Lease", size: int, total: int) -> bool:
        owner = self._owners.get(lease, lease.owner)
        owners_share = (self._held[owner[0]] + self._held[owner]) / 2 - lease.reserved
        if 4 * total + owners_share > self._capacity - self.used + lease.reserved:
            return False
        self._owners[lease] = owner
        self._book(lease, size)
        return True

    def take_back(self, lease: "Lease", size: int) -> None:
        if size:
            self._book(lease, -size)

    def _book(self, lease: "Lease", size: int) -> None:
        lease.reserved += size
        self.used += size
        for name in (owner := self._owners[lease], owner[0]):
            self._held[name] += size
            if not self._held[name]:
                del self._held[name]
        if not lease.reserved:
            del self._owners[lease]

    def add_waiter(self, wait: _Wait) -> None:
        if 4 * wait.total <= self._capacity:
            insort(self._waits.setdefault(wait.owner, []), wait, key=attrgetter("total"))

    def remove_waiter(self, wait: _Wait) -> None:
        if 4 * wait.total <= self._capacity:
            self._waits[wait.owner].remove(wait)
            if not self._waits[wait.owner]:
                del self._waits[wait.owner]

    def serve_one(self) -> _Wait | None:
        smallest = (waits[0] for waits in self._waits.values())
        return next((w for w in smallest if self.take(w.lease, w.size, w.total)), None)


class Lease:
    """One request's share of the budget."""

    __slots__ = ("_free", "budget", "owner", "pooled", "reserved", "waits")

    def __init__(self, budget: Budget) -> None:
        self.budget, self._free = budget, FREE_BYTES
        self.owner: Owner = ("", "")
        self.pooled = self.reserved = 0
        self.waits: list[_Wait] = []

    @property
    def held(self) -> int:
        return self.pooled + self.reserved

    def ask(self, size: int, expected: int = 0) -> asyncio.Future[None] | None:
        """Takes `size` bytes, with `expected` more to come. Returns a future if it must wait."""
        if size > self._free:
            return self.budget.ask(self, size, size + expected)
        self._free -= size
        return None

    async def grow(self, size: int) -> None:
        if granted := self.ask(size):
            await granted

    def shrink(self, size: int) -> None:
        """Gives some of the memory back, as a live session does between its turns."""
        if size > 0:
            self.budget.take_back(self, size)

    def release(self) -> None:
        self.budget.release(self)


async def offload(size: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Keeps work on a large buffer from holding up the other requests."""
    if size <= _INLINE_BYTES:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
