"""What the routes ask of the model, and what they get back."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from earpiece.audio.decode import decode
from earpiece.errors import BadAudio

RATE = 16000
WINDOW_SECONDS = 30
AUDIO_TOKENS_PER_SECOND = 50

Task = Literal["transcribe", "translate"]


@dataclass(frozen=True, eq=False)
class Clip:
    """The part of a recording that the model hears: its first 30 seconds."""

    samples: NDArray[np.int16]

    @classmethod
    def read(cls, data: bytes, param: str) -> Self:
        blocks, size = [], 0
        try:
            for block in decode(data):
                blocks.append(block)
                if (size := size + len(block)) >= WINDOW_SECONDS * RATE:
                    break
        except BadAudio as error:
            raise BadAudio(error.message, param=param) from None
        return cls(np.concatenate(blocks)[: WINDOW_SECONDS * RATE])

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    @property
    def tokens(self) -> int:
        """The encoder's positions that hold sound."""
        return -(-len(self.samples) * AUDIO_TOKENS_PER_SECOND // RATE)


@dataclass(frozen=True)
class Job:
    """One pass over one clip."""

    clip: Clip
    task: Task = "transcribe"
    language: str | None = None  # None: the model detects it
    prompt: str = ""
    timestamps: bool = False
    temperature: float = 0
    seed: int | None = None


@dataclass(frozen=True)
class Token:
    id: int
    text: str  # empty for a timestamp, and until a character's last byte has come
    logprob: float
    time: float | None = None  # for a timestamp


@dataclass(frozen=True)
class End:
    finish_reason: Literal["stop", "length"]
    language: str
