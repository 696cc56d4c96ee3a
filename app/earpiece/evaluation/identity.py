"""Digests that tell whether two runs ask the same. Saved runs hold them: keep them stable."""

import json
from pathlib import Path
from typing import Any

import xxhash

from earpiece.errors import UsageError
from earpiece.evaluation.tasks import AudioFile, Message, Task, files_of

_SAMPLED_BYTES = 1 << 16


def task_name(messages: list[Message], choices: tuple[str, ...]) -> str:
    """Names a task that has no id, by its audio, its prompt and any choices."""
    digest = xxhash.xxh3_64_hexdigest(_canonical([*messages, *choices]))[:12]
    files = files_of(messages)
    return f"{files[-1].file_name[-100:]}:{digest}" if files else digest


def fingerprint(tasks: list[Task]) -> str:
    """A digest of what is asked and expected. Row order and file format do not change it."""
    digests: dict[Path, str] = {}
    lines = []
    for task in tasks:
        line = [task.name, task.messages, task.expected, task.method, task.task_type]
        for file in files_of(task.messages):
            if (digest := digests.get(file.path)) is None:
                digest = digests[file.path] = _file_digest(file.path)
            line.append(digest)
        if task.subset:  # names are unique only within one
            line.append(task.subset)
        lines.append(_canonical(line))
    return xxhash.xxh3_128_hexdigest(b"\n".join(sorted(lines)))


def label_fingerprint(tasks: list[Task]) -> str:
    """A digest of the tasks' languages, subsets and groups."""
    labels = sorted((t.name, t.language or "", t.subset or "", t.group or "") for t in tasks)
    return xxhash.xxh3_128_hexdigest(json.dumps(labels).encode())


def _describe(file: AudioFile) -> list[Any]:
    times = [file.name, file.offset, file.duration]
    return times if file.channel is None else [*times, file.channel]


_encoder = json.JSONEncoder(sort_keys=True, default=_describe, check_circular=False)


def _canonical(value: Any) -> bytes:
    return _encoder.encode(value).encode()


def _file_digest(path: Path) -> str:
    """A file's size and a digest of its two ends. Reading all of a large data set takes long."""
    try:
        with path.open("rb") as file:
            head, size = file.read(_SAMPLED_BYTES), path.stat().st_size
            file.seek(max(0, size - _SAMPLED_BYTES))
            return f"{size}:{xxhash.xxh3_64_hexdigest(head + file.read())}"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
