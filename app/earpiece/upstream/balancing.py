"""When a call to an upstream may start, and which of its replicas gets it."""

import asyncio
import itertools
import math
import time
from collections.abc import Mapping, Sequence

from yarl import URL

from earpiece.errors import Overloaded
from earpiece.processes.turns import Turns
from earpiece.routes import Route
from earpiece.settings import UpstreamSettings

_FIRST_COOLDOWN_SECONDS, _LONGEST_COOLDOWN_SECONDS = 1, 15


class CallQueue:
    """The calls that wait for one upstream. Keys take turns, and workers share its limits evenly.

    The call whose turn it is waits for a free place and for its time. The others wait behind it.
    """

    def __init__(self, name: str, settings: UpstreamSettings, workers: int) -> None:
        most, per_minute = settings.max_concurrency, settings.requests_per_minute
        self._name, self._max_waiting = name, math.ceil(settings.max_queue / workers)
        self._places = asyncio.Semaphore(most // workers) if most else None
        self._interval = 60 * workers / per_minute if per_minute else 0
        self._turns = Turns(self._max_waiting - 1, self._refusal)
        self._next_start = 0.0
        self.has_limits = bool(most or per_minute)  # without them, a call need not `enter`

    async def enter(self, key: str, *, admitted: bool) -> None:
        """An `admitted` call, a retry or a later chunk, is never refused: its work has begun."""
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


class Replica:
    """One URL of an upstream. After a failure it gets no calls during a cooldown."""

    def __init__(self, base: str) -> None:
        self.base = URL(base)
        self.in_flight = 0
        self.last_turn = 0
        self.cooldown_until = 0.0
        self._cooldown_seconds = 0
        self._urls: dict[Route, URL] = {}

    def url(self, route: Route) -> URL:
        if route not in self._urls:
            start = self.base.path.rstrip("/")
            start = start if route.under_v1 else start.removesuffix("/v1")
            self._urls[route] = self.base.with_path(start + route.path).with_query(self.base.query)
        return self._urls[route]

    def socket_url(self, query: Mapping[str, str]) -> URL:
        """Of its live transcription. What the base URL's own query has wins."""
        url = self.base.with_path(self.base.path.rstrip("/") + "/realtime")
        return url.with_query({**query, **self.base.query})

    def failed(self) -> None:
        now = time.monotonic()
        if now >= self.cooldown_until:  # calls that fail together count as one failure
            doubled = 2 * self._cooldown_seconds or _FIRST_COOLDOWN_SECONDS
            self._cooldown_seconds = min(doubled, _LONGEST_COOLDOWN_SECONDS)
            self.cooldown_until = now + self._cooldown_seconds

    def answered(self) -> None:
        self.cooldown_until = self._cooldown_seconds = 0


class Replicas:
    """An upstream's URLs. The one with the fewest calls in flight gets the next."""

    def __init__(self, bases: Sequence[str]) -> None:
        self.all = [Replica(base) for base in bases]
        self._turns = itertools.count(1)

    def choose(self) -> Replica:
        """Takes turns among equals. If all are in cooldown, one of them is tried anyway."""
        if len(self.all) == 1:
            return self.all[0]
        replica = min(self.available() or self.all, key=lambda r: (r.in_flight, r.last_turn))
        replica.last_turn = next(self._turns)
        return replica

    def available(self) -> list[Replica]:
        now = time.monotonic()
        return [replica for replica in self.all if replica.cooldown_until <= now]
