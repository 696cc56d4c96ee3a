"""Means, spreads, quantiles and 95% intervals, for many groups at once.

Groups lie one after another in `values`, and `sizes` gives their lengths. NaN stands for a value
that is missing and for a statistic that is undefined.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from earpiece.stats.arrays import Floats, Ints, ranks, starts
from earpiece.stats.distributions import critical_value

_QUANTILES = {"p25": 0.25, "median": 0.5, "p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99}
_SAFE_TO_SQUARE = 1e140


def widened(values: Floats) -> Floats:
    """The values in a type in which their sums and squares do not overflow."""
    largest = max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
    return values.astype(np.longdouble if float(largest) > _SAFE_TO_SQUARE else float, copy=False)


def group_means(values: Floats, groups: Ints, sizes: Ints) -> Floats:
    """The mean of each group, for values in any order: `groups` gives the group of each."""
    if (missing := np.isnan(values)).any():
        sizes = sizes - np.bincount(groups[missing], minlength=len(sizes))
        values = np.where(missing, 0, values)
    sums = np.zeros(len(sizes), values.dtype)
    np.add.at(sums, groups, values)
    with np.errstate(invalid="ignore"):
        return sums / sizes


def consecutive_means(values: Floats, sizes: Ints) -> Floats:
    """The mean of each group."""
    if np.isnan(sums := np.add.reduceat(values, starts(sizes))).any():
        return group_means(values, np.repeat(np.arange(len(sizes)), sizes), sizes)
    return sums / sizes


def sorted_groups(values: Floats, sizes: Ints) -> Iterator[tuple[Ints, Floats]]:
    """For each count of values present: the groups that have it, and a sorted row for each."""
    if np.isnan(values).any():
        present = ~np.isnan(values)
        values, sizes = values[present], np.add.reduceat(present, starts(sizes), dtype=np.int64)
    for size in ranks(sizes[sizes > 0])[0]:
        groups = np.flatnonzero(sizes == size)
        if len(groups) * size == len(values):
            rows = values.reshape(-1, size)
        else:
            rows = values[starts(sizes)[groups, None] + np.arange(size)]
        yield groups, np.sort(rows, axis=1)


def describe_groups(values: Floats, sizes: Ints) -> dict[str, Floats]:
    """Each statistic, with one value per group."""
    found: dict[str, Floats] = defaultdict(lambda: np.full(len(sizes), np.nan))
    for groups, rows in sorted_groups(widened(values), sizes):
        with np.errstate(over="ignore", invalid="ignore"):
            for name, column in _describe_rows(rows).items():
                found[name][groups] = column
    return found


def describe(values: Floats, quantiles: Iterable[str] = _QUANTILES) -> dict[str, float]:
    """The statistics of one group. Those that are undefined, or too large, are left out."""
    values = values[~missing] if (missing := np.isnan(values)).any() else values.copy()
    if not len(values):
        return {}
    rows, shares = widened(values)[None], {name: _QUANTILES[name] for name in quantiles}
    with np.errstate(over="ignore", invalid="ignore"):
        found = _spread(rows, rows.min(axis=1), rows.max(axis=1))
        start = 0
        # A quantile needs only its two neighbours in place, and the next one only what is above.
        for place in sorted({math.ceil((len(values) - 1) * share) for share in shares.values()}):
            rows[0, start:].partition(place - start)
            if place > start:
                rows[0, place - 1] = rows[0, start:place].max()
            start = place + 1
        found |= {name: _quantile(rows, share) for name, share in shares.items()}
        plain = {name: float(np.ravel(value)[0]) for name, value in found.items()}
    return {name: value for name, value in plain.items() if math.isfinite(value)}


def _describe_rows(rows: Floats) -> dict[str, Floats | float]:
    quantiles = {name: _quantile(rows, share) for name, share in _QUANTILES.items()}
    return {**_spread(rows, rows[:, 0], rows[:, -1]), **quantiles}


def _spread(rows: Floats, low: Floats, high: Floats) -> dict[str, Floats | float]:
    count = rows.shape[1]
    mean = rows.mean(axis=1).clip(low, high)  # so that equal values have a spread of exactly 0
    deviations = rows - mean[:, None]
    std = np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / max(count - 1, 1))
    se = std / np.sqrt(count)
    reach = se * (critical_value(count - 1) if count > 1 else np.nan)
    return {
        "count": count,
        "mean": mean,
        "std": std,
        "se": se,
        "min": low,
        "max": high,
        "ci_low_95": mean - reach,
        "ci_high_95": mean + reach,
    }


def _quantile(rows: Floats, share: float) -> Floats:
    position = (rows.shape[1] - 1) * share
    below, above = rows[:, int(position)], rows[:, int(np.ceil(position))]
    between: Floats = below + (above - below) * (position % 1)
    return between


# What k tries of a task give: Trinity-RFT's mean, std, best and worst at k, and pass@k.

_EVERY_K_UP_TO = 16


def at_k(values: Floats, task_sizes: Ints) -> dict[str, float]:
    """Keys such as `best@4`, each a mean over tasks.

    `mean@n` and `std@n` cover the tasks with exactly n values, and the others those with at
    least k. `pass@k` is given only if each value is 0 or 1. k takes each small number, the powers
    of two, and the tasks' own sizes (the largest, if they are many).
    """
    found = at_k_by_part(values, task_sizes, np.zeros(len(task_sizes), np.intp), 1)
    return {name: float(own[0]) for name, own in found.items()}


def at_k_by_part(values: Floats, task_sizes: Ints, part: Ints, count: int) -> dict[str, Floats]:
    """As `at_k` for each of `count` parts. `part` gives each task's, in rising order."""
    blocks = list(sorted_groups(widened(values), task_sizes))
    sizes = [rows.shape[1] for _, rows in blocks]
    usual = {*range(1, _EVERY_K_UP_TO + 1)}
    usual |= {1 << power for power in range(max(sizes, default=0).bit_length())}
    ks = sorted({*usual, *sizes[-_EVERY_K_UP_TO:]})
    is_binary = np.ones(count, bool)
    for groups, rows in blocks:
        others = np.flatnonzero((rows != 0) & (rows != 1)) // rows.shape[1]
        is_binary[part[groups[others]]] = False
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(count, np.longdouble))
    tasks: dict[str, Ints] = defaultdict(lambda: np.zeros(count, int))
    with np.errstate(over="ignore", invalid="ignore"):
        for groups, rows in blocks:
            parts, its_tasks = np.unique(part[groups], return_counts=True)
            for name, means in _for_equal_tasks(rows, its_tasks, ks, bool(is_binary.any())).items():
                sums[name][parts] += means * its_tasks
                tasks[name][parts] += its_tasks
        found = {name: (total / tasks[name]).astype(float) for name, total in sums.items()}
    for name, own in found.items():
        if name.startswith("pass"):
            own[~is_binary] = np.nan
        if (k := int(name.partition("@")[2])) not in usual:  # only where some task has k values
            own[tasks[f"mean@{k}"] == 0] = np.nan
    return found


def _for_equal_tasks(rows: Floats, sizes: Ints, ks: list[int], binary: bool) -> dict[str, Floats]:
    """Each estimate is a weighted sum of a task's sorted values, so one mean task serves a part."""
    n, first = rows.shape[1], starts(sizes)
    mean_task = np.add.reduceat(rows, first) / sizes[:, None]
    spread = np.add.reduceat(rows.std(axis=1), first) / sizes
    found = {f"mean@{n}": mean_task.mean(axis=1), f"std@{n}": spread}
    for k in (k for k in ks if k <= n):
        if k > 1:
            weights = _highest_with_replacement(n, k)
            found[f"best@{k}"] = mean_task @ weights
            found[f"worst@{k}"] = mean_task @ weights[::-1]
        if binary:
            found[f"pass@{k}"] = (mean_task @ _highest_without_replacement(n, k)).clip(max=1)
    return found


def _highest_with_replacement(n: int, k: int) -> Floats:
    """For each of n sorted values, the chance that it is the highest of k draws."""
    return np.diff((np.arange(n + 1) / n) ** k)


def _highest_without_replacement(n: int, k: int) -> Floats:
    """As above, from C(i, k) / C(n, k), built downwards from i = n so that nothing overflows."""
    i = np.arange(n, 0, -1)
    none_higher = np.cumprod(np.maximum(i - k, 0) / i)
    return np.diff(none_higher[::-1], append=1.0)
