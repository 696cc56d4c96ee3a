"""Finds the file of the Silero VAD model, without loading what runs it."""

from importlib.util import find_spec
from pathlib import Path

from earpiece.errors import BadRequest

# Silero VAD 6.2. Versions 5 and 6.3 work too, but take music for speech much more often.
_SHIPPED = Path(__file__).parent.parent / "silero" / "silero_vad.onnx"


def has_vad() -> bool:
    """Is the extra `vad` installed?"""
    return find_spec("onnxruntime") is not None


def find_vad_model(chosen: Path | None) -> str:
    """Returns the path of `chosen`, or else of the model that comes with Earpiece."""
    if not has_vad():
        raise BadRequest(
            "`vad` needs the extra `vad`, which this gateway lacks. Install it with "
            '`pip install ".[vad]"` in Earpiece\'s folder, or turn `vad` off.',
            param="vad",
            code="vad_unavailable",
        )
    return str((chosen or _SHIPPED).absolute())
