"""Append-only arrays. A view taken earlier stays valid while they grow."""

import mmap
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from io import BufferedReader
from itertools import pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_64_intdigest

from earpiece.stats.arrays import Ints

NO_NAME = -1

TableT = TypeVar("TableT", bound="Table")

# Ligatures, full and half widths, and spaces. All of NFKC would also merge x² with x2.
_VARIANTS = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000\ufb00-\ufb06\uff01-\uffee]+")
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")


class Column:
    """A growing array. It starts with a narrow type, and widens it when a value does not fit."""

    def __init__(self, dtype: DTypeLike, blank: float = 0) -> None:
        self._room, self._blank = np.empty(0, dtype), np.array(blank, dtype)
        self.values: NDArray[Any] = self._room

    @property
    def used(self) -> bool:
        """Whether any value is not the blank one. Until then the column takes no memory."""
        return len(self._room) > 0

    def extend(self, added: NDArray[Any]) -> None:
        if (
            not self.used
            and (np.isnan(added) if np.isnan(self._blank) else added == self._blank).all()
        ):
            self.values = np.broadcast_to(self._blank, len(self.values) + len(added))
            return
        dtype = self._room.dtype
        with np.errstate(over="ignore"):
            if dtype != added.dtype and not np.array_equal(
                added.astype(dtype), added, equal_nan=True
            ):
                dtype = added.dtype
        start, end = len(self.values), len(self.values) + len(added)
        if end > len(self._room) or dtype != self._room.dtype:
            self._room = _allocate(2 * end, dtype)
            self._room[:start] = self.values
        self._room[start:end] = added
        self.values = self._room[:end]


class Table(msgspec.Struct, eq=False):
    """Part of a run's columns. All its fields are declared, so all of them can be saved."""


def column(dtype: DTypeLike, blank: float = 0) -> Column:
    """Declares a `Table`'s field."""
    made: Column = msgspec.field(default_factory=partial(Column, dtype, blank))
    return made


def array(dtype: DTypeLike) -> Any:
    """Declares a `Table`'s field that is replaced as a whole."""
    return msgspec.field(default_factory=partial(np.empty, 0, dtype))


def dump_table(table: Table) -> list[bytes | memoryview]:
    """The table as buffers: a description in MessagePack, then each array as it is in memory."""
    arrays: list[memoryview] = []

    def describe(part: Column | NDArray[Any]) -> tuple[str, int, float | None, bool]:
        values, is_kept = (part.values, part.used) if isinstance(part, Column) else (part, True)
        if is_kept:
            arrays.append(values.data)
        blank = part._blank.item() if isinstance(part, Column) else None
        return values.dtype.str, len(values), blank, is_kept

    description = msgspec.msgpack.encode(table, enc_hook=describe)
    return [len(description).to_bytes(8), description, *arrays]


def load_table(kind: type[TableT], file: BufferedReader) -> TableT:
    """Reads what `dump_table` gave. The arrays go straight into their places."""

    def read(wanted: type, description: tuple[str, int, float | None, bool]) -> object:
        dtype, length, blank, is_kept = description
        made = Column(dtype, blank or 0)
        made.values = np.broadcast_to(made._blank, length)
        if is_kept:
            made._room = _allocate(2 * length, np.dtype(dtype))
            made.values = made._room[:length]
            file.readinto(made.values.view(np.uint8).data)
        return made if wanted is Column else made.values

    description = file.read(int.from_bytes(file.read(8)))
    return msgspec.msgpack.decode(description, type=kind, dec_hook=read)


def _allocate(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A large array gets pages of its own, so that its unfilled half costs no memory."""
    if (size := count * dtype.itemsize) < 1 << 20:
        return np.empty(count, dtype)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype)


def digests(texts: Sequence[str]) -> Ints:
    """A 64-bit hash of each text, or 0 for an empty one.

    A million texts collide once in 37 million runs.
    """
    if not any(texts):
        return np.zeros(len(texts), np.uint64)
    found = np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(texts))
    found[found == xxh3_64_intdigest(b"")] = 0
    return found


def short_digests(texts: Sequence[str]) -> Ints:
    """32 bits of each hash, which are enough to tell whether two given texts are the same."""
    return digests(texts).astype(np.uint32)


def whole_numbers(numbers: list[int]) -> Ints:
    """Larger numbers wrap around, which keeps unsigned 64-bit seeds apart."""
    if numbers.count(numbers[0]) == len(numbers) and abs(numbers[0]) < 2**63:
        return np.full(len(numbers), numbers[0])
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        return np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64)


def label_key(label: str) -> str:
    """What labels that differ only in Unicode form have in common."""
    if label.isascii():
        return label
    label = _VARIANTS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), label)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", label))


class NameIndex(Table):
    """Gives each distinct name a number, in a third of the memory that a dict would take.

    Names with the same `label_key` are one name, spelled as it was first read.
    """

    _digests: Ints = array(np.uint64)  # in rising order
    _numbers: Ints = array(np.int32)  # in the order of their digests
    _text: bytearray = msgspec.field(default_factory=bytearray)
    _ends: Column = column(np.int32)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> str:
        ends = self._ends.values
        return self._text[ends[number - 1] if number else 0 : ends[number]].decode()

    @property
    def size_bytes(self) -> int:
        return len(self._text) + 16 * len(self)

    def digests_of(self, numbers: Ints) -> Ints:
        """The names' hashes. Unlike their numbers they are the same in every run. No name has 0."""
        by_number = np.zeros(len(self) + 1, np.uint64)
        by_number[self._numbers] = self._digests
        return by_number[numbers]

    def number_of(self, name: str) -> int:
        """`NO_NAME` for a name that was never added."""
        found = self._numbers[self._digests == digests([label_key(name)])]
        return int(found[0]) if len(found) else NO_NAME

    def numbers_of(self, names: Sequence[str]) -> Ints:
        keys = digests(list(map(label_key, names)))
        places = self._digests.searchsorted(keys)
        is_known = places < self._digests.searchsorted(keys, "right")
        return np.where(is_known, np.append(self._numbers, NO_NAME)[places], NO_NAME)

    def every(self) -> Iterator[str]:
        """The names, in the order of their numbers."""
        return (self._text[a:b].decode() for a, b in pairwise([0, *self._ends.values.tolist()]))

    def add(self, names: Sequence[str | None]) -> Ints:
        """The number of each name, and `NO_NAME` for None."""
        if len(names) > 1 and names.count(names[0]) == len(names):
            return self.add(names[:1]).repeat(len(names))
        distinct = [name for name in dict.fromkeys(names) if name is not None]
        keys = digests(distinct if "".join(distinct).isascii() else list(map(label_key, distinct)))
        wanted, first, which = np.unique(keys, return_index=True, return_inverse=True)
        places = np.searchsorted(self._digests, wanted)
        new = places == np.searchsorted(self._digests, wanted, side="right")
        if new.any():
            self._insert(places[new], wanted[new], [distinct[i] for i in first[new].tolist()])
        numbers = self._numbers[np.searchsorted(self._digests, wanted)][which]
        if len(distinct) == len(names):
            return numbers
        lookup = dict(zip([None, *distinct], [NO_NAME, *numbers.tolist()], strict=True))
        return np.fromiter(map(lookup.__getitem__, names), np.int32, len(names))

    def _insert(self, places: Ints, new_digests: Ints, names: list[str]) -> None:
        self._numbers = np.insert(self._numbers, places, len(self) + np.arange(len(names)))
        self._digests = np.insert(self._digests, places, new_digests)
        encoded = list(map(str.encode, names))
        self._ends.extend(len(self._text) + np.cumsum(list(map(len, encoded))))
        self._text += b"".join(encoded)


def names() -> NameIndex:
    """Declares a `Table`'s field."""
    return msgspec.field(default_factory=NameIndex)
