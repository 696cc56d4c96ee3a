"""Decides, without touching the audio, what a backend's limits mean for a clip."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from earpiece.audio.formats.headers import RATE, AudioInfo
from earpiece.errors import BadRequest
from earpiece.providers.model import AudioRules
from earpiece.settings import MIN_CHUNK_SECONDS, AudioPolicy, Cut, LongAudio
from earpiece.wire.request.options import Options

PADDING_SECONDS = 0.1  # an encoder may add this much
_WAV_HEADER_BYTES, _WAV_BYTES_PER_SECOND = 44, 2 * RATE  # converted audio is mono PCM16


class Way(Enum):
    AS_IT_IS = auto()
    CONVERTED = auto()
    CUT = auto()


def wav_bytes(seconds: float) -> int:
    return _WAV_HEADER_BYTES + math.ceil(seconds * _WAV_BYTES_PER_SECOND)


@dataclass(slots=True)
class Limits:
    rules: AudioRules
    seconds: float
    mode: LongAudio
    cut: Cut

    @classmethod
    def of(cls, rules: AudioRules, policy: AudioPolicy, options: Options) -> "Limits":
        seconds = options.chunk_seconds or policy.chunk_seconds or rules.chunk_seconds or math.inf
        types = policy.chunk_task_types
        is_exempt = types is not None and options.task_type not in types
        mode = options.long_audio or ("whole" if is_exempt else policy.long_audio or "join")
        return cls(rules, seconds, mode, options.cut or policy.cut or "pause")

    def room(self, others_bytes: int = 0) -> float:
        """The bytes that one clip may have, beside the other clips of its request."""
        in_request = (self.rules.max_request_bytes or math.inf) - others_bytes
        return min(self.rules.max_bytes or math.inf, in_request)

    def is_over(self, seconds: float, size: int, others_bytes: int = 0) -> bool:
        return seconds > self.seconds + PADDING_SECONDS or size > self.room(others_bytes)

    def takes(self, info: AudioInfo) -> bool:
        rate = self.rules.sample_rate
        has_rate = rate is None or (info.sample_rate, info.channels) == (rate, 1)
        return info.plain and has_rate and info.format in self.rules.formats

    def way_for(self, info: AudioInfo, size: int) -> Way:
        uncut = Way.AS_IT_IS if self.takes(info) else Way.CONVERTED
        converted_size = wav_bytes(info.seconds)
        size = size if uncut is Way.AS_IT_IS else converted_size
        if self.mode == "whole" or not self.is_over(info.seconds, size):
            return uncut
        if self.mode == "refuse":
            raise self._refusal(info.seconds, size)
        # A clip with too many bytes may fit whole at 16 kHz.
        return Way.CUT if self.is_over(info.seconds, converted_size) else Way.CONVERTED

    def chunk_seconds(self, others_bytes: int) -> float:
        fitting = (self.room(others_bytes) - _WAV_HEADER_BYTES) / _WAV_BYTES_PER_SECOND
        tail = 1 if self.cut == "fixed" else 0  # a fixed last chunk may be a second longer
        return max(MIN_CHUNK_SECONDS, min(self.seconds, fitting - tail))

    def _refusal(self, seconds: float, size: int) -> BadRequest:
        if size > self.room():
            fact = f"has {size:,} bytes, and the backend takes {self.room():,.0f}"
        else:
            fact = f"lasts {seconds:.1f} s, and the model hears {self.seconds:g} s"
        return BadRequest(
            f"The clip {fact}. Shorten it, or set long_audio to join, parts or whole.",
            code="audio_too_long",
        )
