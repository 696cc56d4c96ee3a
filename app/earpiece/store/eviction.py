"""Stops the shipper from refilling, without end, a Redis that evicts what it is sent."""

import logging
import time
from collections import deque

from earpiece.errors import Unavailable
from earpiece.store.redis_store import RedisMemory, RedisStore

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600
# Where Redis refuses INFO, this many losses within a minute are taken for evictions.
_SUSPICIOUS_LOSSES = 20
_FIX = "Set its maxmemory-policy to noeviction, and give it enough maxmemory."


class EvictionGuard:
    """A circuit breaker. It pauses shipping after an eviction, twice as long each time."""

    def __init__(self, redis: RedisStore) -> None:
        self._redis = redis
        self._losses: deque[float] = deque(maxlen=_SUSPICIOUS_LOSSES)
        self._pause = _FIRST_PAUSE_SECONDS
        self._paused_until = 0.0
        self._memory: RedisMemory | None = None
        self._warned = False

    def warn_of_policy(self) -> None:
        if not self._warned and (memory := self._redis.memory()).policy:
            self._warned = True
            log.warning("Redis may evict records, as its policy is %s. %s", memory.policy, _FIX)

    def note_loss(self) -> None:
        """Called when Redis lacks entries that it once had."""
        now, memory = time.monotonic(), self._redis.memory()
        self._losses.append(now)
        frequent = len(self._losses) == _SUSPICIOUS_LOSSES and now - self._losses[0] < 60
        if (memory.evicted or frequent) and now >= self._paused_until:
            log.error("Redis keeps losing records. Shipping pauses for %d s. %s", self._pause, _FIX)
            self._paused_until, self._memory = now + self._pause, memory
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def check(self) -> None:
        """Raises `Unavailable` during a pause. A change of Redis's memory settings ends it."""
        if time.monotonic() < self._paused_until:
            if self._redis.memory() == self._memory:
                raise Unavailable(f"Redis at {self._redis.url} evicts records. {_FIX}")
            self._paused_until, self._pause = 0, _FIRST_PAUSE_SECONDS
            self._losses.clear()
