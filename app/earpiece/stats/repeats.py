"""Which repeat each request belongs to when the harness does not say. Arrays are in time order."""

from collections import defaultdict

import numpy as np

from earpiece.stats.arrays import Ints, Mask, last_of_each, occurrence, ranks, stable_order, starts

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


def open_repeats(
    tasks: Ints, placed: Mask, refused: Mask, retries: Ints, planned: Ints, choices: int
) -> tuple[Ints, Ints]:
    """The repeats that refusals and failures stand for, as requests' places and their repeats.

    Nothing tells a further try from a further repeat. So a task has as many repeats as were
    `planned` for it, or as the tasks without a failure have, and those that its `placed` requests
    leave open go to its refusals, and then to its failures. Each may stand for `choices` repeats.
    """
    distinct, task = ranks(tasks)

    def count(chosen: Mask) -> Ints:
        return np.bincount(task[chosen], minlength=len(distinct))

    taken, smooth = count(placed), count(~placed) == 0
    usual = int(np.ceil(np.median(taken[smooth]))) if smooth.any() else max(taken.max(), choices)
    wanted = np.where(planned[distinct] > 0, planned[distinct], usual)
    refused, failed = refused & ~placed, ~refused & ~placed
    # A refusal that nothing followed is no try that a later one made good.
    least = np.where(refused[last_of_each(task, len(distinct))], choices, 0)
    refusals = np.minimum(count(refused) * choices, np.maximum(wanted - taken, least))
    retried = count(retries > 0)  # each of the SDK's retries makes up for one failure
    failures = np.minimum((count(failed) - retried) * choices, wanted - taken - refusals)
    ours = _spread(task, refused, taken, refusals)
    others = _spread(task, failed, taken + refusals, failures.clip(min=0))
    return np.append(ours[0], others[0]), np.append(ours[1], others[1])


def _spread(task: Ints, chosen: Mask, first: Ints, count: Ints) -> tuple[Ints, Ints]:
    """Gives each task's `count` repeats, from its `first`, to its newest chosen requests."""
    places = np.flatnonzero(chosen)[::-1]
    places, sizes = places[stable_order(task[places])], np.bincount(task[places], None, len(count))
    owner = np.arange(len(count)).repeat(count)
    nth = np.arange(len(owner)) - starts(count)[owner]
    return places[starts(sizes)[owner] + nth % sizes[owner]], first[owner] + nth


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
