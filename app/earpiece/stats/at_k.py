"""What k tries of a task give: Trinity-RFT's mean, std, best and worst at k, and pass@k."""

from collections import defaultdict

import numpy as np

from earpiece.stats.arrays import Floats, Ints
from earpiece.stats.describe import sorted_groups, widened

_EVERY_K_UP_TO = 16


def at_k(values: Floats, task_sizes: Ints) -> dict[str, float]:
    """Keys such as `best@4`, each a mean over tasks.

    `mean@n` and `std@n` cover the tasks with exactly n values, and the others those with at
    least k. `pass@k` is given only if each value is 0 or 1.
    """
    binary = bool(((values == 0) | (values == 1) | np.isnan(values)).all())
    blocks = [rows for _, rows in sorted_groups(widened(values), task_sizes)]
    ks = _ks([rows.shape[1] for rows in blocks])
    sums: dict[str, float] = defaultdict(float)
    tasks: dict[str, int] = defaultdict(int)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in blocks:
            for name, mean in _for_equal_tasks(rows, ks, binary).items():
                sums[name] += mean * len(rows)
                tasks[name] += len(rows)
    return {name: float(total / tasks[name]) for name, total in sums.items()}


def _ks(sizes: list[int]) -> list[int]:
    """Each small k, the powers of two, and the tasks' own sizes (the largest, if they are many)."""
    powers = [1 << power for power in range(max(sizes, default=0).bit_length())]
    return sorted({*range(1, _EVERY_K_UP_TO + 1), *powers, *sorted(sizes)[-_EVERY_K_UP_TO:]})


def _for_equal_tasks(rows: Floats, ks: list[int], binary: bool) -> dict[str, float]:
    """Each estimate is a weighted sum of a task's sorted values, so one mean task serves all."""
    n = rows.shape[1]
    mean_task = rows.mean(axis=0)
    found = {f"mean@{n}": mean_task.mean(), f"std@{n}": rows.std(axis=1).mean()}
    for k in (k for k in ks if k <= n):
        if k > 1:
            weights = _highest_with_replacement(n, k)
            found[f"best@{k}"] = mean_task @ weights
            found[f"worst@{k}"] = mean_task @ weights[::-1]
        if binary:
            found[f"pass@{k}"] = min(mean_task @ _highest_without_replacement(n, k), 1.0)
    return found


def _highest_with_replacement(n: int, k: int) -> Floats:
    """For each of n sorted values, the chance that it is the highest of k draws."""
    return np.diff((np.arange(n + 1) / n) ** k)


def _highest_without_replacement(n: int, k: int) -> Floats:
    """As above, from C(i, k) / C(n, k), built downwards from i = n so that nothing overflows."""
    i = np.arange(n, 0, -1)
    none_higher = np.cumprod(np.maximum(i - k, 0) / i)
    return np.diff(none_higher[::-1], append=1.0)
