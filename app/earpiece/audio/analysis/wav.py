"""Examines a WAV's samples where they lie, with no decoder."""

import numpy as np

from earpiece.audio.analysis.channels import PhaseCheck
from earpiece.audio.analysis.levels import full_scale
from earpiece.audio.formats import riff

_BLOCK_FRAMES = 1 << 17


def examine_wav(data: memoryview, layout: riff.Layout) -> tuple[bool, float]:
    """Returns whether the channels cancel, and the `full_scale` of the samples."""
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
