"""Finds one page of a sorted list without sorting all of it."""

from bisect import bisect_left

import numpy as np

from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.listing.rows import ListRows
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
