"""A run's output folder: what was asked of which servers, and the replies."""

import fcntl
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from sys import intern
from typing import Any, TypeVar

import msgspec

from earpiece.errors import UsageError
from earpiece.evaluation.judge import judge_scores
from earpiece.evaluation.plan import (
    LABELS,
    TASKS,
    Key,
    RunPlan,
    Server,
    fingerprint,
    label_fingerprint,
    score_reply,
    without_keys,
)
from earpiece.evaluation.tasks import Task
from earpiece.wire.body import Json, as_dict

REPLIES_FILE = "replies.jsonl"
FAILURES_FILE = "failures.jsonl"
TASKS_FILE = "tasks.jsonl"
PLAN_FILE = "plan.json"
SUITE_FILE = "suite.yaml"
TABLE_FILE = "table.json"
_MOST_NAMES = 10
_PARAMETERS = "request parameters"
_SCORERS = {"exact_match": "exact", "accuracy": "choice", "bleu": "bleu", "judge": "judge"}

T = TypeVar("T")


class Saved(msgspec.Struct, kw_only=True, omit_defaults=True):
    model: str
    subset: str = ""
    task: str
    repeat: int
    request_id: str
    text: str
    refused: str | None = None  # the error with which the model or its server declined
    expected: tuple[str, ...] = ()
    scores: dict[str, Any] = {}  # as POST /scores takes them
    judge: str | None = None  # the judge's reply
    judged_by: str | None = None
    rescored: bool = False  # its scores are those of `earpiece rescore`
    removed: tuple[str, ...] = ()  # the scores that it had before
    changes: list[str] = []
    reply: dict[str, Any]

    @property
    def key(self) -> Key:
        return Key(intern(self.model), intern(self.subset), intern(self.task), self.repeat)

    def has_verdict(self, judge: str | None, runs_judge: str | None) -> bool:
        """The first format did not say who judged, and had only the run's own judge."""
        is_judged = bool(self.judged_by or self.judge or "judge" in self.scores)
        return is_judged and (self.judged_by or runs_judge) == judge

    def scored(self, scores: Json, *, rescored: bool = False) -> "Saved":
        """With these scores in place of its others."""
        removed = tuple(sorted({*self.removed, *self.scores} - scores.keys()))
        return msgspec.structs.replace(self, scores=scores, removed=removed, rescored=rescored)

    def score_row(self) -> Json | None:
        """As POST /scores takes it. Only the gateway may count `wer`."""
        scores = {name: value for name, value in self.scores.items() if name != "wer"}
        row = {"request_id": self.request_id, "scores": scores}
        if removed := [name for name in self.removed if name != "wer"]:
            return row | {"remove": removed}
        return row if scores else None


class Scoring(msgspec.Struct, omit_defaults=True, gc=False):
    """What `earpiece rescore` used in place of a task's own."""

    scorer: str
    language: str | None = None
    tokeniser: str | None = None


class SavedTask(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What it takes to score a task's replies without its data set."""

    subset: str = ""
    task: str
    scorer: str
    expected: tuple[str, ...] = ()
    question: str | None = None  # None: not kept, as in the first format
    choices: tuple[str, ...] = ()
    language: str | None = None
    group: str | None = None
    tokeniser: str | None = None
    rescored: Scoring | None = None

    def as_last_scored(self) -> "SavedTask":
        if not self.rescored:
            return self
        return msgspec.structs.replace(self, **msgspec.structs.asdict(self.rescored))

    @classmethod
    def of(cls, task: Task) -> "SavedTask":
        same = ("expected", "question", "choices", "language", "group", "tokeniser")
        fields = {name: getattr(task, name) for name in same}
        return cls(subset=task.subset or "", task=task.name, scorer=task.method, **fields)


class _SavedPlan(msgspec.Struct, omit_defaults=True):
    identity: dict[str, Any]
    digests: dict[str, dict[str, str]] = {}  # of each subset's tasks
    servers: dict[str, list[Server]] = {}  # of every model that was planned
    first_format: bool = False  # the run began in it: see `ReadOptions`
    repeats: dict[str, int] = {}  # that were planned for each model


def began_in_first_format(folder: Path) -> bool:
    """Whether the folder has replies whose tasks were labelled by that format's rules."""
    with suppress(OSError, msgspec.DecodeError):
        fields = _plan_fields(folder / PLAN_FILE)
        if (folder / REPLIES_FILE).stat().st_size:
            return LABELS in fields or bool(fields.get("first_format"))
    return False


def _plan_fields(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])


class ReplyLog:
    """A run's replies.jsonl. Lines are appended during the run; a sample's last line counts.

    Only each line's place is held in memory.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / REPLIES_FILE
        self._places: dict[Key, int] = {}
        self._refused: set[Key] = set()
        self.is_rescored = False
        self.names: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for place, saved in _placed_lines(self.path, Saved):
            self._note(saved, place)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Saved]:
        return (_decode(line, Saved, str(self.path)) for line in self._lines(self._places))

    def answers(self) -> Iterator[Saved]:
        """The saved replies without the refusals, which are asked again."""
        return (saved for saved in self if not saved.refused)

    def samples(self) -> Iterable[Key]:
        return self._places.keys()

    def has_answer(self, key: Key) -> bool:
        return key in self._places and key not in self._refused

    def answer(self, key: Key) -> Saved | None:
        lines = list(self._lines([key])) if self.has_answer(key) else []
        return _decode(lines[0], Saved, str(self.path)) if lines else None

    def add(self, saved: Saved) -> None:
        try:
            with self.path.open("ab") as log:
                place = log.tell()
                log.write(encode_line(saved))
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._note(saved, place)

    def forget(self, keys: Iterable[Key]) -> None:
        for key in list(keys):
            del self._places[key]
            self._refused.discard(key)

    def compact(self) -> None:
        """Leaves one whole line per sample, in a fixed order."""
        keys, places = sorted(self._places), [0]

        def lines() -> Iterator[bytes]:
            for line in self._lines(keys):
                places.append(places[-1] + len(line))
                yield line

        write_whole(self.path, lines())
        self._places.update(zip(keys, places, strict=False))

    def rewrite(self, change: Callable[[Saved], Saved]) -> None:
        write_whole(self.path, (encode_line(change(saved)) for saved in self))
        ReplyLog.__init__(self, self.folder)

    def _note(self, saved: Saved, place: int) -> None:
        self._places[key := saved.key] = place
        self.is_rescored |= saved.rescored
        if saved.refused:
            self._refused.add(key)
        else:
            self._refused.discard(key)
        for field in ("model", "system_fingerprint"):  # how the server names what answered
            if isinstance(name := saved.reply.get(field), str):
                names = self.names[saved.model][field]
                if len(names) < _MOST_NAMES:
                    names.add(name)

    def _lines(self, keys: Iterable[Key]) -> Iterator[bytes]:
        if self._places:
            with self.path.open("rb") as log:
                for key in keys:
                    log.seek(self._places[key])
                    yield log.readline()


class SavedRun:
    """An output folder of either format, read without its data sets."""

    def __init__(self, folder: Path) -> None:
        self.folder, fields = folder, {}
        with suppress(OSError, msgspec.DecodeError):
            fields = _plan_fields(folder / PLAN_FILE)
        identity = as_dict(fields.get("identity", fields))
        if "run" not in identity:
            raise UsageError(f"{folder} is no output folder of 'earpiece eval': no {PLAN_FILE}.")
        self.name, self.judge = str(identity["run"]), identity.get("judge")
        self.options = as_dict(as_dict(identity.get(_PARAMETERS)).get("earpiece"))
        self._repeats = as_dict(fields.get("repeats"))

    @cached_property
    def replies(self) -> ReplyLog:
        return ReplyLog(self.folder)

    @cached_property
    def tasks(self) -> dict[tuple[str, str], SavedTask]:
        """By subset and name. The first format kept none, so there its replies describe them."""
        path = self.folder / TASKS_FILE
        found = read_lines(path, SavedTask) if path.exists() else map(_task_shown_by, self.replies)
        return {(task.subset, task.task): task for task in found}

    def task_of(self, saved: Saved) -> SavedTask:
        task = self.tasks.get((saved.subset, saved.task)) or _task_shown_by(saved)
        return task.as_last_scored()

    def planned(self) -> Iterator[Key]:
        for model, repeats in self._repeats.items():
            for (subset, task), repeat in product(self.tasks, range(repeats)):
                yield Key(model, subset, task, repeat)


def _task_shown_by(saved: Saved) -> SavedTask:
    usual = "wer" if len(saved.expected) == 1 else "none"
    scorer = next((_SCORERS[name] for name in saved.scores if name in _SCORERS), usual)
    return SavedTask(subset=saved.subset, task=saved.task, scorer=scorer, expected=saved.expected)


class Replies(ReplyLog):
    """The replies to a plan. Models, repeats and data sets may be added to it, and no more."""

    def __init__(self, folder: Path, plan: RunPlan) -> None:
        super().__init__(folder)
        self.plan, self._plan_path = plan, folder / PLAN_FILE
        identity: Json = {"run": plan.run, "judge": plan.judge, _PARAMETERS: _kept(plan.parameters)}
        identity["--live"] = plan.live or None
        digests = {subset: facts["digests"] for subset, facts in plan.data.items()}
        answered = {key.subset for key in self.samples() if self.has_answer(key)}
        earlier, is_old = self._earlier_plan(digests, must_exist=bool(answered))
        earlier.identity[_PARAMETERS] = _kept(as_dict(earlier.identity.get(_PARAMETERS)))
        self.renamed = _renamed(earlier.digests, digests)
        earlier.identity["judge"] = earlier.identity.get("judge") or plan.judge
        changes = [name for name in identity if earlier.identity.get(name) != identity[name]]
        changes += [name for name in (TASKS, LABELS) if name in earlier.identity]
        changed = {
            subset: _what_changed(subset, before, digests.get(subset))
            for subset, before in earlier.digests.items()
            if before != digests.get(subset) and subset not in self.renamed
        }
        changes += [text for subset, text in changed.items() if subset in answered or not answered]
        if changes and answered:
            raise UsageError(
                f"{folder} holds replies from before a change of: {'; '.join(changes)}. They "
                "cannot be mixed with new ones. Undo the change to resume, or give a new --run "
                "name (and --output folder, if you named one)."
            )
        self.resumed, self.servers = not changes, earlier.servers
        self.forget(key for key in self.samples() if changes or key.subset in changed)
        # A model that has replies stays in the run, also if this plan leaves it out.
        self.repeats = dict.fromkeys(plan.models, plan.repeats)
        for model, _, _, repeat in self.samples():
            self.repeats[model] = max(self.repeats.get(model, 0), repeat + 1)
        is_first_format = earlier.first_format and self.resumed
        self._plan = _SavedPlan(identity, digests, self.servers, is_first_format, self.repeats)
        if is_old and self.resumed:
            self._migrate_replies()

    def begin(self) -> None:
        if self.renamed:
            self.rewrite(self._in_new_subset)
        if self.is_rescored:
            self._restore_scores()
        self.compact()
        (self.folder / TABLE_FILE).unlink(missing_ok=True)
        write_lines(self.folder / TASKS_FILE, map(SavedTask.of, self.plan.tasks))
        write_json(self._plan_path, self._plan)

    def _restore_scores(self) -> None:
        """All models are ranked by the plan's scorers. A verdict of another judge is asked anew."""
        tasks, judge = self.plan.tasks, self.plan.judge
        places = {(task.subset or "", task.name): at for at, task in enumerate(tasks)}

        def restored(saved: Saved) -> Saved:
            if not saved.rescored or (at := places.get((saved.subset, saved.task))) is None:
                return saved
            if tasks[at].method == "judge" and saved.has_verdict(judge, judge):
                return saved.scored(judge_scores(saved.judge))
            return saved.scored(score_reply(tasks[at], saved.text))

        self.rewrite(restored)

    def _in_new_subset(self, saved: Saved) -> Saved:
        return msgspec.structs.replace(saved, subset=self.renamed.get(saved.subset, saved.subset))

    def _earlier_plan(self, digests: Json, *, must_exist: bool) -> tuple[_SavedPlan, bool]:
        """Returns the saved plan, and whether it was in the first format."""
        try:
            if "run" in (fields := _plan_fields(self._plan_path)):
                return self._migrate_plan(fields, digests), True
            return msgspec.convert(fields, _SavedPlan), False
        except (FileNotFoundError, msgspec.DecodeError):
            if must_exist:
                raise UsageError(
                    f"{self._plan_path} is missing or damaged, so the replies beside it cannot be "
                    "resumed. Restore it, or give a new --run name and --output folder."
                ) from None
            return _SavedPlan({}), False

    def _migrate_plan(self, old: Json, digests: Json) -> _SavedPlan:
        """The first format held two digests of all tasks. One that no longer holds is left in."""
        now = {TASKS: fingerprint(self.plan.tasks), LABELS: label_fingerprint(self.plan.tasks)}
        identity = {
            name: value for name, value in old.items() if name not in now or now[name] != value
        }
        return _SavedPlan(identity, digests, first_format=LABELS in old)  # the earliest lack LABELS

    def _migrate_replies(self) -> None:
        """The first format's lines have no subset, and the scores of an earlier scorer."""
        places = {task.name: at for at, task in enumerate(self.plan.tasks)}

        def migrated(saved: Saved) -> Saved:
            if saved.task in places:
                task = self.plan.tasks[places[saved.task]]
                saved.subset = task.subset or ""
                if not saved.rescored:
                    saved.scores = score_reply(task, saved.text) or saved.scores
            return saved

        self.rewrite(migrated)
        self.begin()


def _kept(parameters: Json) -> Json:
    """The parameters that must not change. A credential is kept as a digest."""
    options = {k: v for k, v in as_dict(parameters.get("earpiece")).items() if k != "capture"}
    fields = {name: value for name, value in parameters.items() if name != "earpiece"}
    return dict(without_keys(fields | ({"earpiece": options} if options else {}), _digest))


def _digest(secret: str) -> str:
    if secret.startswith("sha256:"):
        return secret
    return f"sha256:{hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:16]}"


def _renamed(before: Mapping[str, Json], after: Mapping[str, Json]) -> dict[str, str]:
    """The subsets that have the same tasks under a new name, as when a second data set is added."""
    renamed: dict[str, str] = {}
    for old in (name for name in before if name not in after):
        taken = {"", *before, *renamed.values()}
        if same := [new for new in after if new not in taken and after[new] == before[old]]:
            renamed[old] = same[0]
    return renamed


def _what_changed(subset: str, before: Json, after: Json | None) -> str:
    if after is None:
        return f"the data sets ('{subset}' is left out)" if subset else TASKS
    what = LABELS if before | {"labels": None} == after | {"labels": None} else TASKS
    return f"{what} in '{subset}'" if subset else what


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuses a folder that another process is using."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another 'earpiece eval' is writing to {folder}.") from None
        except OSError as error:
            raise UsageError(f"Cannot use the folder {folder}: {error.strerror}.") from None
        yield


@contextmanager
def open_replies(folder: Path, plan: RunPlan) -> Iterator[Replies]:
    """Refuses a folder that has replies to another plan."""
    with locked(folder):
        yield Replies(folder, plan)


def read_lines(path: Path, kind: type[T]) -> Iterator[T]:
    return (one for _, one in _placed_lines(path, kind))


def _placed_lines(path: Path, kind: type[T]) -> Iterator[tuple[int, T]]:
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            place = 0
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n") and line.strip():  # a kill may have cut the last one short
                    yield place, _decode(line, kind, f"{path}, line {number}")
                place += len(line)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def encode_line(value: object) -> bytes:
    line = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
    return line.encode(errors="replace") + b"\n"


def _decode(line: bytes, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(json.loads(line), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{place} is damaged ({error}). Delete that line to redo it.") from None


def write_lines(path: Path, values: Iterable[object]) -> None:
    write_whole(path, map(encode_line, values))


def write_json(path: Path, value: object) -> None:
    write_whole(path, [msgspec.json.format(msgspec.json.encode(value)), b"\n"])


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """A kill leaves either the old file or the new one."""
    draft = path.with_suffix(".part")
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
