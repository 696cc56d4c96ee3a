"""Keeps the journal's files small: checkpoints, erasing what was dropped, and retention."""

import os
import time
from contextlib import suppress

from earpiece.processes.disk import step_bytes
from earpiece.store.database import LOCK_WAIT_SECONDS
from earpiece.store.gaps.losses import collect_dead_workers
from earpiece.store.journal import Journal
from earpiece.store.periodic import Interval, PeriodicTask, check_interval

_LOG_BYTES = 16 << 20
# A checkpoint needs room for what the log holds, so a quiet log is emptied while there is some.
_QUIET_LOG_BYTES = 256 << 10
_CHECKPOINT_SECONDS = 30
_ROWS_PER_SWEEP = 5000
_ROW_BYTES = 2048  # about the most that erasing a row adds to the log
_GAP_SECONDS = 0.05


class Maintenance(PeriodicTask):
    """The background task that checkpoints the journal and erases dropped entries."""

    def __init__(self, journal: Journal, retention_seconds: float | None) -> None:
        super().__init__(journal)
        self._retention = retention_seconds
        self._expiry = check_interval(retention_seconds or 0)
        self._checkpoint = Interval(_CHECKPOINT_SECONDS)
        self._dead_workers = Interval(1)
        self._stuck_bytes = self._last_bytes = 0

    def step(self) -> None:
        size = _log_bytes(self.journal)
        # If a reader kept the log from being emptied, writers are not held up again at once.
        self._stuck_bytes = min(self._stuck_bytes, size)
        longest = _longest_log(self.journal)
        if size == self._last_bytes:
            longest = min(longest, _QUIET_LOG_BYTES)
        self._last_bytes = size
        if size > self._stuck_bytes + longest or (self._checkpoint.due() and size):
            checkpoint(self.journal)
            self._stuck_bytes = _log_bytes(self.journal)
        if self._retention and self._expiry.due():
            self.journal.expire(time.time() - self._retention)
        sweep(self.journal, 0.5)
        if self._dead_workers.due():
            collect_dead_workers(self.journal)


def _log_bytes(journal: Journal) -> int:
    with suppress(FileNotFoundError):
        return os.stat(f"{journal.path}-wal").st_size
    return 0


def _longest_log(journal: Journal) -> int:
    return step_bytes(journal.path.parent, _LOG_BYTES)


def checkpoint(journal: Journal) -> None:
    """Moves the write-ahead log into the main file. Writers wait meanwhile, so it is kept short."""
    # The slow part is syncing the log, and that needs no lock.
    with suppress(FileNotFoundError), open(f"{journal.path}-wal", "rb+") as log:
        os.fsync(log.fileno())
    journal.sql.execute("PRAGMA busy_timeout = 100")
    try:
        with journal.no_writer():
            journal.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        journal.sql.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}")


def sweep(journal: Journal, seconds: float) -> None:
    """Erases dropped entries for about that long, and gives their space back to the disk.

    Each step goes through the log, so on a nearly full disk the steps and the log are kept small.
    """
    if not _has_garbage(journal):
        return
    deadline = time.monotonic() + seconds
    while _has_garbage(journal) and time.monotonic() < deadline:
        longest = _longest_log(journal)
        if _log_bytes(journal) > longest:
            checkpoint(journal)
        _erase_some(journal, min(_ROWS_PER_SWEEP, longest // _ROW_BYTES))
        time.sleep(_GAP_SECONDS)
    checkpoint(journal)


def _has_garbage(journal: Journal) -> bool:
    query = (
        "SELECT EXISTS (SELECT * FROM garbage WHERE due < ?) OR freelist_count"
        " FROM pragma_freelist_count"
    )
    return bool(journal.sql.execute(query, (time.time() + _GAP_SECONDS,)).fetchone()[0])


def _erase_some(journal: Journal, rows: int) -> None:
    room = rows
    with journal.writing() as sql:
        query = "SELECT low, high FROM garbage WHERE due < ? LIMIT 10"
        ranges = sql.execute(query, (time.time(),)).fetchall()
        for low, high in ranges:
            end = min(high, low + room - 1)
            sql.execute("DELETE FROM entries WHERE id BETWEEN ? AND ?", (low, end))
            sql.execute("DELETE FROM garbage WHERE low = ?", (low,))
            if end < high:
                sql.execute("INSERT INTO garbage VALUES (?, ?, 0)", (end + 1, high))
            room -= end + 1 - low
        # Every worker sweeps. This keeps the others out of the gap that is meant for writers.
        if ranges:
            sql.execute("UPDATE garbage SET due = max(due, ?)", (time.time() + _GAP_SECONDS,))
    with journal.no_checkpoint():
        # Up to half a page for each row. execute() would stop after the first page.
        journal.sql.executescript(f"PRAGMA incremental_vacuum({rows // 2})")
