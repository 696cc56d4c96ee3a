"""The queries behind /runs and /records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.json import encode

from earpiece.errors import Unavailable
from earpiece.records import Record
from earpiece.reports.cache import RunCache
from earpiece.reports.query import Query
from earpiece.reports.wording import partial_view

_RECORD_START = b'{"kind":' + encode(Record.__struct_config__.tag)
_ABLATE = re.compile(rb',"ablate":"([a-z]+)"')


class RunsQuery(Query):
    """Lists the runs, newest first."""

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        found, listed, ablated = runs.reader.runs(), [], {}
        for run, updated in found.runs:
            if (known := runs.ablated.get(run)) is None or known[0] != updated:
                known = updated, _ablations(runs.reader.peek(run))
                yield b""
            ablated[run] = known
            listed.append(
                {"run": run, "updated": updated} | ({"ablated": known[1]} if known[1] else {})
            )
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
            yield b"".join(entry + b"\n" for entry in page.entries if entry.startswith(start))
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
