"""The queries behind /samples and /samples/{request_id}."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import NotFound
from earpiece.records import as_choice, request_id_prefix
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.arrays import digests
from earpiece.reports.columns.entries import NO_CHOICE, NO_ROW
from earpiece.reports.listing.filters import SampleFilter
from earpiece.reports.listing.order import page_of
from earpiece.reports.listing.records import PackedRecords
from earpiece.reports.listing.rows import ListRows
from earpiece.reports.query import Query
from earpiece.stats.arrays import Ints


@dataclass
class SamplesQuery(Query):
    """One page of a run's samples."""

    run: str
    filter: SampleFilter
    sort: str = "time"
    offset: int = 0
    limit: int = 50

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        rows, records = yield from _rows_and_records(runs, run)
        chosen = self.filter.mask(rows)
        page = page_of(rows, chosen, self.sort, self.offset, self.limit)
        samples = _describe(rows, records, page)
        yield encode({"total": int(chosen.sum()), "samples": samples, "partial": bool(run.gaps)})


@dataclass
class SampleQuery(Query):
    """One request's entry in the list. The start of its id leads to its run."""

    request_id: str

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        known, wanted = runs.reader.runs(), digests([self.request_id])[0]
        for name, _ in known.runs:
            if self.request_id.startswith(request_id_prefix(name)):
                run = yield from runs.load(name)
                rows, records = yield from _rows_and_records(runs, run)
                if len(found := np.flatnonzero(run.columns.requests.request_id.values == wanted)):
                    yield encode(_describe(rows, records, found[:1])[0])
                    return
        hint = "Some records cannot be read now." if known.partial else "Was its run deleted?"
        message = f"There is no request with the id {self.request_id!r}. {hint}"
        raise NotFound(message, param="request_id", code="sample_not_found")


def _rows_and_records(
    runs: RunCache, run: CachedRun
) -> Generator[bytes, None, tuple[ListRows, PackedRecords]]:
    """The records are read last, so that they hold every request that the rows have."""
    records = run.attached(PackedRecords)
    yield from records.catch_up(runs.reader, run.name)
    return ListRows(run), records


def _describe(rows: ListRows, records: PackedRecords, page: Ints) -> list[dict[str, Any]]:
    columns, requests = rows.run.columns.requests, rows.request[page]
    stored = iter(records.read(columns.request_id.values[requests[requests != NO_ROW]]))
    turns, entries = rows.turns(requests), []
    for row, request, scores in zip(page, requests.tolist(), rows.scores(page), strict=True):
        entry: dict[str, Any] = {"run": rows.run.name}
        if request != NO_ROW:
            cause = columns.profiles[columns.profile.values[request]].cause
            added = {"cause": cause, "turn": turns.get(request)}
            entry = next(stored) | {key: value for key, value in added.items() if value}
            if (choice := int(columns.choice.values[request])) != NO_CHOICE:
                entry = as_choice(entry, choice)
        entries.append(
            {**entry, **rows.labels(row), "counted": bool(rows.counted[row]), "scores": scores}
        )
    return entries
