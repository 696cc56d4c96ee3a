"""What the routes ask of the model, and what they get back."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from earpiece.audio.decode import decode
from earpiece.errors import BadAudio

RATE = 16000
WINDOW_SECONDS = 30
AUDIO_TOKENS_PER_SECOND = 50

WhisperTask = Literal["transcribe", "translate"]


@dataclass(frozen=True, eq=False)
class AudioWindow:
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
        """The number of the encoder's positions that the audio fills."""
        return -(-len(self.samples) * AUDIO_TOKENS_PER_SECOND // RATE)


@dataclass(frozen=True)
class Token:
    """A piece of text, or a timestamp, that the model wrote."""

    id: int
    text: str = ""  # empty for a timestamp, and until a character's last byte has come
    logprob: float = 0
    time: float | None = None


@dataclass
class Job:
    """One pass of the model over one clip. `Whisper.run` fills in the last four fields."""

    audio: AudioWindow
    language: str | None  # None: the model detects it
    temperature: float
    seed: int | None
    task: WhisperTask = "transcribe"
    prompt: str = ""
    timestamps: bool = False
    tokens: list[Token] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] = "length"
    spoken_language: str = ""
    no_speech_prob: float = 0  # only with `timestamps`
