"""Reads data sets into tasks. Every task is checked before any is sent."""

import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from earpiece.errors import BadRequest, UsageError, did_you_mean
from earpiece.evaluation.datasets import require_data_extra
from earpiece.evaluation.datasets.cells import cell_text
from earpiece.evaluation.datasets.columns import (
    IGNORE,
    ROLES,
    SPEAKERS,
    ColumnRoles,
    RowCells,
    cell_at,
)
from earpiece.evaluation.datasets.layouts import DataFile, layout_of
from earpiece.evaluation.datasets.locate import locate
from earpiece.evaluation.datasets.questions import reference_roles
from earpiece.evaluation.datasets.rows import TaskBuilder
from earpiece.evaluation.datasets.selection import Selection
from earpiece.evaluation.datasets.source import DataSource
from earpiece.evaluation.tasks import Task, TaskList, files_of
from earpiece.scoring import translation
from earpiece.tables.cells import AmbiguousNumber
from earpiece.tables.rows import DuplicateColumn, Row

MOST_FAULTS_SHOWN = 5
_WHY_UNUSED = {
    "header": "it names the columns of a CSV or TSV file, and this is none",
    "encoding": "the data set has no text file",
    "audio_dir": "no row names its clip by a relative path",
}
# In the first format, only these layouts had a speaker, and the first file decided for all.
_FIRST_FORMAT_SPEAKERS = {
    **dict.fromkeys(("LibriSpeech", "Kaldi", "Lhotse"), "speaker"),
    "Common Voice": "client_id",
}
_WHY_ROLE_IS_UNUSED = {
    "prompt": "the rows have messages. Give --column ignore=messages to leave those out",
    "duration": "a duration cuts nothing without a start. Give --column start=NAME",
    "language": "--language or another column wins over it, or it holds only numbers",
    "target_language": "--language wins over it, or the rows ask for no translation",
}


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
    # For a run whose output folder began in the first format. Its records bear the labels of that
    # format's rules: all sources are one data set, every row is a task, and names are unique in it.
    first_format: bool = False

    def in_first_format(self) -> Self:
        return replace(self, first_format=True)


class Wanted(NamedTuple):
    """One data set to read."""

    name: str | None  # None: it is no subset
    sources: Sequence[str]  # with no pattern left in them
    options: ReadOptions


@dataclass(frozen=True)
class Dataset:
    """A data set's tasks, and what was understood of its files."""

    tasks: Sequence[Task]
    layouts: Counter[str]  # how many files or folders each layout read
    rows: int  # read so far, before `limit` chose among them
    columns: dict[str, list[str]]  # role: the columns taken for it
    ignored: list[str]
    warnings: list[str]


def read_datasets(sets: Sequence[Wanted]) -> Dataset:
    """Each becomes a subset. Only one's rows are in memory at a time."""
    readers, tasks, subsets = list[_Reader](), TaskList(), {}
    for wanted in sets:
        # A flag that several data sets share need have an effect in only one of them.
        if not (reader := next((r for r in readers if r.options == wanted.options), None)):
            readers.append(reader := _Reader(wanted.options))
        start, found = len(tasks), reader.read(wanted, is_alone=len(sets) == 1)
        tasks.extend(found)
        subsets[wanted.name] = range(start, len(tasks)), {task.subset for task in found}
        del found
    for reader in readers:
        reader.check(is_alone=len(readers) == 1)
    # Rows keep a subset of their own, with their data set's name if another has it too.
    owners = Counter(subset for _, own in subsets.values() for subset in own)
    for name, (places, own) in subsets.items():
        tasks.rename_subsets(places, {s: f"{name}/{s}" for s in own - {name} if owners[s] > 1})
    taken = {name: role for reader in readers for name, role in reader.taken.items()}
    columns = {role: [name for name in taken if taken[name] == role] for role in ROLES}
    return Dataset(
        tasks,
        sum((reader.layouts for reader in readers), Counter[str]()),
        sum(reader.rows for reader in readers),
        {role: names for role, names in columns.items() if names},
        list(dict.fromkeys(name for r in readers for name in r.seen if name not in taken)),
        [warning for reader in readers for warning in reader.warnings],
    )


class _Reader:
    """Reads one data set after another, and notes which columns and flags had an effect."""

    def __init__(self, options: ReadOptions) -> None:
        _check_encoding(options.encoding)
        self.options = options
        self.layouts: Counter[str] = Counter()
        self.rows = 0
        self.taken: dict[str, str] = {}  # column: role
        self.seen: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self._faults: dict[str, list[str]] = defaultdict(list)  # cause: places
        self._flags_used: set[str] = set()
        self._paths: set[str] = set()
        self._names: list[str] = []
        self._columns: set[str] = set()
        self._unfilled = {name for names in options.columns.values() for name in names}
        self._tasks = self._with_own_prompt = 0

    def read(self, wanted: Wanted, *, is_alone: bool) -> list[Task]:
        files, roles = self._read_rows(wanted.sources)
        rows = [row.fields for file in files for row in file.rows]
        if not files:
            self.warnings[f"{wanted.name} is left out: another data set has its files."] = None
        elif not rows:
            fault = f"{wanted.sources[0]} has no rows to score."
            raise UsageError(" ".join([fault, *self.warnings]))
        self.layouts.update(file.layout.name for file in files)
        self.rows += len(rows)
        self._names.append(wanted.name or "")
        self._columns.update(*rows)
        self._unfilled = {n for n in self._unfilled if all(cell_at(r, n) is None for r in rows)}
        tasks = self._build_tasks(files, roles, several=len(files) > 1 or not is_alone)
        if wanted.name:
            tasks = [task if task.subset else replace(task, subset=wanted.name) for task in tasks]
        self._tasks += len(tasks)
        self.warnings |= dict.fromkeys([*_row_warnings(tasks), *_segment_warnings(tasks)])
        return _with_unique_names(tasks, within_subsets=not self.options.first_format)

    def check(self, *, is_alone: bool) -> None:
        """Unless this reader read all the data sets, a refusal names its own."""
        try:
            self._check_named_columns()
            if self._faults:
                raise UsageError("\n".join(_fault_lines(self._faults)))
            self._check_flags()
        except UsageError as error:
            place = "" if is_alone else f"In {', '.join(self._names)}: "
            raise UsageError(f"{place}{error}") from None

    def _check_named_columns(self) -> None:
        for role, names in self.options.columns.items():
            for name in filter(self._unfilled.__contains__, names):
                hint = did_you_mean(name, self._columns)
                raise UsageError(f"--column {role}={name}: no row has a value there.{hint}")

    def _read_rows(self, sources: Sequence[str]) -> tuple[list[DataFile], ColumnRoles]:
        """Stops at the file that completes the first `limit` rows, so no more are fetched."""
        options, files = self.options, list[DataFile]()
        roles, count = ColumnRoles(options.columns), 0
        takes_all = options.first_format and not options.split
        selection = Selection(roles, options.split, takes_all=takes_all)
        for path in (path for source in sources for path in locate(source)):
            if (absolute := os.path.abspath(path)) not in self._paths:
                self._paths.add(absolute)
                files.append(self._read_file(path, selection))
                count += len(files[-1].rows)
            if options.limit and options.seed is None and count >= options.limit:
                break
        if files and not selection.rows_seen:
            raise UsageError(
                f"{sources[0]} has no rows. A CSV file needs a header line above them."
            )
        if files:
            selection.check_splits(sources[0])
        self.warnings |= dict.fromkeys(selection.warnings())
        if options.split:
            self.taken |= dict.fromkeys(selection.split_columns(), "split")
        roles.add("subset", selection.subset_columns())
        speakers = _first_format_speakers if options.first_format else _speaker_column
        roles.add("group", speakers(roles, files))
        return files, roles

    def _read_file(self, path: Path, selection: Selection) -> DataFile:
        options = self.options
        source = DataSource(path, options.header, options.encoding, self._flags_used, self.warnings)
        try:
            layout = layout_of(source)
            return DataFile(path, layout, list(selection.rows(layout.read(source), path.name)))
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
        except BadRequest as error:
            repeated = isinstance(error, DuplicateColumn) and path.suffix in (
                ".csv",
                ".tsv",
                ".txt",
            )
            hint = " If the table has no header, give --header." if repeated else ""
            raise UsageError(f"{path}, {error.message}{hint}") from None

    def _build_tasks(
        self, files: list[DataFile], roles: ColumnRoles, *, several: bool
    ) -> list[Task]:
        """With `several` files, a task's place names its file."""
        builders = {file.path: self._builder(file, roles) for file in files}
        rows, tasks = [(file, row) for file in files for row in file.rows], []
        for file, row in _chosen(rows, self.options):
            cells = RowCells(row.fields, roles)
            place = f"{file.path.name}, {row.place}" if several else row.place
            try:
                tasks.append(builders[file.path].task(place, cells))
            except (UsageError, BadRequest, AmbiguousNumber) as error:
                self._faults[str(error)].append(f"{file.path}, {row.place}")
            self.taken |= cells.taken
            self.seen |= {name: None for name, value in row.fields.items() if value is not None}
        self._with_own_prompt += sum(builder.with_own_prompt for builder in builders.values())
        if any(not file.path.is_dir() for file in files) and any(map(_has_relative_path, tasks)):
            self._flags_used.add("audio_dir")
        if self.options.first_format:  # which read a row's language only for these two scorers
            flag = self.options.language
            tasks = [t if t.method in ("wer", "bleu") else replace(t, language=flag) for t in tasks]
        return _with_tokenisers(tasks, (RowCells(row.fields, roles) for _, row in rows))

    def _builder(self, file: DataFile, roles: ColumnRoles) -> TaskBuilder:
        options = self.options
        root = options.audio_dir or file.path.parent
        inside = (f.format(stem=file.path.stem, cwd=Path.cwd()) for f in file.layout.audio_folders)
        folders = (root, *(root / name for name in inside))
        flags = {"method": options.method, "prompt": options.prompt, "language": options.language}
        return TaskBuilder(file, roles, folders, **flags)

    def _check_flags(self) -> None:
        """Refuses a flag that had no effect."""
        options = self.options
        for name, cause in _WHY_UNUSED.items():
            if getattr(options, name) and name not in self._flags_used:
                raise UsageError(f"--{name.replace('_', '-')} would have no effect: {cause}.")
        for role, names in options.columns.items():
            is_read = any(name in self.seen or name.split(".")[0] in self.seen for name in names)
            if role not in (IGNORE, "split") and is_read and self.taken.keys().isdisjoint(names):
                cause = _WHY_ROLE_IS_UNUSED.get(role, "these rows are scored without it")
                raise UsageError(
                    f"--column {role}={','.join(names)} would have no effect: {cause}."
                )
        if options.prompt is None or not self._with_own_prompt:
            return
        own = [name for name, role in self.taken.items() if role == "prompt"]
        fix = f"To replace theirs, give --column ignore={','.join(own)}." if own else ""
        if self._with_own_prompt == self._tasks:
            fix = fix or "Change the rows' messages, or leave the flag out."
            raise UsageError(f"--prompt would have no effect: every row has its own. {fix}")
        warning = f"Rows that keep their own prompt despite --prompt: {self._with_own_prompt:,}."
        self.warnings[f"{warning} {fix}".strip()] = None


def _check_encoding(name: str | None) -> None:
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise UsageError(f"--encoding: '{name}' is unknown. Try utf-8, cp1250 or gbk.") from None


def _has_relative_path(task: Task) -> bool:
    files = (file for file in files_of(task.messages) if not file.extract)
    return any(not (os.path.isabs(f.name) or f.name.startswith(("~", "file:"))) for f in files)


def _speaker_column(roles: ColumnRoles, files: list[DataFile]) -> tuple[str, ...]:
    """One speaker's clips are not independent. But a single group would leave no interval."""
    rows = [row.fields for file in files for row in file.rows]
    present = set[str]().union(*rows)
    names = tuple(name for name in roles.free(SPEAKERS) if name in present)
    if roles.ignored.intersection(SPEAKERS):  # the user wants tasks counted
        return ()
    speakers = {next(filter(None, (cell_text(row.get(n)) for n in names)), "") for row in rows}
    return names if len(speakers) > 1 else ()


def _first_format_speakers(roles: ColumnRoles, files: list[DataFile]) -> tuple[str, ...]:
    name = _FIRST_FORMAT_SPEAKERS.get(files[0].layout.name, "") if files else ""
    speakers = {str(row.fields.get(name)) for file in files for row in file.rows}
    return roles.free((name,)) if len(speakers) > 1 else ()


def _chosen(rows: list[tuple[DataFile, Row]], options: ReadOptions) -> list[tuple[DataFile, Row]]:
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


def _with_unique_names(tasks: list[Task], *, within_subsets: bool) -> list[Task]:
    """Numbers a repeated name, as `0#2`."""
    keys = [(task.subset if within_subsets else None, task.name) for task in tasks]
    seen, taken, named = Counter[tuple[str | None, str]](), set(keys), []
    for key, task in zip(keys, tasks, strict=True):
        seen[key] += 1
        if seen[key] > 1:
            while (key[0], name := f"{task.name}#{seen[key]}") in taken:
                seen[key] += 1
            task = replace(task, name=name)
        named.append(task)
    return named


def _row_warnings(tasks: list[Task]) -> Iterator[str]:
    firsts = {(task.subset, task.name): task for task in reversed(tasks)}
    if repeated := [task.place for task in tasks if firsts[task.subset, task.name] is not task]:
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


def _with_tokenisers(tasks: list[Task], rows: Iterator[RowCells]) -> list[Task]:
    """Chooses from all `rows`, so that a limit does not change it.

    Also makes sure, before any request is paid for, that the replies can be scored.
    """
    if not (kinds := {(task.subset, task.language) for task in tasks if task.method == "bleu"}):
        return tasks
    require_data_extra("sacrebleu", "Scoring by BLEU")
    references = defaultdict(list)
    for cells in rows:
        texts = map(cells.take, reference_roles(cells, "translation", None))
        subset = cell_text(cells.take("subset")) or None
        references[subset].append(cell_text(next(filter(None, texts), None)))
    chosen = {kind: translation.tokeniser(kind[1], references[kind[0]]) for kind in kinds}
    for name in set(chosen.values()):
        translation.metrics(name)
    return [
        replace(task, tokeniser=chosen[task.subset, task.language])
        if task.method == "bleu"
        else task
        for task in tasks
    ]
