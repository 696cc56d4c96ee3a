"""Finds the file of the Silero VAD model, and downloads it if there is none."""

import hashlib
import logging
from importlib.util import find_spec
from pathlib import Path

from earpiece.errors import BadRequest, Unavailable

log = logging.getLogger(__name__)

# Silero VAD 6.2. Versions 5 and 6.3 work too, but take music for speech much more often.
_SHA256 = "1a153a22f4509e292a94e67d6f9b85e8deb25b4988682b7e174c65279d8788e3"
_FILE = "silero_vad.onnx"
_HUB_REPO, _HUB_REVISION = "istupakov/silero-vad-onnx", "b3e3ee3cce4c11ceb63b1a0b229d916069c1ddf6"


def find_vad_model(chosen: Path | None) -> str:
    """Returns the path of `chosen`, of the model in Silero's own package, or of the hub's copy."""
    _require("onnxruntime")
    if chosen:
        return str(chosen.absolute())
    installed = _in_package()
    if installed and _is_preferred(installed):
        return str(installed)
    if found := _from_hub() or installed:
        return str(found)
    raise Unavailable(
        f"The gateway could not download the VAD model {_HUB_REPO} from Hugging Face. Run `pip "
        "install --no-deps silero-vad==6.2.3` there, or set `vad_model` to a copy of the model.",
        code="vad_unavailable",
    )


def _in_package() -> Path | None:
    """Silero's package imports torch, so it is only searched for its file."""
    package = find_spec("silero_vad")
    path = Path(package.origin).parent / "data" / _FILE if package and package.origin else None
    return path if path and path.is_file() else None


def _from_hub() -> Path | None:
    _require("huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(_HUB_REPO, _FILE, revision=_HUB_REVISION))
    except Exception as error:  # the hub's client lets several libraries' errors through
        log.warning("The VAD model could not be downloaded: %r", error)
        return None
    if not _is_preferred(path):
        log.warning("The VAD model at %s has the wrong checksum. Delete it.", path)
        return None
    return path


def _is_preferred(path: Path) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == _SHA256


def _require(module: str) -> None:
    if find_spec(module) is None:
        raise BadRequest(
            "`vad` needs the extra `vad`, which this gateway lacks. Install it with "
            '`pip install ".[vad]"` in Earpiece\'s folder, or turn `vad` off.',
            param="vad",
            code="vad_unavailable",
        )
