"""Joins samples to requests by their clues. A join is made only where it is the one possible."""

from array import array
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from earpiece.evaluation.harnesses.samples import Clue
from earpiece.stats.arrays import Ints, Mask

UNKNOWN = 0  # in a column of clues
NO_REQUEST = -1

Clues = Mapping[Clue, Ints]

# After the ids, each pass compares a sample's exact clues and these: the narrowest first.
_TIE_BREAKERS = (Clue.PROMPT | Clue.PROMPT_TOKENS, Clue.PROMPT, Clue(0))


def text_key(text: str | None) -> int:
    return UNKNOWN if text is None else xxh3_64_intdigest(text.encode(errors="replace"))


def number_key(number: int | None) -> int:
    return UNKNOWN if number is None else (2 * number + 1) % 2**64


def combined(first: Ints, *others: Ints) -> Ints:
    """One 64-bit key for each row of several columns of keys."""
    key = first.copy()
    for column in others:
        key *= np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(32)
        key += column
    return key


class KeyRows:
    """Rows of 64-bit keys, gathered in 8 bytes a value."""

    def __init__(self, width: int) -> None:
        self._width, self._values = width, array("Q")
        self.add = self._values.extend

    def columns(self) -> list[Ints]:
        return list(np.frombuffer(self._values, np.uint64).reshape(-1, self._width).T)


class Candidates(NamedTuple):
    """A run's answered requests."""

    model: Ints  # as the client named it
    ids: Iterable[Ints]  # the gateway's, the reply's and the client's
    clues: Clues


class Matcher:
    """Finds each sample's request. `request` holds the result, as a place among the candidates."""

    def __init__(self, clues: Clues, candidates: Candidates, taken: Mask) -> None:
        self._clues, self._candidates, self.taken = clues, candidates, taken
        self.request = np.full(len(clues[Clue.ID]), NO_REQUEST, np.int32)
        self.ambiguous = np.zeros(len(self.request), bool)

    def join_by_id(self, model: Ints) -> None:
        for ids in self._candidates.ids:
            rows = np.flatnonzero((self._clues[Clue.ID] != UNKNOWN) & (self.request < 0))
            free = np.flatnonzero(~self.taken)
            wanted = combined(model[rows], self._clues[Clue.ID][rows])
            offered = combined(self._candidates.model[free], ids[free])
            self._accept([self._only_match(rows, wanted, free, offered)])

    def join_by_content(self, model: Ints, exact: Ints) -> None:
        """`exact` has, for each sample, the bits of the clues that its request must share."""
        known = np.zeros(len(model), np.uint8)
        for clue, column in self._clues.items():
            if clue != Clue.SEED or self._candidates.clues[clue].any():  # not all servers get one
                known[column != UNKNOWN] |= np.uint8(clue)
        for more in _TIE_BREAKERS:
            compared = known & (exact | np.uint8(more))
            compared[(self.request >= 0) | (compared & np.uint8(Clue.REPLY) == 0)] = 0
            free, found = np.flatnonzero(~self.taken), []
            for bits in np.unique(compared[compared > 0]).tolist():
                rows, clues = np.flatnonzero(compared == bits), list(Clue(bits))
                wanted = combined(model[rows], *(self._clues[clue][rows] for clue in clues))
                offered = combined(
                    self._candidates.model, *(self._candidates.clues[c] for c in clues)
                )
                found.append(self._only_match(rows, wanted, free, offered[free]))
            if found:
                self._accept(found)

    def _only_match(self, rows: Ints, wanted: Ints, free: Ints, offered: Ints) -> tuple[Ints, Ints]:
        """The rows that fit exactly one free request, and those requests."""
        order = np.argsort(offered)
        offered = offered[order]
        start = np.searchsorted(offered, wanted)
        count = np.searchsorted(offered, wanted, side="right") - start
        self.ambiguous[rows[count > 1]] = True
        return rows[count == 1], free[order[start[count == 1]]]

    def _accept(self, found: list[tuple[Ints, Ints]]) -> None:
        """A request that several rows claim goes to none of them."""
        rows, requests = (np.concatenate(side) for side in zip(*found, strict=True))
        alone = np.bincount(requests)[requests] == 1
        self.ambiguous[rows[~alone]] = True
        self.request[rows[alone]] = requests[alone]
        self.taken[requests[alone]] = True
