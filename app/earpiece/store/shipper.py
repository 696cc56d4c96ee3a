"""Moves the journal's entries to Redis, and keeps checking that Redis still has them.

Every worker runs one, on the whole journal. An append is idempotent, so they need no leader, and
what a dead worker left behind is shipped like anything else.
"""

import logging
import time
from collections import deque

from earpiece.errors import Unavailable
from earpiece.store.gaps.heartbeats import HostAndPort, heartbeat_of
from earpiece.store.gaps.losses import trimmed_losses
from earpiece.store.journal import Journal, Lane
from earpiece.store.periodic import Interval, PeriodicTask, check_interval
from earpiece.store.redis_store import RedisMemory, RedisStore

log = logging.getLogger(__name__)

_BATCH = 500
_BATCHES_PER_TURN = 20  # then other lanes get theirs, so a backlog does not hold up live runs
_RUNS_PER_CHECK = 50
_LATE_SECONDS = 60
_FORGET_REPLICA_SECONDS = 30 * 86400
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


class Shipper(PeriodicTask):
    """The background task that copies the journal to Redis."""

    def __init__(
        self,
        journal: Journal,
        redis: RedisStore,
        keep_seconds: float,
        retention: float | None,
        address: HostAndPort | None,
    ) -> None:
        super().__init__(journal)
        self.backlog = journal.backlog()
        self.redis_up = False
        self._redis, self._address = redis, address
        self._keep, self._retention = keep_seconds, retention
        self._spot_check = Interval(1)
        self._trim = check_interval(keep_seconds)
        self._expiry = check_interval(retention or 0)
        self._turn = 0
        self._heartbeat = Interval(1)
        self._eviction = EvictionGuard(redis)
        self._saw_loss = False

    def step(self) -> None:
        self.backlog = self.journal.backlog()
        try:
            self._check()
            self._ship()
            self._expire_and_trim()
            if self.stopping.is_set():
                self._sign_off()
        except Unavailable as error:
            if self.redis_up or not self.stepped.is_set():
                log.warning("Records wait in the journal. %s", error)
            self.redis_up = False
        else:
            self._note_up()

    def _note_up(self) -> None:
        if not self.redis_up:
            log.info("Records go to Redis at %s.", self._redis.url)
        self.redis_up = True

    def _beat(self) -> None:
        if self._heartbeat.due() or self.stopping.is_set():
            heartbeat = heartbeat_of(self.journal, self._address)
            self._redis.send_heartbeat(self.journal.identity(), heartbeat)

    def _sign_off(self) -> None:
        """Tells the other replicas that this one holds nothing back, if that is so."""
        last = heartbeat_of(self.journal, self._address)
        if not (self.backlog or last.held or last.other_runs):
            self._redis.forget_heartbeat(self.journal.identity())

    def _check(self) -> None:
        """Compares some runs with Redis each second, and all of them on any sign of a loss."""
        check_all = not self.redis_up or self.stopping.is_set()
        if check_all or self._spot_check.due():
            self._redis.ping()
            self._eviction.warn_of_policy()
            if check_all or not self._reconcile(self._sample(self.journal.stamps())):
                self._reconcile_all()

    def _sample(self, stamps: dict[str, int]) -> dict[str, int]:
        """The newest runs, which a Redis that falls behind loses first, and the others in turn."""
        runs = list(stamps)
        self._turn = self._turn + _RUNS_PER_CHECK if self._turn < len(runs) else 0
        chosen = runs[:_RUNS_PER_CHECK] + runs[self._turn : self._turn + _RUNS_PER_CHECK]
        return {run: stamps[run] for run in chosen}

    def _reconcile_all(self) -> None:
        stamps = list(self.journal.stamps().items())
        for start in range(0, len(stamps), 500):
            self._reconcile(dict(stamps[start : start + 500]))

    def _reconcile(self, stamps: dict[str, int]) -> bool:
        """Brings the journal's and Redis's views of these runs together. True if they agreed."""
        # The journal is read first, so that another worker's progress never looks like a loss.
        lanes = self.journal.lanes(*stamps)
        states = self._redis.states(list(stamps))
        agreed = not self._redis.index([run for run in stamps if states[run].updated])
        for run, state in states.items():
            if state.stamp != stamps[run]:
                self._share_deletion(run, stamps[run], state.stamp)
                agreed = False
        for loss in self.journal.losses():
            if (known := states.get(loss.run)) and loss not in known.losses:
                self._redis.add_loss(loss, stamps[loss.run])
        for lane in lanes:
            state = states[lane.run]
            mark = state.marks.get(lane.token, 0)
            if state.stamp == lane.stamp and mark < lane.shipped:
                self._rewind(lane, mark)
                agreed = False
        return agreed

    def _share_deletion(self, run: str, ours: int, theirs: int) -> None:
        """Whichever side knows of the later deletion tells the other."""
        if theirs > ours:
            self.journal.apply_deletion(run, theirs, self._redis.clock(run).local(theirs))
        else:
            self._redis.delete(run, ours)
            lanes = self.journal.lanes(run)
            self.journal.add_losses(trimmed_losses(lanes, {}), stamp=ours)
            for lane in lanes:
                self.journal.set_shipped(lane, 0)

    def _rewind(self, lane: Lane, mark: int) -> None:
        missing = lane.shipped - mark
        kept = max(0, lane.shipped - max(mark, lane.dropped))
        log.warning(
            "Redis lacks %d entries of the run %r that it once had. The journal still keeps %d,"
            " and sends them again.",
            missing,
            lane.run,
            kept,
        )
        self.journal.add_losses(trimmed_losses([lane], {lane.token: mark}), stamp=lane.stamp)
        self.journal.set_shipped(lane, mark)
        self._saw_loss = True

    def _check_eviction(self) -> None:
        if self._saw_loss:
            self._saw_loss = False
            self._eviction.note_loss()
        self._eviction.check()

    def _ship(self) -> None:
        # Stops once a pass has sent every lane whole. Newer entries wait for the next step.
        caught_up = False
        self._beat()
        self._check_eviction()
        while not caught_up and (lanes := self.journal.unshipped()):
            self._redis.index([lane.run for lane in lanes])
            finished = [self._ship_lane(lane) for lane in lanes]
            caught_up = all(finished)
            self.backlog = self.journal.backlog()
            self._beat()
            self._check_eviction()
            self._note_up()

    def _ship_lane(self, lane: Lane) -> bool:
        """Sends some batches. True if that was all of the lane."""
        mark, late = lane.shipped, False
        for _ in range(_BATCHES_PER_TURN):
            if not (batch := self.journal.read(lane, mark, _BATCH)):
                break
            before = mark
            stamp, mark = self._redis.append(lane, mark, batch)
            self._saw_loss |= mark < before and stamp == lane.stamp
            if stamp != lane.stamp:
                self._share_deletion(lane.run, lane.stamp, stamp)
                return False
            if mark < lane.shipped:
                self._rewind(lane, mark)
                return False
            late = late or batch.newest < time.time() - _LATE_SECONDS
        self.journal.set_shipped(lane, mark, late=late)
        return batch is None

    def _expire_and_trim(self) -> None:
        if self._retention and self._expiry.due():
            self._expire(self._retention)
        if self._trim.due():
            self._reconcile_all()
            self.journal.trim(time.time() - self._keep)
            for journal, heartbeat in self._redis.heartbeats().items():
                if heartbeat.age > _FORGET_REPLICA_SECONDS:
                    self._redis.forget_heartbeat(journal)

    def _expire(self, retention: float) -> None:
        before = time.time() - retention
        for run, state in self._redis.runs().items():
            if state.updated is not None and state.updated < before:
                # The stamp is backdated, to spare newer entries that still wait in a journal.
                stamp = self._redis.clock(run).now - round(retention * 1e6)
                if self._redis.delete(run, stamp, idle_since=before):
                    self._share_deletion(run, 0, stamp)
