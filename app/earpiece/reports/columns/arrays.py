"""Append-only arrays. A view taken earlier stays valid while they grow."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_64_intdigest

from earpiece.stats.arrays import Ints

NO_NAME = -1


class Column:
    """A growing array. It starts with a narrow type, and widens it when a value does not fit."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._room = np.empty(0, dtype)
        self.values: NDArray[Any] = self._room

    def extend(self, added: NDArray[Any]) -> None:
        dtype = self._room.dtype
        with np.errstate(over="ignore"):
            if not np.array_equal(added.astype(dtype), added, equal_nan=True):
                dtype = added.dtype
        start, end = len(self.values), len(self.values) + len(added)
        if end > len(self._room) or dtype != self._room.dtype:
            self._room = np.empty(2 * end, dtype)
            self._room[:start] = self.values
        self._room[start:end] = added
        self.values = self._room[:end]


def digests(texts: Iterable[str]) -> Ints:
    """A 64-bit hash of each text. A million texts collide once in 37 million runs."""
    return np.array([xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)


class NameIndex:
    """Gives each distinct name a number, in a third of the memory that a dict would take."""

    def __init__(self) -> None:
        self._digests: Ints = np.empty(0, np.uint64)  # in rising order
        self._numbers: Ints = np.empty(0, np.int32)  # in the order of their digests
        self._text = bytearray()
        self._ends = Column(np.int32)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> str:
        ends = self._ends.values
        return self._text[ends[number - 1] if number else 0 : ends[number]].decode()

    @property
    def size_bytes(self) -> int:
        return len(self._text) + 16 * len(self)

    def digests_of(self, numbers: Ints) -> Ints:
        """The names' hashes, which unlike their numbers are the same in every run."""
        by_number = np.empty_like(self._digests)
        by_number[self._numbers] = self._digests
        return by_number[numbers]

    def add(self, names: Sequence[str | None]) -> Ints:
        """The number of each name, and `NO_NAME` for None."""
        distinct = [name for name in set(names) if name is not None]
        wanted = digests(distinct)
        order = np.argsort(wanted)
        places = np.searchsorted(self._digests, wanted[order])
        new = places == np.searchsorted(self._digests, wanted[order], side="right")
        if new.any():
            self._insert(places[new], wanted[order[new]], [distinct[i] for i in order[new]])
        numbers = self._numbers[np.searchsorted(self._digests, wanted)].tolist()
        lookup = dict(zip([None, *distinct], [NO_NAME, *numbers], strict=True))
        return np.array([lookup[name] for name in names], np.int32)

    def _insert(self, places: Ints, new_digests: Ints, names: list[str]) -> None:
        self._numbers = np.insert(self._numbers, places, len(self) + np.arange(len(names)))
        self._digests = np.insert(self._digests, places, new_digests)
        encoded = [name.encode() for name in names]
        self._ends.extend(len(self._text) + np.cumsum([len(name) for name in encoded]))
        self._text += b"".join(encoded)
