"""The independent units of an interval: a task, or all the tasks of one group."""

import numpy as np

from earpiece.stats.arrays import Floats, Ints, Mask, ranks

NO_GROUP = -1


def unit_sums(by_task: Floats, groups: Ints | None, chosen: Mask) -> Floats:
    """Adds up the chosen tasks' columns by group. A task with no group is a unit of its own."""
    if not chosen.all():
        by_task, groups = by_task[:, chosen], None if groups is None else groups[chosen]
    if groups is None:
        return by_task
    alone = groups.max(initial=0) + 1 + np.arange(len(groups))
    distinct, unit = ranks(np.where(groups == NO_GROUP, alone, groups))
    with np.errstate(over="ignore"):
        return np.array([np.bincount(unit, row.astype(float), len(distinct)) for row in by_task])


def mean_as_ratio(task_means: Floats) -> Floats:
    """A mean over tasks is the sum of their means over their number, and so a corpus ratio."""
    return np.array([task_means, np.ones(len(task_means))])
