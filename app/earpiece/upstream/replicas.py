"""Chooses among an upstream's URLs: fewest in flight, with dead ones set aside for a while."""

import itertools
import time
from collections.abc import Sequence

from yarl import URL

from earpiece.routes import Route

_FIRST_COOLDOWN_SECONDS, _LONGEST_COOLDOWN_SECONDS = 1, 15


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

    def failed(self) -> None:
        now = time.monotonic()
        if now >= self.cooldown_until:  # calls that fail together count as one failure
            doubled = 2 * self._cooldown_seconds or _FIRST_COOLDOWN_SECONDS
            self._cooldown_seconds = min(doubled, _LONGEST_COOLDOWN_SECONDS)
            self.cooldown_until = now + self._cooldown_seconds

    def answered(self) -> None:
        self.cooldown_until = self._cooldown_seconds = 0


class Replicas:
    """All the URLs of an upstream."""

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
