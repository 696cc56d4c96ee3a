"""Downloads from a data set on the Hugging Face Hub, into the Hub's usual cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.extra import require_data_extra

HUB_PREFIX = "hf://"
_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*?))?/?")


class HubPath:
    """An address `hf://datasets/OWNER/NAME[@REVISION]/PATH`, and the files of that data set."""

    def __init__(self, address: str) -> None:
        if not (parts := _ADDRESS.fullmatch(address)):
            raise UsageError(f"Write {address} as hf://datasets/OWNER/NAME/PATH.")
        require_data_extra("huggingface_hub", "Reading from the Hub")
        from huggingface_hub import HfApi

        self._address, self.path, self._api = address, parts[3] or "", HfApi()
        with self._explained():
            info = self._api.dataset_info(parts[1], revision=parts[2] and unquote(parts[2]))
            # Pinned to one commit, so that all shards are of the same version.
            self._repo: dict[str, Any] = {"repo_id": parts[1], "revision": info.sha}
            self._repo["repo_type"] = "dataset"
            self.names = sorted(self._api.list_repo_files(**self._repo))

    def matching(self) -> list[str]:
        """The files that the path names, itself or as a pattern."""
        return [name for name in self.names if name == self.path or fnmatchcase(name, self.path)]

    def download(self, name: str) -> Path:
        with self._explained():
            return Path(self._api.hf_hub_download(filename=name, **self._repo))

    def download_folder(self, folder: str, skip: tuple[str, ...], but: str) -> Path:
        """Returns the data set's root. Files with the endings `skip` are left out, but for one."""
        with self._explained():
            root = self._api.snapshot_download(
                allow_patterns=f"{folder}/*" if folder else "*",
                ignore_patterns=[f"*{ending}" for ending in skip],
                **self._repo,
            )
        if but.lower().endswith(skip):
            self.download(but)
        return Path(root)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.RepositoryNotFoundError:  # also when it is gated
            raise UsageError(
                f"The Hub does not give us {self._address}. Check its name. If it is private or "
                "gated, accept its terms on the Hub and set HF_TOKEN."
            ) from None
        except Exception as error:  # its HTTP library, and so its errors, differ between releases
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            raise UsageError(f"Cannot download {self._address}: {cause}") from None
