"""Which repeat each request belongs to when the harness does not say. Arrays are in time order."""

from collections import defaultdict, deque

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


# Links the turns of a conversation into one rollout. Arrays are in time order.

NO_DIGEST = 0


def first_turns(
    continues: Ints, conversation: Ints, reply_id: Ints, answered: Mask, seed: Ints
) -> Ints:
    """For each request, the place of its rollout's first request: its own, if it starts one.

    A request follows an earlier answer whose `conversation` or `reply_id` equals its `continues`.
    An answer has one answered next turn at most. If more requests carry on from a conversation
    than there are answers that ended in it, it is a few-shot opening, and none of them is linked.
    """
    first = np.arange(len(continues), dtype=np.int32)
    later = np.flatnonzero(continues != NO_DIGEST)
    if len(later):
        for ending in (conversation, reply_id):
            ends = np.flatnonzero(answered & (ending != NO_DIGEST))
            _link(first, later, continues[later], ends, ending[ends], answered, seed)
        while ((earlier := first[first]) != first).any():
            first = earlier
    return first


def _link(
    previous: Ints, later: Ints, wanted: Ints, ends: Ints, given: Ints, answered: Mask, seed: Ints
) -> None:
    """Sets `previous` for the rows `later`, to one of the rows `ends` with the same digest."""
    order = np.argsort(given, kind="stable")
    ends, given = ends[order], given[order]
    start = np.searchsorted(given, wanted)
    count = np.searchsorted(given, wanted, side="right") - start
    later, start, count = later[count > 0], start[count > 0], count[count > 0]
    fits = np.bincount(start[answered[later]], minlength=len(ends))[start] <= count

    sure = fits & (count == 1) & (ends[start] < later)
    previous[later[sure]] = ends[start[sure]]

    # Several repeats gave the same answer. Each next turn takes the oldest with its own seed.
    several = fits & (count > 1)
    followers: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row, at, size in zip(*(a[several].tolist() for a in (later, start, count)), strict=True):
        followers[at, size].append(row)
    for (at, size), rows in followers.items():
        candidates = ends[at : at + size].tolist()
        for seeds in (seed, np.broadcast_to(0, len(seed))):
            rows, candidates = _pair(previous, rows, candidates, answered, seeds)


def _pair(
    previous: Ints, rows: list[int], candidates: list[int], answered: Mask, seeds: Ints
) -> tuple[list[int], list[int]]:
    """Pairs rows with earlier candidates of the same seed. Returns what is left of both."""
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for candidate in candidates:
        waiting[int(seeds[candidate])].append(candidate)
    left = []
    for row in rows:
        queue = waiting[int(seeds[row])]
        if not queue or queue[0] > row:
            left.append(row)
        else:  # a failed turn leaves the answer free for its retry
            previous[row] = queue.popleft() if answered[row] else queue[0]
    return left, sorted(candidate for queue in waiting.values() for candidate in queue)
