"""Levels that need special care: digital silence, and floats that run past ±1."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FRAME = 1600  # 0.1 s
# A silent telephone line decodes to G.711's smallest step, ±8. Resampling that overshoots.
_LINE_STEP, _LINE_PEAK, _LINE_RMS = 8, 24, 9
_SPIKES = 8  # so few samples out of range are glitches, which are clipped


def is_silent(samples: NDArray[np.int16]) -> bool:
    """Whether samples are digital silence: zeros, their dither, or an idle telephone line."""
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
