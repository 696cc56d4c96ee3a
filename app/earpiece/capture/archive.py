"""Captures on disk: their text in a SQLite index, and each distinct clip in a file of its own.

Clips are written and removed only under the index's write lock, so workers can share the folder.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from earpiece.capture.content import Draft
from earpiece.processes.disk import has_room
from earpiece.settings import Settings

_INDEX = "index.sqlite3"
_LOCK_WAIT_SECONDS = 30
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS captures (
    id INTEGER PRIMARY KEY, request_id TEXT UNIQUE, run TEXT, time REAL, json BLOB);
CREATE INDEX IF NOT EXISTS by_run ON captures (run, time);
CREATE TABLE IF NOT EXISTS clips (
    digest TEXT PRIMARY KEY, size INTEGER, uses INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS uses (
    capture INTEGER, digest TEXT, PRIMARY KEY (capture, digest)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS totals AS SELECT 0 AS audio_bytes;
PRAGMA user_version = 1;
COMMIT;
"""


class QueuedCapture(NamedTuple):
    request_id: str
    run: str
    time: float  # when the request ended
    draft: Draft


class Archive:
    """The folder of captures. Each call has a connection of its own, so any thread may call."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.capture_dir or settings.data_dir / "capture"
        self._index = self.folder / _INDEX
        self._max_bytes = int(settings.capture_max_mb * 2**20)

    def exists(self) -> bool:
        return self._index.is_file()

    def clip_path(self, digest: str) -> Path:
        return self.folder / "audio" / digest[:2] / digest

    def read(self, request_id: str) -> bytes | None:
        if not self.exists():
            return None
        with closing(self._connect()) as sql:
            query = "SELECT json FROM captures WHERE request_id = ?"
            row = _has_tables(sql) and sql.execute(query, (request_id,)).fetchone()
        return bytes(row[0]) if row else None

    def add(self, batch: Sequence[QueuedCapture]) -> list[str]:
        """Stores what fits, and returns the reason for each capture that does not."""
        written: list[Path] = []
        refusals = []
        with self._writing() as sql:
            try:
                for item in batch:
                    if reason := self._refusal(item.draft):
                        refusals.append(reason)
                    else:
                        self._insert(sql, item, written)
                sql.commit()
            except BaseException:
                for path in written:
                    path.unlink(missing_ok=True)
                raise
        return refusals

    def delete(self, removals: Iterable[tuple[str, float]]) -> None:
        """Removes what each run had captured up to its moment."""
        with self._writing() as sql:
            for removal in removals:
                query = "SELECT id FROM captures WHERE run = ? AND time <= ?"
                for (capture,) in sql.execute(query, removal).fetchall():
                    self._remove(sql, capture)

    def tidy(self) -> None:
        """Applies a cap that was lowered, and removes the clips that a crash left behind."""
        with self._writing() as sql:
            self._evict(sql)
            known = {digest for (digest,) in sql.execute("SELECT digest FROM clips")}
            for path in self.folder.glob("audio/??/" + "[0-9a-f]" * 32 + "*"):
                if path.name not in known:
                    path.unlink()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._index, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(self._connect()) as sql:
            if not _has_tables(sql):
                sql.executescript(_SCHEMA)
            sql.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            sql.execute("BEGIN IMMEDIATE")
            with sql:
                yield sql

    def _refusal(self, draft: Draft) -> str | None:
        sizes = {digest: clip.size for digest, clip in draft.clips.items()}
        if len(draft.json) + sum(sizes.values()) > self._max_bytes:
            return "too_large"
        new = sum(size for digest, size in sizes.items() if not self.clip_path(digest).exists())
        if not has_room(self.folder, new + len(draft.json)):
            return "disk_full"
        return None

    def _insert(self, sql: sqlite3.Connection, item: QueuedCapture, written: list[Path]) -> None:
        row = (item.request_id, item.run, item.time, item.draft.json)
        capture = sql.execute("INSERT INTO captures VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        for digest, clip in item.draft.clips.items():
            sql.execute("INSERT INTO uses VALUES (?, ?)", (capture, digest))
            if not sql.execute(
                "UPDATE clips SET uses = uses + 1 WHERE digest = ?", (digest,)
            ).rowcount:
                sql.execute("INSERT INTO clips VALUES (?, ?, 1)", (digest, clip.size))
                sql.execute("UPDATE totals SET audio_bytes = audio_bytes + ?", (clip.size,))
        self._evict(sql, spare=capture)
        for digest, clip in item.draft.clips.items():
            path = self.clip_path(digest)
            if not path.exists() or path.stat().st_size != clip.size:
                path.parent.mkdir(parents=True, exist_ok=True)
                written.append(path)
                path.write_bytes(clip.raw())

    def _evict(self, sql: sqlite3.Connection, spare: int | None = None) -> None:
        """Removes the oldest captures until the rest fit the cap."""
        used = (
            "SELECT audio_bytes + (page_count - freelist_count) * page_size"
            " FROM totals, pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        while sql.execute(used).fetchone()[0] > self._max_bytes:
            (oldest,) = sql.execute("SELECT min(id) FROM captures").fetchone()
            if oldest in (None, spare):
                return
            self._remove(sql, oldest)

    def _remove(self, sql: sqlite3.Connection, capture: int) -> None:
        query = "SELECT digest, size, uses FROM uses JOIN clips USING (digest) WHERE capture = ?"
        for digest, size, uses in sql.execute(query, (capture,)).fetchall():
            if uses > 1:
                sql.execute("UPDATE clips SET uses = uses - 1 WHERE digest = ?", (digest,))
            else:
                sql.execute("DELETE FROM clips WHERE digest = ?", (digest,))
                sql.execute("UPDATE totals SET audio_bytes = audio_bytes - ?", (size,))
                self.clip_path(digest).unlink(missing_ok=True)
        sql.execute("DELETE FROM uses WHERE capture = ?", (capture,))
        sql.execute("DELETE FROM captures WHERE id = ?", (capture,))


def _has_tables(sql: sqlite3.Connection) -> bool:
    return bool(sql.execute("PRAGMA user_version").fetchone()[0])
