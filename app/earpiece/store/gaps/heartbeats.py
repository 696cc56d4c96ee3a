"""What each replica tells the others through Redis, so they know when it holds records back."""

import socket
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import msgspec

from earpiece.providers.urls import is_loopback
from earpiece.store.gaps.losses import read_statuses
from earpiece.store.journal import Journal

_LAG_SECONDS = 2  # shipping may always take this long
_RECENT_SECONDS = 600
_MOST_RUNS = 200
_SILENT_SECONDS = 5
_CONNECT_SECONDS = 0.3

HostAndPort = tuple[str, int]


class Heartbeat(msgspec.Struct):
    """One journal's state. All the workers on it send the same."""

    host: str
    recent: list[str]  # the runs that it wrote to lately
    held: dict[str, int]  # by run, the entries that are overdue in Redis
    other_runs: bool  # entries of further runs are overdue too
    address: HostAndPort | None = None  # where it listens
    sent: float = 0  # on Redis's clock; filled in when it is read
    age: float = 0

    @property
    def is_silent(self) -> bool:
        return self.age > _SILENT_SECONDS


def heartbeat_of(journal: Journal, address: HostAndPort | None) -> Heartbeat:
    now, held, other_runs = time.time(), Counter[str](), False
    for lane in journal.unshipped():
        if journal.written_by(lane, now - _LAG_SECONDS) > lane.last - lane.backlog:
            held[lane.run] += lane.backlog
    for status in read_statuses(journal.path.parent):
        held.update(status.unwritten.waiting)
        held.update(status.unwritten.lost)
        other_runs |= status.unwritten.other_runs
    return Heartbeat(
        host=socket.gethostname(),
        recent=journal.recent_runs(now - _RECENT_SECONDS, _MOST_RUNS),
        held=dict(held.most_common(_MOST_RUNS)),
        other_runs=other_runs or len(held) > _MOST_RUNS,
        address=address,
    )


def address_for_replicas(host: str, port: int) -> HostAndPort | None:
    """Where the other replicas can find a gateway that listens on `host`."""
    if (host := host.strip("[]")) not in ("", "0.0.0.0", "::"):
        return host, port
    with suppress(OSError):
        return socket.gethostbyname(socket.gethostname()), port
    return None


def is_serving(beat: Heartbeat, everyone: Iterable[Heartbeat]) -> bool:
    """Tells a silent replica that is only cut off from Redis from a dead one, by its port."""
    if not beat.address:
        return False
    is_local = is_loopback(beat.address[0])
    if is_local and beat.host != socket.gethostname():
        return False
    successors = (one for one in everyone if one.sent > beat.sent and one.address == beat.address)
    if any(one.host == beat.host or not is_local for one in successors):
        return False
    return _accepts(beat.address, time.monotonic() // _LAG_SECONDS)


@lru_cache(maxsize=256)
def _accepts(address: HostAndPort, period: float) -> bool:
    """Nothing is sent. The answer is remembered for the `period`, since a dead host is slow."""
    with suppress(OSError), socket.create_connection(address, _CONNECT_SECONDS):
        return True
    return False
