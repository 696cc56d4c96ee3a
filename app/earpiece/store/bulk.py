"""Writes a large batch, all or none, without holding the journal's lock for long.

Each run's entries go, a piece at a time, under the id of a lane that does not exist yet. One short
transaction then makes those lanes. Until it does, the rows are marked for erasing in an hour,
so a batch that a crash cut short is erased without ever having been seen.
"""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from earpiece.records import Entry
from earpiece.store.journal import Journal, by_run, json_array

_PIECE = 2000
_ABANDONED_AFTER_SECONDS = 3600


def append_bulk(folder: Path, entries: Sequence[Entry]) -> None:
    runs, now = by_run(entries), time.time()
    with closing(Journal(folder)) as journal:
        lanes = _reserve(journal, runs, now + _ABANDONED_AFTER_SECONDS)
        try:
            for run, added in runs.items():
                _fill(journal, lanes[run], added, now)
            _publish(journal, lanes, runs, now)
        except sqlite3.Error:
            with suppress(sqlite3.Error), journal.writing() as sql:
                for lane in lanes.values():
                    sql.execute("UPDATE garbage SET due = 0 WHERE low = ?", (lane << 32 | 1,))
            raise


def _reserve(journal: Journal, runs: dict[str, list[Entry]], due: float) -> dict[str, int]:
    lanes = {}
    with journal.writing() as sql:
        for run, added in runs.items():
            # The id of a deleted row is never given out again.
            lanes[run] = lane = journal.new_lane(run, "")
            sql.execute("DELETE FROM lanes WHERE id = ?", (lane,))
            journal.discard(lane, 0, len(added), due)
    return lanes


def _fill(journal: Journal, lane: int, entries: list[Entry], now: float) -> None:
    for start in range(0, len(entries), _PIECE):
        array = json_array(entries[start : start + _PIECE])
        began = time.monotonic()
        journal.insert(lane, start, array, now)
        # Other writers poll for the lock, so leave them a gap.
        time.sleep(min(time.monotonic() - began, 0.03))


def _publish(
    journal: Journal, lanes: dict[str, int], runs: dict[str, list[Entry]], now: float
) -> None:
    writer = os.urandom(8).hex()
    with journal.writing() as sql:
        for run, lane in lanes.items():
            if not sql.execute("DELETE FROM garbage WHERE low = ?", (lane << 32 | 1,)).rowcount:
                raise sqlite3.OperationalError("the batch took so long that it was given up")
            sql.execute(
                "INSERT INTO lanes (id, run, writer, last, updated) VALUES (?, ?, ?, ?, ?)",
                (lane, run, writer, len(runs[run]), now),
            )
