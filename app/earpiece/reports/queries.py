"""What the reports process can be asked.

Each query is a generator of the answer's pieces. One step is short, and queries take turns between
steps; an empty piece is only such a pause.
"""

from collections.abc import Iterator

from msgspec.json import encode

from earpiece.errors import Unavailable
from earpiece.records import Record
from earpiece.reports.comparison import comparison
from earpiece.reports.runs import Runs
from earpiece.reports.score_batch import ScoreBatch
from earpiece.reports.summary import summary
from earpiece.settings import Settings
from earpiece.store.reader import Reader

_LARGEST_KEPT_ANSWER = 8 << 20
_RECORD_START = b'{"kind":' + encode(Record.__struct_config__.tag)


class Queries:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._reader = Reader(settings)
        self._runs = Runs(self._reader)

    def close(self) -> None:
        self._reader.close()

    def runs(self) -> Iterator[bytes]:
        found = self._reader.runs()
        runs = [{"run": info.run, "updated": info.updated} for info in found.runs]
        yield encode({"runs": runs, "partial": found.partial})

    def stats(self, name: str, model: str | None, with_tasks: bool) -> Iterator[bytes]:
        run = yield from self._runs.require(name)
        question = (model, with_tasks, run.partial)
        if run.last_answer and run.last_answer[0] == question:
            yield from run.last_answer[1]
            return
        table, entries = run.table, len(run.table)
        pieces, size = [], 0
        for piece in summary(run, model, with_tasks):
            if (size := size + len(piece)) <= _LARGEST_KEPT_ANSWER:
                pieces.append(piece)
            yield piece
        if size <= _LARGEST_KEPT_ANSWER and run.table is table and len(table) == entries:
            run.last_answer = question, pieces

    def compare(
        self,
        name: str,
        model: str | None,
        other_name: str,
        other_model: str | None,
        field: str | None,
    ) -> Iterator[bytes]:
        run = yield from self._runs.require(name)
        other_run = yield from self._runs.require(other_name, "other_run")
        yield encode(comparison(run, model, other_run, other_model, field))

    def records(self, name: str) -> Iterator[bytes]:
        """First whether the view is partial, and then JSON Lines."""
        page = self._reader.read(name)
        while page.more and not page.entries:
            page = self._reader.read(name, page.cursor)
        if not page.entries:
            raise self._runs.not_found(name)
        partial = page.partial
        yield encode(partial)
        while True:
            yield b"".join(e + b"\n" for e in page.entries if e.startswith(_RECORD_START))
            if not page.more:
                return
            page = self._reader.read(name, page.cursor)
            if page.reset or page.partial > partial:
                raise Unavailable("The run was deleted, or Redis was lost, while it was read.")

    def scores(self, name: str | None, body: bytes = b"") -> Iterator[bytes]:
        return ScoreBatch(self._runs, name, self._settings.max_label_length).read(body)

    def forget(self, name: str) -> Iterator[bytes]:
        """Frees a run that is about to be deleted, and fails if there is none."""
        self._runs.forget(name)
        known = self._reader.runs()
        if not known.partial and all(info.run != name for info in known.runs):
            raise self._runs.not_found(name)
        yield b""
