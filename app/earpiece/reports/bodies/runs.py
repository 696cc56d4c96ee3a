"""The queries behind /runs and /records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.json import encode

from earpiece.errors import Unavailable
from earpiece.records import Record
from earpiece.reports.cache import Query, RunCache
from earpiece.reports.wording import partial_view

_RECORD_START = b'{"kind":' + encode(Record.__struct_config__.tag)
_ABLATE = re.compile(rb',"ablate":"([a-z]+)"')
_RUNS_PER_STEP = 200
_LINES_PER_PIECE = 1000  # small pieces keep the gateway's memory low


class RunsQuery(Query):
    """Lists the runs, newest first. A run's first entries say whether it is ablated."""

    def answer(self, runs: RunCache) -> Iterator[bytes]:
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
        yield encode({"runs": listed, "partial": found.partial, "warnings": warnings})


def _ablations(entries: list[bytes]) -> list[str]:
    return sorted({found[1].decode() for found in map(_ABLATE.search, entries) if found})


@dataclass
class RecordsQuery(Query):
    """Yields a JSON list of the reasons why records may be missing, and then JSON Lines."""

    run: str
    with_scores: bool = False

    def answer(self, runs: RunCache) -> Iterator[bytes]:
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

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        runs.forget(self.run)
        known = runs.reader.runs()
        if not known.partial and all(info.run != self.run for info in known.runs):
            raise runs.not_found(self.run)
        yield b""
