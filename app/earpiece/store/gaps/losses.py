"""Records that are lost, or that wait in a worker's memory because the journal fails.

A note of each loss stays with its run until that is deleted. A worker cannot put that note in the
journal while the disk is full. So it makes a small status file at its start, and overwrites it in
place. It locks the file for as long as it lives.
"""

import fcntl
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from earpiece.store.journal import Journal, Lane, Loss

JOURNAL_FAILED = "the journal could not be written"
JOURNAL_REMOVED = "the journal's file was removed or replaced"
MACHINE_STOPPED = "the gateway's machine stopped before the journal was synced"
REPLICA_GONE = "a replica was gone before it had shipped them"
REDIS_LOST = "Redis lost them after they had left the journal"

_FOLDER = "workers"
_FILE_BYTES = 16384
_MOST_RUNS = 50
_ACTIVE_SECONDS = 3600  # a loss in unknown runs is noted on those written this recently
_UNSYNCED_SECONDS = 60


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


class Unwritten(msgspec.Struct):
    """The content of a status file. Counts are by run."""

    waiting: dict[str, int] = {}
    lost: dict[str, int] = {}
    loss_id: str = ""
    error: str = ""
    other_runs: bool = False  # more runs are affected than are named here
    boot: str = ""


class WorkerStatus(NamedTuple):
    path: Path
    alive: bool
    changed: float
    unwritten: Unwritten


class StatusFile:
    """One worker's status file."""

    def __init__(self, data_dir: Path, name: str) -> None:
        self._path = data_dir / _FOLDER / name
        self._boot = _boot_id()
        self._open()

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # It gets its name only once it is locked, or it could be taken for a dead worker's.
        draft = self._path.with_suffix(".new")
        self._file = os.open(draft, os.O_RDWR | os.O_CREAT, 0o644)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        os.write(self._file, _line(Unwritten(boot=self._boot)).ljust(_FILE_BYTES))
        os.fsync(self._file)
        draft.rename(self._path)

    def follow(self) -> None:
        """Makes the file again if data_dir was removed."""
        if not self._path.exists():
            old = self._file
            self._open()
            os.close(old)

    def write(self, waiting: Counter[str], lost: Counter[str], loss_id: str, error: str) -> None:
        named = [dict(islice(counts.items(), _MOST_RUNS)) for counts in (waiting, lost)]
        more = max(len(waiting), len(lost)) > _MOST_RUNS
        line = _line(Unwritten(named[0], named[1], loss_id, error, more, self._boot))
        with suppress(OSError):
            if len(line) <= _FILE_BYTES and os.pwrite(self._file, line, 0) == len(line):
                return
        # A full copy-on-write disk refuses even that. An empty file reads as "some, in any run".
        with suppress(OSError):
            os.ftruncate(self._file, 0)

    def close(self, *, keep: bool) -> None:
        if not keep:
            with suppress(OSError):
                self._path.unlink()
        os.close(self._file)


def read_statuses(data_dir: Path) -> Iterator[WorkerStatus]:
    for path in (data_dir / _FOLDER).glob("*"):
        if path.suffix:
            continue
        with suppress(FileNotFoundError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                alive = False
            except BlockingIOError:
                alive = True
            try:
                unwritten = msgspec.json.decode(file.readline(), type=Unwritten)
            except msgspec.DecodeError:
                unwritten = Unwritten(other_runs=True)
            yield WorkerStatus(path, alive, os.fstat(file.fileno()).st_mtime, unwritten)


def losses_of(status: WorkerStatus, journal: Journal) -> list[Loss]:
    """What the worker has lost. If it is dead, that includes all that waited in its memory."""
    unwritten, cause = status.unwritten, JOURNAL_FAILED
    counts = Counter(unwritten.lost)
    if not status.alive:
        counts.update(unwritten.waiting)
        restarted = unwritten.boot not in ("", _boot_id())
        if unwritten.other_runs or restarted:
            runs = journal.runs()
            since = status.changed - _ACTIVE_SECONDS
            if not (unwritten.other_runs or counts):
                cause = MACHINE_STOPPED
                since = max(status.changed, max(runs.values(), default=0) - _UNSYNCED_SECONDS)
            counts.update({run: 0 for run, updated in runs.items() if updated >= since})
    name = unwritten.loss_id or status.path.name
    return [Loss(name, run, time.time(), count, cause) for run, count in counts.items()]


def collect_dead_workers(journal: Journal) -> None:
    """Moves their losses into the journal, and removes their files."""
    for status in read_statuses(journal.path.parent):
        if not status.alive:
            journal.add_losses(losses_of(status, journal))
            status.path.unlink(missing_ok=True)


def _line(unwritten: Unwritten) -> bytes:
    return msgspec.json.encode(unwritten) + b"\n"


def _boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
