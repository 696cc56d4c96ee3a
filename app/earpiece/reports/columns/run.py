"""Everything stored for one run, as columns."""

from collections.abc import Sequence

import msgspec
import numpy as np

from earpiece.reports.columns.arrays import Column, NameIndex, Table, column, names
from earpiece.reports.columns.entries import (
    PlanColumns,
    RunLabels,
    StoredPlan,
    StoredRecord,
    StoredScore,
    decode_entries,
)
from earpiece.reports.columns.requests import RequestColumns
from earpiece.reports.columns.scores import ScoreColumns
from earpiece.stats.arrays import Ints, starts
from earpiece.store.journal import Span
from earpiece.store.reader import Address


class Addresses(Table):
    """Packs where each entry is stored into one number: its lane's, shifted, plus its own."""

    lanes: NameIndex = names()
    # For each batch in Redis, the address of its last entry, and the two halves of its id.
    batch_ends: Column = column(np.int64)
    batch_times: Column = column(np.int64)
    batch_serials: Column = column(np.int32)

    def add(self, spans: Sequence[Span]) -> Ints:
        """The addresses of the spans' entries."""
        lanes, last, sizes, batches = zip(*spans, strict=True)
        ends, size = self.lanes.add(lanes).astype(np.int64) << 32 | last, np.array(sizes)
        if ids := [batch.split("-") for batch in batches if batch]:
            times, serials = np.array(ids, np.int64).T
            self.batch_ends.extend(ends[list(map(bool, batches))])
            self.batch_times.extend(times)
            self.batch_serials.extend(serials)
        found: Ints = (ends + 1 - size - starts(size)).repeat(size) + np.arange(size.sum())
        return found

    def unpack(self, addresses: Ints) -> list[Address]:
        order, found = np.argsort(ends := self.batch_ends.values), []
        places = ends.searchsorted(addresses, sorter=order)
        for address, place in zip(addresses.tolist(), places.tolist(), strict=True):
            (lane, number), batch = divmod(address, 1 << 32), ""
            if place < len(order) and ends[at := order[place]] >> 32 == lane:
                batch = f"{self.batch_times.values[at]}-{self.batch_serials.values[at]}"
            found.append(Address(self.lanes[lane], number, batch))
        return found


class RunColumns(RunLabels):
    """One run's requests, scores and plan, and the names that they use."""

    requests: RequestColumns = msgspec.field(default_factory=RequestColumns)
    scores: ScoreColumns = msgspec.field(default_factory=ScoreColumns)
    plan: PlanColumns = msgspec.field(default_factory=PlanColumns)
    addresses: Addresses = msgspec.field(default_factory=Addresses)
    unreadable: int = 0

    def __len__(self) -> int:
        return len(self.requests) + len(self.scores) + len(self.plan) + self.unreadable

    @property
    def size_bytes(self) -> int:
        """An upper estimate."""
        cells = sum(len(form) * len(form[0].values) for form in self.scores.by_form.values())
        indexes = (self.models, self.tasks, self.subsets, self.groups, self.requests.samplings)
        rows = 246 * len(self.requests) + 50 * (len(self.scores) + len(self.plan)) + 6 * cells
        return rows + 1000 * len(self.requests.profiles) + sum(one.size_bytes for one in indexes)

    def model_numbers(self) -> dict[str, int]:
        """In the order of their names."""
        return dict(sorted((self.models[number], number) for number in range(len(self.models))))

    def add(self, encoded: list[bytes], spans: Sequence[Span] = ()) -> None:
        """Without `spans`, the whole records cannot be fetched later."""
        entries = decode_entries(encoded)
        addresses = self.addresses.add(spans) if spans else np.zeros(len(entries), np.int64)
        is_record = [type(entry) is StoredRecord for entry in entries]
        if records := [entry for entry in entries if type(entry) is StoredRecord]:
            self.requests.add(records, addresses[is_record], self)
        if len(records) < len(entries):
            self.unreadable += sum(entry is None for entry in entries)
            if scores := [entry for entry in entries if type(entry) is StoredScore]:
                self.scores.add(scores, self)
            if plan := [entry for entry in entries if type(entry) is StoredPlan]:
                self.plan.add(plan, self)

    def prepare(self) -> None:
        """Does the sorting and linking that every report needs, so that it is saved too."""
        self.scores.link(self.requests)
        for kind in (self.requests, self.scores, self.plan):
            kind.in_time_order()
