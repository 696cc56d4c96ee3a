"""Finds the pauses in a clip by its loudness, so that words without times can be placed."""

import numpy as np
from numpy.typing import NDArray

from earpiece.audio.headers import RATE, WAV_HEADER_BYTES
from earpiece.wire.body import Buffer
from earpiece.wire.reply.timing import Sound

_FRAMES_PER_SECOND = 50
_SHORTEST_PAUSE, _SHORTEST_SOUND = 9, 4  # frames; less is a stop within a word, or a click
_SILENCE_DB = 10
_NEAREST_DB, _FARTHEST_DB = 10, 40  # how far below the loud frames a pause begins


class SoundFinder:
    """Takes a clip as consecutive 16 kHz WAVs, and keeps only one number for each 20 ms."""

    def __init__(self) -> None:
        self._levels: list[NDArray[np.float32]] = []

    def add(self, wav: Buffer) -> None:
        samples, size = (
            np.frombuffer(wav, "<i2", offset=WAV_HEADER_BYTES),
            RATE // _FRAMES_PER_SECOND,
        )
        frames = samples[: len(samples) // size * size].reshape(-1, size).astype(np.float32)
        self._levels.append(10 * np.log10(frames.var(axis=1) + 1))

    def spans(self) -> Sound:
        if not any(map(len, self._levels)):
            return ()
        levels = np.concatenate(self._levels)
        floor, peak = np.percentile(levels, (2, 99.5))
        quiet = np.clip(floor + (peak - floor) / 4, peak - _FARTHEST_DB, peak - _NEAREST_DB)
        is_loud = levels > max(quiet, _SILENCE_DB)
        edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False))
        spans: list[list[int]] = []
        for start, end in edges.reshape(-1, 2).tolist():
            if spans and start - spans[-1][1] < _SHORTEST_PAUSE:
                spans[-1][1] = end
            else:
                spans.append([start, end])
        return [
            (start / _FRAMES_PER_SECOND, end / _FRAMES_PER_SECOND)
            for start, end in spans
            if end - start >= _SHORTEST_SOUND
        ]
