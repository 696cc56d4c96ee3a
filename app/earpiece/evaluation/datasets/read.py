"""Reads a data set into tasks. Every task is checked before any is sent."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from earpiece.errors import BadRequest, UsageError, did_you_mean
from earpiece.evaluation.datasets.columns import ROLES, ColumnRoles, RowCells, cell_at
from earpiece.evaluation.datasets.extra import require_data_extra
from earpiece.evaluation.datasets.layouts import DataLayout, layout_of
from earpiece.evaluation.datasets.locate import locate
from earpiece.evaluation.datasets.rows import TaskBuilder
from earpiece.evaluation.datasets.source import DataSource
from earpiece.evaluation.tasks import Task, files_of
from earpiece.scoring import translation
from earpiece.tables.numerals import AmbiguousNumber
from earpiece.tables.rows import Row
from earpiece.wire.scripts import UNSPACED

MOST_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class ReadOptions:
    """The flags of `earpiece eval` that say how to read a data set."""

    method: str | None = None
    prompt: str | None = None
    language: str | None = None
    audio_dir: Path | None = None
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # role: names
    header: tuple[str, ...] = ()
    limit: int | None = None
    seed: int | None = None
    encoding: str | None = None
    split: str | None = None


@dataclass(frozen=True)
class Dataset:
    """A data set's tasks, and what was understood of its files."""

    tasks: list[Task]
    layouts: Counter[str]  # how many files or folders each layout read
    rows: int  # read so far, before `limit` chose among them
    columns: dict[str, list[str]]  # role: the columns taken for it
    ignored: list[str]
    warnings: list[str]


class _DataFile(NamedTuple):
    path: Path
    layout: DataLayout
    rows: list[Row]


def read_dataset(sources: Sequence[str], options: ReadOptions) -> Dataset:
    files = list(_files(sources, options))
    rows = [(file, row) for file in files for row in file.rows]
    _check_named_columns(options.columns, [row for _, row in rows])
    roles = ColumnRoles(options.columns)
    _group_by_speaker(roles, files)
    builders = {file.path: _builder(file, roles, options) for file in files}
    tasks, taken, seen = [], dict[str, str](), dict[str, None]()
    faults: dict[str, list[str]] = defaultdict(list)
    for file, row in _chosen(rows, options):
        cells = RowCells(row.fields, roles)
        place = row.place if len(files) == 1 else f"{file.path.name}, {row.place}"
        try:
            tasks.append(builders[file.path].task(place, cells))
        except (UsageError, BadRequest, AmbiguousNumber) as error:
            faults[str(error)].append(f"{file.path}, {row.place}")
        taken |= cells.taken
        seen |= {name: None for name, value in row.fields.items() if value is not None}
    if faults:
        raise UsageError("\n".join(_fault_lines(faults)))
    columns = {role: [name for name in taken if taken[name] == role] for role in ROLES}
    return Dataset(
        _with_unique_names(tasks),
        Counter(file.layout.name for file in files),
        len(rows),
        {role: names for role, names in columns.items() if names},
        [name for name in seen if name not in taken],
        [*_row_warnings(tasks), *_segment_warnings(tasks), *_translation_warnings(tasks)],
    )


def _files(sources: Sequence[str], options: ReadOptions) -> Iterator[_DataFile]:
    """Stops at the file that completes the first `limit` rows, so later shards are not fetched."""
    count, paths = 0, set()
    for path in (path for source in sources for path in locate(source)):
        if path not in paths:
            paths.add(path)
            yield (file := _read_file(path, options.header))
            count += len(file.rows)
        if options.limit and options.seed is None and count >= options.limit:
            return
    if not count:
        raise UsageError(f"{sources[0]} has no rows. A CSV file needs a header line above them.")


def _read_file(path: Path, header: tuple[str, ...]) -> _DataFile:
    source = DataSource(path, header)
    try:
        layout = layout_of(source)
        return _DataFile(path, layout, list(layout.read(source)))
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except BadRequest as error:
        repeated = "is there twice" in error.message and path.suffix in (".csv", ".tsv", ".txt")
        hint = " If the table has no header, give --header." * repeated
        raise UsageError(f"{path}, {error.message}{hint}") from None


def _check_named_columns(columns: Mapping[str, tuple[str, ...]], rows: list[Row]) -> None:
    for role, names in columns.items():
        for name in names:
            if all(cell_at(row.fields, name) is None for row in rows):
                hint = did_you_mean(name, {name for row in rows for name in row.fields})
                raise UsageError(f"--column {role}={name}: no row has a value there.{hint}")


def _group_by_speaker(roles: ColumnRoles, files: list[_DataFile]) -> None:
    """One speaker's clips are not independent. But a single group would leave no interval."""
    if (name := files[0].layout.speaker) and "group" not in roles.chosen:
        speakers = {str(row.fields.get(name)) for file in files for row in file.rows}
        if len(speakers) > 1:
            roles.names["group"] += roles.free((name,))


def _builder(file: _DataFile, roles: ColumnRoles, options: ReadOptions) -> TaskBuilder:
    root = options.audio_dir or file.path.parent
    inside = (f.format(stem=file.path.stem, cwd=Path.cwd()) for f in file.layout.audio_folders)
    method = options.method or (None if file.layout.scored else "none")
    folders = (root, *(root / name for name in inside))
    builder = TaskBuilder(folders, method, options.prompt, options.language)
    for row in file.rows:
        if not row.fields.keys().isdisjoint(roles.names["start"]):
            cells = RowCells(row.fields, roles)
            if cells.column("start"):
                builder.cut_files.add(str(cells.take_audio()))
    return builder


def _chosen(rows: list[tuple[_DataFile, Row]], options: ReadOptions) -> list[tuple[_DataFile, Row]]:
    if options.seed is None or not options.limit or options.limit >= len(rows):
        return rows[: options.limit]
    drawn = random.Random(options.seed).sample(range(len(rows)), options.limit)
    return [rows[index] for index in sorted(drawn)]  # in order, as shards are read forwards


def _fault_lines(faults: dict[str, list[str]]) -> Iterator[str]:
    for cause, places in list(faults.items())[:MOST_FAULTS_SHOWN]:
        more = f" The same in {len(places) - 1:,} more." if len(places) > 1 else ""
        yield f"{places[0]}: {cause}{more}"
    if hidden := sum(map(len, list(faults.values())[MOST_FAULTS_SHOWN:])):
        yield f"… and {hidden:,} more rows with faults."


def _with_unique_names(tasks: list[Task]) -> list[Task]:
    seen: Counter[str] = Counter()
    taken = {task.name for task in tasks}
    named = []
    for task in tasks:
        seen[task.name] += 1
        if seen[task.name] > 1:
            while (name := f"{task.name}#{seen[task.name]}") in taken:
                seen[task.name] += 1
            task = replace(task, name=name)
        named.append(task)
    return named


def _row_warnings(tasks: list[Task]) -> Iterator[str]:
    firsts = {task.name: task for task in reversed(tasks)}
    if repeated := [task.place for task in tasks if firsts[task.name] is not task]:
        yield (
            f"Rows with the id, or the audio and prompt, of an earlier row: {len(repeated):,}, "
            f"first at {repeated[0]}. Each counts as a task of its own."
        )
    if silent := [task.place for task in tasks if not task.has_audio]:
        yield f"Rows with no audio: {len(silent):,}, first at {silent[0]}. They are sent as text."
    if begun := [task.place for task in tasks if task.messages[-1].get("role") == "assistant"]:
        yield (
            f"Rows that end with an assistant message: {len(begun):,}, first at {begun[0]}. "
            "It is not their answer, so it is sent as the start of the reply."
        )


def _segment_warnings(tasks: list[Task]) -> Iterator[str]:
    cut = [(t.place, f) for t in tasks for f in files_of(t.messages) if f.offset is not None]
    last_start: dict[str, float] = defaultdict(float)
    for _, file in cut:
        last_start[file.name] = max(last_start[file.name], file.offset or 0)
    if endless := [p for p, f in cut if not f.duration and (f.offset or 0) < last_start[f.name]]:
        yield (
            f"Segments with no end that run over later ones: {len(endless):,}, first at "
            f"{endless[0]}. Each is sent up to the end of its file."
        )


def _translation_warnings(tasks: list[Task]) -> Iterator[str]:
    """Also makes sure, before any request is paid for, that the replies can be scored."""
    if not (translations := [task for task in tasks if task.method == "bleu"]):
        return
    require_data_extra("sacrebleu", "Scoring by BLEU")
    for name in {translation.tokeniser(task.language) for task in translations}:
        translation.metrics(name)
    if unknown := [task for task in translations if not task.language]:
        unspaced = any(re.search(f"[{UNSPACED}]", task.expected[0]) for task in unknown)
        yield (
            f"Translations with no target language: {len(unknown):,}, first at {unknown[0].place}. "
            + "BLEU splits words at spaces, which these references lack. " * unspaced
            + "Give --language."
        )
