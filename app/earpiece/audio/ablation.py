"""The clips that `ablate` sends in place of real ones, to show what a model gains by listening."""

import random
from typing import Literal

from earpiece.audio.headers import RATE, WAV_HEADER_BYTES, wav_header

Ablation = Literal["silence", "noise"]

# Maps a random sample's high byte to -8..7, which makes white noise at -29 dBFS.
_QUIETER = bytes((byte % 16 - 8) % 256 for byte in range(256))


def replacement_clip(kind: Ablation, seconds: float, seed: str = "") -> bytearray:
    """Returns a 16 kHz mono WAV. The same `seed`, such as a clip's digest, gives the same noise."""
    count = max(1, round(seconds * RATE))
    wav, generator = bytearray(WAV_HEADER_BYTES + 2 * count), random.Random(seed)
    wav[:WAV_HEADER_BYTES] = wav_header(2 * count, RATE)
    if kind == "noise":
        for start in range(WAV_HEADER_BYTES, len(wav), 2 * RATE):
            block = bytearray(generator.randbytes(min(2 * RATE, len(wav) - start)))
            block[1::2] = block[1::2].translate(_QUIETER)
            wav[start : start + len(block)] = block
    return wav
