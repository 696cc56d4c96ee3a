"""Which repeat each request belongs to when the harness does not say. Arrays are in time order."""

from collections import defaultdict

import numpy as np

from earpiece.stats.arrays import Ints, Mask, last_of_each, occurrence, ranks

NO_REPEAT = -1


def seeds_vary(tasks: Ints, seeds: Ints) -> bool:
    """Whether some task has two different seeds."""
    distinct, task = ranks(tasks)
    return bool((seeds[last_of_each(task, len(distinct))][task] != seeds).any())


def by_order(tasks: Ints, answered: Mask, hung_up: Mask, retries: Ints) -> Ints:
    """Numbers the answers to each task from 0. A failed try gets `NO_REPEAT`.

    An SDK's retry takes the place of the try whose client had hung up.
    """
    place = _places(tasks, answered, hung_up, retries)
    filled = np.zeros(len(tasks), bool)
    filled[place[answered]] = True
    repeats = np.full(len(tasks), NO_REPEAT, np.int32)
    repeats[filled] = occurrence(tasks[filled])
    return np.where(answered, repeats[place], NO_REPEAT)


def _places(tasks: Ints, answered: Mask, hung_up: Mask, retries: Ints) -> Ints:
    """Each request's own place, or for a retry after a hang-up, the place of that first try."""
    place = np.arange(len(tasks), dtype=np.int32)
    affected = np.isin(tasks, np.intersect1d(tasks[hung_up], tasks[retries > 0]))
    # The tries that a client may still repeat, by task and retry count. Other failures are among
    # them, so that their retries do not take the place of some other client's hang-up.
    waiting: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in np.flatnonzero(affected & (~answered | (retries > 0))).tolist():
        tries, retry = waiting[int(tasks[row])], int(retries[row])
        if lower := [count for count, rows in tries.items() if rows and count < retry]:
            first = place[tries[max(lower)].pop()]
            if hung_up[first]:
                place[row] = first
        if not answered[row]:
            tries[retry].append(row)
    return place
