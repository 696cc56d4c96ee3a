"""A budget for bytes in flight, so that a burst of large clips waits and memory holds."""

import asyncio

_FREE_BYTES = 1 << 16  # a request this small never waits


class Budget:
    """Requests that hold bytes go before those that hold none, and each kind goes in order.

    The oldest holder may overdraw, so one request can always finish, however large it is.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._used = 0
        self._holders: dict[Lease, int] = {}  # oldest first
        self._waiting: dict[Lease, tuple[int, asyncio.Future[None]]] = {}

    async def take(self, lease: "Lease", size: int) -> None:
        if not self._waiting and self._used + size <= self.capacity:
            self._book(lease, size)
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting[lease] = size, turn
        self._wake()
        await turn

    def correct(self, lease: "Lease", size: int) -> None:
        self._book(lease, size)
        self._wake()

    def release(self, lease: "Lease") -> None:
        self._used -= self._holders.pop(lease, 0)
        self._waiting.pop(lease, None)
        self._wake()

    def _book(self, lease: "Lease", size: int) -> None:
        self._holders[lease] = self._holders.get(lease, 0) + size
        self._used += size

    def _wake(self) -> None:
        if not self._waiting:
            return
        holding = [lease for lease in self._holders if lease in self._waiting]
        for lease in dict.fromkeys([*holding, *self._waiting]):
            size, turn = self._waiting[lease]
            is_oldest = next(iter(self._holders), lease) is lease
            if self._used + size > self.capacity and not is_oldest:
                return
            del self._waiting[lease]
            if not turn.cancelled():
                self._book(lease, size)
                turn.set_result(None)


class Lease:
    """One request's share of the budget."""

    __slots__ = ("_free", "budget", "owner")

    def __init__(self, budget: Budget) -> None:
        self.budget, self._free = budget, _FREE_BYTES
        self.owner = ("", "")  # the client's key and the run

    async def grow(self, size: int) -> None:
        if size <= self._free:
            self._free -= size
        else:
            await self.budget.take(self, size)

    def correct(self, size: int) -> None:
        """Adds or returns bytes without waiting, once a guessed size is known."""
        self.budget.correct(self, size)

    def release(self) -> None:
        self.budget.release(self)
