"""Reads runs back, from Redis and the journal as if they were one. Synchronous."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from earpiece.errors import Unavailable
from earpiece.settings.model import Settings
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.gaps import causes
from earpiece.store.gaps.causes import Gap
from earpiece.store.gaps.losses import WorkerStatus, read_statuses
from earpiece.store.journal import Journal, Lane, Span, storable
from earpiece.store.store import open_redis

if TYPE_CHECKING:
    from earpiece.store.redis_store import RedisPage, RedisStore

T = TypeVar("T")

_PAGE = 10_000
_REDIS_PAGE = 2000  # Redis serves nobody else while it gathers a page
_SLOW_SECONDS = 0.2


class RunInfo(NamedTuple):
    run: str
    updated: float


class RunList(NamedTuple):
    runs: list[RunInfo]  # newest first
    gaps: tuple[Gap, ...]  # each reason why a run may be missing

    @property
    def partial(self) -> bool:
        return bool(self.gaps)


@dataclass(frozen=True)
class Cursor:
    """How far a run has been read: the number of the last entry seen in each lane."""

    seen: dict[str, int] = field(default_factory=dict)
    position: str = "0-0"  # in the Redis stream
    stamp: int = 0  # of the run's last deletion
    local: frozenset[str] = frozenset()  # lanes that were read from the journal
    has_gap: bool = False  # trimmed entries were passed over while Redis was down


class Address(NamedTuple):
    """Where one entry is stored."""

    lane: str
    number: int
    batch: str  # as in `Span`


class EntryPage(NamedTuple):
    entries: list[bytes]
    spans: list[Span]  # in the entries' order. One of size 0 names the batch of earlier entries.
    cursor: Cursor
    more: bool
    reset: bool  # forget all that was read before this page
    gaps: tuple[Gap, ...] = ()  # on the last page, each reason why the run may lack records

    @property
    def partial(self) -> bool:
        return bool(self.gaps)


class Reader:
    """A reader of stored runs, which merges Redis and the journal without duplicates."""

    def __init__(self, settings: Settings) -> None:
        self._journal = Journal(settings.data_dir, reading=True)
        self._redis = open_redis(settings)
        self._closed = threading.Event()
        self._probe: threading.Thread | None = None

    def close(self) -> None:
        self._closed.set()
        self._journal.close()
        if self._redis:
            self._redis.close()

    def runs(self) -> RunList:
        with self._snapshot() as statuses:
            local, stamps = self._journal.runs(), self._journal.stamps()
            merged = self._ask_redis(lambda redis: _merge_runs(redis, local, stamps))
            runs = local if merged is None else merged
            losses = causes.local_losses(self._journal, statuses)
            gaps = [
                *causes.waiting_gaps(statuses, None),
                *causes.loss_gaps(loss for loss in losses if loss.run not in runs),
            ]
            if self._redis:
                remote = None if merged is None else self._ask_redis(self._redis_gaps)
                gaps += [causes.REDIS_DOWN] if remote is None else remote
        found = sorted(map(RunInfo._make, runs.items()), key=lambda run: run.updated, reverse=True)
        return RunList(found, tuple(gaps))

    def _redis_gaps(self, redis: "RedisStore") -> list[Gap]:
        return list(causes.redis_gaps(redis, self._journal, None))

    def read(self, run: str, cursor: Cursor | None = None) -> EntryPage:
        """The next entries. Between resets each comes exactly once, in no promised order."""
        # The journal is frozen before Redis is asked, so no entry can slip from one to the other.
        with self._snapshot() as statuses:
            page = self._next_page(storable(run), cursor or Cursor())
            if page and not page.more:
                gaps = self._gaps(storable(run), statuses, redis_down=page.partial)
                page = page._replace(gaps=tuple(gaps))
        return page or self.read(run)._replace(reset=True)

    def gaps(self, run: str) -> tuple[Gap, ...]:
        """Each reason why the run may lack records now, as its last page would give them."""
        with self._snapshot() as statuses:
            return tuple(self._gaps(storable(run), statuses, redis_down=False))

    def peek(self, run: str, count: int = 20) -> list[bytes]:
        """Up to `count` of a run's entries, mostly its oldest, without reading the rest."""
        run = storable(run)
        with self._snapshot():
            lanes = self._journal.lanes(run)
            batches = (self._journal.read(lane, 0, count) for lane in lanes[:count])
            found = [line for batch in batches if batch for line in batch.lines.split(b"\n")]
        if not found and (page := self._ask_redis(lambda redis: redis.read(run, "0-0", {}, count))):
            found = page.entries
        return found[:count]

    def fetch(self, run: str, addresses: Sequence[Address]) -> list[bytes | None]:
        """The entries at those addresses, with None for each that is gone or out of reach."""
        run, found = storable(run), dict[Address, bytes | None]()

        @lru_cache(maxsize=1)
        def batch(id_: str) -> dict[int, bytes]:
            return self._ask_redis(lambda redis: redis.batch(run, id_)) or {}

        with self._snapshot():
            lanes = {lane.token: lane for lane in self._journal.lanes(run)}
            for address in sorted(set(addresses)):
                lane, number = lanes.get(address.lane), address.number
                if (
                    lane
                    and number > lane.dropped
                    and (kept := self._journal.read(lane, number - 1, 1))
                ):
                    found[address] = kept.lines
                elif address.batch:
                    found[address] = batch(address.batch).get(number)
        return [found.get(address) for address in addresses]

    def has_all(self, run: str, cursor: Cursor) -> bool | None:
        """Whether the store still reaches as far as a cursor. None while Redis is down."""
        run = storable(run)
        with self._snapshot():
            stamp, lanes = self._journal.stamp(run), self._journal.lanes(run)
        ends = {lane.token: lane.last for lane in lanes}
        if self._redis:
            if not (state := self._ask_redis(lambda redis: redis.states([run])[run])):
                return None
            stamp = max(stamp, state.stamp)
            ends |= {lane: max(mark, ends.get(lane, 0)) for lane, mark in state.marks.items()}
        return stamp == cursor.stamp and all(
            n <= ends.get(lane, 0) for lane, n in cursor.seen.items()
        )

    def has_written(self, run: str, lane: str) -> bool:
        """Whether this replica wrote that lane of the run."""
        with self._snapshot():
            return any(own.token == lane for own in self._journal.lanes(storable(run)))

    def local_lanes(self, most_runs: int) -> dict[str, list[Lane]]:
        """The lanes of the runs that this journal was last written to."""
        with self._snapshot():
            return {
                run: self._journal.lanes(run) for run in self._journal.recent_runs(0, most_runs)
            }

    def _gaps(self, run: str, statuses: list[WorkerStatus], *, redis_down: bool) -> Iterator[Gap]:
        journal = self._journal
        losses = [loss for loss in causes.local_losses(journal, statuses) if loss.run == run]
        yield from causes.waiting_gaps(statuses, run)
        if not self._redis:
            yield from (*causes.loss_gaps(losses), *causes.journal_only_gaps(journal, run))
            return
        ask = partial(causes.run_gaps, journal=journal, run=run, losses=losses)
        remote = None if redis_down else self._ask_redis(ask)
        yield from (causes.REDIS_DOWN, *causes.loss_gaps(losses)) if remote is None else remote

    @contextmanager
    def _snapshot(self) -> Iterator[list[WorkerStatus]]:
        """Freezes the journal. The workers' statuses are read first, as entries move from there."""
        try:
            statuses = list(read_statuses(self._journal.path.parent))
            self._journal.follow()
            with self._journal.snapshot():
                yield statuses
        except JOURNAL_ERRORS as error:
            raise Unavailable(f"Cannot read the journal {self._journal.path}: {error}") from None

    def _next_page(self, run: str, cursor: Cursor) -> EntryPage | None:
        """Returns None if entries that were read earlier have since been deleted or lost."""
        stamp, lanes = self._journal.stamp(run), self._journal.lanes(run)
        remote = self._ask_redis(lambda redis: self._read_redis(redis, run, cursor, stamp, lanes))
        stamp = remote.stamp if remote else max(stamp, cursor.stamp)
        if cursor.seen and (
            stamp != cursor.stamp
            or not cursor.local <= {lane.token for lane in lanes}
            or (remote and (cursor.has_gap or not remote.position))
        ):
            return None
        cursor = replace(cursor, stamp=stamp)
        if not remote:
            return self._from_journal(lanes, cursor, redis_down=self._redis is not None)
        cursor = replace(cursor, seen=remote.seen, position=remote.position)
        if remote.more:
            return EntryPage(remote.entries, remote.spans, cursor, more=True, reset=False)
        page = self._from_journal(lanes, cursor, redis_down=False)
        return page._replace(entries=remote.entries + page.entries, spans=remote.spans + page.spans)

    def _read_redis(
        self, redis: "RedisStore", run: str, cursor: Cursor, stamp: int, lanes: list[Lane]
    ) -> "RedisPage | None":
        """Reads a page, allowing for a deletion that only Redis or the journal knows of yet."""
        found = redis.read(run, cursor.position, cursor.seen, _REDIS_PAGE)
        if found.stamp < stamp:
            return None
        if found.stamp > stamp and lanes:
            moment = redis.clock(run).local(found.stamp)
            for lane in lanes:
                deleted = self._journal.written_by(lane, moment)
                if deleted > max(lane.dropped, found.seen.get(lane.token, 0)):
                    found.seen[lane.token] = deleted
        return found

    def _from_journal(self, lanes: list[Lane], cursor: Cursor, *, redis_down: bool) -> EntryPage:
        entries: list[bytes] = []
        spans: list[Span] = []
        seen, local, has_gap = dict(cursor.seen), set(cursor.local), cursor.has_gap
        for lane in lanes:
            after, room = seen.get(lane.token, 0), _PAGE - len(entries)
            if batch := self._journal.read(lane, after, room):
                entries += batch.lines.split(b"\n")
                spans.append(Span(lane.token, batch.last, batch.last - batch.first + 1))
                has_gap |= redis_down and batch.first > after + 1
                seen[lane.token] = batch.last
                local.add(lane.token)
        cursor = replace(cursor, seen=seen, local=frozenset(local), has_gap=has_gap)
        gaps = (causes.REDIS_DOWN,) if redis_down else ()
        return EntryPage(entries, spans, cursor, len(entries) == _PAGE, reset=False, gaps=gaps)

    def _ask_redis(self, question: Callable[["RedisStore"], T]) -> T | None:
        """Returns None if Redis is unset or down. After a time-out, a thread waits for it."""
        if not self._redis or (self._probe and self._probe.is_alive()):
            return None
        started = time.monotonic()
        try:
            return question(self._redis)
        except Unavailable:
            if time.monotonic() - started > _SLOW_SECONDS:
                self._probe = threading.Thread(target=self._watch, args=[self._redis], daemon=True)
                self._probe.start()
            return None

    def _watch(self, redis: "RedisStore") -> None:
        while not self._closed.wait(_SLOW_SECONDS):
            with suppress(Unavailable):
                return redis.ping()
        return None


def _merge_runs(
    redis: "RedisStore", local: dict[str, float], stamps: dict[str, int]
) -> dict[str, float]:
    """The runs of both stores, less those that either knows to be deleted."""
    states = redis.runs()
    states |= redis.states([run for run in local if run not in states])
    merged = {}
    for run, state in states.items():
        stamp, here = stamps.get(run, 0), local.get(run, 0)
        if here and state.stamp > stamp and here <= redis.clock(run).local(state.stamp):
            here = 0
        there = (state.updated or 0) if state.stamp >= stamp else 0
        if here or there:
            merged[run] = max(here, there)
    return merged
