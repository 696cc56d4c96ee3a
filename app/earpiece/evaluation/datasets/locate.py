"""Turns what the user named (a file, a folder, a pattern, `hf://`) into the paths to read."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from earpiece.errors import UsageError
from earpiece.evaluation.datasets import require_data_extra
from earpiece.evaluation.datasets.selection import SPLIT
from earpiece.evaluation.datasets.source import (
    AUDIO_FILE,
    TAR_ENDINGS,
    TRANSCRIPT_ENDINGS,
    key_and_ending,
    walk,
)

HUB_PREFIX = "hf://"
_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*?))?/?")
_SHARD_ENDINGS = (".parquet", *TAR_ENDINGS)
_INDEX = re.compile(r"(?:^|/)(?:wav\.scp|metadata\.(?:csv|tsv|jsonl|parquet))$", re.IGNORECASE)
_TABLE = re.compile(r"[^/]+\.(?:csv|tsv|jsonl?)(?:\.gz)?", re.IGNORECASE)
_SPONTANEOUS = re.compile(r"ss-corpus-.*\.tsv")
_SHARD_NUMBER = re.compile(r"(?:^|[-_.])\d+(?:-of-\d+(?:-[0-9a-f]+)?)?$")


def data_sets(sources: Sequence[str]) -> dict[str, list[str]]:
    """Names each data set after its file or folder, whatever their order. Shards are one set."""
    found: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for source in sources:
        for match in expand(source):
            found[_name_parts(match)].append(match)
    for parts, matches in list(found.items()):  # a.csv beside a.jsonl
        files = {os.path.abspath(match): match for match in matches if _TABLE.search(match)}
        if len({os.path.splitext(file)[1] for file in files}) > 1:
            del found[parts]
            found |= {(*parts[:-1], Path(match).name): [match] for match in files.values()}
    named = {}
    for parts, matches in found.items():  # with as many of its folders as tell it from the others
        others = [other for other in found if other != parts]
        size = 1
        while any(other[-size:] == parts[-size:] for other in others):
            size += 1
        named["/".join(parts[-size:])] = sorted(matches)
    return named


def expand(source: str) -> list[str]:
    """The paths that a source names, itself or as a pattern."""
    if source.startswith(HUB_PREFIX):
        return [source]
    if "://" in source:
        raise UsageError(f"Download {source} first. Only {HUB_PREFIX} addresses are read directly.")
    if os.path.exists(path := os.path.expanduser(source)):
        return [path]
    if not (matches := sorted(glob.glob(path, recursive=True))):
        raise UsageError(f"There is no file or folder {source}.")
    return matches


def _name_parts(source: str) -> tuple[str, ...]:
    whole = source if source.startswith(HUB_PREFIX) else Path(os.path.abspath(source)).as_posix()
    *folders, name = whole.rstrip("/").split("/")
    if _INDEX.search(name):
        name = ""
    elif not os.path.isdir(source):
        stem = os.path.splitext(name.removesuffix(".gz"))[0]
        is_shard = name.lower().endswith(_SHARD_ENDINGS) or "-of-" in stem
        name = re.sub(r"[*?]", "", _SHARD_NUMBER.sub("", stem) if is_shard else stem).strip("-_.")
    return tuple(filter(None, (*folders, name)))


def locate(source: str) -> Iterator[Path]:
    """Yields each file or folder to read. Shards on the Hub are downloaded as they are needed."""
    if source.startswith(HUB_PREFIX):
        yield from _on_hub(source)
    elif (path := Path(source)).is_dir():
        yield from (path / name for name in _in_folder(source, list(walk(path))))
    else:
        yield path


def default_run_name(source: str) -> str:
    if source.startswith(HUB_PREFIX):
        inside = source.split("/", 4)[-1].removesuffix(".parquet")
        return re.sub(r"[/*?@-]+", "-", inside).strip("-")
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if path.is_dir():
        return path.name
    if path.name == "wav.scp":
        return path.parent.name
    stem = Path(path.name.removesuffix(".gz")).stem
    return stem if path.exists() else re.sub(r"[*?]", "", stem).strip("-_.") or path.parent.name


def _in_folder(source: str, names: list[str]) -> list[str]:
    """Picks what to read among a folder's files. The name "" stands for the folder itself."""
    if indexes := [name for name in names if _INDEX.search(name)]:
        top = [name for name in indexes if "/" not in name]
        return _only_one(source, top or indexes)
    clips = {os.path.splitext(name)[0] for name in names if AUDIO_FILE.search(name)}
    texts = (name for name in names if name.lower().endswith(TRANSCRIPT_ENDINGS))
    if any(name.endswith(".trans.txt") or os.path.splitext(name)[0] in clips for name in texts):
        return [""]
    keys = {key_and_ending(clip)[0] for clip in clips}
    beside_clips = {n for n in names if n.endswith(".json") and key_and_ending(n)[0] in keys}
    tables = [name for name in names if _TABLE.fullmatch(name) and name not in beside_clips]
    shards = [name for name in names if name.lower().endswith(_SHARD_ENDINGS)]
    if shards and not (clips and tables):
        return _one_split(source, shards)
    if tables:
        main = [name for name in tables if "cuts" in name or _SPONTANEOUS.fullmatch(name)]
        return _only_one(source, main or tables)
    if not clips:
        raise UsageError(f"{source} holds no audio, table, Parquet file or tar archive.")
    return [""]


def _only_one(source: str, names: list[str]) -> list[str]:
    if len(names) > 1:
        raise UsageError(f"{source} holds several lists of tasks. Name one: {_listed(names)}.")
    return names


def _one_split(source: str, shards: list[str]) -> list[str]:
    """Refuses to score training data, or another language, together with the test set."""
    patterns = set()
    for shard in map(PurePosixPath, shards):
        split = SPLIT.search(shard.name)
        patterns.add(str(shard.parent / f"{shard.name[: split.end()] if split else ''}*"))
    if len(patterns) > 1:
        choices = _listed(f"'{source.rstrip('/')}/{pattern}'" for pattern in sorted(patterns))
        raise UsageError(f"{source} holds several splits. Name one, in quotes: {choices}.")
    return shards


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:12]) + (f" and {len(listed) - 12:,} more" if len(listed) > 12 else "")


def _on_hub(source: str) -> Iterator[Path]:
    hub = _HubPath(source)
    if not (chosen := hub.matching()):
        prefix = f"{hub.path}/" if hub.path else ""
        inside = [name.removeprefix(prefix) for name in hub.names if name.startswith(prefix)]
        if not inside:
            tops = sorted({name.partition("/")[0] for name in hub.names})
            raise UsageError(f"There is no {source}. The data set holds: {_listed(tops)}.")
        chosen = [(prefix + name).rstrip("/") for name in _in_folder(source, inside)]
    for name in chosen:
        if name.lower().endswith(_SHARD_ENDINGS) and not _INDEX.search(name):
            yield hub.download(name)
        else:  # its clips are files of their own
            folder = name.rpartition("/")[0] if name in hub.names else name
            yield hub.download_folder(folder, skip=_SHARD_ENDINGS, but=name) / name


class _HubPath:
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
