"""Reads a manifest, in JSON Lines or CSV, into tasks. Every row is checked before any is sent."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets import messages as row_messages
from earpiece.evaluation.datasets.messages import AUDIO_COLUMNS, PROMPT_COLUMNS, first, parse_cell
from earpiece.evaluation.tasks import DEFAULT_PROMPT, AudioFile, Message, Method, Task, files_of
from earpiece.tables.numerals import AmbiguousNumber
from earpiece.tables.rows import Row, read_rows

ANSWER_COLUMNS = ("expected_answer", "answer")
TRANSCRIPT_COLUMNS = ("text", "reference", "transcript", "transcription", "sentence")
MOST_FAULTS_SHOWN = 5
_TRANSCRIBING = re.compile(r"(?<![a-z])asr(?![a-z])|transcri", re.IGNORECASE)
_SAMPLED_BYTES = 1 << 16


@dataclass(frozen=True)
class Manifest:
    tasks: list[Task]
    warnings: list[str]


def read_manifest(
    path: Path, method: Method | None = None, prompt: str = DEFAULT_PROMPT
) -> Manifest:
    """With no `method`, each row's own fields choose between word errors and exact match."""
    tasks, faults = [], []
    for row in _with_first_offsets(_rows(path)):
        try:
            tasks.append(_task(row, path.parent, method, prompt))
        except (UsageError, BadRequest, AmbiguousNumber) as error:
            faults.append(f"{path}, {row.place}: {error}")
    if faults:
        more = len(faults) - MOST_FAULTS_SHOWN
        rest = [f"… and {more} more rows with faults."] if more > 0 else []
        raise UsageError("\n".join(faults[:MOST_FAULTS_SHOWN] + rest))
    return Manifest(_with_unique_names(tasks), list(_warnings(tasks)))


def fingerprint(tasks: list[Task]) -> str:
    """A digest of what is asked and expected. Row order and file format do not change it."""
    marks = {p: _file_digest(p) for p in {f.path for t in tasks for f in files_of(t.messages)}}
    lines = (
        _canonical(
            [task.name, task.messages, task.expected, task.method, task.task_type]
            + [marks[file.path] for file in files_of(task.messages)]
        )
        for task in tasks
    )
    return xxhash.xxh3_128_hexdigest(b"\n".join(sorted(lines)))


def _rows(path: Path) -> list[Row]:
    try:
        rows = read_rows(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the manifest {path}: {error.strerror}.") from None
    except BadRequest as error:
        raise UsageError(f"{path}, {error.message}") from None
    if not rows:
        raise UsageError(f"{path} has no rows. A CSV file needs a header line above them.")
    return [
        Row(row.place, {re.sub(r"[\s-]+", "_", name): value for name, value in row.fields.items()})
        for row in rows
    ]


def _with_first_offsets(rows: list[Row]) -> list[Row]:
    """Gives offset 0 to a row that has none, if other rows cut the same file."""
    files = [str(first(row.fields, AUDIO_COLUMNS)) for row in rows]
    offsets = [first(row.fields, ("offset",)) for row in rows]
    cut = {file for file, offset in zip(files, offsets, strict=True) if offset is not None}
    return [
        Row(row.place, {**row.fields, "offset": 0}) if offset is None and file in cut else row
        for row, file, offset in zip(rows, files, offsets, strict=True)
    ]


def _task(row: Row, folder: Path, method: Method | None, prompt: str) -> Task:
    fields = row.fields
    messages, has_audio = row_messages.read_messages(fields, folder)
    # Named before the default prompt is added, so that runs with two prompts pair up.
    name = _text(fields.get("id")) or _name(messages)
    task_type = _text(fields.get("task_type")) or None
    if prompt and first(fields, ("messages", *PROMPT_COLUMNS)) is None:
        messages[0]["content"].append({"type": "text", "text": prompt})
    if method is None:
        question = first(fields, ANSWER_COLUMNS) is not None
        method = "exact" if question and not _TRANSCRIBING.search(task_type or "") else "wer"
    return Task(name, row.place, messages, _expected(fields, method), method, task_type, has_audio)


def _expected(fields: Mapping[str, Any], method: Method) -> tuple[str, ...]:
    value = first(fields, ANSWER_COLUMNS + TRANSCRIPT_COLUMNS)
    if value is None and "" in map(fields.get, TRANSCRIPT_COLUMNS):
        value = ""  # a clip in which nobody speaks
    if isinstance(listed := parse_cell(value), list) and all(isinstance(a, str) for a in listed):
        value = listed
    answers = value if isinstance(value, list) else [] if value is None else [value]
    if not answers and method != "none":
        raise UsageError(
            "the row has no 'text' or 'expected_answer' to score against. "
            "Add one, or give --score none."
        )
    if len(answers) > 1 and method == "wer":
        raise UsageError("a word error rate needs one reference, and the row has a list of them.")
    return tuple(map(_text, answers))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():  # pandas writes 12 as 12.0
        return str(int(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _name(messages: list[Message]) -> str:
    digest = xxhash.xxh3_64_hexdigest(_canonical(messages))[:12]
    files = files_of(messages)
    return f"{files[-1].path.name[-100:]}:{digest}" if files else digest


def _with_unique_names(tasks: list[Task]) -> list[Task]:
    seen: Counter[str] = Counter()
    taken = {task.name for task in tasks}
    named = []
    for task in tasks:
        name = task.name
        seen[task.name] += 1
        if seen[task.name] > 1:
            while (name := f"{task.name}#{seen[task.name]}") in taken:
                seen[task.name] += 1
        named.append(replace(task, name=name))
    return named


def _warnings(tasks: list[Task]) -> Iterator[str]:
    firsts = {task.name: task for task in reversed(tasks)}
    if repeated := [task.place for task in tasks if firsts[task.name] is not task]:
        yield (
            f"Rows with the id, or the audio and prompt, of an earlier row: {len(repeated):,}, "
            f"first at {repeated[0]}. Each counts as a task of its own."
        )
    if silent := [task.place for task in tasks if not task.has_audio]:
        yield f"Rows with no audio: {len(silent):,}, first at {silent[0]}. They are sent as text."


def _canonical(value: Any) -> bytes:
    def describe(file: AudioFile) -> list[Any]:
        return [file.name, file.offset, file.duration]

    return json.dumps(value, sort_keys=True, default=describe).encode()


def _file_digest(path: Path) -> str:
    """A file's size and a digest of its two ends. Reading all of a large data set takes long."""
    try:
        with path.open("rb") as file:
            head, size = file.read(_SAMPLED_BYTES), path.stat().st_size
            file.seek(max(0, size - _SAMPLED_BYTES))
            return f"{size}:{xxhash.xxh3_64_hexdigest(head + file.read())}"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
