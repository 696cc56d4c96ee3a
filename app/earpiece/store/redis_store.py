"""Runs in Redis: the key layout, and the operations on those keys.

Later releases must open this layout, format 1. Each key starts with `earpiece:v1:`.

    {RUN}:entries  stream  one item per batch: its `lane`, the numbers `first` and `last`, and
                           `lines`, the entries as JSON Lines
    {RUN}:state    hash    `mark:LANE` for each lane; `updated`, in Unix seconds; `deleted`, the
                           stamp in microseconds, or 0; `loss:ID` for each known loss
    runs           set     the runs' names
    gateways       hash    each journal's last heartbeat: the time, the host, what it holds back
    limit:HASH     string  a client key's counts for the last minute

RUN is the run's name, percent-encoded. The braces keep both of its keys on one Cluster node.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from redis.exceptions import ResponseError

from earpiece.records import FORMAT
from earpiece.store.connection import RedisConnection, parse_redis_url
from earpiece.store.gaps.heartbeats import Heartbeat
from earpiece.store.journal import EntryBatch, Lane, Loss, Span

_PREFIX = f"earpiece:v{FORMAT}"
# On a Cluster this set is not on its runs' nodes, so no script can keep it exact. A name is added
# before its entries are, and whoever lists the runs checks each one.
_RUNS = f"{_PREFIX}:runs"
_HEARTBEATS = f"{_PREFIX}:gateways"


class RunState(NamedTuple):
    stamp: int  # Redis's time at the run's last deletion, in microseconds, or 0
    updated: float | None  # None if the run has no entries
    marks: dict[str, int]  # by lane, the number of its last entry here
    losses: list[Loss]


class RedisMemory(NamedTuple):
    """Redis's eviction settings, if they let it evict records."""

    policy: str = ""
    limit: int = 0
    evicted: bool = False


class RedisPage(NamedTuple):
    stamp: int
    position: str  # empty if the position asked for is no longer in the stream
    more: bool
    entries: list[bytes]
    seen: dict[str, int]
    spans: list[Span]


class RedisClock(NamedTuple):
    now: int  # Redis's time, in microseconds
    ahead: float  # how far it is ahead of this machine's clock, in seconds
    stamp: int

    def local(self, micros: int) -> float:
        """Converts a time on Redis's clock to this machine's."""
        return micros / 1e6 - self.ahead


def _keys(run: str) -> tuple[str, str]:
    # A Cluster takes empty braces for no tag, and would put the keys on two nodes.
    base = f"{_PREFIX}:{{{quote(run, safe='') or '%'}}}"
    return f"{base}:entries", f"{base}:state"


class RedisStore:
    """The runs in Redis, one stream each. Every method raises `Unavailable` if Redis fails."""

    def __init__(self, url: str) -> None:
        self._connection = RedisConnection(parse_redis_url(url))
        self.url = self._connection.url

    def close(self) -> None:
        self._connection.close()

    def ping(self) -> None:
        with self._connection.client() as client:
            client.exists(_RUNS)

    def index(self, runs: Sequence[str]) -> bool:
        """Puts the runs in the index. True if any was not there."""
        with self._connection.client() as client:
            return bool(runs and client.sadd(_RUNS, *runs))

    def runs(self) -> dict[str, RunState]:
        with self._connection.client() as client:
            names = [name.decode() for name in client.smembers(_RUNS)]
        return self.states(names)

    def states(self, runs: Sequence[str]) -> dict[str, RunState]:
        with self._connection.client() as client, client.pipeline(transaction=False) as pipeline:
            for entries, state in map(_keys, runs):
                pipeline.exists(entries).hgetall(state)
            replies = pipeline.execute()
        return dict(zip(runs, map(_state, replies[::2], replies[1::2]), strict=True))

    def was_under_way(self, run: str, start: float, end: float) -> bool:
        """Had the run begun by `end`, and did it go on after `start`? Times are Redis's."""
        entries, _ = _keys(run)
        with self._connection.client() as client:
            has_begun = client.xrange(entries, max=int(end * 1000), count=1)
            return bool(has_begun and client.xrange(entries, min=int(start * 1000), count=1))

    def append(self, lane: Lane, mark: int, batch: EntryBatch) -> tuple[int, int]:
        """Appends the batch if it follows `mark`. Returns the run's stamp and the new mark."""
        stamp, mark = self._connection.run(
            "append", _keys(lane.run), lane.stamp, lane.token, mark, *batch
        )
        return int(stamp), mark

    def read(self, run: str, position: str, seen: Mapping[str, int], count: int) -> RedisPage:
        stamp, reached, more, batches, now_seen, spans = self._connection.run(
            "read", _keys(run), position, count, msgspec.json.encode(seen)
        )
        return RedisPage(
            stamp=int(stamp),
            position=reached.decode(),
            more=bool(more),
            entries=[line for lines in batches for line in lines.split(b"\n")],
            seen=msgspec.json.decode(now_seen) or {},
            spans=[
                Span(lane.decode(), last, size, id_.decode()) for lane, last, size, id_ in spans
            ],
        )

    def batch(self, run: str, id_: str) -> dict[int, bytes]:
        """One batch's entries by their numbers. Empty if it is gone."""
        with self._connection.client() as client:
            found = client.xrange(_keys(run)[0], id_, id_)
        return {
            number: line
            for _, fields in found
            for number, line in enumerate(fields[b"lines"].split(b"\n"), int(fields[b"first"]))
        }

    def clock(self, run: str) -> RedisClock:
        before = time.time()
        seconds, micros, stamp = self._connection.run("clock", _keys(run))
        now = int(seconds) * 1_000_000 + int(micros)
        # The smallest offset that fits the round trip, so that clocks which agree give 0.
        ahead = now / 1e6 - min(max(now / 1e6, before), time.time())
        return RedisClock(now, ahead, int(stamp))

    def delete(self, run: str, stamp: int, *, idle_since: float | None = None) -> bool:
        done = bool(self._connection.run("delete", _keys(run), stamp, idle_since or ""))
        if done:
            with self._connection.client() as client:
                client.srem(_RUNS, run)
        return done

    def add_loss(self, loss: Loss, stamp: int) -> None:
        encoded = msgspec.json.encode(loss)
        self._connection.run("loss", _keys(loss.run), stamp, f"loss:{loss.id}", encoded)

    def send_heartbeat(self, journal: str, heartbeat: Heartbeat) -> None:
        self._connection.run("heartbeat", [_HEARTBEATS], journal, msgspec.json.encode(heartbeat))

    def forget_heartbeat(self, journal: str) -> None:
        with self._connection.client() as client:
            client.hdel(_HEARTBEATS, journal)

    def heartbeats(self) -> dict[str, Heartbeat]:
        """The last heartbeat of each journal whose gateway has not stopped cleanly."""
        now, fields = self._connection.run("heartbeats", [_HEARTBEATS])
        found = {}
        for journal, value in zip(fields[::2], fields[1::2], strict=True):
            sent, _, encoded = value.partition(b" ")
            beat = found[journal.decode()] = msgspec.json.decode(encoded, type=Heartbeat)
            beat.sent, beat.age = float(sent), int(now) - float(sent)
        return found

    def memory(self) -> RedisMemory:
        """Of a Cluster, the node that is worst off. Empty if this user may not run INFO."""
        with self._connection.client() as client:
            try:
                info = (
                    client.info(target_nodes="primaries")
                    if self.url.kind == "cluster"
                    else client.info()
                )
            except ResponseError:
                return RedisMemory()
        nodes = info.values() if self.url.kind == "cluster" and "role" not in info else [info]
        evicting = [
            RedisMemory(node["maxmemory_policy"], node["maxmemory"], bool(node.get("evicted_keys")))
            for node in nodes
            if node.get("maxmemory") and node.get("maxmemory_policy", "").startswith("allkeys")
        ]
        return max(evicting, key=lambda node: node.evicted, default=RedisMemory())

    def take(self, name: str, per_minute: int, wanted: int) -> tuple[int, float]:
        """How many of the wanted requests may go, and the seconds that the others must wait."""
        key = f"{_PREFIX}:limit:{name}"
        granted, wait = self._connection.run("take", [key], per_minute, wanted)
        return granted, float(wait)


def _state(has_entries: int, fields: dict[bytes, bytes]) -> RunState:
    stamp = int(fields.get(b"deleted", 0))
    losses = [msgspec.json.decode(v, type=Loss) for k, v in fields.items() if k[:5] == b"loss:"]
    if not has_entries:
        return RunState(stamp, None, {}, losses)
    marks = {k[5:].decode(): int(v) for k, v in fields.items() if k.startswith(b"mark:")}
    return RunState(stamp, float(fields.get(b"updated", 0)), marks, losses)
