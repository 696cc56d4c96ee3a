"""Records that are gone for good. A note of each loss stays with its run until that is deleted."""

import time
from collections.abc import Iterable, Mapping

from earpiece.store.journal import Lane, Loss

JOURNAL_FAILED = "the journal could not be written"
JOURNAL_REMOVED = "the journal's file was removed or replaced"
MACHINE_STOPPED = "the gateway's machine stopped before the journal was synced"
REPLICA_GONE = "a replica was gone before it had shipped them"
REDIS_LOST = "Redis lost them after they had left the journal"


def trimmed_losses(lanes: Iterable[Lane], marks: Mapping[str, int]) -> list[Loss]:
    """The entries that were trimmed from the journal and lie beyond Redis's marks."""
    return [
        Loss(lane.token, lane.run, time.time(), count, REDIS_LOST)
        for lane in lanes
        if (count := lane.dropped - max(lane.deleted, marks.get(lane.token, 0))) > 0
    ]


def unshipped_losses(lanes: Iterable[Lane]) -> list[Loss]:
    """The entries that were only in a journal which has been removed."""
    return [
        Loss(f"{lane.token}-removed", lane.run, time.time(), lane.backlog, JOURNAL_REMOVED)
        for lane in lanes
    ]
