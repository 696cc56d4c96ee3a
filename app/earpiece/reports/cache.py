"""Keeps recently used runs in memory and large ones on disk, and reads only their new entries."""

import time
from collections.abc import Generator, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from earpiece.capture.archive import Archive
from earpiece.capture.reader import CaptureReader
from earpiece.errors import BadRequest, NotFound, Unavailable, did_you_mean
from earpiece.reports.columns.arrays import dump_table, label_key, load_table
from earpiece.reports.columns.builder import RunSamples, build_samples
from earpiece.reports.columns.fields import Directions
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.samples import Samples
from earpiece.reports.columns.saved import SavedColumns
from earpiece.reports.wording import partial_view
from earpiece.settings import Settings
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.gaps.causes import Gap
from earpiece.store.journal import Span, storable
from earpiece.store.reader import Cursor, Reader, RunInfo
from earpiece.store.store import delete_run, open_redis

# Limits on the runs that are kept beside the one in use.
_KEPT_RUNS = 32
_KEPT_BYTES = 128 << 20
_NAMES_SHOWN = 10
_ERASE_SECONDS = 120
# Columns are saved again when both this many of their rows and this share of them are new.
_UNSAVED_ROWS = 5000
_UNSAVED_SHARE = 1 / 40

T = TypeVar("T")


@dataclass
class CachedRun:
    """One run's columns, and the place in the store up to which they have been read."""

    name: str
    columns: RunColumns = field(default_factory=RunColumns)
    cursor: Cursor | None = None
    saved_rows: int = 0
    gaps: tuple[Gap, ...] = ()  # each reason why it may lack records
    stated: Directions = field(default_factory=dict)  # only in a copy that `directed` made
    last_answer: tuple[Hashable, list[bytes]] | None = None  # kept until the columns change
    _samples: RunSamples | None = None  # likewise
    _attached: dict[type, Any] = field(default_factory=dict)

    @property
    def size_bytes(self) -> int:
        answer = self.last_answer[1] if self.last_answer else []
        samples = self._samples.by_model.values() if self._samples else []
        derived = sum(len(one) * (96 + 16 * len(one.scores)) for one in samples)
        attached: int = sum(state.size_bytes for state in self._attached.values())
        return self.columns.size_bytes + sum(map(len, answer)) + derived + attached

    def add(self, entries: list[bytes], spans: Sequence[Span] = (), *, reset: bool = False) -> None:
        if reset:
            self.columns, self._attached, self.saved_rows = RunColumns(), {}, 0
        if reset or entries:
            self.last_answer = self._samples = None
        self.columns.add(entries, spans)

    def samples(self) -> RunSamples:
        self._samples = self._samples or build_samples(self.columns)
        return self._samples

    def directed(self, stated: Directions) -> "CachedRun":
        """A copy for one query, whose refusals count as wrong in the stated directions."""
        return replace(self, stated=stated, _samples=build_samples(self.columns, stated))

    def attached(self, kind: type[T]) -> T:
        """A query's own state for this run, made on first use. It needs a `size_bytes`."""
        if kind not in self._attached:
            self._attached[kind] = kind()
        state: T = self._attached[kind]
        return state

    def model(self, name: str, param: str = "model") -> Samples:
        entries = self.entries(name, param)
        if named := [one for one in entries if label_key(one.model) == label_key(name)]:
            return named[0]
        names = ", ".join(repr(one.model) for one in entries)
        raise BadRequest(f"{name!r} ran under several settings. Give one of {names}.", param=param)

    def entries(self, name: str, param: str = "model") -> list[Samples]:
        """The entry of that name, or those of that model: one for each of its settings."""
        known, key = self.samples().by_model, label_key(name)
        found = [
            one for one in known.values() if key in map(label_key, (one.model, one.base_model))
        ]
        if not found:
            message = f"The run {self.name!r} has no model {name!r}.{did_you_mean(name, known)}"
            raise NotFound(message, param=param, code="model_not_found")
        return found


class RunCache:
    """The runs in memory. It is all that a query needs to reach the store."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.reader = settings, Reader(settings)
        self._saved = SavedColumns(settings.data_dir, self.reader)
        self.captures = CaptureReader(settings)
        self.results: dict[RunInfo, dict[str, Any]] = {}  # what /runs/results last found out
        self.ablated: dict[RunInfo, list[str]] = {}  # what /runs last found out
        self._held: dict[str, CachedRun] = {}  # the least recently used comes first

    def close(self) -> None:
        self.reader.close()

    def load(self, name: str) -> Generator[bytes, None, CachedRun]:
        """Brings a run up to date. It pauses after each page, so that other queries can run."""
        run = self._held.pop(name) if name in self._held else self._restored(name)
        self._held[name] = run
        while True:
            page = self.reader.read(name, run.cursor)
            run.cursor, run.gaps = page.cursor, page.gaps
            if page.reset:
                self._saved.remove(name)
            run.add(page.entries, page.spans, reset=page.reset)
            if page.entries:
                self._make_room(run)
            if not page.more:
                break
            yield b""
        rows = len(run.columns)
        if not rows:
            self.unload(name)
        elif rows - run.saved_rows >= max(_UNSAVED_ROWS, rows * _UNSAVED_SHARE):
            run.columns.prepare()
            if self._saved.save(name, page.cursor, page.gaps, dump_table(run.columns)):
                run.saved_rows = rows
        return run

    def _restored(self, name: str) -> CachedRun:
        if not (saved := self._saved.load(name, partial(load_table, RunColumns))):
            return CachedRun(name)
        columns, cursor = saved
        self._make_room(run := CachedRun(name, columns, cursor, saved_rows=len(columns)))
        return run

    def require(self, name: str, param: str = "run") -> Generator[bytes, None, CachedRun]:
        run = yield from self.load(name)
        if not len(run.columns):
            raise self.not_found(name, param)
        return run

    def unload(self, name: str) -> None:
        self._held.pop(name, None)

    def forget(self, name: str) -> None:
        """Drops the run's columns from the disk too."""
        self.unload(name)
        self._saved.remove(name)

    def delete(self, name: str) -> None:
        """Removes the run's records, scores, saved columns and content. It needs no gateway."""
        known = self.reader.runs()
        if not known.partial and all(info.run != name for info in known.runs):
            raise self.not_found(name)
        with ExitStack() as stack:
            if redis := open_redis(self.settings):
                stack.callback(redis.close)
            delete_run(self.settings.data_dir, redis, name, _ERASE_SECONDS)
        self.forget(name)
        try:
            if (archive := Archive(self.settings)).exists():
                archive.delete([(storable(name), time.time())])
        except JOURNAL_ERRORS as error:
            message = f"The records are deleted, but their content cannot be: {error}."
            raise Unavailable(f"{message} The next gateway on this folder removes it.") from None

    def not_found(self, name: str, param: str = "run") -> NotFound:
        known = self.reader.runs()
        newest = ", ".join(repr(info.run) for info in known.runs[:_NAMES_SHOWN])
        hint = f"The newest runs are {newest}." if newest else "There are no runs yet."
        gaps = dict.fromkeys([*self.reader.gaps(name), *known.gaps])
        warning = "".join(f" This is a {partial_view(gap)}." for gap in gaps)
        message = f"There is no run called {name!r}. {hint}{warning}"
        return NotFound(message, param=param, code="run_not_found")

    def _make_room(self, in_use: CachedRun) -> None:
        others = [run for run in reversed(self._held.values()) if run is not in_use]
        kept = 0
        for count, run in enumerate(others, 1):
            kept += run.size_bytes
            if count > _KEPT_RUNS or kept > _KEPT_BYTES:
                self.unload(run.name)
