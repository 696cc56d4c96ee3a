"""Writes a large batch, all or none, without holding the journal's lock for long.

Each run's entries go, a piece at a time, under the id of a lane that does not exist yet. One short
transaction then makes those lanes. Until it does, the rows are marked for erasing in an hour,
so a batch that a crash cut short is erased without ever having been seen.
"""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from earpiece.records import Entry
from earpiece.store.journal import Journal, by_run, json_array, storable

_PIECE = 2000
_ABANDONED_AFTER_SECONDS = 3600


def append_bulk(folder: Path, entries: Sequence[Entry]) -> None:
    counts = Counter(entry.run for entry in entries)
    starts = range(0, len(entries), _PIECE)
    append_blocks(folder, counts, (entries[start : start + _PIECE] for start in starts))


def append_blocks(
    folder: Path, counts: Mapping[str, int], blocks: Iterable[Sequence[Entry]]
) -> None:
    """`counts` says how many entries each run has in all the blocks, which are read one by one."""
    sizes, filled, now = Counter[str](), Counter[str](), time.time()
    for run, count in counts.items():
        sizes[storable(run)] += count
    with closing(Journal(folder)) as journal:
        lanes = _reserve(journal, +sizes, now + _ABANDONED_AFTER_SECONDS)
        try:
            for block in blocks:
                _fill(journal, lanes, filled, block, now)
            _publish(journal, lanes, filled, now)
        except sqlite3.Error:
            with suppress(sqlite3.Error), journal.writing() as sql:
                for lane in lanes.values():
                    sql.execute("UPDATE garbage SET due = 0 WHERE low = ?", (lane << 32 | 1,))
            raise


def _reserve(journal: Journal, sizes: Counter[str], due: float) -> dict[str, int]:
    lanes = {}
    with journal.writing() as sql:
        for run, size in sizes.items():
            # The id of a deleted row is never given out again.
            lanes[run] = lane = journal.new_lane(run, "")
            sql.execute("DELETE FROM lanes WHERE id = ?", (lane,))
            journal.discard(lane, 0, size, due)
    return lanes


def _fill(
    journal: Journal,
    lanes: dict[str, int],
    filled: Counter[str],
    block: Sequence[Entry],
    now: float,
) -> None:
    for run, entries in by_run(block).items():
        array = json_array(entries)
        began = time.monotonic()
        with journal.writing():
            journal.insert(lanes[run], filled[run], array, now)
        filled[run] += len(entries)
        # Other writers poll for the lock, so leave them a gap.
        time.sleep(min(time.monotonic() - began, 0.03))


def _publish(journal: Journal, lanes: dict[str, int], sizes: Counter[str], now: float) -> None:
    writer = os.urandom(8).hex()
    with journal.writing() as sql:
        for run, lane in lanes.items():
            if not sql.execute("DELETE FROM garbage WHERE low = ?", (lane << 32 | 1,)).rowcount:
                raise sqlite3.OperationalError("the batch took so long that it was given up")
            sql.execute(
                "INSERT INTO lanes (id, run, writer, last, updated) VALUES (?, ?, ?, ?, ?)",
                (lane, run, writer, sizes[run], now),
            )
