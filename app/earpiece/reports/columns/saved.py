"""The files in which large runs' columns are saved, so that a restart need not decode them again.

They are a cache: any of them may be removed at any time. A file holds a checksum of the rest, a
line of JSON that says what it was made from, and the columns. This module needs no NumPy, since the
gateway itself tidies the files.
"""

import asyncio
import fcntl
import hashlib
import inspect
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec
import xxhash

from earpiece.errors import GatewayError
from earpiece.processes.disk import has_room
from earpiece.records import Record
from earpiece.reports.queries import Query
from earpiece.settings import Settings
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.gaps.causes import REDIS_DOWN, Gap
from earpiece.store.reader import Cursor, Reader

if TYPE_CHECKING:
    from earpiece.reports.cache import RunCache

log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_BYTES = 2 << 30
MOST_FILES = 64
_CHECKSUM_BYTES = 8
# With one of these gaps, the store lacks entries that columns from another moment may have.
_MISSING = (REDIS_DOWN.code, "redis_not_set", "records_lost")

_CHECK_SECONDS = 10
_RUNS_CHECKED = 8
_UNSAVED_WHEN_QUIET = 50_000
_UNSAVED_WHEN_BUSY = 200_000


class _Header(NamedTuple):
    layout: str
    run: str
    cursor: Cursor
    missing: list[Gap]


def _layout() -> str:
    """A digest of the code that makes the columns, so that any change to it outdates the files."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    paths += [Path(inspect.getfile(used)) for used in (Record, Reader)]
    code = b"".join(path.read_bytes() for path in paths)
    return xxhash.xxh3_64_hexdigest(code + sys.version.encode())  # Unicode's tables go with Python


LAYOUT = _layout()


class SavedColumns:
    """One data_dir's files. A disk that fails only means that nothing is saved or found."""

    def __init__(self, data_dir: Path, reader: Reader) -> None:
        self._folder, self._reader = data_dir / "columns", reader

    def load(self, run: str, read: Callable[[BufferedReader], T]) -> tuple[T, Cursor] | None:
        """What `read` makes of the saved columns, if they are whole and the store still agrees."""
        with suppress(OSError), self._path(run).open("rb") as file:
            header = _read_header(file)
            is_current = header and header.run == run and self._is_current(header)
            if header and is_current and _is_whole(file):
                with suppress(OSError):
                    os.utime(file.fileno())  # the least recently used file is the first to go
                return read(file), header.cursor
            if is_current is not None:
                self.remove(run)
        return None

    def save(
        self, run: str, cursor: Cursor, gaps: Sequence[Gap], columns: list[bytes | memoryview]
    ) -> bool:
        """False if it is worth trying again soon."""
        if REDIS_DOWN in gaps:
            return False
        header = msgspec.json.encode(_Header(LAYOUT, run, cursor, _missing(gaps)))
        pieces, checksum = [header + b"\n", *columns], xxhash.xxh3_64()
        size = sum(memoryview(piece).nbytes for piece in pieces)
        with suppress(OSError), self.lock("writing") as is_ours:
            if not is_ours:
                return False
            if size <= MOST_BYTES and has_room(self._folder, size):
                for piece in pieces:
                    checksum.update(piece)
                self._write(run, [checksum.digest(), *pieces])
                self._evict()
        return True

    def remove(self, run: str) -> None:
        with suppress(OSError):
            self._path(run).unlink()

    def tidy(self) -> dict[str, Cursor]:
        """Removes the files that are outdated, or in the journal's way. Returns the rest."""
        kept = {}
        for path in self._files():
            with suppress(OSError), path.open("rb") as file:
                header = _read_header(file)
                if header and self._reader.has_all(header.run, header.cursor) is not False:
                    kept[header.run] = header.cursor
                else:
                    path.unlink()
        if self._folder.exists():
            with suppress(OSError), self.lock("writing") as is_ours:
                if is_ours:
                    (self._folder / "draft").unlink(missing_ok=True)  # of a writer that was killed
                    self._evict()
        return kept

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        """Yields whether this process got the lock. It never waits."""
        self._folder.mkdir(exist_ok=True)
        with (self._folder / f"{name}.lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = True
            except BlockingIOError:
                is_ours = False
            yield is_ours

    def _is_current(self, header: _Header) -> bool | None:
        """None while Redis is down."""
        if not (has_all := self._reader.has_all(header.run, header.cursor)):
            return has_all
        return _missing(self._reader.gaps(header.run)) == header.missing

    def _write(self, run: str, pieces: Iterable[bytes | memoryview]) -> None:
        """It is not synced: the checksum shows a file that a power cut left incomplete."""
        draft = self._folder / "draft"
        try:
            with draft.open("wb") as file:
                file.writelines(pieces)
            draft.replace(self._path(run))
        finally:
            draft.unlink(missing_ok=True)

    def _evict(self) -> None:
        files = sorted(self._files(), key=lambda path: path.stat().st_mtime, reverse=True)
        while files and (
            len(files) > MOST_FILES
            or sum(path.stat().st_size for path in files) > MOST_BYTES
            or not has_room(self._folder, 0)
        ):
            files.pop().unlink()

    def _files(self) -> list[Path]:
        return list(self._folder.glob("*.columns"))

    def _path(self, run: str) -> Path:
        return self._folder / f"{xxhash.xxh3_128_hexdigest(run.encode(errors='replace'))}.columns"


def _missing(gaps: Iterable[Gap]) -> list[Gap]:
    return [gap for gap in gaps if gap.code in _MISSING]


def _read_header(file: BufferedReader) -> _Header | None:
    """None if it is damaged, or of another layout."""
    file.seek(_CHECKSUM_BYTES)
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        if (header := msgspec.json.decode(file.readline(), type=_Header)).layout == LAYOUT:
            return header
    return None


def _is_whole(file: BufferedReader) -> bool:
    position = file.tell()
    file.seek(0)
    checksum = file.read(_CHECKSUM_BYTES)
    found = hashlib.file_digest(file, xxhash.xxh3_64).digest()
    file.seek(position)
    return found == checksum


@dataclass
class LoadQuery(Query):
    """Only reads a run, which saves its columns."""

    run: str

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        yield from runs.load(self.run)


async def keep_saved(settings: Settings, ask: Callable[[Query], Awaitable[None]]) -> None:
    """A gateway's task. It tidies the files, and saves the large runs that nobody asks about."""
    sizes: dict[str, int] = {}
    tried: dict[str, int] = {}  # a run that cannot be saved is left alone until it has grown again
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        try:
            earlier, (saved, sizes, unsaved) = sizes, await asyncio.to_thread(_survey, settings)
            tried = {run: size for run, size in tried.items() if sizes.get(run, 0) >= size}
            for run, size in sizes.items():
                least = _UNSAVED_WHEN_QUIET if earlier.get(run) == size else _UNSAVED_WHEN_BUSY
                if min(unsaved[run], size - tried.get(run, 0)) >= least:
                    with saved.lock("loading") as is_ours:  # one worker is enough
                        if is_ours:
                            tried[run] = size
                            await ask(LoadQuery(run))
        except (GatewayError, *JOURNAL_ERRORS) as error:
            log.debug("columns were not saved: %s", error)


def _survey(settings: Settings) -> tuple[SavedColumns, dict[str, int], dict[str, int]]:
    """For the journal's newest runs, how many entries they have, and how many are not saved."""
    with closing(Reader(settings)) as reader:
        saved = SavedColumns(settings.data_dir, reader)
        cursors, sizes, unsaved = saved.tidy(), {}, {}
        for run, lanes in reader.local_lanes(_RUNS_CHECKED).items():
            seen = cursors.get(run, Cursor()).seen
            sizes[run] = sum(lane.last for lane in lanes)
            unsaved[run] = sum(max(0, lane.last - seen.get(lane.token, 0)) for lane in lanes)
    return saved, sizes, unsaved
