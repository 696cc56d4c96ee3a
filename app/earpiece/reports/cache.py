"""Keeps recently used runs in memory, and reads only their new entries from the store."""

from collections.abc import Generator, Hashable
from dataclasses import dataclass, field

from earpiece.errors import NotFound
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.warnings import PARTIAL
from earpiece.settings import Settings
from earpiece.store.reader import Cursor, Reader

# Limits on the runs that are kept beside the one in use.
_KEPT_RUNS = 32
_KEPT_BYTES = 128 << 20
_NAMES_SHOWN = 10


@dataclass
class CachedRun:
    """One run's columns, and the place in the store up to which they have been read."""

    name: str
    columns: RunColumns = field(default_factory=RunColumns)
    cursor: Cursor | None = None
    partial: bool = False
    last_answer: tuple[Hashable, list[bytes]] | None = None  # kept until the columns change

    @property
    def size_bytes(self) -> int:
        answer = self.last_answer[1] if self.last_answer else []
        return self.columns.size_bytes + sum(map(len, answer))


class RunCache:
    """The runs in memory. It is all that a query needs to reach the store."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.reader = settings, Reader(settings)
        self._held: dict[str, CachedRun] = {}  # the least recently used comes first

    def close(self) -> None:
        self.reader.close()

    def load(self, name: str) -> Generator[bytes, None, CachedRun]:
        """Brings a run up to date. It pauses after each page, so that other queries can run."""
        run = self._held[name] = self._held.pop(name, CachedRun(name))
        while True:
            page = self.reader.read(name, run.cursor)
            run.cursor, run.partial = page.cursor, page.partial
            if page.reset:
                run.columns = RunColumns()
            if page.reset or page.entries:
                run.last_answer = None
                run.columns.add(page.entries)
                self._make_room(run)
            if not page.more:
                break
            yield b""
        if not len(run.columns):
            self.forget(name)
        return run

    def require(self, name: str, param: str = "run") -> Generator[bytes, None, CachedRun]:
        run = yield from self.load(name)
        if not len(run.columns):
            raise self.not_found(name, param)
        return run

    def forget(self, name: str) -> None:
        self._held.pop(name, None)

    def not_found(self, name: str, param: str = "run") -> NotFound:
        known = self.reader.runs()
        newest = ", ".join(repr(info.run) for info in known.runs[:_NAMES_SHOWN])
        hint = f"The newest runs are {newest}." if newest else "There are no runs yet."
        warning = f" This is a {PARTIAL}." if known.partial else ""
        message = f"There is no run called {name!r}. {hint}{warning}"
        return NotFound(message, param=param, code="run_not_found")

    def _make_room(self, in_use: CachedRun) -> None:
        others = [run for run in reversed(self._held.values()) if run is not in_use]
        kept = 0
        for count, run in enumerate(others, 1):
            kept += run.size_bytes
            if count > _KEPT_RUNS or kept > _KEPT_BYTES:
                self.forget(run.name)
