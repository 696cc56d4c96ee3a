"""Chooses among an upstream's URLs: fewest in flight, with dead ones set aside for a while."""

import itertools
import time
from collections.abc import Sequence

from yarl import URL

_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 1, 15
_BESIDE_V1 = ("/tokenize", "/detokenize")


class Replica:
    def __init__(self, base: str) -> None:
        self.base = URL(base)
        self.in_flight = 0
        self.last_turn = 0
        self.resting_until = 0.0
        self._rest_seconds = 0
        self._urls: dict[str, URL] = {}

    def url(self, path: str) -> URL:
        if path not in self._urls:
            start = self.base.path.rstrip("/")
            start = start.removesuffix("/v1") if path in _BESIDE_V1 else start
            self._urls[path] = self.base.with_path(start + path).with_query(self.base.query)
        return self._urls[path]

    def failed(self) -> None:
        now = time.monotonic()
        if now >= self.resting_until:  # calls that fail together count as one failure
            doubled = 2 * self._rest_seconds or _FIRST_REST_SECONDS
            self._rest_seconds = min(doubled, _LONGEST_REST_SECONDS)
            self.resting_until = now + self._rest_seconds

    def answered(self) -> None:
        self.resting_until = self._rest_seconds = 0


class Replicas:
    def __init__(self, bases: Sequence[str]) -> None:
        self.all = [Replica(base) for base in bases]
        self._turns = itertools.count(1)

    def choose(self) -> Replica:
        """Takes turns among equals. If all are resting, one of them is tried all the same."""
        if len(self.all) == 1:
            return self.all[0]
        replica = min(self.awake() or self.all, key=lambda r: (r.in_flight, r.last_turn))
        replica.last_turn = next(self._turns)
        return replica

    def awake(self) -> list[Replica]:
        now = time.monotonic()
        return [replica for replica in self.all if replica.resting_until <= now]
