"""Channels in opposite phase: finding them, and mixing to mono without losing them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# A channel, or a stretch of a clip, counts once it is within 30 dB of the loudest.
_AUDIBLE_POWER = 1e-3
_CORRELATED = 0.5
_MAX_WINDOWS, _WINDOW_SAMPLES = 128, 256


class PhaseCheck:
    """Tells whether a backend that averages the channels would lose a part of a clip.

    It judges each window alone, so that a jingle in phase cannot hide speech that is not.
    """

    def __init__(self) -> None:
        self._windows: list[tuple[float, float]] = []  # the power of the channels, and of their sum

    def add(self, frames: NDArray[Any], window: int) -> None:
        """Judges a few samples in each `window` of `frames`, whose axes are (time, channel)."""
        count = min(_MAX_WINDOWS, max(1, round(len(frames) / window)))
        size = min(_WINDOW_SAMPLES, len(frames) // count)
        picked = frames[np.arange(count * size) * len(frames) // (count * size)]
        samples = np.array(picked.T, np.float64, order="C").reshape(-1, count, size)
        samples[~(np.abs(samples) < 1e12)] = 0  # stored floats may be infinite, or not numbers
        apart, summed = samples.var(axis=2).sum(axis=0), samples.sum(axis=0).var(axis=1)
        self._windows += zip(apart.tolist(), summed.tolist(), strict=True)

    def cancels(self) -> bool:
        floor = _AUDIBLE_POWER * max((apart for apart, _ in self._windows), default=0)
        lost = [summed < _CORRELATED * apart for apart, summed in self._windows if apart > floor]
        # One window among many may be chance, as in music from microphones that stand far apart.
        return sum(lost) >= (2 if len(lost) > 4 else 1)


class Mixer:
    """Averages the channels in use, inverting any that would cancel the loudest.

    FFmpeg's own mix gives silence for stereo in opposite phase, and drops some surround channels.
    """

    def __init__(self, channels: int) -> None:
        self._signs = np.ones(channels, np.float32)
        self._peaks = np.zeros(channels, np.float32)

    def mix(self, block: NDArray[np.float32]) -> NDArray[np.float32]:
        """Takes about a second of samples, with the axes (channel, time)."""
        power = np.array([channel @ channel for channel in block])
        loudest = power.argmax()
        products = block @ block[loudest]
        related = np.abs(products) > _CORRELATED * np.sqrt(power * power[loudest])
        self._signs[related] = self._signs[loudest] * np.sign(products[related])
        self._peaks = np.maximum(self._peaks, power)
        used = int(np.count_nonzero(self._peaks >= _AUDIBLE_POWER * self._peaks.max()))
        return (self._signs / used).astype(np.float32) @ block
