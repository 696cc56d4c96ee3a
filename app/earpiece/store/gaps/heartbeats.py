"""What each replica tells the others through Redis, so they know when it holds records back."""

import socket
import time
from collections import Counter

import msgspec

from earpiece.store.gaps.unwritten import read_statuses
from earpiece.store.journal import Journal

_LAG_SECONDS = 2  # shipping may always take this long
_RECENT_SECONDS = 600
_MOST_RUNS = 200


class Heartbeat(msgspec.Struct):
    """One journal's state. All the workers on it send the same."""

    host: str
    recent: list[str]  # the runs that it wrote to lately
    held: dict[str, int]  # by run, the entries that are overdue in Redis
    other_runs: bool  # entries of further runs are overdue too
    sent: float = 0  # on Redis's clock; filled in when it is read
    age: float = 0


def heartbeat_of(journal: Journal) -> Heartbeat:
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
    )
