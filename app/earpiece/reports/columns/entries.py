"""The columns that all stored entries share, and those of a plan."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from earpiece.reports.columns.arrays import (
    NO_NAME,
    Column,
    NameIndex,
    digests,
    short_digests,
    whole_numbers,
)
from earpiece.reports.columns.stored import StoredEntry, StoredPlan
from earpiece.stats.arrays import Ints
from earpiece.stats.repeats import NO_REPEAT

NO_ROW = -1
NO_CHOICE = -1


class RunLabels:
    """The names that one run uses. Its columns hold their numbers."""

    def __init__(self) -> None:
        self.models, self.tasks = NameIndex(), NameIndex()
        self.subsets, self.groups = NameIndex(), NameIndex()


class EntryColumns:
    """One row per stored entry, in the order in which they were read."""

    def __init__(self, labels: RunLabels) -> None:
        self._labels = labels
        self.time = Column(np.float64)
        self.request_id = Column(np.uint64)  # its digest
        self.model = Column(np.int16, NO_NAME)
        self.task = Column(np.int32, NO_NAME)
        self.subset = Column(np.int16, NO_NAME)
        self.group = Column(np.int16, NO_NAME)
        self.repeat = Column(np.int16, NO_REPEAT)
        self._order: Ints = np.empty(0, np.int32)

    def __len__(self) -> int:
        return len(self.time.values)

    def in_time_order(self) -> Ints:
        """Row numbers. Ids break ties, so the order does not depend on the store."""
        if (known := len(self._order)) < len(self):
            time = self.time.values
            settled = bisect_left(self._order, time[known:].min(), key=time.__getitem__)
            rows = np.append(self._order[settled:], np.arange(known, len(self), dtype=np.int32))
            rows = rows[np.lexsort((self.request_id.values[rows], time[rows]))]
            self._order = np.append(self._order[:settled], rows)
        return self._order

    def _extend(self, entries: Sequence[StoredEntry]) -> None:
        self.time.extend(np.array([entry.time for entry in entries]))
        self.request_id.extend(digests([entry.request_id for entry in entries]))
        self.task.extend(self._labels.tasks.add([entry.task for entry in entries]))
        self.subset.extend(self._labels.subsets.add([entry.subset for entry in entries]))
        self.group.extend(self._labels.groups.add([entry.group for entry in entries]))
        self.repeat.extend(whole_numbers([entry.repeat for entry in entries]))


class PlanColumns(EntryColumns):
    """One row per posted row of a plan."""

    def __init__(self, labels: RunLabels) -> None:
        super().__init__(labels)
        self.failed, self.refused = Column(np.bool_), Column(np.bool_)
        self.replaces = Column(np.bool_)
        self.cause, self.causes = Column(np.int16, NO_NAME), NameIndex()
        self.reference_digest = Column(np.uint32)

    def add(self, rows: list[StoredPlan]) -> None:
        self._extend(rows)
        self.model.extend(self._labels.models.add([row.model for row in rows]))
        self.failed.extend(np.array([row.fate == "failed" for row in rows]))
        self.refused.extend(np.array([row.fate == "refused" for row in rows]))
        self.replaces.extend(np.array([row.replaces for row in rows]))
        causes = [None if row.fate == "unsent" else row.cause or row.fate for row in rows]
        self.cause.extend(self.causes.add(causes))
        self.reference_digest.extend(short_digests([row.reference_digest for row in rows]))
