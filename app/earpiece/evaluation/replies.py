"""A run's output folder: what was asked of which servers, and the replies."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from earpiece.errors import UsageError
from earpiece.evaluation.plan import LABELS, TASKS, Key, RunPlan, Server, fingerprint, score_reply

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
    first_format: bool = False  # the run began in it: see `ReadOptions`


def began_in_first_format(folder: Path) -> bool:
    """Whether the folder has replies whose tasks were labelled by that format's rules."""
    with suppress(OSError, msgspec.DecodeError):
        fields = _plan_fields(folder / PLAN_FILE)
        if (folder / REPLIES_FILE).stat().st_size:
            return LABELS in fields or bool(fields.get("first_format"))
    return False


def _plan_fields(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])


class Replies:
    """A run's replies.jsonl. Lines are appended during the run; a sample's last line counts."""

    def __init__(self, folder: Path, plan: RunPlan) -> None:
        self.path, self._plan_path = folder / REPLIES_FILE, folder / PLAN_FILE
        self.plan, self.saved = plan, self._load()
        identity = plan.identity()
        earlier, is_old = self._earlier_plan(identity)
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
        if is_old and self.resumed:
            self._migrate_replies()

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

    def _earlier_plan(self, identity: dict[str, Any]) -> tuple[_SavedPlan, bool]:
        """Returns the saved plan, and whether it was in the first format."""
        try:
            if "run" in (fields := _plan_fields(self._plan_path)):
                return self._migrate_plan(fields, identity), True
            return msgspec.convert(fields, _SavedPlan), False
        except (FileNotFoundError, msgspec.DecodeError):
            if self.answers:
                raise UsageError(
                    f"{self._plan_path} is missing or damaged, so the replies beside it cannot be "
                    "resumed. Restore it, or give a new --run name and --output folder."
                ) from None
            return _SavedPlan({}), False

    def _migrate_plan(self, old: dict[str, Any], identity: dict[str, Any]) -> _SavedPlan:
        """The first format held only the identity, and left subsets out of its tasks' digest."""
        migrated = {LABELS: identity[LABELS], **old}  # the earliest plans have no labels
        if old.get(TASKS) == fingerprint([replace(task, subset=None) for task in self.plan.tasks]):
            migrated[TASKS] = identity[TASKS]
        return _SavedPlan(migrated, first_format=LABELS in old)

    def _migrate_replies(self) -> None:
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
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            replies = Replies(folder, plan)
        except BlockingIOError:
            raise UsageError(f"Another 'earpiece eval' is writing to {folder}.") from None
        except OSError as error:
            raise UsageError(f"Cannot use the folder {folder}: {error.strerror}.") from None
        yield replies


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
