"""Finds the file of the Silero VAD model, and downloads it if there is none."""

import logging
from importlib.util import find_spec
from pathlib import Path

from earpiece.errors import BadRequest, Unavailable

log = logging.getLogger(__name__)

_HUB_REPO, _HUB_FILE = "onnx-community/silero-vad", "onnx/model.onnx"
_HUB_REVISION = "e71cae966052b992a7eca6b17738916ce0eca4ec"


def find_vad_model(chosen: Path | None) -> str:
    """Returns the path of `chosen`, of the model in Silero's own package, or of the hub's copy."""
    _require("onnxruntime")
    if chosen:
        return str(chosen.absolute())
    # Silero's package imports torch, so it is only searched for its file.
    if (package := find_spec("silero_vad")) and package.origin:
        path = Path(package.origin).parent / "data" / "silero_vad.onnx"
        if path.is_file():
            return str(path)
    _require("huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(_HUB_REPO, _HUB_FILE, revision=_HUB_REVISION)
    except Exception as error:  # the hub's client lets several libraries' errors through
        log.warning("The VAD model could not be downloaded: %r", error)
        raise Unavailable(
            f"The gateway could not download the VAD model {_HUB_REPO} from Hugging Face. Run "
            "`pip install --no-deps silero-vad` there, or set `vad_model` to a copy of the model.",
            code="vad_unavailable",
        ) from None


def _require(module: str) -> None:
    if find_spec(module) is None:
        raise BadRequest(
            "`vad` needs the extra `vad`, which this gateway lacks. Install it with "
            '`pip install ".[vad]"` in Earpiece\'s folder, or turn `vad` off.',
            param="vad",
            code="vad_unavailable",
        )
