"""A run's output folder: what was asked of which servers, and the replies."""

import fcntl
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from earpiece.errors import UsageError
from earpiece.evaluation.plan import (
    LABELS,
    TASKS,
    Key,
    RunPlan,
    Server,
    fingerprint,
    label_fingerprint,
    score_reply,
)
from earpiece.evaluation.tasks import Task

# Brings a plan that was saved in the first format, which had no servers, up to date.
#
# Its task names were unique in the whole run, and it took fewer subsets and groups from the data.
# The gateway's records bear those labels, so such a run keeps them.

# A subset was as it is read today, or lacked the name of its data set, or was absent.
_OLD_SUBSETS: tuple[Callable[[str | None], str | None], ...] = (
    lambda subset: subset,
    lambda subset: subset and subset.rpartition("/")[2],
    lambda subset: None,
)


class Relabelled(NamedTuple):
    """A task as the data set is read, and the labels that it has in the run."""

    read_subset: str | None
    read_name: str
    subset: str | None
    name: str
    group: str | None


def relabel(tasks: list[Task], changes: list[Relabelled]) -> list[Task]:
    known = {(one.read_subset, one.read_name): one for one in changes}
    return [
        replace(task, subset=one.subset, name=one.name, group=one.group)
        if (one := known.get((task.subset, task.name)))
        else task
        for task in tasks
    ]


def migrate_plan(
    old: dict[str, Any], tasks: list[Task], identity: dict[str, Any]
) -> tuple[dict[str, Any], list[Relabelled]]:
    """Puts `identity`'s digests in place of the old ones, where both describe these tasks."""
    named = _with_old_names(tasks)
    if fingerprint([replace(task, subset=None) for task in named]) != old.get(TASKS):
        return {LABELS: identity[LABELS], **old}, []
    for old_subset, has_groups in product(_OLD_SUBSETS, (True, False)):
        labelled = [
            replace(task, subset=old_subset(task.subset), group=task.group if has_groups else None)
            for task in named
        ]
        if LABELS not in old or label_fingerprint(labelled) == old[LABELS]:
            changes = [
                Relabelled(read.subset, read.name, kept.subset, kept.name, kept.group)
                for read, kept in zip(tasks, labelled, strict=True)
                if read != kept
            ]
            return {**old, TASKS: identity[TASKS], LABELS: identity[LABELS]}, changes
    return {**old, TASKS: identity[TASKS]}, []


def _with_old_names(tasks: list[Task]) -> list[Task]:
    """Numbers a repeated name, as `0#2`, through the whole run and not within each subset."""
    keys, seen, named = {(task.subset, task.name) for task in tasks}, Counter[str](), []
    for task in tasks:
        first, _, number = task.name.rpartition("#")
        name = first if number.isdecimal() and (task.subset, first) in keys else task.name
        seen[name] += 1
        named.append(replace(task, name=f"{name}#{seen[name]}" if seen[name] > 1 else name))
    return named


REPLIES_FILE = "replies.jsonl"
PLAN_FILE = "plan.json"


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
    changes: list[str] = []
    reply: dict[str, Any]

    @property
    def key(self) -> Key:
        return Key(self.model, self.subset, self.task, self.repeat)


class _SavedPlan(msgspec.Struct, omit_defaults=True):
    identity: dict[str, Any]
    servers: dict[str, list[Server]] = {}  # of every model that was planned
    relabelled: list[Relabelled] = []


class Replies:
    """A run's replies.jsonl. Lines are appended during the run; a sample's last line counts."""

    def __init__(self, folder: Path, plan: RunPlan) -> None:
        self.path, self._plan_path = folder / REPLIES_FILE, folder / PLAN_FILE
        self.saved = self._load()
        identity = plan.identity()
        earlier, is_old = self._earlier_plan(plan, identity)
        changes = [name for name in identity if earlier.identity.get(name) != identity[name]]
        if changes and self.answers:
            raise UsageError(
                f"{folder} holds replies from before a change of: {'; '.join(changes)}. They "
                "cannot be mixed with new ones. Undo the change to resume, or give a new --run "
                "name (and --output folder, if you named one)."
            )
        self.resumed = not changes
        if changes:
            earlier, self.saved = _SavedPlan(identity, earlier.servers), {}
        self._plan, self.servers = earlier, earlier.servers
        self.is_relabelled = bool(earlier.relabelled)
        self.plan = replace(plan, tasks=relabel(plan.tasks, earlier.relabelled))
        if is_old and self.resumed:
            self._migrate()

    @property
    def answers(self) -> list[Saved]:
        """The saved replies without the refusals, which are asked again."""
        return [saved for saved in self.saved.values() if not saved.refused]

    def begin(self) -> None:
        self.compact()
        _replace(self._plan_path, msgspec.json.format(msgspec.json.encode(self._plan)) + b"\n")

    def add(self, saved: Saved) -> None:
        try:
            with self.path.open("ab") as log:
                log.write(_encode(saved))
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None
        self.saved[saved.key] = saved

    def compact(self) -> None:
        """Leaves one line per sample, in a fixed order."""
        _replace(self.path, b"".join(_encode(self.saved[key]) for key in sorted(self.saved)))

    def _load(self) -> dict[Key, Saved]:
        data = self.path.read_bytes() if self.path.exists() else b""
        lines = enumerate(data.split(b"\n")[:-1], 1)  # a kill may have cut the last line short
        every = (_decode(line, f"{self.path}, line {n}") for n, line in lines if line.strip())
        return {saved.key: saved for saved in every}

    def _earlier_plan(self, plan: RunPlan, identity: dict[str, Any]) -> tuple[_SavedPlan, bool]:
        """Returns the saved plan, and whether it was in the first format."""
        try:
            fields = msgspec.json.decode(self._plan_path.read_bytes(), type=dict[str, Any])
            if "run" in fields:
                fields, relabelled = migrate_plan(fields, plan.tasks, identity)
                return _SavedPlan(fields, relabelled=relabelled), True
            return msgspec.convert(fields, _SavedPlan), False
        except (FileNotFoundError, msgspec.DecodeError):
            if self.answers:
                raise UsageError(
                    f"{self._plan_path} is missing or damaged, so the replies beside it cannot be "
                    "resumed. Restore it, or give a new --run name and --output folder."
                ) from None
            return _SavedPlan({}), False

    def _migrate(self) -> None:
        """The first format's lines have no subset, and the scores of an earlier scorer."""
        tasks = {task.name: task for task in self.plan.tasks}
        for saved in self.saved.values():
            if task := tasks.get(saved.task):
                saved.subset = task.subset or ""
                saved.scores = score_reply(task, saved.text) or saved.scores
        self.saved = {saved.key: saved for saved in self.saved.values()}
        self.begin()


@contextmanager
def open_replies(folder: Path, plan: RunPlan) -> Iterator[Replies]:
    """Refuses a folder that another process is using, or that has replies to another plan."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
            replies = Replies(folder, plan)
        except OSError as error:
            raise UsageError(f"Cannot use the folder {folder}: {error.strerror}.") from None
        yield replies


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another 'earpiece eval' is writing to {folder}.") from None
        yield
    finally:
        os.close(handle)


def _encode(saved: Saved) -> bytes:
    line = json.dumps(msgspec.to_builtins(saved), ensure_ascii=False)
    return line.encode(errors="replace") + b"\n"


def _decode(line: bytes, place: str) -> Saved:
    try:
        return msgspec.convert(json.loads(line), Saved)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{place} is damaged ({error}). Delete that line to redo it.") from None


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
