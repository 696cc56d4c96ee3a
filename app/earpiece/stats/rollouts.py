"""Links the turns of a conversation into one rollout. Arrays are in time order."""

from collections import defaultdict, deque

import numpy as np

from earpiece.stats.arrays import Ints, Mask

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
