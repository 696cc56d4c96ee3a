"""Finds each reason why a view may lack records, and gives it a code and a clause."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from earpiece.store.gaps.heartbeats import Heartbeat, is_serving
from earpiece.store.gaps.losses import WorkerStatus, losses_of, trimmed_losses
from earpiece.store.journal import Journal, Loss

if TYPE_CHECKING:
    from earpiece.store.redis_store import RedisStore

_CLAUSES = {
    "redis_down": "Redis cannot be read, so only this gateway's journal is counted",
    "redis_evicted": "Redis has evicted keys, since its maxmemory-policy is {policy}",
    "redis_not_set": "the journal has moved {records} to Redis, and no redis_url is set",
    "journal_failing": "the journal cannot be written{error}, and lacks {records} so far",
    "replica_behind": "the gateway on {host} has not shipped {records}{advice}",
    "replica_silent": "the gateway on {host} has not reached Redis since {since}{advice}",
    "records_lost": "{records} {verb} lost, because {cause}",
}
_LAST_MOMENT_SECONDS = 2  # a replica may have served for this long after its last heartbeat
# After this long a silent replica's address may well be another's, and is not tried any more.
_PRESUMED_DEAD_SECONDS = 3600


class Gap(NamedTuple):
    """A reason why a view may lack records. Programs go by its code, and people read its text."""

    code: str
    text: str

    def __str__(self) -> str:
        return self.text


def _gap(code: str, **facts: str) -> Gap:
    return Gap(code, _CLAUSES[code].format(**facts))


REDIS_DOWN = _gap("redis_down")


def gap_headers(gaps: Sequence[Gap]) -> dict[str, str]:
    """The headers of a reply that may lack records."""
    if not gaps:
        return {}
    return {
        "x-earpiece-partial": "true",
        "x-earpiece-gaps": json.dumps([gap.text for gap in gaps]),
        "x-earpiece-gap-codes": ",".join(gap.code for gap in gaps),
    }


def read_gap_headers(headers: Mapping[str, str]) -> list[Gap]:
    codes = headers.get("x-earpiece-gap-codes", "").split(",")
    return list(map(Gap, codes, json.loads(headers.get("x-earpiece-gaps", "[]"))))


def waiting_gaps(statuses: Iterable[WorkerStatus], run: str | None) -> Iterator[Gap]:
    """Records in the memory of live workers. With no `run`, those of any run count."""
    live = [status.unwritten for status in statuses if status.alive]
    count = sum(_count(one.waiting, run) for one in live)
    unknown = any(one.other_runs for one in live)
    if count or unknown:
        error = next((f" ({one.error})" for one in live if one.error), "")
        yield _gap("journal_failing", error=error, records=_records(count, unknown))


def local_losses(journal: Journal, statuses: Iterable[WorkerStatus]) -> list[Loss]:
    return journal.losses() + [loss for one in statuses for loss in losses_of(one, journal)]


def loss_gaps(losses: Iterable[Loss]) -> Iterator[Gap]:
    # One loss may be known from the journal, from Redis and from a status file.
    distinct = {(one.id, one.run): one for one in sorted(losses, key=lambda one: one.count)}
    for cause in sorted({loss.cause for loss in distinct.values()}):
        counts = [loss.count for loss in distinct.values() if loss.cause == cause]
        verb = "may be" if not any(counts) else "was" if counts == [1] else "were"
        records = _records(sum(counts), not all(counts))
        yield _gap("records_lost", records=records, verb=verb, cause=cause)


def journal_only_gaps(journal: Journal, run: str) -> Iterator[Gap]:
    """For a journal that once had a Redis, and is read without it."""
    if count := sum(loss.count for loss in trimmed_losses(journal.lanes(run), {})):
        yield _gap("redis_not_set", records=_records(count))


def run_gaps(redis: "RedisStore", journal: Journal, run: str, losses: list[Loss]) -> list[Gap]:
    """What Redis shows of one run, together with the losses that are known here."""
    state, stamp = redis.states([run])[run], journal.stamp(run)
    if state.stamp > stamp:  # the run was deleted, and the journal has not followed yet
        losses = []
    elif state.stamp == stamp:
        losses = losses + state.losses + trimmed_losses(journal.lanes(run), state.marks)
    return [*loss_gaps(losses), *redis_gaps(redis, journal, run, state.stamp / 1e6)]


def redis_gaps(
    redis: "RedisStore", journal: Journal, run: str | None, deleted: float = 0
) -> Iterator[Gap]:
    if (memory := redis.memory()).evicted:
        yield _gap("redis_evicted", policy=memory.policy)
    beats = redis.heartbeats()

    def may_have_served(beat: Heartbeat) -> bool:
        if beat.age < _PRESUMED_DEAD_SECONDS and (run is None or is_serving(beat, beats.values())):
            return True
        if run is None or beat.sent <= deleted:
            return False
        last_moment = beat.sent + _LAST_MOMENT_SECONDS
        return run in beat.recent or redis.was_under_way(run, beat.sent, last_moment)

    for name in sorted(beats.keys() - {journal.identity()}):
        beat = beats[name]
        current = beat.age < _PRESUMED_DEAD_SECONDS
        advice = f" (if it is gone for good, run: earpiece forget {name})" if beat.is_silent else ""
        is_due = beat.sent > deleted and (run is not None or current)
        count = _count(beat.held, run) if is_due else 0
        if count or (beat.other_runs and current):
            records = _records(count, beat.other_runs)
            yield _gap("replica_behind", host=beat.host, records=records, advice=advice)
        elif beat.is_silent and may_have_served(beat):
            since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(beat.sent))
            yield _gap("replica_silent", host=beat.host, since=since, advice=advice)


def _count(counts: Mapping[str, int], run: str | None) -> int:
    return sum(counts.values()) if run is None else counts.get(run, 0)


def _records(count: int, or_more: bool = False) -> str:
    if not count:
        return "some records"
    return f"{'at least ' if or_more else ''}{count:,} record{'' if count == 1 else 's'}"
