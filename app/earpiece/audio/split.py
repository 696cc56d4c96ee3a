"""Chooses where to cut a stream of 16 kHz samples. No I/O, and only a few seconds are kept."""

import numpy as np
from numpy.typing import NDArray

from earpiece.audio.formats.headers import RATE

SHORTEST = RATE
_SEARCHED = 5 * RATE
_FRAME = RATE // 100

Samples = NDArray[np.int16]


class Splitter:
    """Takes blocks of any size, and gives each cut as the number of samples before it.

    With `at_pauses`, no chunk is over `limit` seconds (2 or more). Without, cuts come every `limit`
    seconds. Either way a cut is made only with a second of audio on both sides of it.
    """

    def __init__(self, limit: float, *, at_pauses: bool) -> None:
        self._limit = int(round(limit * RATE, 3))
        if self._limit < 2 * SHORTEST:
            raise ValueError(f"a limit of {limit} s leaves no room for two chunks of a second")
        self._at_pauses = at_pauses
        self._start = self._total = 0
        self._recent: Samples = np.empty(0, np.int16)

    def feed(self, block: Samples) -> list[int]:
        self._recent = np.concatenate((self._recent[-(_SEARCHED + SHORTEST) :], block))
        self._total += len(block)
        cuts = []
        while self._total - self._start >= self._limit + SHORTEST:
            cuts.append(self._cut(self._start + self._limit))
        return cuts

    def finish(self) -> list[int]:
        """Returns one more cut if the last chunk would otherwise pass the limit."""
        if self._at_pauses and self._total - self._start > self._limit:
            return [self._cut(self._total - SHORTEST)]
        return []

    def _cut(self, latest: int) -> int:
        earliest = max(self._start + SHORTEST, latest - _SEARCHED)
        if self._at_pauses:
            offset = self._total - len(self._recent)
            latest = earliest + longest_pause(self._recent[earliest - offset : latest - offset])
        self._start = latest
        return latest


def longest_pause(samples: Samples) -> int:
    """Returns the middle of the longest run of frames that are quiet compared with the rest."""
    count = len(samples) // _FRAME
    if count == 0:
        return len(samples)
    frames = samples[: count * _FRAME].reshape(count, _FRAME).astype(np.float64)
    power = np.pad((frames**2).mean(axis=1), 1, mode="edge")
    # The + 1 keeps digital silence at 0 dB, where it would otherwise be minus infinity.
    level = 10 * np.log10((power[:-2] + power[1:-1] + power[2:]) / 3 + 1)
    floor, peak = np.percentile(level, (2, 95))
    quiet = level <= floor + (peak - floor) / 4
    edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    longest = (ends - starts).argmax()
    return int(starts[longest] + ends[longest]) * _FRAME // 2
