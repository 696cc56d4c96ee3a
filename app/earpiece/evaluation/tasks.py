"""A data set's tasks, whatever file they came from."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from sys import intern
from typing import Any, overload

from earpiece.records import Intent
from earpiece.wire.body import text_of

DEFAULT_PROMPT = "Transcribe the audio. Reply with the transcript only."

Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Member:
    """A clip inside a Parquet file or an archive."""

    read: Callable[[], bytes]
    place: tuple[str | int, ...]  # with which another process can find it again


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A clip on disk. It stands among a message's parts, and is read when the request is sent."""

    name: str  # as the data set has it
    path: Path
    offset: float | None = None  # None: the whole file
    duration: float | None = None
    channel: int | None = None  # from 0. None: all channels, mixed
    # Many data sets ship each segment as a clip, and keep its times in the original recording.
    may_be_cut_already: bool = False
    # For a clip inside a Parquet file or an archive, which `path` then names.
    extract: Member | None = field(default=None, compare=False)

    @property
    def file_name(self) -> str:
        return self.name.rpartition("/")[2] if self.extract else self.path.name


@dataclass(frozen=True, slots=True)
class Task:
    """One row of a data set: what to ask, and how to score the reply."""

    name: str  # unique within its subset
    place: str  # where the row is, such as "line 3"
    messages: list[Message]
    expected: tuple[str, ...]  # the right answers
    method: str  # a key of SCORERS
    task_type: str | None = None
    has_audio: bool = True
    choices: tuple[str, ...] = ()
    language: str | None = None  # of the right answers
    subset: str | None = None
    group: str | None = None
    intent: Intent = "transcript"  # what the model is asked for, whichever scorer is used
    tokeniser: str | None = None  # sacreBLEU's, for a translation

    @property
    def question(self) -> str:
        return "\n".join(filter(None, (text_of(m.get("content")) for m in self.messages)))


def parts_of(messages: list[Message]) -> Iterator[Any]:
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            yield from content
        elif isinstance(content, str):
            yield {"type": "text", "text": content}


def files_of(messages: list[Message]) -> list[AudioFile]:
    return [part for part in parts_of(messages) if isinstance(part, AudioFile)]


def map_files(messages: list[Message], change: Callable[[AudioFile], Any]) -> list[Message]:
    """A copy of the messages, with `change(file)` in place of each file."""
    return [
        {**message, "content": [change(p) if isinstance(p, AudioFile) else p for p in parts]}
        if isinstance(parts := message.get("content"), list)
        else message
        for message in messages
    ]


class TaskList(Sequence[Task]):
    """Holds tasks as bytes, in a fifth of their memory. Each one that is read is a new copy."""

    _fields = attrgetter(*Task.__match_args__)

    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._extracts: list[Any] = []
        self._subsets: list[str | None] = []

    def extend(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            name, place, messages, *rest = self._fields(task)
            self._packed.append(pickle.dumps((name, place, map_files(messages, self._pack), *rest)))
            self._subsets.append(task.subset and intern(task.subset))

    def rename_subsets(self, places: range, names: dict[str | None, str]) -> None:
        for at in places:
            self._subsets[at] = names.get(self._subsets[at], self._subsets[at])

    def __len__(self) -> int:
        return len(self._packed)

    @overload
    def __getitem__(self, at: int) -> Task: ...
    @overload
    def __getitem__(self, at: slice) -> list[Task]: ...
    def __getitem__(self, at: int | slice) -> Task | list[Task]:
        if isinstance(at, slice):
            return [self[index] for index in range(len(self))[at]]
        task = Task(*pickle.loads(self._packed[at]))
        for message in task.messages:
            if isinstance(parts := message.get("content"), list):
                parts[:] = [self._unpack(*p) if isinstance(p, tuple) else p for p in parts]
        subset = self._subsets[at]
        return task if task.subset == subset else replace(task, subset=subset)

    def _pack(self, file: AudioFile) -> tuple[Any, ...]:
        """No part that was read from JSON is a tuple."""
        self._extracts.append(file.extract)
        cut = file.offset, file.duration, file.channel, file.may_be_cut_already
        return file.name, str(file.path), cut, len(self._extracts) - 1

    def _unpack(self, name: str, path: str, cut: Any, extract: int) -> AudioFile:
        offset, duration, channel, may_be_cut = cut
        return AudioFile(
            name, Path(path), offset, duration, channel, may_be_cut, self._extracts[extract]
        )
