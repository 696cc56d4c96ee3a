"""Client keys' rate limits: at most so many requests in any 60 seconds.

Requests are counted by the second, and a second's count lapses 60 s after its last request. The
same rule stands in `lua/take.lua`.
"""

import asyncio
import logging
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from earpiece.errors import Unavailable
from earpiece.store.database import is_busy

if TYPE_CHECKING:
    from earpiece.store.redis_store import RedisStore

log = logging.getLogger(__name__)

_REDIS_WAIT_SECONDS = 0.5
_REDIS_COOLDOWN_SECONDS = 3
_LOCK_TRIES = 500


class RateCounter:
    """A sliding-window counter in a SQLite file or in memory. It never waits for a lock."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._sql: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._sql:
            self._sql.close()

    def take(self, name: str, per_minute: int, now: float) -> float:
        sql = self._sql = self._sql or self._open()
        sql.execute("BEGIN EXCLUSIVE")
        with sql:
            sql.execute("DELETE FROM counts WHERE name = ? AND last <= ?", (name, now - 60))
            query = "SELECT total(count), min(last) FROM counts WHERE name = ?"
            used, oldest = sql.execute(query, (name,)).fetchone()
            if used >= per_minute:
                return float(min(60, max(0.001, oldest + 60 - now)))
            sql.execute(
                "INSERT INTO counts VALUES (?, ?, ?, 1) ON CONFLICT (name, second)"
                " DO UPDATE SET last = excluded.last, count = count + 1",
                (name, int(now), now),
            )
        return 0

    def _open(self) -> sqlite3.Connection:
        sql = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        try:
            # Not a write-ahead log, whose checkpoints would race with other workers' commits.
            sql.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST;"
                "CREATE TABLE IF NOT EXISTS counts"
                " (name, second, last, count, PRIMARY KEY (name, second)) WITHOUT ROWID"
            )
        except sqlite3.Error:
            sql.close()
            raise
        return sql


class LocalRateLimiter:
    """A rate limiter that the workers on one data_dir share. On a full disk each counts alone."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "limits.sqlite3"
        self._shared, self._own = RateCounter(self._path), RateCounter(":memory:")
        self._warned = False

    def close(self) -> None:
        self._shared.close()
        self._own.close()

    async def take(self, name: str, per_minute: int) -> float:
        for _ in range(_LOCK_TRIES):
            try:
                return self._shared.take(name, per_minute, time.time())
            except sqlite3.Error as error:
                if not is_busy(error):
                    if not self._warned:
                        log.warning("Each worker counts alone, as %s fails: %s", self._path, error)
                    self._warned = True
                    break
            await asyncio.sleep(0.001)
        return self._own.take(name, per_minute, time.time())


class RedisRateLimiter:
    """A rate limiter that replicas share. One Redis call serves a key's waiting requests."""

    def __init__(self, redis: "RedisStore") -> None:
        self._redis = redis
        self._thread = ThreadPoolExecutor(4, "earpiece-limits")
        self._waiting: dict[tuple[str, int], list[asyncio.Future[float | None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._cooldown_until = 0.0

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def take(self, name: str, per_minute: int) -> float | None:
        """None if Redis gave no answer in time."""
        limit = (name, per_minute)
        if limit not in self._waiting:
            self._waiting[limit] = []
            task = asyncio.create_task(self._serve(limit))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        answer: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        self._waiting[limit].append(answer)
        return await answer

    async def _serve(self, limit: tuple[str, int]) -> None:
        while group := self._waiting[limit]:
            self._waiting[limit] = []
            for answer, wait in zip(group, await self._ask(*limit, len(group)), strict=True):
                if not answer.done():
                    answer.set_result(wait)
        del self._waiting[limit]

    async def _ask(self, name: str, per_minute: int, wanted: int) -> list[float] | list[None]:
        if time.monotonic() < self._cooldown_until:
            return [None] * wanted
        call = self._thread.submit(self._redis.take, name, per_minute, wanted)
        try:
            granted, wait = await asyncio.wait_for(asyncio.wrap_future(call), _REDIS_WAIT_SECONDS)
        except (Unavailable, TimeoutError):
            self._cooldown_until = time.monotonic() + _REDIS_COOLDOWN_SECONDS
            return [None] * wanted
        return [0.0] * granted + [wait] * (wanted - granted)
