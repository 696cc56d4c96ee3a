"""Two models on the same tasks: the mean difference, its 95% interval and a paired t test."""

import numpy as np

from earpiece.stats.arrays import Floats, Ints, Mask
from earpiece.stats.corpus import interval, linearised
from earpiece.stats.describe import describe, sorted_groups, widened
from earpiece.stats.distributions import p_value
from earpiece.stats.units import mean_as_ratio, unit_sums


def task_means(values: Floats, task_sizes: Ints) -> Floats:
    """Summed in sorted order, so that the same values in another order differ by exactly 0."""
    values = widened(values)
    means = np.full(len(task_sizes), np.nan, values.dtype)
    for tasks, rows in sorted_groups(values, task_sizes):
        means[tasks] = rows.mean(axis=1).clip(rows[:, 0], rows[:, -1])
    return means


def paired(a: Floats, b: Floats, groups: Ints | None = None) -> dict[str, float]:
    """From one mean per task on each side. With fewer than two tasks there is no test."""
    both = ~(np.isnan(a) | np.isnan(b))
    groups = None if groups is None else groups[both]
    a, b = widened(a[both]), widened(b[both])
    gap = describe(a - b)
    found = {
        "tasks": len(a),
        "difference": gap.get("mean"),
        "mean": describe(a).get("mean"),
        "other_mean": describe(b).get("mean"),
    }
    if groups is not None:
        sums = unit_sums(mean_as_ratio(a - b), groups, np.ones(len(a), bool))
        found |= {"groups": sums.shape[1], **_tested(*linearised(sums))}
    elif len(a) > 1:
        found |= {name: gap.get(name) for name in ("se", "ci_low_95", "ci_high_95")}
        if "mean" in gap and "se" in gap:
            found["p_value"] = _test(gap["mean"], gap["se"], len(a) - 1)
    return {name: value for name, value in found.items() if value is not None}


def paired_corpus(a: Floats, b: Floats, both: Mask, groups: Ints | None) -> dict[str, float]:
    """As `paired`, for a corpus figure. Each side has a column of counts for each task."""
    (mean, residuals), (other_mean, others) = (
        linearised(unit_sums(x, groups, both)) for x in (a, b)
    )
    found: dict[str, float] = {"tasks": int(both.sum())}
    if both.any() and np.isfinite(difference := mean - other_mean):
        found |= {"difference": difference, "mean": mean, "other_mean": other_mean}
        found |= _tested(difference, residuals - others)
    return found if groups is None else {**found, "groups": len(residuals)}


def _tested(difference: float, residuals: Floats) -> dict[str, float]:
    if found := interval(difference, residuals):
        found["p_value"] = _test(difference, found["se"], len(residuals) - 1)
    return found


def _test(difference: float, se: float, df: int) -> float:
    return p_value(difference / se, df) if se else float(difference == 0)
