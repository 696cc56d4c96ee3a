"""Finds turns of speech in a stream of samples. It does no I/O, and holds less than a frame."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.audio.headers import RATE
from earpiece.wire.body import Buffer

FRAME_SECONDS = 0.032
FRAME = round(RATE * FRAME_SECONDS)  # samples, at 16 kHz

_FRAMES_TO_START = 3  # anything shorter is a click
_TO_GO_ON = 0.7  # once a turn has started, this share of the threshold keeps it going

_FLOOR_FRAMES = round(4 / FRAME_SECONDS)  # nobody speaks for this long without a dip
_LOWEST_FLOOR, _HIGHEST_FLOOR = -75, -32  # dBFS; a sound far above the second is always heard
_RANGE = 42  # dB; the floor is at most this far below recent speech, so that breaths do not count
_FORGETTING = 1 * FRAME_SECONDS  # dB by which recent speech fades with each frame
_CERTAIN = 20  # dB above the floor that score 1

# Gives each row of samples, one frame, a score from 0 to 1 for being speech. It keeps state.
Detector = Callable[[NDArray[np.int16]], list[float]]


@dataclass(frozen=True, slots=True)
class TurnRules:
    """The settings of OpenAI's `server_vad`, with its defaults."""

    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = 500


class Started(NamedTuple):
    """A turn has begun. `start` counts samples, and includes the padding."""

    start: int


class Turn(NamedTuple):
    """A finished turn, in samples. Around the speech are the padding and the closing silence."""

    start: int
    end: int
    speech_start: int
    speech_end: int


class TurnFinder:
    """Takes mono 16-bit audio in pieces of any size. The turns do not depend on those sizes.

    Each `Started` is followed by its `Turn`, and turns never overlap. `rules` may be replaced at
    any time. `vad_model` is the path of Silero's model; without it, speech is told by its energy.
    """

    def __init__(self, rules: TurnRules, rate: int = RATE, vad_model: str | None = None) -> None:
        self.rules, self._rate = rules, rate
        self._frame = round(rate * FRAME_SECONDS)
        self.detect = detector(vad_model)
        self._pending = b""
        self._judged = self._last_end = self._run = 0
        self._turn: Turn | None = None  # the one that is open

    @property
    def keep_from(self) -> int:
        """No turn that is still to be returned starts before this sample."""
        if self._turn:
            return self._turn.start
        speech_start = self._judged - self._run * self._frame
        return max(self._last_end, speech_start - self._samples(self.rules.prefix_padding_ms))

    def feed(self, pcm: Buffer) -> list[Started | Turn]:
        frames = self.whole_frames(pcm)
        scores = self.detect(frames) if len(frames) else []
        return [event for score in scores if (event := self.step(score))]

    def whole_frames(self, pcm: Buffer) -> NDArray[np.int16]:
        """Returns the frames that `pcm` completes. Each one's score must go to `step`."""
        data = self._pending + pcm
        count = len(data) // (2 * self._frame)
        self._pending = data[2 * count * self._frame :]
        return np.frombuffer(data, "<i2", count * self._frame).reshape(count, self._frame)

    def step(self, score: float) -> Started | Turn | None:
        """Takes the next frame's score, in place of its samples."""
        self._judged += self._frame
        if self._turn is None:
            self._run = self._run + 1 if score >= self.rules.threshold else 0
            if self._run < _FRAMES_TO_START:
                return None
            speech_start = max(self._last_end, self._judged - self._run * self._frame)
            self._turn = Turn(self.keep_from, self._judged, speech_start, self._judged)
            return Started(self._turn.start)
        if score >= self.rules.threshold * _TO_GO_ON:
            self._turn = self._turn._replace(speech_end=self._judged)
            return None
        end = self._turn.speech_end + self._samples(self.rules.silence_duration_ms)
        return self._close(end) if self._judged >= end else None

    def finish(self) -> Turn | None:
        """Ends the open turn at the last sample, as a commit does. More audio may follow."""
        return self._close(self._judged + len(self._pending) // 2)

    def _close(self, end: int) -> Turn | None:
        turn, self._turn = self._turn, None
        self._last_end, self._run = end, 0
        return turn._replace(end=end) if turn else None

    def _samples(self, milliseconds: int) -> int:
        return milliseconds * self._rate // 1000


def speech_spans(
    scores: NDArray[np.floating], threshold: float, silence_ms: int
) -> list[tuple[int, int]]:
    """Where a whole clip's turns have speech, in samples at 16 kHz, given its frames' scores."""
    finder = TurnFinder(TurnRules(threshold, 0, silence_ms))
    turns = [event for event in map(finder.step, scores) if isinstance(event, Turn)]
    turns += filter(None, [finder.finish()])
    return [(turn.speech_start, turn.speech_end) for turn in turns]


def frames_of(blocks: Iterable[NDArray[np.int16]]) -> Iterator[NDArray[np.int16]]:
    """Yields 16 kHz samples as rows of one frame each. The last is filled up with silence."""
    rest = np.empty(0, np.int16)
    for block in blocks:
        samples = np.concatenate([rest, block])
        whole, rest = np.split(samples, [len(samples) // FRAME * FRAME])
        if len(whole):
            yield whole.reshape(-1, FRAME)
    if len(rest):
        yield np.pad(rest, (0, FRAME - len(rest)))[None]


def detector(vad_model: str | None) -> Detector:
    if vad_model is None:
        return _Energy()
    from earpiece.audio.vad import Silero  # needs the extra `vad`

    return Silero(vad_model)


def powers(frames: NDArray[np.int16]) -> NDArray[np.float64]:
    """Each frame's power, as a share of full scale. A constant offset has none."""
    samples, size = frames.astype(np.float64), frames.shape[1]
    # Sums of whole numbers are exact, so no result depends on the frames beside it.
    squares, sums = np.einsum("ij,ij->i", samples, samples), samples.sum(axis=1)
    return np.asarray((squares / size - (sums / size) ** 2) / 32768**2)


class _Energy:
    """Scores a frame by how far it stands above the floor: the quietest of the last seconds."""

    def __init__(self) -> None:
        self._levels: deque[float] = deque(maxlen=_FLOOR_FRAMES)
        self._loudest = -math.inf

    def __call__(self, frames: NDArray[np.int16]) -> list[float]:
        return [self._score(10 * math.log10(power + 1e-12)) for power in powers(frames).tolist()]

    def _score(self, level: float) -> float:
        self._levels.append(level)
        # Only a sound that lasts counts as the loudest, so a knock does not deafen the detector.
        lasting = min(self._levels[-n] for n in range(1, min(len(self._levels), 4) + 1))
        self._loudest = max(lasting, self._loudest - _FORGETTING)
        floor = min(max(min(self._levels), self._loudest - _RANGE, _LOWEST_FLOOR), _HIGHEST_FLOOR)
        return min(max((level - floor) / _CERTAIN, 0), 1)
