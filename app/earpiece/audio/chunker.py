"""Turns a stream of samples into WAV chunks."""

import io
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from earpiece.audio.analysis.levels import is_silent
from earpiece.audio.formats.headers import RATE
from earpiece.audio.split import Samples, Splitter

with warnings.catch_warnings():
    # pydub warns that there is no ffmpeg program, which slicing PCM and writing WAV do not need.
    warnings.simplefilter("ignore")
    from pydub import AudioSegment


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
    return wav.getbuffer(), is_silent(np.frombuffer(pcm, np.int16, count))
