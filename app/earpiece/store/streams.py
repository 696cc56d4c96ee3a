"""Runs in Redis: the key layout, and each thing that is done to those keys."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from earpiece.records import FORMAT
from earpiece.store.address import parse_address
from earpiece.store.connection import Link
from earpiece.store.journal import Batch, Lane

_PREFIX = f"earpiece:v{FORMAT}"
# On a Cluster this set is not on its runs' nodes, so no script can keep it exact. A name is added
# before its entries are, and whoever lists the runs checks each one.
_RUNS = f"{_PREFIX}:runs"


class State(NamedTuple):
    stamp: int  # Redis's time at the run's last deletion, in microseconds, or 0
    updated: float | None  # None if the run has no entries
    marks: dict[str, int]  # by lane, the number of its last entry here


class Slice(NamedTuple):
    stamp: int
    position: str  # empty if the position asked for is no longer in the stream
    more: bool
    entries: list[bytes]
    seen: dict[str, int]


class Clock(NamedTuple):
    now: int  # Redis's time, in microseconds
    ahead: float  # of this machine's, in seconds
    stamp: int

    def local(self, micros: int) -> float:
        """One of Redis's times, by this machine's clock."""
        return micros / 1e6 - self.ahead


def _keys(run: str) -> tuple[str, str]:
    # A Cluster takes empty braces for no tag, and would part the two keys.
    base = f"{_PREFIX}:{{{quote(run, safe='') or '%'}}}"
    return f"{base}:entries", f"{base}:state"


class Streams:
    """Each method raises `Unavailable` if Redis fails."""

    def __init__(self, url: str) -> None:
        self._link = Link(parse_address(url))
        self.address = self._link.address

    def close(self) -> None:
        self._link.close()

    def ping(self) -> None:
        with self._link.client() as client:
            client.exists(_RUNS)

    def index(self, runs: Sequence[str]) -> bool:
        """Puts the runs in the index. True if any was not there."""
        with self._link.client() as client:
            return bool(runs and client.sadd(_RUNS, *runs))

    def runs(self) -> dict[str, State]:
        with self._link.client() as client:
            names = [name.decode() for name in client.smembers(_RUNS)]
        return self.states(names)

    def states(self, runs: Sequence[str]) -> dict[str, State]:
        with self._link.client() as client, client.pipeline(transaction=False) as pipeline:
            for entries, state in map(_keys, runs):
                pipeline.exists(entries).hgetall(state)
            replies = pipeline.execute()
        return dict(zip(runs, map(_state, replies[::2], replies[1::2]), strict=True))

    def append(self, lane: Lane, mark: int, batch: Batch) -> tuple[int, int]:
        """Offers a batch that follows `mark`. Gives the run's stamp and the lane's mark after."""
        stamp, mark = self._link.run(
            "append", _keys(lane.run), lane.stamp, lane.token, mark, *batch
        )
        return int(stamp), mark

    def read(self, run: str, position: str, seen: Mapping[str, int], count: int) -> Slice:
        stamp, reached, more, batches, now_seen = self._link.run(
            "read", _keys(run), position, count, msgspec.json.encode(seen)
        )
        return Slice(
            stamp=int(stamp),
            position=reached.decode(),
            more=bool(more),
            entries=[line for lines in batches for line in lines.split(b"\n")],
            seen=msgspec.json.decode(now_seen) or {},
        )

    def clock(self, run: str) -> Clock:
        before = time.time()
        seconds, micros, stamp = self._link.run("clock", _keys(run))
        now = int(seconds) * 1_000_000 + int(micros)
        # The least difference that explains the answer: exactly 0 between clocks that agree.
        ahead = now / 1e6 - min(max(now / 1e6, before), time.time())
        return Clock(now, ahead, int(stamp))

    def delete(self, run: str, stamp: int, *, idle_since: float | None = None) -> bool:
        done = bool(self._link.run("delete", _keys(run), stamp, idle_since or ""))
        if done:
            with self._link.client() as client:
                client.srem(_RUNS, run)
        return done

    def take(self, name: str, per_minute: int, wanted: int) -> tuple[int, float]:
        """How many of the wanted requests may go, and the seconds that the others must wait."""
        key = f"{_PREFIX}:limit:{name}"
        granted, wait = self._link.run("take", [key], per_minute, wanted)
        return granted, float(wait)


def _state(has_entries: int, fields: dict[bytes, bytes]) -> State:
    stamp = int(fields.get(b"deleted", 0))
    if not has_entries:
        return State(stamp, None, {})
    marks = {k[5:].decode(): int(v) for k, v in fields.items() if k.startswith(b"mark:")}
    return State(stamp, float(fields.get(b"updated", 0)), marks)
