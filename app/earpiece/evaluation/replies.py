"""Saves a run's replies, for the user to read and for a resumed run to skip."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from earpiece.errors import UsageError

REPLIES_FILE = "replies.jsonl"
PLAN_FILE = "plan.json"


class Key(NamedTuple):
    model: str
    task: str
    repeat: int


class Saved(msgspec.Struct, kw_only=True, omit_defaults=True):
    model: str
    task: str
    repeat: int
    request_id: str
    text: str
    expected: tuple[str, ...] = ()
    scores: dict[str, Any] = {}  # as POST /scores takes them
    judge: str | None = None  # the judge's reply
    changes: list[str] = []
    reply: dict[str, Any]

    @property
    def key(self) -> Key:
        return Key(self.model, self.task, self.repeat)


class Replies:
    """A run's replies.jsonl. Lines are appended during the run; a sample's last line counts."""

    def __init__(self, folder: Path, log: IO[bytes], plan: Mapping[str, Any]) -> None:
        self.path, self._log, self._plan = folder / REPLIES_FILE, log, plan
        self.saved: dict[Key, Saved] = {}
        changes = _changes(folder / PLAN_FILE, plan)
        self.resumed = not changes
        if os.fstat(log.fileno()).st_size and changes:
            raise UsageError(
                f"{folder} holds replies from before a change of: {'; '.join(changes)}. They "
                "cannot be mixed with new ones. Undo the change to resume, or give a new --run "
                "name (and --output folder, if you named one)."
            )
        self._load()

    def begin(self) -> None:
        plan = json.dumps(self._plan, indent=2) + "\n"
        _replace(self.path.with_name(PLAN_FILE), plan.encode())

    def _load(self) -> None:
        self._log.seek(0)
        data = self._log.read()
        whole = data.rfind(b"\n") + 1
        self._log.truncate(whole)  # a kill may have cut the last line short
        for number, line in enumerate(data[:whole].splitlines(), 1):
            if line.strip():
                saved = _decode(line, f"{self.path}, line {number}")
                self.saved[saved.key] = saved

    def add(self, saved: Saved) -> None:
        rest = _encode(saved)
        try:
            while rest:  # on a full disk, a write stores part of the line before one fails
                rest = rest[self._log.write(rest) :]
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None
        self.saved[saved.key] = saved

    def compact(self) -> None:
        """Leaves one line per sample, in a fixed order."""
        _replace(self.path, b"".join(_encode(self.saved[key]) for key in sorted(self.saved)))


@contextmanager
def open_replies(folder: Path, plan: Mapping[str, Any]) -> Iterator[Replies]:
    """Refuses a folder that another process is using, or that has replies to another plan."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
            log = stack.enter_context((folder / REPLIES_FILE).open("a+b", buffering=0))
            replies = Replies(folder, log, plan)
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


def _changes(path: Path, plan: Mapping[str, Any]) -> list[str]:
    try:
        earlier = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except (FileNotFoundError, msgspec.DecodeError):
        return [f"{path.name}, which is missing or damaged"]
    if "run" not in earlier:
        return [f"{path.name}, which is damaged"]
    # A plan that an earlier release saved lacks the entries that were added since.
    return [name for name in plan if earlier.get(name, plan[name]) != plan[name]]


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
