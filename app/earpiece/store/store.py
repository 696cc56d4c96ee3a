"""The gateway's side of the records: writing, deleting, health and rate limits."""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from earpiece.errors import Unavailable, UsageError
from earpiece.records import Entry
from earpiece.settings.model import Settings
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.gaps.heartbeats import address_for_replicas
from earpiece.store.gaps.losses import collect_dead_workers
from earpiece.store.journal import Journal, storable
from earpiece.store.limits import LocalRateLimiter, RedisRateLimiter
from earpiece.store.maintenance import Maintenance, sweep
from earpiece.store.writer import JournalWriter

if TYPE_CHECKING:
    from earpiece.store.redis_store import RedisStore
    from earpiece.store.shipper import Shipper

log = logging.getLogger(__name__)

_FIRST_CONTACT_SECONDS = 0.5
_LAST_SHIPMENT_SECONDS = 10
_SWEEP_SECONDS = 2


class StoreHealth(NamedTuple):
    backlog: int  # entries in the journal that are not yet in Redis
    journal_error: str | None
    unwritten: int  # entries that wait in memory because of that error
    redis_up: bool | None  # None: no Redis is configured


def open_redis(settings: Settings) -> "RedisStore | None":
    url = settings.redis_url.get_secret_value() if settings.redis_url else ""
    if not url.strip():
        return None
    from earpiece.store.redis_store import RedisStore  # importing redis takes a tenth of a second

    return RedisStore(url)


def delete_run(folder: Path, redis: "RedisStore | None", run: str, erase_seconds: float) -> None:
    """Needs no gateway. One that is running follows, and erases what that time leaves."""
    run = storable(run)
    try:
        with closing(Journal(folder)) as journal:
            collect_dead_workers(journal)  # so that their losses go with the run
            if redis:
                clock = redis.clock(run)
                stamp = max(clock.now, clock.stamp + 1, journal.stamp(run) + 1)
                redis.delete(run, stamp)
                journal.apply_deletion(run, stamp, clock.local(clock.now))
            else:
                journal.delete(run)
            with suppress(*JOURNAL_ERRORS):  # the run is gone, and Maintenance erases what is left
                sweep(journal, erase_seconds)
    except (Unavailable, *JOURNAL_ERRORS) as error:
        raise Unavailable(f"The run cannot be deleted now. Try again later. {error}") from None


class Store:
    """A worker's access to the records, for use in its event loop."""

    def __init__(self, settings: Settings, *, serves: bool = False) -> None:
        """`serves` says that this is a gateway, which listens where the settings say."""
        self._settings, self._serves = settings, serves
        self._folder = settings.data_dir
        self._local_limits = LocalRateLimiter(self._folder)
        self._redis_limits: RedisRateLimiter | None = None
        self._shipper: Shipper | None = None

    async def start(self) -> None:
        self._redis = open_redis(self._settings)
        try:
            await asyncio.to_thread(self._open)
        except UsageError:
            raise
        except JOURNAL_ERRORS as error:
            raise UsageError(
                f"Cannot keep records in {self._folder.absolute()}: {error}."
                " Set data_dir (--data-dir) to a folder on a local disk that can be written."
            ) from None

    def _open(self) -> None:
        days = self._settings.retention_days
        retention = days * 86400 if days else None
        self._writer = JournalWriter(self._folder)
        # With Redis only the shipper can tell whether a run is idle on every replica.
        self._maintenance = Maintenance(Journal(self._folder), None if self._redis else retention)
        self._maintenance.start()
        if self._redis:
            from earpiece.store.shipper import Shipper

            keep = self._settings.journal_keep_hours * 3600
            self._redis_limits = RedisRateLimiter(self._redis)
            host, port = self._settings.host, self._settings.port
            address = address_for_replicas(host, port) if self._serves else None
            self._shipper = Shipper(Journal(self._folder), self._redis, keep, retention, address)
            self._shipper.start()
            self._shipper.stepped.wait(_FIRST_CONTACT_SECONDS)

    async def close(self) -> None:
        """Ships what is left, within a bounded time."""
        await self._writer.close()
        if self._shipper:
            await asyncio.to_thread(self._shipper.stop, _LAST_SHIPMENT_SECONDS)
            if left := self._shipper.backlog:
                log.warning("%d entries are not in Redis yet. The next start sends them.", left)
        await asyncio.to_thread(self._maintenance.stop, _SWEEP_SECONDS)
        for part in (self._local_limits, self._redis_limits, self._redis):
            if part:
                part.close()

    async def append(self, *entries: Entry) -> bool:
        """Returns once they are committed, all or none.

        False if the journal cannot be written. They are then kept in memory and tried again.
        """
        return await self._writer.write(entries)

    async def append_blocks(
        self, counts: Mapping[str, int], blocks: Iterable[Sequence[Entry]]
    ) -> bool:
        """As `append`, for a batch too large to hold at once. On failure nothing is kept.

        `counts` gives each run's number of entries. `blocks` is read once, in another thread.
        """
        return await self._writer.write_blocks(counts, blocks)

    async def delete_run(self, run: str) -> None:
        if not await self._writer.write(()):
            raise Unavailable(
                f"The run was not deleted, as the journal failed: {self._writer.error}."
            )
        await asyncio.to_thread(delete_run, self._folder, self._redis, run, _SWEEP_SECONDS)

    def health(self) -> StoreHealth:
        shipper, error = self._shipper, self._writer.error
        return StoreHealth(
            backlog=shipper.backlog if shipper else 0,
            journal_error=error,
            unwritten=self._writer.unwritten if error else 0,
            redis_up=shipper.redis_up if shipper else None,
        )

    async def take(self, name: str, per_minute: int) -> float:
        """Counts a request against a key's limit: 0 if it may go, else the seconds to wait."""
        name, wait = sha256(name.encode(errors="replace")).hexdigest()[:16], None
        if self._redis_limits and self._shipper and self._shipper.redis_up:
            wait = await self._redis_limits.take(name, per_minute)
        # What Redis grants is counted here too, so that an outage brings no fresh allowance.
        return wait or await self._local_limits.take(name, per_minute)
