"""A data set's tasks, whatever file they came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from earpiece.records import Intent
from earpiece.wire.body import text_of

DEFAULT_PROMPT = "Transcribe the audio. Reply with the transcript only."

Message = dict[str, Any]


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
    extract: Callable[[], bytes] | None = field(default=None, compare=False)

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
