"""A data set's tasks, whatever file they came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from earpiece.wire.messages import text_of

DEFAULT_PROMPT = "Transcribe the audio. Reply with the transcript only."

Method = Literal["wer", "exact", "judge", "none"]
Message = dict[str, Any]


@dataclass(frozen=True)
class AudioFile:
    """A clip on disk. It stands among a message's parts, and is read when the request is sent."""

    name: str  # as the manifest has it
    path: Path
    offset: float | None = None  # None: the whole file
    duration: float | None = None


@dataclass(frozen=True)
class Task:
    """One row of a data set: what to ask, and how to score the reply."""

    name: str
    place: str  # where the row is, such as "line 3"
    messages: list[Message]
    expected: tuple[str, ...]  # the right answers
    method: Method
    task_type: str | None = None
    has_audio: bool = True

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
