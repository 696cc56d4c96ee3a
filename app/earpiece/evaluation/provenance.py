"""What made a run's figures: the `made_with` of its suite.yaml, and how a repeat differs from it.

Saved runs hold the digests of their data: keep them stable.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

import xxhash
import yaml

from earpiece import __version__
from earpiece.errors import UsageError
from earpiece.evaluation.plan import without_keys
from earpiece.evaluation.replies import SUITE_FILE, write_whole
from earpiece.evaluation.suite import Suite, parse_suite
from earpiece.evaluation.tasks import AudioFile, Task, files_of, map_files
from earpiece.wire.body import Json, as_dict

_BLOCK, _BLOCKS = 1 << 16, 64  # of a file that are read for its digest
_DIGESTS = ("audio", "references", "prompts", "labels")
_LIBRARIES = {"wer": ("whisper-normalizer", "rapidfuzz"), "bleu": ("sacrebleu",)}
_MOST_PROMPTS = 3  # that are written out. With more, the rows have their own.
_HEADING = "# To repeat this run: earpiece eval --suite suite.yaml\n"
_encoder = json.JSONEncoder(sort_keys=True, check_circular=False, default=str)


class _SubsetFacts:
    """Each digest is a sum over the tasks, so that their order does not change it."""

    def __init__(self) -> None:
        self.tasks, self.sums = 0, dict.fromkeys(_DIGESTS, 0)
        self.scorers: set[str] = set()
        self.prompts: set[str] = set()

    def add(self, task: Task, audio: list[Any]) -> None:
        self.tasks += 1
        self.scorers.add(task.method)
        if len(self.prompts) <= _MOST_PROMPTS:
            self.prompts.add(task.question)
        asked = map_files(task.messages, lambda file: "audio"), task.task_type
        parts = audio, (task.expected, task.method), asked, (task.language, task.group)
        for name, part in zip(_DIGESTS, parts, strict=True):
            self.sums[name] += xxhash.xxh3_64_intdigest(_encoder.encode([task.name, part]).encode())

    def described(self) -> Json:
        prompts = {"prompts": sorted(self.prompts)} if len(self.prompts) <= _MOST_PROMPTS else {}
        digests = {name: f"{total % 2**64:016x}" for name, total in self.sums.items()}
        return {"tasks": self.tasks, "scorers": sorted(self.scorers), **prompts, "digests": digests}


def describe_data(tasks: Iterable[Task]) -> dict[str, Json]:
    """The size, scorers, prompts and digests of each subset. "" has the tasks with none."""
    subsets, digest = defaultdict[str, _SubsetFacts](_SubsetFacts), lru_cache(4096)(_file_digest)
    for task in tasks:
        audio = [[digest(file.path), *_part_of(file)] for file in files_of(task.messages)]
        subsets[task.subset or ""].add(task, audio)
    return {name: facts.described() for name, facts in subsets.items()}


def _part_of(file: AudioFile) -> list[Any]:
    return [file.name if file.extract else None, file.offset, file.duration, file.channel]


def _file_digest(path: Path) -> str:
    """All of a clip is read. Of a file over 4 MiB, blocks at even steps from end to end are."""
    try:
        with path.open("rb") as file:
            size, digest = os.fstat(file.fileno()).st_size, xxhash.xxh3_64()
            if size <= _BLOCK * _BLOCKS:
                digest.update(file.read())
            else:
                for step in range(_BLOCKS):
                    file.seek((size - _BLOCK) * step // (_BLOCKS - 1))
                    digest.update(file.read(_BLOCK))
            return f"{size}:{digest.hexdigest()}"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _versions(scorers: Iterable[str]) -> dict[str, str]:
    """Ours, which covers our own scorers, and those of the libraries that the others use."""
    found = {"earpiece": __version__}
    for library in (name for scorer in sorted(scorers) for name in _LIBRARIES.get(scorer, ())):
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def made_with(data: Mapping[str, Json]) -> Json:
    """What is known before any server is asked."""
    scorers = {scorer for facts in data.values() for scorer in facts["scorers"]}
    return {"versions": _versions(scorers), "data": {name or "all": data[name] for name in data}}


def changed_settings(before: Suite, after: Suite) -> Iterator[str]:
    """The keys of a run's own suite that flags have replaced."""
    was, now = before.model_dump(), after.model_dump()
    for key in was if before.made_with else ():
        if key not in ("run", "datasets", "made_with", "capture") and was[key] != now[key]:
            yield f"{key} was {_shown(was[key])}, and is {_shown(now[key])}"


def differences(recorded: Json, found: Json) -> Iterator[str]:
    """Compares each section of `found` with the suite's record of it."""
    for section, now in found.items():
        if was := as_dict(recorded.get(section)):
            if section == "versions":
                yield from _changed("the version of {}", was, now, was.keys() & now.keys())
            elif section == "data":
                yield from _other_data(was, now)
            else:
                for model in sorted(was.keys() & now.keys()):
                    before, after = as_dict(was[model]), now[model]
                    keys = after.keys() if section == "replies" else before.keys() | after.keys()
                    yield from (f"{model}: {text}" for text in _changed("{}", before, after, keys))


def _other_data(was: Json, now: Json) -> Iterator[str]:
    for name in sorted(was.keys() ^ now.keys()):
        yield f"the data set '{name}' is {'new' if name in now else 'missing'}"
    for name in sorted(was.keys() & now.keys()):
        before, after = as_dict(was[name]), now[name]
        where, digests = "the data set" + f" '{name}'".removesuffix(" 'all'"), after["digests"]
        if before.get("tasks") != after["tasks"]:
            yield f"{where} had {before.get('tasks')} tasks, and has {after['tasks']}"
        elif other := [k for k in digests if as_dict(before.get("digests")).get(k) != digests[k]]:
            yield f"{where} has other {', '.join(other)}"


def _changed(subject: str, was: Json, now: Json, keys: Iterable[str]) -> Iterator[str]:
    for key in sorted(keys):
        if was.get(key) != now.get(key):
            yield f"{subject.format(key)} was {_shown(was.get(key))}, and is {_shown(now.get(key))}"


def _shown(value: Any) -> str:
    if value in (None, [], {}):
        return "not set"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(without_keys(value))


def earlier_record(folder: Path) -> Json:
    """That of the folder's suite.yaml. Refuses a suite that a user wrote, which would be lost."""
    if not (path := folder / SUITE_FILE).exists():
        return {}
    with suppress(UsageError):
        if record := parse_suite(path).made_with:
            return record
    raise UsageError(f"The run would overwrite {path}. Move that file, or give another --output.")


def write_suite(folder: Path, suite: Suite, record: Json) -> None:
    """Relative paths stay as they were given, and the record says where they started."""
    keys = suite.model_dump(exclude_defaults=True, exclude={"made_with"})
    if "extra_body" in keys:
        keys["extra_body"] = without_keys(suite.extra_body)
    sets = []
    for one in keys["datasets"]:
        source = one["source"][0] if len(one["source"]) == 1 else one["source"]
        sets.append({k: one[k] for k in ("name", "source") if k in one} | one | {"source": source})
    first = {"run": suite.run, "models": suite.models, "repeats": suite.repeats}
    folders = [os.path.relpath(Path.cwd(), folder.resolve()), str(Path.cwd())]
    _write(
        folder, first | keys | {"datasets": sets, "made_with": record | {"data_folders": folders}}
    )


def note_rescoring(folder: Path, scorers: Iterable[str], flags: Json) -> None:
    if (folder / SUITE_FILE).exists() and earlier_record(folder):
        written = yaml.safe_load((folder / SUITE_FILE).read_bytes())
        given = {name: value for name, value in flags.items() if value}
        rescored = written["made_with"].setdefault("rescored", [])
        rescored.append(given | {"versions": _versions(scorers)})
        _write(folder, written)


def _write(folder: Path, suite: Json) -> None:
    text = yaml.safe_dump(suite, sort_keys=False, allow_unicode=True, width=100)
    write_whole(folder / SUITE_FILE, [(_HEADING + text).encode()])
