"""The runs that the reports process holds, each brought up to date from its last entry read."""

from collections.abc import Generator, Hashable
from dataclasses import dataclass, field

from earpiece.errors import NotFound
from earpiece.reports.table import Table
from earpiece.reports.warnings import PARTIAL
from earpiece.store.reader import Cursor, Reader

# What is kept of other runs beside the one in use.
_KEPT_RUNS = 32
_KEPT_BYTES = 128 << 20
_NAMES_SHOWN = 10


@dataclass
class Run:
    name: str
    table: Table = field(default_factory=Table)
    cursor: Cursor | None = None
    partial: bool = False
    last_answer: tuple[Hashable, list[bytes]] | None = None  # until the table changes

    @property
    def size_bytes(self) -> int:
        answer = self.last_answer[1] if self.last_answer else []
        return self.table.size_bytes + sum(map(len, answer))


class Runs:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._held: dict[str, Run] = {}  # the least recently used comes first

    def load(self, name: str) -> Generator[bytes, None, Run]:
        """Yields nothing but a pause after each page, in which other queries get their turn."""
        run = self._held[name] = self._held.pop(name, Run(name))
        while True:
            page = self.reader.read(name, run.cursor)
            run.cursor, run.partial = page.cursor, page.partial
            if page.reset:
                run.table = Table()
            if page.reset or page.entries:
                run.last_answer = None
                run.table.add(page.entries)
                self._make_room(run)
            if not page.more:
                break
            yield b""
        if not len(run.table):
            self.forget(name)
        return run

    def require(self, name: str, param: str = "run") -> Generator[bytes, None, Run]:
        run = yield from self.load(name)
        if not len(run.table):
            raise self.not_found(name, param)
        return run

    def forget(self, name: str) -> None:
        self._held.pop(name, None)

    def not_found(self, name: str, param: str = "run") -> NotFound:
        known = self.reader.runs()
        newest = ", ".join(repr(info.run) for info in known.runs[:_NAMES_SHOWN])
        hint = f"The newest runs are {newest}." if newest else "There are no runs yet."
        caution = f" This is a {PARTIAL}." if known.partial else ""
        message = f"There is no run called {name!r}. {hint}{caution}"
        return NotFound(message, param=param, code="run_not_found")

    def _make_room(self, in_use: Run) -> None:
        others = [run for run in reversed(self._held.values()) if run is not in_use]
        kept = 0
        for count, run in enumerate(others, 1):
            kept += run.size_bytes
            if count > _KEPT_RUNS or kept > _KEPT_BYTES:
                self.forget(run.name)
