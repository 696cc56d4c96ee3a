"""A page of a run's samples, or one of them. Their whole records are fetched from the store."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec.json import decode, encode

from earpiece.errors import NotFound, Unavailable
from earpiece.records import as_choice, request_id_prefix
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.arrays import NameIndex, digests
from earpiece.reports.columns.entries import NO_CHOICE, NO_ROW
from earpiece.reports.listing.filters import matching
from earpiece.reports.listing.queries import FailuresQuery, FoundSample, SamplesQuery
from earpiece.reports.listing.rows import ListRows
from earpiece.reports.listing.texts import Messages, Search, add_texts
from earpiece.stats.arrays import Floats, Ints, Mask
from earpiece.store.gaps.causes import REDIS_DOWN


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


class _RecordsGone(Unavailable):
    """The store cannot give a record that the columns have."""


def list_samples(query: SamplesQuery, runs: RunCache) -> Iterator[bytes]:
    """The texts are read first, since the run may grow during any pause."""
    wanted = query.filter

    def answer() -> Iterator[bytes]:
        search, messages = Search(wanted.q), Messages()
        yield from search.read(runs, query.run)
        if wanted.failure:
            yield from messages.read(runs, query.run)
        rows = ListRows(run := (yield from runs.require(query.run)))
        chosen = matching(wanted, rows) & search.found(rows)
        if wanted.failure:
            groups = (
                own for kind, own in messages.groups(rows).items() if kind.id in wanted.failure
            )
            chosen &= np.isin(np.arange(len(rows)), list(chain(*groups)))
        samples = _describe(
            rows, runs, page_of(rows, chosen, query.sort, query.offset, query.limit)
        )
        add_texts(runs, samples, [rows.note(entry) for entry in samples])
        found = {"total": int(chosen.sum()), "samples": samples, "partial": bool(run.gaps)}
        yield encode(found | (_neighbours(rows, runs, chosen, query) if query.around else {}))

    return _retried(answer)


def _neighbours(
    rows: ListRows, runs: RunCache, chosen: Mask, query: SamplesQuery
) -> dict[str, Any]:
    order = page_of(rows, chosen, query.sort, 0, len(rows))
    found: dict[str, Any] = dict.fromkeys(("position", "previous", "next"))
    for position in np.flatnonzero(order == rows.row_of(query.around)).tolist():
        found["position"] = position
        for name, at in (("previous", position - 1), ("next", position + 1)):
            if 0 <= at < len(order):
                found[name] = _describe(rows, runs, order[[at]])[0]["id"]
    return found


def list_failures(query: FailuresQuery, runs: RunCache) -> Iterator[bytes]:
    def answer() -> Iterator[bytes]:
        messages = Messages()
        yield from messages.read(runs, query.run)
        rows = ListRows(run := (yield from runs.require(query.run)))
        groups = messages.groups(rows, rows.of_model(query.model) if query.model else None)
        kinds = sorted(groups, key=lambda kind: -len(groups[kind]))
        kinds = kinds[query.offset : query.offset + query.limit]
        examples = _describe(rows, runs, np.array([groups[kind][0] for kind in kinds], np.intp))
        names, failures = list(run.samples().by_model), []
        for kind, example in zip(kinds, examples, strict=True):
            models = Counter(rows.entry[groups[kind]].tolist())
            failures.append(
                {key: value for key, value in kind._asdict().items() if value}
                | {
                    "samples": models.total(),
                    "models": {names[number]: count for number, count in models.most_common()},
                    "example": example["id"],
                    "filter": {"failure": kind.id}
                    | ({"model": query.model} if query.model else {}),
                }
            )
        counts = {"samples": sum(map(len, groups.values())), "total": len(groups)}
        yield encode({**counts, "failures": failures, "partial": bool(run.gaps)})

    return _retried(answer)


def find_sample(id_: str, runs: RunCache) -> Iterator[bytes]:
    """The start of a sample's id leads to its run."""

    def answer() -> Iterator[bytes]:
        known = runs.reader.runs()
        for name, _ in known.runs:
            if id_.startswith(request_id_prefix(name)):
                rows = ListRows((yield from runs.load(name)))
                if (row := rows.row_of(id_)) != NO_ROW:
                    yield encode(_with_origin(rows, runs, row))
                    return
        hint = "Some records cannot be read now." if known.partial else "Was its run deleted?"
        message = f"There is no request with the id {id_!r}. {hint}"
        raise NotFound(message, param="request_id", code="sample_not_found")

    return _retried(answer)


def _with_origin(rows: ListRows, runs: RunCache, row: int) -> FoundSample:
    (entry,), columns = _describe(rows, runs, np.array([row])), rows.run.columns
    is_local = True
    if (request := rows.request[row]) != NO_ROW:
        (address,) = columns.addresses.unpack(columns.requests.address.values[[request]])
        is_local = runs.reader.has_written(rows.run.name, address.lane)
    return FoundSample(entry, rows.note(entry), is_local, is_planned=len(columns.plan) > 0)


def _retried(answer: Callable[[], Iterator[bytes]]) -> Iterator[bytes]:
    """The second try reads the run afresh, and so lists what the store has now."""
    try:
        yield from answer()
    except _RecordsGone:
        yield from answer()


def _records(run: CachedRun, runs: RunCache, requests: Ints) -> list[dict[str, Any]]:
    columns = run.columns.requests
    addresses = run.columns.addresses.unpack(columns.address.values[requests])
    records = [decode(line or b"{}") for line in runs.reader.fetch(run.name, addresses)]
    found = digests([record.get("request_id", "") for record in records])
    if (found != columns.request_id.values[requests]).any():
        if REDIS_DOWN in run.gaps:  # the saved columns may well hold when it is back
            runs.unload(run.name)
        else:
            runs.forget(run.name)
        raise _RecordsGone("The run was deleted, or Redis was lost, while it was read.")
    return records


def _describe(rows: ListRows, runs: RunCache, page: Ints) -> list[dict[str, Any]]:
    columns, requests = rows.run.columns.requests, rows.request[page]
    stored = iter(_records(rows.run, runs, requests[requests != NO_ROW]))
    turns, entries = rows.turns(requests), []
    for row, request, scores in zip(page, requests.tolist(), rows.scores(page), strict=True):
        entry: dict[str, Any] = {"run": rows.run.name}
        if request != NO_ROW:
            cause = columns.profiles[columns.profile.values[request]].cause
            added = {"cause": cause, "turn": turns.get(request)}
            entry = next(stored) | {key: value for key, value in added.items() if value}
            if (choice := int(columns.choice.values[request])) != NO_CHOICE:
                entry = as_choice(entry, choice)
        entry |= {**rows.labels(row), "counted": bool(rows.counted[row]), "scores": scores}
        entries.append({"id": rows.id_of(row, entry.get("request_id")), **entry})
    return entries
