"""Examines decoded samples: digital silence, levels, and channels in opposite phase."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earpiece.audio import riff
from earpiece.wire.body import Buffer

_FRAME = 1600  # 0.1 s
# A silent telephone line decodes to G.711's smallest step, ±8. Resampling that overshoots.
_LINE_STEP, _LINE_PEAK, _LINE_RMS = 8, 24, 9
_SPIKES = 8  # so few samples out of range are glitches, which are clipped
# A channel, or a stretch of a clip, counts once it is within 30 dB of the loudest.
_AUDIBLE_POWER = 1e-3
_CORRELATED = 0.5
_MAX_WINDOWS, _WINDOW_SAMPLES = 128, 256
_BLOCK_FRAMES = 1 << 17


def is_silent(pcm: Buffer) -> bool:
    """Whether 16-bit samples are digital silence: zeros, dither, or an idle telephone line."""
    samples = np.frombuffer(pcm, "<i2")
    for part in (samples[:_FRAME], samples):  # the first frame settles most chunks
        if (peak := max(int(part.max()), -int(part.min()))) > _LINE_PEAK:
            return False
    if peak < _LINE_STEP or len(samples) < _FRAME:
        return peak <= 1
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME).astype(np.float32)
    rms = np.sqrt((frames**2).mean(axis=1))
    # Speech this faint still rises and falls. An idle line does not.
    return bool(rms.max() <= min(_LINE_RMS, 1.5 * rms.min()))


def full_scale(blocks: Iterable[NDArray[Any]]) -> float:
    """The number to divide a clip's float samples by, so that they lie within ±1."""
    largest: NDArray[Any] = np.empty(0)
    for block in blocks:
        if block.size and not (block.min() >= -1 and block.max() <= 1):
            sizes = np.abs(block[np.isfinite(block)])
            largest = np.concatenate((largest, sizes[sizes > 1]))
            if len(largest) > _SPIKES:
                largest = np.partition(largest, -_SPIKES - 1)[-_SPIKES - 1 :]
    if len(largest) <= _SPIKES:
        return 1
    peak = min(float(largest.min()), 2.0**127)
    # The usual mistake is to write 16-bit values as floats. Dividing by 32,768 restores them.
    return 32768 if 128 < peak <= 32768 else 2.0 ** math.ceil(math.log2(peak))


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


def examine_wav(data: memoryview, layout: riff.Layout) -> tuple[bool, float]:
    """Returns whether the channels cancel, and the `full_scale`. It copies and decodes nothing."""
    width, is_float = layout.bits // 8, layout.encoding == riff.FLOAT
    # Of a wide integer, the top 16 bits are enough.
    dtype = np.dtype(f"<f{width}" if is_float else "u1" if width == 1 else "<i2")
    shape = (layout.length // layout.frame_bytes, layout.channels)
    offset = layout.start + width - dtype.itemsize
    frames = np.ndarray(shape, dtype, data, offset, (layout.frame_bytes, width))
    phase = PhaseCheck()
    if layout.channels > 1:
        phase.add(frames, window=layout.sample_rate // 2)
    blocks = (frames[at : at + _BLOCK_FRAMES] for at in range(0, len(frames), _BLOCK_FRAMES))
    return phase.cancels(), full_scale(blocks) if is_float else 1
