"""Cuts a stream of 16 kHz samples into WAV chunks. No I/O, and only a few seconds are held."""

import io
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.audio.analysis import is_silent
from earpiece.audio.headers import RATE

with warnings.catch_warnings():
    # pydub warns that there is no ffmpeg program, which slicing PCM and writing WAV do not need.
    warnings.simplefilter("ignore")
    from pydub import AudioSegment

SHORTEST = RATE
_SEARCHED = 5 * RATE
_FRAME = RATE // 100
_FLOOR_AND_PEAK = np.array([0.02, 0.95])

Samples = NDArray[np.int16]
Reader = Callable[[int, int], Samples]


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
        self._recent: deque[Samples] = deque()  # the latest blocks, which end at `_total`
        self._recent_start = 0

    def feed(self, block: Samples) -> list[int]:
        keep_from = self._total - _SEARCHED - SHORTEST
        while self._recent and self._recent_start + len(self._recent[0]) <= keep_from:
            self._recent_start += len(self._recent.popleft())
        self._recent.append(block)
        self._total += len(block)
        return list(self._cuts(self._read_recent, ended=False))

    def finish(self) -> list[int]:
        """Returns one more cut if the last chunk would otherwise pass the limit."""
        return list(self._cuts(self._read_recent, ended=True))

    def split_whole(self, total: int, read: Callable[[int, int], memoryview]) -> Iterator[int]:
        """Yields the same cuts for `total` samples, whose bytes `read(start, end)` returns."""
        self._total = total
        return self._cuts(lambda start, end: np.frombuffer(read(start, end), "<i2"), ended=True)

    def _cuts(self, read: Reader, *, ended: bool) -> Iterator[int]:
        while self._total - self._start >= self._limit + SHORTEST:
            yield self._cut(self._start + self._limit, read)
        if ended and self._at_pauses and self._total - self._start > self._limit:
            yield self._cut(self._total - SHORTEST, read)

    def _cut(self, latest: int, read: Reader) -> int:
        earliest = max(self._start + SHORTEST, latest - _SEARCHED)
        if self._at_pauses:
            latest = earliest + longest_pause(read(earliest, latest))
        self._start = latest
        return latest

    def _read_recent(self, start: int, end: int) -> Samples:
        return np.concatenate(self._recent)[start - self._recent_start : end - self._recent_start]


def longest_pause(samples: Samples) -> int:
    """Returns the middle of the longest run of frames that are quiet compared with the rest."""
    count = len(samples) // _FRAME
    if count == 0:
        return len(samples)
    frames = samples[: count * _FRAME].reshape(count, _FRAME)
    power = np.einsum("ij,ij->i", frames, frames, dtype=np.float64) / _FRAME
    power = np.concatenate((power[:1], power, power[-1:]))
    # The + 1 keeps digital silence at 0 dB, where it would otherwise be minus infinity.
    level = 10 * np.log10((power[:-2] + power[1:-1] + power[2:]) / 3 + 1)
    # These are percentiles. `np.percentile` would take longer than all the rest.
    floor, peak = np.interp((count - 1) * _FLOOR_AND_PEAK, np.arange(count), np.sort(level))
    quiet = np.concatenate(([False], level <= floor + (peak - floor) / 4, [False]))
    [edges] = (quiet[1:] != quiet[:-1]).nonzero()
    starts, ends = edges[0::2], edges[1::2]
    longest = (ends - starts).argmax()
    return int(starts[longest] + ends[longest]) * _FRAME // 2


class WavChunk(NamedTuple):
    """A chunk inside the decoder. `start` and `end` count samples."""

    start: int
    end: int
    wav: memoryview
    silent: bool
    last: bool


def cut_up(blocks: Iterable[Samples], splitter: Splitter | None) -> Iterator[WavChunk]:
    """Yields each chunk as soon as its end is known. With no splitter, there is only one."""
    pending, start = bytearray(), 0

    def take(end: int, *, last: bool = False) -> WavChunk:
        nonlocal start
        chunk = WavChunk(start, end, *_first_samples(pending, end - start), last)
        del pending[: 2 * (end - start)]
        start = end
        return chunk

    for block in blocks:
        pending += block.tobytes()
        yield from map(take, splitter.feed(block) if splitter else ())
    yield from map(take, splitter.finish() if splitter else ())
    yield take(start + len(pending) // 2, last=True)


def _first_samples(pcm: bytearray, count: int) -> tuple[memoryview, bool]:
    """Returns the first `count` samples as a WAV, and whether they are all silent."""
    audio = AudioSegment(memoryview(pcm), sample_width=2, frame_rate=RATE, channels=1)
    wav: io.BytesIO = audio.get_sample_slice(0, count).export(io.BytesIO(), format="wav")
    return wav.getbuffer(), is_silent(memoryview(pcm)[: 2 * count])
