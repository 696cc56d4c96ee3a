"""Finds a model's files: in a folder, in Hugging Face's cache, or by downloading them."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from earpiece.errors import UsageError

WEIGHTS = "model.safetensors"
SMALL_FILES = ["*.json", "*.txt"]


def find_model(name: str, report: Callable[[str], None]) -> Path:
    """The model's folder. A model that is already cached needs no network."""
    if Path(name).is_dir():
        return Path(name)
    with suppress(OSError, ValueError):
        weights = Path(hf_hub_download(name, WEIGHTS, local_files_only=True))
        if (weights.parent / "tokenizer_config.json").exists():
            return weights.parent
    report(f"Downloading {name}")
    try:
        snapshot_download(name, allow_patterns=SMALL_FILES)
        # The weights come last, so that finding them in the cache proves the model complete.
        # They are fetched on this thread, where Ctrl-C can stop the download.
        return Path(hf_hub_download(name, WEIGHTS, tqdm_class=_meter(name, report))).parent
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"Cannot download the model '{name}': {cause}\nCheck the network and the name "
            "(such as openai/whisper-base), or give --model a folder that holds a Whisper."
        ) from None


def _meter(name: str, report: Callable[[str], None]) -> type[tqdm]:
    """A progress bar that reports each twentieth of the download as a line of text."""

    class Meter(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(disable=True)  # type: ignore[no-untyped-call]
            self.size, self.done = options.get("total") or 0, options.get("initial") or 0

        def update(self, n: float | None = 1) -> None:
            before, self.done = self.done, self.done + (n or 0)
            if self.size and 20 * before // self.size < 20 * self.done // self.size:
                report(f"Downloading {name}: {self.done / 1e6:.0f} of {self.size / 1e6:.0f} MB")

    return Meter
