"""Two models on the same tasks: the mean difference, its 95% interval and a paired t test."""

import numpy as np

from earpiece.stats.arrays import Floats, Ints
from earpiece.stats.describe import describe, sorted_groups, widened
from earpiece.stats.student import p_value


def task_means(values: Floats, task_sizes: Ints) -> Floats:
    """Summed in sorted order, so that the same values in another order differ by exactly 0."""
    values = widened(values)
    means = np.full(len(task_sizes), np.nan, values.dtype)
    for tasks, rows in sorted_groups(values, task_sizes):
        means[tasks] = rows.mean(axis=1).clip(rows[:, 0], rows[:, -1])
    return means


def paired(a: Floats, b: Floats) -> dict[str, float]:
    """From one mean per task on each side. With fewer than two tasks there is no test."""
    both = ~(np.isnan(a) | np.isnan(b))
    a, b = widened(a[both]), widened(b[both])
    gap = describe(a - b)
    found = {
        "tasks": len(a),
        "difference": gap.get("mean"),
        "mean": describe(a).get("mean"),
        "other_mean": describe(b).get("mean"),
    }
    if len(a) > 1:
        found |= {name: gap.get(name) for name in ("se", "ci_low_95", "ci_high_95")}
        if "mean" in gap and "se" in gap:
            found["p_value"] = _test(gap["mean"], gap["se"], len(a) - 1)
    return {name: value for name, value in found.items() if value is not None}


def _test(difference: float, se: float, df: int) -> float:
    return p_value(difference / se, df) if se else float(difference == 0)
