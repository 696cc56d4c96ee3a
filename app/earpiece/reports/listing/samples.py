"""The queries behind /samples and /samples/{request_id}."""

from bisect import bisect_left
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.json import encode
from rapidfuzz.distance import Levenshtein

from earpiece.errors import NotFound
from earpiece.records import as_choice, request_id_prefix
from earpiece.reports.cache import CachedRun, Query, RunCache
from earpiece.reports.columns.arrays import NameIndex, digests
from earpiece.reports.columns.entries import NO_CHOICE, NO_ROW
from earpiece.reports.columns.measures import suited_rate
from earpiece.reports.listing.filters import SampleFilter
from earpiece.reports.listing.records import PackedRecords
from earpiece.reports.listing.rows import ListRows
from earpiece.scoring.error_rates import compared
from earpiece.scoring.writing import writing_of
from earpiece.stats.arrays import Floats, Ints, Mask


class NameOrders:
    """A run's tasks, models and subsets in alphabetical order.

    Sorting a million names takes over a second, so the order is kept, and new names are inserted.
    """

    def __init__(self) -> None:
        self._orders: dict[NameIndex, Ints] = {}

    @property
    def size_bytes(self) -> int:
        return sum(order.nbytes for order in self._orders.values())

    def places(self, names: NameIndex, numbers: Ints) -> Floats:
        """Each number's place in the alphabet, and NaN for no name."""
        order = self._orders.get(names, np.empty(0, np.int32))
        if 20 * (len(names) - len(order)) > len(order):
            order = order[:0]  # sorting afresh is quicker than inserting so many
        added = sorted(range(len(order), len(names)), key=names.__getitem__)
        at = [bisect_left(order, names[n], key=names.__getitem__) for n in added if len(order)]
        order = self._orders[names] = np.insert(order, at or 0, added)
        places = np.full(len(names) + 1, np.nan)
        places[order] = np.arange(len(order))
        return places.take(numbers)


def page_of(rows: ListRows, chosen: Mask, sort: str, offset: int, limit: int) -> Ints:
    """Rows with no value come last in either direction, and equal ones stay in order of time."""
    field, falling = sort.removeprefix("-"), sort.startswith("-")
    order = rows.in_time_order()
    order = order[chosen.take(order)]
    if field == "time":
        return (order[::-1] if falling else order)[offset : offset + limit]
    keys = _keys(rows, field).take(order) * (-1 if falling else 1)
    keys[np.isnan(keys)] = np.inf
    if (end := min(offset + limit, len(keys))) <= offset:
        return order[:0]
    first, last = np.partition(keys, [offset, end - 1])[[offset, end - 1]]
    near = np.flatnonzero((keys >= first) & (keys <= last))
    skipped = int(np.count_nonzero(keys < first))
    return order[near[np.argsort(keys[near], kind="stable")][offset - skipped : end - skipped]]


def _keys(rows: ListRows, field: str) -> Floats:
    columns = rows.run.columns
    labels = {"task": columns.tasks, "model": columns.models, "subset": columns.subsets}
    if field in labels:
        return rows.run.attached(NameOrders).places(labels[field], getattr(rows, field))
    return rows.values("status" if field == "outcome" else field, "sort")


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


# The word diff between a sample's reference and its reply.

_LONG_CHARACTERS = 20_000


@dataclass
class DiffQuery(Query):
    """Aligns the words that an error rate counts, so the diff shows the very errors in its figure.

    It reads no run. It is a query because a long reference takes too long for the event loop.
    """

    field: str
    reference: str
    reply: str
    language: str | None

    @property
    def is_long(self) -> bool:
        """Then it can take seconds, in one step, and must not share a process with the reports."""
        return len(self.reference) + len(self.reply) > _LONG_CHARACTERS

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        expected, heard, excess = compared(self.field, self.reference, self.reply, self.language)
        gap = "" if self.field == "cer" else " "
        edits = Levenshtein.editops(expected, heard, score_hint=64)
        pieces = []
        for _, alike in groupby(edits.as_opcodes(), lambda op: op.tag == "equal"):
            first, last = (ops := list(alike))[0], ops[-1]
            sides = (
                expected[first.src_start : last.src_end],
                heard[first.dest_start : last.dest_end],
            )
            pieces.append([gap.join(words) for words in sides])
        if excess:
            pieces.append(["", gap.join(excess)])
        counts = {"errors": len(edits) + len(excess), "words": len(expected)}
        yield encode({"field": self.field, **counts, "pieces": pieces})


def word_diff(reference: str, reply: str, language: str | None) -> DiffQuery:
    """The diff by the rate that suits this sample."""
    field = suited_rate(language, writing_of(reference))
    return DiffQuery(field, reference, reply, language)
