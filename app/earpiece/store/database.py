"""The journal's SQLite file: its layout, its format version, and how it is opened."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from earpiece.errors import UsageError
from earpiece.records import FORMAT

FILE_NAME = "journal.sqlite3"
LOCK_WAIT_SECONDS = 5.0
JOURNAL_ERRORS = (sqlite3.Error, OSError, UsageError)
_APPLICATION_ID = int.from_bytes(b"Earp")

# A lane holds what one process wrote to one run, numbered from 1. No process ever adds to
# another's lane, so (token, number) names an entry everywhere, even in a copy of this file.
_TABLES = (
    """CREATE TABLE lanes (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        token TEXT NOT NULL DEFAULT (lower(hex(randomblob(8)))),
        run TEXT NOT NULL,
        writer TEXT NOT NULL,
        last INTEGER NOT NULL DEFAULT 0,     -- the newest entry's number
        shipped INTEGER NOT NULL DEFAULT 0,  -- Redis's mark, as last seen
        dropped INTEGER NOT NULL DEFAULT 0,  -- entries up to here are trimmed or deleted
        updated REAL NOT NULL DEFAULT 0,     -- when the newest entry was written
        late REAL NOT NULL DEFAULT 0,        -- when old entries were last shipped
        UNIQUE (run, writer))""",
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY,              -- lane << 32 | number
        written REAL NOT NULL,
        json TEXT NOT NULL)""",
    """CREATE TABLE deletions (
        run TEXT PRIMARY KEY,
        stamp INTEGER NOT NULL               -- when it was last deleted: Redis's time in µs
    )""",
    """CREATE TABLE garbage (                -- ranges of entries.id that are still to be erased
        low INTEGER PRIMARY KEY,
        high INTEGER NOT NULL,
        due REAL NOT NULL)""",
)
# A journal of format 1 may lack these, and gets them when it is opened.
_ADDED_TABLES = (
    """losses (                              -- records that are gone for good
        id TEXT NOT NULL,
        run TEXT NOT NULL,
        time REAL NOT NULL,
        count INTEGER NOT NULL,              -- 0 if it is not known
        cause TEXT NOT NULL,
        PRIMARY KEY (run, id))""",
    """deleted_entries (                     -- tells a lane's deleted entries from trimmed ones
        lane INTEGER PRIMARY KEY,
        number INTEGER NOT NULL)""",
    """removals (                            -- what captured content must follow
        run TEXT PRIMARY KEY,
        moment REAL NOT NULL,                -- all that was written up to here is deleted
        noticed REAL NOT NULL)""",
    "identity AS SELECT lower(hex(randomblob(8))) AS id",
)


class Database:
    """A connection to the journal's file, for one thread at a time."""

    def __init__(self, folder: Path, *, inline: bool = False, reading: bool = False) -> None:
        """With `inline` it suits an event loop: it never waits for a lock or for the disk.

        With `reading` it also opens an older journal that cannot be written.
        """
        self.path = folder / FILE_NAME
        self._inline, self._reading = inline, reading
        self._folder: int | None = None
        self._open()

    def close(self) -> None:
        self.sql.close()
        folder, self._folder = self._folder, None
        if folder is not None:
            os.close(folder)

    def was_replaced(self) -> bool:
        """Whether somebody removed or swapped the file while it was open."""
        try:
            return self.path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def follow(self) -> None:
        """Reopens the journal if its file was removed or replaced."""
        if self.was_replaced():
            self.close()
            self._inode = -1  # the next file may well get the same number
            self._open()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.no_checkpoint():
            self.sql.execute("BEGIN IMMEDIATE")
            with self.sql:
                yield self.sql

    def no_checkpoint(self) -> AbstractContextManager[None]:
        """Every write is made inside this."""
        return self._holding(fcntl.LOCK_SH)

    def no_writer(self) -> AbstractContextManager[None]:
        """For a checkpoint. Before 3.51.3, SQLite can lose a commit that is made during one.

        Its own lock is not enough: a checkpoint that does not get that in time goes on without it.
        """
        return self._holding(fcntl.LOCK_EX)

    @contextmanager
    def _holding(self, mode: int) -> Iterator[None]:
        self._lock(mode)
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN)

    def _lock(self, mode: int) -> None:
        """The lock is on the folder, so it needs no room on the disk."""
        if self._folder is None:
            raise sqlite3.ProgrammingError("the journal is closed")
        deadline = time.monotonic() + self._lock_wait
        while True:
            try:
                return fcntl.flock(self._folder, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise sqlite3.OperationalError("database is locked") from None
            time.sleep(0.002)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.sql.execute("BEGIN")
        with self.sql:
            yield

    def _open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.sql = sqlite3.connect(
            self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._folder = os.open(self.path.parent, os.O_RDONLY)
            self._lock_wait = LOCK_WAIT_SECONDS
            self._prepare()
        except BaseException:
            self.close()
            raise
        self._inode = self.path.stat().st_ino

    def _prepare(self) -> None:
        if self._is_new():
            self._create()
        self._add_tables()
        self.sql.execute("PRAGMA wal_autocheckpoint = 0")
        self.sql.execute("PRAGMA secure_delete = FAST")
        # A commit needs no fsync to outlive its process, but under NORMAL the first one after each
        # checkpoint would do one. The checkpoints themselves run under NORMAL, and do sync.
        self.sql.execute(f"PRAGMA synchronous = {'OFF' if self._inline else 'NORMAL'}")
        if self._inline:
            self.sql.execute("PRAGMA busy_timeout = 0")
            self._lock_wait = 0

    def _add_tables(self) -> None:
        present = {name for (name,) in self.sql.execute("SELECT name FROM sqlite_master")}
        for table in (table for table in _ADDED_TABLES if table.split()[0] not in present):
            try:
                with self.writing() as sql:
                    sql.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            except sqlite3.OperationalError:
                if not self._reading:
                    raise
                self.sql.execute(f"CREATE TEMP TABLE {table}")

    def _is_new(self) -> bool:
        application, version, tables = self.sql.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise UsageError(
                f"{self.path} is another program's database. Move it, or set another data_dir."
            )
        if version > FORMAT:
            raise UsageError(
                f"{self.path} has format {version}, and this Earpiece reads up to format {FORMAT}."
                " Upgrade Earpiece, or set another data_dir."
            )
        return not tables

    def _create(self) -> None:
        # Changing the journal mode does not wait for its lock, and workers all start at once.
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                self.sql.executescript(
                    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"
                )
                break
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with self.writing() as sql:
            if self._is_new():
                for table in _TABLES:
                    sql.execute(table)
                sql.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                sql.execute(f"PRAGMA user_version = {FORMAT}")


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
