"""Voice activity detection (VAD) with the Silero model. It needs the extra `vad`."""

from collections.abc import Callable
from functools import cache

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from earpiece.audio.headers import RATE
from earpiece.audio.turns import FRAME, TurnFinder, TurnRules, frames_of
from earpiece.errors import Unavailable

_CONTEXT = 64  # the model takes a frame with the 4 ms before it
_SILENT = 16 / 32768  # an idle telephone line swings this much; the model is spared such frames
_RATE = np.array(RATE, np.int64)
# Silero's own rule is 0.5 for 250 ms. This, for 96 ms, keeps more one-word replies.
_THRESHOLD = 0.6


class Silero:
    """Gives each frame of a stream, at any sample rate, its probability of being speech."""

    def __init__(self, model_path: str) -> None:
        self._model, self._state = _load(model_path), np.zeros((2, 1, 128), np.float32)
        self._context: NDArray[np.int16] | None = None

    def __call__(self, frames: NDArray[np.int16]) -> list[float]:
        return self.score_together([(self, frames)])[0]

    @staticmethod
    def score_together(streams: list[tuple["Silero", NDArray[np.int16]]]) -> list[list[float]]:
        """Scores the next frames of streams that use one model. That is far cheaper in a batch."""
        scores = [[0.0] * len(frames) for _, frames in streams]
        for at in range(max(map(len, scores))):
            batch = [
                (stream, window, row)
                for (stream, frames), row in zip(streams, scores, strict=True)
                if at < len(frames) and (window := stream._window(frames[at])) is not None
            ]
            if not batch:
                continue
            windows = np.array([window for _, window, _ in batch], np.float32)
            states = np.concatenate([stream._state for stream, _, _ in batch], axis=1)
            inputs = {"input": windows, "state": states, "sr": _RATE}
            probabilities, states = batch[0][0]._model.run(None, inputs)
            for number, (stream, _, row) in enumerate(batch):
                row[at] = probabilities[number].item()
                stream._state = states[:, number : number + 1].copy()
        return scores

    def _window(self, frame: NDArray[np.int16]) -> NDArray[np.float64] | None:
        """Returns what the model hears of a frame, or None for a silent one."""
        size = len(frame) * _CONTEXT // FRAME
        context = np.zeros(size, np.int16) if self._context is None else self._context
        window, self._context = np.concatenate([context, frame]) / 32768, frame[-size:].copy()
        if np.ptp(window) <= _SILENT:
            return None
        if len(frame) != FRAME:
            window = np.fft.irfft(np.fft.rfft(window), _CONTEXT + FRAME) * FRAME / len(frame)
        return window


def has_speech(samples: NDArray[np.int16], model_path: str, progress: Callable[[], None]) -> bool:
    """Stops at the first speech, so an ordinary chunk costs little."""
    model, finder = Silero(model_path), TurnFinder(TurnRules(_THRESHOLD))
    for frames in frames_of(samples[at : at + FRAME] for at in range(0, len(samples), FRAME)):
        if any(map(finder.step, model(frames))):
            return True
        progress()
    return False


@cache
def _load(path: str) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        model = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception:  # onnxruntime's errors have no common base class
        model = None
    if model is None or {one.name for one in model.get_inputs()} != {"input", "state", "sr"}:
        raise Unavailable(
            "The gateway's VAD model cannot be loaded. Set `vad_model` to the file "
            "silero_vad.onnx of Silero VAD 5 or 6.",
            code="vad_unavailable",
        )
    return model
