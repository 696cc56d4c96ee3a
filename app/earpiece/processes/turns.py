"""Two ways for clients' keys to share something scarce: in turns, or by shares."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from earpiece.errors import GatewayError, Overloaded

# The key of the request that is being served, on the routes that are not proxied.
client_key = ContextVar("client_key", default="")

_Waiter = tuple[asyncio.Future[None], bool]  # with whether it may be refused


class Turns:
    """A lock that goes round the keys that wait for it. One key's waiters keep their order."""

    def __init__(self, max_waiting: int, refusal: Callable[[], GatewayError]) -> None:
        self._max_waiting, self._refusal = max_waiting, refusal
        self._lines: dict[str, deque[_Waiter]] = {}  # the next key first
        self._waiting = 0
        self.is_held = False

    async def acquire(self, key: str, *, refusable: bool = True) -> None:
        """If too many wait, the newest waiter of the key with the most gets the refusal."""
        if not self.is_held:
            self.is_held = True
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(key, deque()).append((turn, refusable))
        self._waiting += 1
        if refusable and self._waiting > self._max_waiting:
            self._refuse_one(key)
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._remove(key, (turn, refusable))
            elif not turn.exception():
                self.release()
            raise

    def release(self) -> None:
        while self._lines:
            key = next(iter(self._lines))
            self._lines[key] = line = self._lines.pop(key)
            turn, _ = waiter = line[0]
            self._remove(key, waiter)
            if not turn.done():
                turn.set_result(None)
                return
        self.is_held = False

    def _refuse_one(self, newcomer: str) -> None:
        for key in sorted(self._lines, key=lambda key: (-len(self._lines[key]), key != newcomer)):
            for turn, refusable in reversed(self._lines[key]):
                if refusable and not turn.done():
                    self._remove(key, (turn, refusable))
                    turn.set_exception(self._refusal())
                    return

    def _remove(self, key: str, waiter: _Waiter) -> None:
        if waiter in (line := self._lines.get(key, deque())):
            line.remove(waiter)
            self._waiting -= 1
            if not line:
                del self._lines[key]


class Shares:
    """An amount of which no key holds more than it leaves free, so there is room for the next."""

    def __init__(self, limit: float) -> None:
        self.limit, self.used = limit, 0
        self._held = Counter[str]()

    def fits(self, key: str, amount: int) -> bool:
        return self._held[key] + amount <= self.limit - self.used

    def add(self, key: str, amount: int) -> None:
        """A negative amount gives back."""
        self.used += amount
        self._held[key] += amount
        if not self._held[key]:
            del self._held[key]

    @contextmanager
    def holding_one(self, what: str) -> Iterator[None]:
        """Takes one for the request that is being served, or refuses it."""
        if not self.fits(key := client_key.get(), 1):
            raise Overloaded(f"Too many {what} are open. Finish or close some.", retry_after=5)
        self.add(key, 1)
        try:
            yield
        finally:
            self.add(key, -1)
