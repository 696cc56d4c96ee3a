"""Keeps the journal's files small: checkpoints, erasing what was dropped, and retention."""

import time

from earpiece.store.chore import Chore, often_enough_for
from earpiece.store.database import LOCK_WAIT_SECONDS
from earpiece.store.journal import Journal

_LOG_BYTES = 16 << 20
_ROWS_PER_SWEEP = 4000
_PAUSE_SECONDS = 0.02  # between a sweep's transactions, for writers to get the lock


class Upkeep(Chore):
    def __init__(self, journal: Journal, retention_seconds: float | None) -> None:
        super().__init__(journal)
        self._retention = retention_seconds
        self._expiry = often_enough_for(retention_seconds or 0)
        self._stuck_bytes = 0

    def step(self) -> None:
        size = self.journal.log_bytes()
        # If a reader kept the log from being emptied, writers are not held up again at once.
        self._stuck_bytes = min(self._stuck_bytes, size)
        if size > self._stuck_bytes + _LOG_BYTES:
            checkpoint(self.journal)
            self._stuck_bytes = self.journal.log_bytes()
        if self._retention and self._expiry.due():
            self.journal.expire(time.time() - self._retention)
        sweep(self.journal, 0.3)


def checkpoint(journal: Journal) -> None:
    """Moves the write-ahead log into the main file. Writers wait meanwhile, so this is brief."""
    journal.sql.execute("PRAGMA busy_timeout = 100")
    try:
        journal.sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    finally:
        journal.sql.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}")


def sweep(journal: Journal, seconds: float) -> None:
    """Erases dropped entries for about that long, and gives their space back to the disk."""
    if not _has_garbage(journal):
        return
    deadline = time.monotonic() + seconds
    while _has_garbage(journal) and time.monotonic() < deadline:
        _erase_some(journal)
        time.sleep(_PAUSE_SECONDS)
    checkpoint(journal)


def _has_garbage(journal: Journal) -> bool:
    return bool(journal.sql.execute("SELECT EXISTS (SELECT * FROM garbage)").fetchone()[0])


def _erase_some(journal: Journal) -> None:
    room = _ROWS_PER_SWEEP
    with journal.writing() as sql:
        for row, low, high in sql.execute("SELECT rowid, * FROM garbage LIMIT 20").fetchall():
            end = min(high, low + room - 1)
            sql.execute("DELETE FROM entries WHERE id BETWEEN ? AND ?", (low, end))
            sql.execute("UPDATE garbage SET low = ? WHERE rowid = ?", (end + 1, row))
            room -= end + 1 - low
        sql.execute("DELETE FROM garbage WHERE low > high")
    # execute() would stop after the first page.
    journal.sql.executescript("PRAGMA incremental_vacuum")
