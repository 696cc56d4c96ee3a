"""Puts each reason why a view may lack records into a clause, for a report's warnings."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from earpiece.store.gaps.heartbeats import Heartbeat
from earpiece.store.gaps.losses import trimmed_losses
from earpiece.store.gaps.unwritten import WorkerStatus, losses_of
from earpiece.store.journal import Journal, Loss

if TYPE_CHECKING:
    from earpiece.store.redis_store import RedisStore

REDIS_DOWN = "Redis cannot be read, so only this gateway's journal is counted"

_SILENT_SECONDS = 5
# A silent replica may be cut off and still serving any run. After this long it is taken for dead,
# and only the runs that it was serving are in doubt.
_PRESUMED_DEAD_SECONDS = 3600


def waiting_gaps(statuses: Iterable[WorkerStatus], run: str | None) -> Iterator[str]:
    """Records in the memory of live workers. With no `run`, those of any run count."""
    live = [status.unwritten for status in statuses if status.alive]
    count = sum(_count(one.waiting, run) for one in live)
    unknown = any(one.other_runs for one in live)
    if count or unknown:
        error = next((f" ({one.error})" for one in live if one.error), "")
        yield f"the journal cannot be written{error}, and lacks {_records(count, unknown)} so far"


def local_losses(journal: Journal, statuses: Iterable[WorkerStatus]) -> list[Loss]:
    return journal.losses() + [loss for one in statuses for loss in losses_of(one, journal)]


def loss_gaps(losses: Iterable[Loss]) -> Iterator[str]:
    # One loss may be known from the journal, from Redis and from a status file.
    distinct = {(one.id, one.run): one for one in sorted(losses, key=lambda one: one.count)}
    for cause in sorted({loss.cause for loss in distinct.values()}):
        counts = [loss.count for loss in distinct.values() if loss.cause == cause]
        verb = "may be" if not any(counts) else "was" if counts == [1] else "were"
        yield f"{_records(sum(counts), not all(counts))} {verb} lost, because {cause}"


def journal_only_gaps(journal: Journal, run: str) -> Iterator[str]:
    """For a journal that once had a Redis, and is read without it."""
    if count := sum(loss.count for loss in trimmed_losses(journal.lanes(run), {})):
        yield f"the journal has moved {_records(count)} to Redis, and no redis_url is set"


def run_gaps(redis: "RedisStore", journal: Journal, run: str, losses: list[Loss]) -> list[str]:
    """What Redis shows of one run, together with the losses that are known here."""
    state, stamp = redis.states([run])[run], journal.stamp(run)
    if state.stamp > stamp:  # the run was deleted, and the journal has not followed yet
        losses = []
    elif state.stamp == stamp:
        losses = losses + state.losses + trimmed_losses(journal.lanes(run), state.marks)
    return [*loss_gaps(losses), *redis_gaps(redis, journal, run, state.stamp / 1e6)]


def redis_gaps(
    redis: "RedisStore", journal: Journal, run: str | None, deleted: float = 0
) -> Iterator[str]:
    if (memory := redis.memory()).evicted:
        yield f"Redis has evicted keys, since its maxmemory-policy is {memory.policy}"
    others = redis.heartbeats()
    others.pop(journal.identity(), None)
    yield from sorted({gap for one in others.values() for gap in _replica_gap(one, run, deleted)})


def _replica_gap(beat: Heartbeat, run: str | None, deleted: float) -> Collection[str]:
    silent = beat.age > _SILENT_SECONDS
    current = beat.age < _PRESUMED_DEAD_SECONDS
    since_deletion = beat.sent > deleted
    count = _count(beat.held, run) if since_deletion and (run is not None or current) else 0
    if count or (beat.other_runs and current):
        return [f"the gateway on {beat.host} has not shipped {_records(count, beat.other_runs)}"]
    if silent and (current or (run in beat.recent and since_deletion)):
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(beat.sent))
        return [f"the gateway on {beat.host} has not reached Redis since {since}"]
    return []


def _count(counts: Mapping[str, int], run: str | None) -> int:
    return sum(counts.values()) if run is None else counts.get(run, 0)


def _records(count: int, or_more: bool = False) -> str:
    if not count:
        return "some records"
    return f"{'at least ' if or_more else ''}{count:,} record{'' if count == 1 else 's'}"
