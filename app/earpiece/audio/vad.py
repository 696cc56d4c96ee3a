"""Voice activity detection (VAD) with the Silero model. Only decoder processes load this."""

from collections.abc import Callable
from functools import cache

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from earpiece.audio.headers import RATE
from earpiece.errors import Unavailable

# The model takes 32 ms at a time, with the 4 ms before them.
_FRAME, _CONTEXT = 512, 64
# Silero's own rule is 0.5 for 250 ms. This one keeps more one-word replies, and still little music.
_THRESHOLD, _FRAMES_IN_A_ROW = 0.6, 3


def has_speech(samples: NDArray[np.int16], model_path: str, progress: Callable[[], None]) -> bool:
    """Stops at the first speech, so an ordinary chunk costs little."""
    model, state, run = _load(model_path), np.zeros((2, 1, 128), np.float32), 0
    rate = np.array(RATE, np.int64)
    for start in range(0, len(samples), _FRAME):
        window = np.zeros((1, _CONTEXT + _FRAME), np.float32)
        part = samples[max(0, start - _CONTEXT) : start + _FRAME] / 32768
        window[0, 0 if start else _CONTEXT :][: len(part)] = part
        probability, state = model.run(None, {"input": window, "state": state, "sr": rate})
        run = run + 1 if probability.item() >= _THRESHOLD else 0
        if run == _FRAMES_IN_A_ROW:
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
