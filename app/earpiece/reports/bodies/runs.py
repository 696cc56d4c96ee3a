"""The queries behind /runs and /records."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.json import encode

from earpiece.errors import Unavailable
from earpiece.records import Record
from earpiece.reports.cache import RunCache
from earpiece.reports.query import Query

_RECORD_START = b'{"kind":' + encode(Record.__struct_config__.tag)


class RunsQuery(Query):
    """Lists the runs, newest first."""

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        found = runs.reader.runs()
        yield encode({"runs": [info._asdict() for info in found.runs], "partial": found.partial})


@dataclass
class RecordsQuery(Query):
    """Yields whether the view is partial, and then the run's records as JSON Lines."""

    run: str

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        page = runs.reader.read(self.run)
        while page.more and not page.entries:
            page = runs.reader.read(self.run, page.cursor)
        if not page.entries:
            raise runs.not_found(self.run)
        partial = page.partial
        yield encode(partial)
        while True:
            yield b"".join(e + b"\n" for e in page.entries if e.startswith(_RECORD_START))
            if not page.more:
                return
            page = runs.reader.read(self.run, page.cursor)
            if page.reset or page.partial > partial:
                raise Unavailable("The run was deleted, or Redis was lost, while it was read.")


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
