"""What can be written to the journal, read from it and dropped from it.

Many rows always move in one statement. sqlite3 gives up the GIL for each row that it returns or
takes, and a thread beside a busy event loop can wait 5 ms each time to get it back.
"""

import json
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar, cast

import msgspec
from msgspec.structs import astuple

from earpiece.records import Entry
from earpiece.store.database import Database

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class Lane(msgspec.Struct, array_like=True, frozen=True):
    """A row of the table `lanes`, with the last deletion of its run that the journal knows of."""

    id: int
    token: str
    run: str
    last: int
    shipped: int
    dropped: int
    stamp: int
    deleted: int  # entries up to this number were dropped by a deletion, and not by trimming

    @property
    def backlog(self) -> int:
        return self.last - max(self.shipped, self.dropped)


class Loss(msgspec.Struct, array_like=True, frozen=True):
    """A row of the table `losses`: records of one run that are gone for good."""

    id: str
    run: str
    time: float
    count: int  # 0 if it is not known
    cause: str


class EntryBatch(NamedTuple):
    """Consecutive entries of one lane."""

    first: int
    last: int
    newest: float  # when the last was written
    lines: bytes


class Span(NamedTuple):
    """Where some consecutive entries of one lane are stored."""

    lane: str  # its token
    last: int
    size: int
    batch: str = ""  # the id of their batch in Redis's stream, if they were read from there


def storable(text: str) -> str:
    """`text` without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def by_run(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    runs: dict[str, list[Entry]] = {}
    for entry in entries:
        runs.setdefault(storable(entry.run), []).append(entry)
    return runs


def json_array(entries: Sequence[Entry]) -> str:
    try:
        return _encode(entries).decode()
    except UnicodeEncodeError:
        return storable(json.dumps(msgspec.to_builtins(entries), ensure_ascii=False))


class Journal(Database):
    """The local store of records and scores, which also tracks what Redis has of them."""

    def append(self, writer: str, entries: Iterable[Entry]) -> None:
        """Commits all the entries, or none."""
        with self.writing() as sql:
            now = time.time()
            for run, added in by_run(entries).items():
                query = "SELECT id, last FROM lanes WHERE run = ? AND writer = ?"
                row = sql.execute(query, (run, writer)).fetchone()
                lane, last = row or (self.new_lane(run, writer), 0)
                self.insert(lane, last, json_array(added), now)
                update = "UPDATE lanes SET last = ?, updated = ? WHERE id = ?"
                sql.execute(update, (last + len(added), now, lane))

    def new_lane(self, run: str, writer: str) -> int:
        made = self.sql.execute("INSERT INTO lanes (run, writer) VALUES (?, ?)", (run, writer))
        return cast(int, made.lastrowid)

    def insert(self, lane: int, after: int, array: str, now: float) -> None:
        self.sql.execute(
            "INSERT INTO entries SELECT ? + key, ?, value FROM json_each(?)",
            (lane << 32 | after + 1, now, array),
        )

    def lanes(self, *runs: str) -> list[Lane]:
        return self._lanes(f"run IN ({', '.join('?' * len(runs))})", *runs)

    def unshipped(self) -> list[Lane]:
        return self._lanes("last > max(shipped, dropped)")

    def _lanes(self, condition: str, *values: object) -> list[Lane]:
        return self._json(
            list[Lane],
            "SELECT json_group_array(json_array("
            " id, token, run, last, shipped, dropped, coalesce(stamp, 0), coalesce(number, 0)))"
            " FROM lanes LEFT JOIN deletions USING (run) LEFT JOIN deleted_entries ON lane = id"
            f" WHERE {condition}",
            *values,
        )

    def _json(self, kind: type[T], query: str, *values: object) -> T:
        return msgspec.json.decode(self.sql.execute(query, values).fetchone()[0], type=kind)

    def backlog(self) -> int:
        query = "SELECT total(last - max(shipped, dropped)) FROM lanes"
        return int(self.sql.execute(query).fetchone()[0])

    def runs(self) -> dict[str, float]:
        """The runs that have entries here, each with the time of its last."""
        query = "SELECT run, max(updated) FROM lanes WHERE last > dropped GROUP BY run"
        return dict(self.sql.execute(query))

    def recent_runs(self, since: float, limit: int) -> list[str]:
        return self._json(
            list[str],
            "SELECT json_group_array(run) FROM (SELECT run FROM lanes WHERE updated > ?"
            " GROUP BY run ORDER BY max(updated) DESC LIMIT ?)",
            since,
            limit,
        )

    def identity(self) -> str:
        """A random name that stays with this file."""
        return str(self.sql.execute("SELECT id FROM identity").fetchone()[0])

    def losses(self) -> list[Loss]:
        query = "SELECT json_group_array(json_array(id, run, time, count, cause)) FROM losses"
        return self._json(list[Loss], query)

    def add_losses(self, losses: Sequence[Loss], *, stamp: int | None = None) -> None:
        """Of two notes of one loss the larger count is kept. `stamp` skips runs deleted since."""
        if not losses:
            return
        with self.writing() as sql:
            sql.executemany(
                "INSERT INTO losses VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (run, id) DO UPDATE SET count = max(count, excluded.count)",
                [astuple(loss) for loss in losses if stamp in (None, self.stamp(loss.run))],
            )

    def removals(self, noticed_since: float) -> list[tuple[str, float]]:
        """The runs that were deleted or expired, each with the moment up to which it was."""
        query = "SELECT json_group_array(json_array(run, moment)) FROM removals WHERE noticed >= ?"
        return self._json(list[tuple[str, float]], query, noticed_since)

    def stamps(self) -> dict[str, int]:
        """Each run that was written or deleted here, the latest first, and its last deletion."""
        pairs = self._json(
            list[tuple[str, int]],
            "SELECT json_group_array(json_array(run, stamp)) FROM ("
            " SELECT run, max(stamp) AS stamp FROM (SELECT run, 0 AS stamp, updated FROM lanes"
            "  UNION ALL SELECT run, stamp, stamp / 1e6 FROM deletions"
            "  UNION ALL SELECT run, 0, time FROM losses)"
            " GROUP BY run ORDER BY max(updated) DESC)",
        )
        return dict(pairs)

    def stamp(self, run: str) -> int:
        row = self.sql.execute("SELECT stamp FROM deletions WHERE run = ?", (run,)).fetchone()
        return row[0] if row else 0

    def read(self, lane: Lane, after: int, limit: int) -> EntryBatch | None:
        """Up to `limit` of the entries that are kept beyond the number `after`."""
        base, after = lane.id << 32, max(after, lane.dropped)
        if after >= lane.last:
            return None
        first, last, newest, lines = self.sql.execute(
            "SELECT min(id), max(id), max(written), CAST(group_concat(json, char(10)) AS BLOB)"
            " FROM (SELECT * FROM entries WHERE id > ? AND id <= ? ORDER BY id)",
            (base + after, base + min(after + limit, lane.last)),
        ).fetchone()
        return EntryBatch(first - base, last - base, newest, lines) if lines else None

    def written_by(self, lane: Lane, moment: float) -> int:
        """The number of the lane's last entry that was written at or before `moment`."""

        def written(number: int) -> float:
            query = "SELECT written FROM entries WHERE id = ?"
            row = self.sql.execute(query, (lane.id << 32 | number,)).fetchone()
            return row[0] if row else 0.0

        kept = range(lane.dropped + 1, lane.last + 1)
        return lane.dropped + bisect_right(kept, moment, key=written)

    def set_shipped(self, lane: Lane, mark: int, *, late: bool = False) -> None:
        """With `late`, the entries were old when shipped, so `journal_keep_hours` starts now."""
        with self.writing() as sql:
            sql.execute(
                "UPDATE lanes SET shipped = min(?, last), late = max(late, ?) WHERE id = ?",
                (mark, time.time() if late else 0, lane.id),
            )

    def trim(self, before: float) -> None:
        """Drops what was shipped before that time."""
        due = "shipped > dropped AND late <= ?"
        for seen in self._lanes(due, before):
            if (number := self.written_by(seen, before)) > seen.dropped:
                with self.writing():
                    for lane in self._lanes(f"id = ? AND {due}", seen.id, before):
                        self._drop(lane, min(number, lane.shipped))

    def delete(self, run: str) -> None:
        with self.writing():
            for lane in self.lanes(run):
                self._remove(lane)
            self._note_removal(run, time.time())

    def expire(self, before: float) -> None:
        """Deletes the runs that have had no entry since that time."""
        idle = "run IN (SELECT run FROM lanes GROUP BY run HAVING max(updated) < ?)"
        with self.writing() as sql:
            for lane in self._lanes(idle, before):
                self._remove(lane)
                self._note_removal(lane.run, before)
            orphans = "time < ? AND run NOT IN (SELECT run FROM lanes)"
            sql.execute(f"DELETE FROM losses WHERE {orphans}", (before,))

    def apply_deletion(self, run: str, stamp: int, moment: float) -> None:
        """Follows a deletion in Redis, which happened at `moment` by this machine's clock."""
        with self.writing() as sql:
            if stamp <= self.stamp(run):
                return
            sql.execute("REPLACE INTO deletions VALUES (?, ?)", (run, stamp))
            sql.execute("UPDATE lanes SET shipped = 0 WHERE run = ?", (run,))
            for lane in self.lanes(run):
                if (number := self.written_by(lane, moment)) == lane.last:
                    self._remove(lane)
                else:
                    self._drop(lane, number)
                    sql.execute("REPLACE INTO deleted_entries VALUES (?, ?)", (lane.id, number))
            self._note_removal(run, moment)

    def _note_removal(self, run: str, moment: float) -> None:
        self.sql.execute("REPLACE INTO removals VALUES (?, ?, ?)", (run, moment, time.time()))
        # Retention backdates its moment, and a run that is gone takes all its losses with it.
        self.sql.execute(
            "DELETE FROM losses WHERE run = ?1"
            " AND (time <= ?2 OR NOT EXISTS (SELECT * FROM lanes WHERE run = ?1))",
            (run, moment),
        )

    def _remove(self, lane: Lane) -> None:
        self._drop(lane, lane.last)
        self.sql.execute("DELETE FROM lanes WHERE id = ?", (lane.id,))
        self.sql.execute("DELETE FROM deleted_entries WHERE lane = ?", (lane.id,))

    def _drop(self, lane: Lane, number: int) -> None:
        if number > lane.dropped:
            self.discard(lane.id, lane.dropped, number)
            self.sql.execute("UPDATE lanes SET dropped = ? WHERE id = ?", (number, lane.id))

    def discard(self, lane: int, after: int, last: int, due: float = 0) -> None:
        """Leaves the rows to `maintenance.sweep`, which erases a few at a time from `due` on."""
        ids = (lane << 32 | after + 1, lane << 32 | last)
        self.sql.execute("INSERT INTO garbage VALUES (?, ?, ?)", (*ids, due))
