"""The questions that a route or a command can ask about the stored runs.

The gateway only passes them on to the reports process. Each one imports the code that answers it
when it is asked, so that the gateway never loads that code, or NumPy with it.
"""

import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
from msgspec.json import encode

from earpiece.errors import BadRequest, Unavailable
from earpiece.records import Record, Score
from earpiece.reports.wording import partial_view

if TYPE_CHECKING:
    from earpiece.reports.cache import CachedRun, RunCache

_RECORD_START = b'{"kind":' + encode(Record.__struct_config__.tag)
_ABLATE = re.compile(rb',"ablate":"([a-z]+)"')
_RUNS_PER_STEP = 200
_LINES_PER_PIECE = 1000  # small pieces keep the gateway's memory low


class Query(ABC):
    """A question about the stored runs. Subclasses are dataclasses that hold its arguments."""

    body: bytes = b""  # the request's body, which is too large to pickle with the arguments

    @abstractmethod
    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        """Yields the reply in pieces. Other queries run between pieces, so yield b"" to pause."""


@dataclass(kw_only=True)
class _FiguresQuery(Query):
    """A question about figures. It may state which way is better in some scores."""

    lower_is_better: Sequence[str] = ()
    higher_is_better: Sequence[str] = ()

    def _load(self, runs: "RunCache", name: str) -> Generator[bytes, None, "CachedRun"]:
        from earpiece.reports.headline import with_directions

        run = yield from runs.require(name)
        return with_directions(run, self.lower_is_better, self.higher_is_better)


@dataclass
class StatsQuery(_FiguresQuery):
    """Summarises a run."""

    run: str
    model: str | None = None
    with_tasks: bool = False
    by_subset: bool = False
    shared: bool = False
    by_step: bool = False
    step: int | None = None

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.summary import reused_summary

        run = yield from self._load(runs, self.run)
        choices = self.model, self.with_tasks, self.by_subset, self.shared, self.by_step
        yield from reused_summary(run, *choices, self.step)


@dataclass
class TableQuery(_FiguresQuery):
    """Ranks a run's models."""

    run: str
    field: str | None = None
    different_audio: bool = False
    format: str = "json"
    step: int | None = None

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.formats import render
        from earpiece.reports.headline import require_field
        from earpiece.reports.perturbations import with_losses
        from earpiece.reports.table import table_and_parts

        run = yield from self._load(runs, self.run)
        models = list(run.samples().by_model.values())
        if self.field:
            require_field(self.field, models, "field")
        choices = self.field, self.different_audio, self.step
        found, parts = yield from table_and_parts(run, models, *choices)
        found = yield from with_losses(found, parts, run, runs)
        yield encode(found) if self.format == "json" else render(found, self.format).encode()


@dataclass
class ErrorsQuery(Query):
    """Splits one model's errors by kind and by cause."""

    run: str
    model: str | None = None
    subset: str | None = None

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.errors import errors

        run = yield from runs.require(self.run)
        yield encode((yield from errors(runs, run, self.model, self.subset)))


@dataclass
class CompareQuery(_FiguresQuery):
    """Compares two models, of one run or of two, on the tasks that both have."""

    run: str
    model: str | None = None
    other_run: str | None = None
    other_model: str | None = None
    field: str | None = None
    subset: str | None = None
    different_audio: bool = False
    step: int | None = None
    other_step: int | None = None

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.comparison import comparison

        if not (self.other_run or self.other_model or self.other_step is not None):
            message = "Give other_model, other_run or other_step: there is nothing to compare with."
            raise BadRequest(message, param="other_model")
        run = other = yield from self._load(runs, self.run)
        if self.other_run and self.other_run != self.run:
            other = yield from runs.require(self.other_run, "other_run")
            other = other.directed(run.stated) if run.stated else other
        sides = run, self.model, other, self.other_model
        steps = self.step, self.other_step
        yield encode(comparison(*sides, self.field, self.subset, self.different_audio, steps))


@dataclass
class ScoresQuery(Query):
    """Yields the body's rows as `ScoreBlock`s. A later row may still refuse them all."""

    run: str | None

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        from earpiece.reports.scores.batch import read_batch

        body, self.body = self.body, b""
        return read_batch(runs, self.run, body)


class ScoreBlock(msgspec.Struct):
    """Some checked rows. They stay compressed until they are stored, at a twentieth of the size."""

    packed: bytes
    per_run: dict[str, int]
    ignored: list[str]  # the columns that were left out so far
    left_out: list[str]  # likewise the rows

    def scores(self) -> list[Score]:
        return msgspec.json.decode(zlib.decompress(self.packed), type=list[Score])


decode_block = msgspec.msgpack.Decoder(ScoreBlock).decode


class RunsQuery(Query):
    """Lists the runs, newest first. A run's first entries say whether it is ablated."""

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        found, listed, ablated = runs.reader.runs(), [], {}
        for number, info in enumerate(found.runs, 1):
            known = runs.ablated.get(info)
            ablated[info] = kinds = (
                _ablations(runs.reader.peek(info.run)) if known is None else known
            )
            listed.append(info._asdict() | ({"ablated": kinds} if kinds else {}))
            if number % _RUNS_PER_STEP == 0:
                yield b""
        runs.ablated = ablated
        warnings = [partial_view(gap) for gap in found.gaps]
        codes = {"gap_codes": [gap.code for gap in found.gaps]} if found.gaps else {}
        yield encode({"runs": listed, "partial": found.partial, "warnings": warnings, **codes})


def _ablations(entries: list[bytes]) -> list[str]:
    return sorted({found[1].decode() for found in map(_ABLATE.search, entries) if found})


@dataclass
class RecordsQuery(Query):
    """Yields a JSON list of the reasons why records may be missing, and then JSON Lines."""

    run: str
    with_scores: bool = False

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        page = runs.reader.read(self.run)
        while page.more and not page.entries:
            page = runs.reader.read(self.run, page.cursor)
        if not page.entries:
            raise runs.not_found(self.run)
        gaps = runs.reader.gaps(self.run) if page.more else page.gaps
        yield json.dumps(gaps).encode()  # in ASCII, for a header
        start = b"" if self.with_scores else _RECORD_START
        while True:
            for at in range(0, len(page.entries), _LINES_PER_PIECE):
                entries = page.entries[at : at + _LINES_PER_PIECE]
                yield b"".join(entry + b"\n" for entry in entries if entry.startswith(start))
            if not page.more:
                return
            page = runs.reader.read(self.run, page.cursor)
            if page.reset or (page.gaps and not gaps):
                raise Unavailable("The run was deleted, or records were lost, while it was read.")


@dataclass
class ForgetQuery(Query):
    """Frees the memory of a run that is about to be deleted. Fails if there is no such run."""

    run: str

    def answer(self, runs: "RunCache") -> Iterator[bytes]:
        runs.forget(self.run)
        known = runs.reader.runs()
        if not known.partial and all(info.run != self.run for info in known.runs):
            raise runs.not_found(self.run)
        yield b""
