"""Captures on disk: texts and notes in a SQLite index, and each distinct clip in a file.

Clips are written and removed only under the index's write lock, so workers can share the folder.
"""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from earpiece.capture.content import (
    NOTE,
    Draft,
    Note,
    hide_url_secrets,
)
from earpiece.errors import Unavailable
from earpiece.processes.disk import has_room, spare_bytes, step_bytes
from earpiece.settings import Settings
from earpiece.store.journal import storable

_INDEX = "index.sqlite3"
_LOCK_WAIT_SECONDS = 30
_STEP_BYTES = 8 << 20
_ROW_BYTES = 24 << 10  # of the pages that removing a capture changes, besides those of its text
_MOVE_BYTES = 12 << 10  # the same for giving one page back to the disk
_BLOCK_BYTES = 1 << 20
_ERASED = 0  # the first byte of a text that is being overwritten
_COMPACT: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":")}
_VERSION = 2
_USED = (
    "(SELECT audio_bytes + (page_count - freelist_count) * page_size"
    " FROM totals, pragma_page_count, pragma_freelist_count, pragma_page_size)"
)
# `evictable` has the captures that no request asked for. It also upgrades an index of version 1.
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS captures (
    id INTEGER PRIMARY KEY, request_id TEXT UNIQUE, run TEXT, time REAL, json BLOB);
CREATE INDEX IF NOT EXISTS by_run ON captures (run, time);
CREATE TABLE IF NOT EXISTS clips (
    digest TEXT PRIMARY KEY, size INTEGER, uses INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS uses (
    capture INTEGER, digest TEXT, PRIMARY KEY (capture, digest)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS totals AS SELECT 0 AS audio_bytes;
CREATE TABLE IF NOT EXISTS evictable (capture INTEGER PRIMARY KEY);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class QueuedCapture(NamedTuple):
    request_id: str
    run: str
    time: float  # when the request ended
    draft: Draft
    is_asked: bool  # its request had the option `capture`, so only a deletion removes it


class Room(NamedTuple):
    """How many more bytes of captures that were asked for fit."""

    in_folder: float
    on_disk: float


class Archive:
    """The folder of captures. Each call has a connection of its own, so any thread may call."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.capture_dir or settings.data_dir / "capture"
        self._index = self.folder / _INDEX
        self._max_bytes = int(settings.capture_max_mb * 2**20)
        self._evicts = settings.capture in ("always", "text")

    def exists(self) -> bool:
        return self._index.is_file()

    def clip_path(self, digest: str) -> Path:
        return self.folder / "audio" / digest[:2] / digest

    @contextmanager
    def looking_up(self) -> Iterator[Callable[[str], bytes | None]]:
        """Gives a function from a key to its text, for any number of keys on one connection."""
        query = "SELECT json FROM captures WHERE request_id = ?"

        def look_up(key: str) -> bytes | None:
            rows = sql.execute(query, (key,)).fetchall() if sql else []
            return next((text for (text,) in rows if text[0] != _ERASED), None)

        with self._reading() as sql:
            yield look_up

    def scan(self, run: str, holding: bytes | None) -> Iterator[dict[str, bytes]]:
        """A run's texts by key, in blocks. No lock is held between them."""
        query = (
            "SELECT request_id, json, time, id FROM captures WHERE run = ?1"
            " AND (time, id) > (?2, ?3) AND (?4 IS NULL OR instr(json, ?4)) ORDER BY time, id"
        )
        after: tuple[float, int] = (0, 0)
        while True:
            block, size = {}, 0
            with self._reading() as sql:
                if not sql:
                    return
                with closing(sql.execute(query, (run, *after, holding))) as rows:
                    while size < _BLOCK_BYTES and (some := rows.fetchmany(16)):
                        block.update({row[0]: row[1] for row in some if row[1][0] != _ERASED})
                        after, size = some[-1][2:], size + sum([len(row[1]) for row in some])
            if not size:
                return
            yield block

    def size(self, request_id: str) -> int:
        """Of the capture's text, or 0 if there is no such capture."""
        rows = self._select("SELECT length(json) FROM captures WHERE request_id = ?", request_id)
        return rows[0][0] if rows else 0

    def oldest_runs(self, count: int) -> list[tuple[str, int]]:
        """Each with its number of captures."""
        query = "SELECT run, count(*) FROM captures GROUP BY run ORDER BY min(time) LIMIT ?"
        return self._select(query, count)

    def room(self) -> Room:
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        free = self._max_bytes - sum(used for (used,) in self._select(f"SELECT {_USED}"))
        if self._evicts and free >= 0 and self._select("SELECT * FROM evictable LIMIT 1"):
            free = self._max_bytes
        return Room(free, spare_bytes(nearest))

    def add(self, batch: Sequence[QueuedCapture]) -> list[str]:
        """Stores what fits, and returns the reason for each capture that does not."""
        written: list[Path] = []
        refusals = []
        with self._writing() as sql:
            try:
                for item in batch:
                    if reason := self._refusal(item) or self._insert(sql, item, written):
                        refusals.append(reason)
                sql.commit()
            except BaseException:
                for path in written:
                    path.unlink(missing_ok=True)
                raise
        return refusals

    def add_notes(self, run: str, notes: Iterable[Note], *, is_asked: bool) -> None:
        """Each takes the place of any earlier note about the same task or sample."""
        now, batch = time.time(), []
        for note in notes:
            text = storable(json.dumps(msgspec.to_builtins(note), **_COMPACT)).encode()
            draft = Draft(hide_url_secrets(text), {})
            batch.append(QueuedCapture(note.key(run), storable(run), now, draft, is_asked))
        try:
            fault = next(iter(self.add(batch)), None)
        except (sqlite3.Error, OSError) as error:
            fault = str(error)
        if fault:
            raise Unavailable(f"Cannot keep the tasks' texts in the capture folder: {fault}.")

    def delete(
        self, removals: Iterable[tuple[str, float]], between: Callable[[], None] = lambda: None
    ) -> None:
        """Removes what each run had captured up to its moment. It calls `between` after a step."""
        for removal in removals:
            self._erase("run = ? AND time <= ?", removal, between)

    def tidy(self, between: Callable[[], None]) -> None:
        """Applies a cap that was lowered, and removes the clips that a crash left behind."""
        if self._evicts:
            oldest = f"id = (SELECT min(capture) FROM evictable) AND {_USED} > ?"
            self._erase(oldest, [self._max_bytes], between)
        with self._writing() as sql:
            known = {digest for (digest,) in sql.execute("SELECT digest FROM clips")}
            for path in self.folder.glob("audio/??/" + "[0-9a-f]" * 32 + "*"):
                if path.name not in known:
                    path.unlink()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._index, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)

    def _select(self, query: str, *values: object) -> list[Any]:
        with self._reading() as sql:
            return sql.execute(query, values).fetchall() if sql else []

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        """None while nothing has been stored."""
        if not self.exists():
            yield None
            return
        with closing(self._connect()) as sql:
            yield sql if _version(sql) else None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(self._connect()) as sql:
            if _version(sql) < _VERSION:
                sql.executescript(_SCHEMA)
            sql.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            sql.execute("BEGIN IMMEDIATE")
            with sql:
                yield sql
            with suppress(sqlite3.OperationalError):  # the next write tries again
                while sql.execute("PRAGMA freelist_count").fetchone()[0]:
                    pages = step_bytes(self.folder, _STEP_BYTES) // _MOVE_BYTES
                    sql.executescript(f"PRAGMA incremental_vacuum({pages})")

    def _erase(self, where: str, values: Sequence[object], between: Callable[[], None]) -> None:
        """Overwrites and removes captures, in transactions that a nearly full disk has room for."""
        query = f"SELECT id, request_id, length(json) FROM captures WHERE {where} LIMIT 500"
        zeroed = Counter[str]()  # bytes, of each capture that is too large for one step
        while True:
            with self._writing() as sql:
                if not (rows := sql.execute(query, values).fetchall()):
                    return
                (first, name, size), room = rows[0], step_bytes(self.folder, _STEP_BYTES)
                if zeroed[name] == size:
                    sql.execute("PRAGMA secure_delete = FAST")  # changes none of the freed pages
                    self._remove(sql, first)
                elif size > room:
                    with sql.blobopen("captures", "json", first) as text:
                        text.seek(zeroed[name])
                        text.write(bytes(min(room, size - zeroed[name])))
                        zeroed[name] = text.tell()
                else:
                    for capture, _, size in rows:
                        if size <= room:
                            self._remove(sql, capture)
                            room -= size + _ROW_BYTES
            between()

    def _refusal(self, item: QueuedCapture) -> str | None:
        sizes = {digest: clip.size for digest, clip in item.draft.clips.items()}
        if not item.is_asked and len(item.draft.json) + sum(sizes.values()) > self._max_bytes:
            return "too_large"
        new = sum(size for digest, size in sizes.items() if not self.clip_path(digest).exists())
        return None if has_room(self.folder, new + len(item.draft.json)) else "disk_full"

    def _insert(
        self, sql: sqlite3.Connection, item: QueuedCapture, written: list[Path]
    ) -> str | None:
        """Returns why the capture is not kept, if it is not.

        A capture that its request asked for was promised room, so it stays even in a full folder.
        """
        if item.request_id.startswith(NOTE):
            query = "SELECT id FROM captures WHERE request_id = ?"
            for (earlier,) in sql.execute(query, (item.request_id,)).fetchall():
                self._remove(sql, earlier)
        ceiling = max(self._max_bytes, _used(sql))  # `tidy` deals with a cap that was lowered
        row = (item.request_id, item.run, item.time, item.draft.json)
        capture = sql.execute("INSERT INTO captures VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        if not item.is_asked:
            sql.execute("INSERT INTO evictable VALUES (?)", (capture,))
        for digest, clip in item.draft.clips.items():
            sql.execute("INSERT INTO uses VALUES (?, ?)", (capture, digest))
            if not sql.execute(
                "UPDATE clips SET uses = uses + 1 WHERE digest = ?", (digest,)
            ).rowcount:
                sql.execute("INSERT INTO clips VALUES (?, ?, 1)", (digest, clip.size))
                sql.execute("UPDATE totals SET audio_bytes = audio_bytes + ?", (clip.size,))
        while self._evicts and _used(sql) > ceiling:
            (oldest,) = sql.execute("SELECT min(capture) FROM evictable").fetchone()
            if oldest is None:
                break
            self._remove(sql, oldest)
            if oldest == capture:
                return "folder_full"
        for digest, clip in item.draft.clips.items():
            path = self.clip_path(digest)
            if not path.exists() or path.stat().st_size != clip.size:
                path.parent.mkdir(parents=True, exist_ok=True)
                written.append(path)
                path.write_bytes(clip.raw())
        return None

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
        sql.execute("DELETE FROM evictable WHERE capture = ?", (capture,))
        sql.execute("DELETE FROM captures WHERE id = ?", (capture,))


def _version(sql: sqlite3.Connection) -> int:
    """0 if the index has no tables yet."""
    return int(sql.execute("PRAGMA user_version").fetchone()[0])


def _used(sql: sqlite3.Connection) -> int:
    return int(sql.execute(f"SELECT {_USED}").fetchone()[0])
