"""Grouping of integer keys, quick enough to redo for a million rows on each query."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def ranks(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in rising order, and each key's place among them."""
    if len(keys) and keys.min() >= 0 and keys.max() < 4 * len(keys):  # a table beats a sort
        taken, keys = np.zeros(int(keys.max()) + 1, bool), keys.astype(np.intp, copy=False)
        taken[keys] = True
        return np.flatnonzero(taken), (np.cumsum(taken, dtype=np.int32) - 1).take(keys)
    return np.unique(keys, return_inverse=True)


def by_appearance(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in the order in which they first come, and each key's place among them."""
    here, places = np.arange(len(keys), dtype=np.int32), keys.astype(np.intp)
    table = np.full(int(keys.max(initial=0)) + 1, len(keys), np.int32)
    np.minimum.at(table, places, here)
    first = np.flatnonzero(table.take(places) == here)
    table[places.take(first)] = here[: len(first)]
    return keys.take(first), table.take(places)


def stable_order(keys: Ints) -> Ints:
    """A stable argsort for keys from 0 to 2**31, by NumPy's much quicker plain sort."""
    packed = keys.astype(np.int64) << 32
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def occurrence(keys: Ints) -> Ints:
    """How often each key has come before: [7, 3, 7, 7] gives [0, 0, 1, 2]."""
    counts = np.bincount(keys)
    numbers = np.empty(len(keys), np.int32)
    first = starts(counts).astype(np.int32).repeat(counts)
    numbers[stable_order(keys)] = np.arange(len(keys), dtype=np.int32) - first
    return numbers


def last_of_each(keys: Ints, count: int) -> Ints:
    """For each key below `count`, the last place where it stands, or -1."""
    places = np.full(count, -1, np.int32)
    np.maximum.at(places, keys, np.arange(len(keys), dtype=np.int32))
    return places


def extremes(values: Floats, keys: Ints, count: int) -> tuple[Floats, Floats]:
    """For each key below `count`, its least and its greatest value. None of them may be NaN."""
    least, most = np.full(count, np.inf, values.dtype), np.full(count, -np.inf, values.dtype)
    np.minimum.at(least, keys, values)
    np.maximum.at(most, keys, values)
    return least, most


def starts(sizes: Ints) -> Ints:
    """Where each of several consecutive groups begins."""
    return np.cumsum(sizes) - sizes


def spans(first: Ints, sizes: Ints) -> Ints:
    """Consecutive places from each of `first`: [7, 2] with the sizes [2, 1] gives [7, 8, 2]."""
    shift = np.repeat(first - starts(sizes), sizes)
    return shift + np.arange(len(shift))


def find(wanted: Ints, among: Ints) -> Ints:
    """For each wanted key, a place in `among` that holds it, or -1."""
    distinct, which = np.unique(wanted, return_inverse=True)
    places = np.full(len(distinct), -1)
    if len(distinct):
        sieve = np.zeros(1 << 20, bool)
        sieve[distinct & 0xFFFFF] = True
        likely = np.flatnonzero(sieve[among & 0xFFFFF])
        nearest = np.searchsorted(distinct, among[likely]).clip(max=len(distinct) - 1)
        hit = distinct[nearest] == among[likely]
        places[nearest[hit]] = likely[hit]
    return places[which]
