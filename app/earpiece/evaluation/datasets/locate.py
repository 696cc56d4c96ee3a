"""Turns what the user named (a file, a folder, a pattern, `hf://`) into the paths to read."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.hub import HUB_PREFIX, HubPath
from earpiece.evaluation.datasets.members import AUDIO_FILE, TAR_ENDINGS, walk

_SHARD_ENDINGS = (".parquet", *TAR_ENDINGS)
_INDEX = re.compile(r"(?:^|/)(?:wav\.scp|metadata\.(?:csv|tsv|jsonl|parquet))$", re.IGNORECASE)
_TABLE = re.compile(r"[^/]+\.(?:csv|tsv|jsonl?)(?:\.gz)?", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(?:train|dev|valid(?:ation)?|val|test|eval)(?![a-z])")


def locate(source: str) -> Iterator[Path]:
    """Yields each file or folder to read. Shards on the Hub are downloaded as they are needed."""
    if source.startswith(HUB_PREFIX):
        yield from _on_hub(source)
        return
    if "://" in source:
        raise UsageError(f"Download {source} first. Only {HUB_PREFIX} addresses are read directly.")
    path = Path(os.path.expanduser(source))
    if path.is_dir():
        yield from (path / name for name in _in_folder(source, list(walk(path))))
    elif path.exists():
        yield path
    elif matches := sorted(glob.glob(str(path), recursive=True)):
        yield from map(Path, matches)
    else:
        raise UsageError(f"There is no file or folder {source}.")


def default_run_name(source: str) -> str:
    if source.startswith(HUB_PREFIX):
        return re.sub(r"[/*?@-]+", "-", source.split("/", 4)[-1].removesuffix(".parquet")).strip(
            "-"
        )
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
    texts = (name for name in names if name.lower().endswith((".txt", ".lab")))
    if any(name.endswith(".trans.txt") or name[:-4] in clips for name in texts):
        return [""]
    tables = [n for n in names if _TABLE.fullmatch(n) and os.path.splitext(n)[0] not in clips]
    shards = [name for name in names if name.lower().endswith(_SHARD_ENDINGS)]
    if shards and not (clips and tables):
        return _one_split(source, shards)
    if tables:
        return _only_one(source, [name for name in tables if "cuts" in name] or tables)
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
        split = _SPLIT.search(shard.name)
        patterns.add(str(shard.parent / f"{shard.name[: split.end()] if split else ''}*"))
    if len(patterns) > 1:
        choices = _listed(f"'{source.rstrip('/')}/{pattern}'" for pattern in sorted(patterns))
        raise UsageError(f"{source} holds several splits. Name one, in quotes: {choices}.")
    return shards


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:12]) + (f" and {len(listed) - 12:,} more" if len(listed) > 12 else "")


def _on_hub(source: str) -> Iterator[Path]:
    hub = HubPath(source)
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
