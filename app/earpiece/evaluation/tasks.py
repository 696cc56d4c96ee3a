"""A data set's tasks, whatever file they came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Method = Literal["wer", "exact", "judge", "none"]
Message = dict[str, Any]


@dataclass(frozen=True)
class AudioFile:
    """Stands among a message's content parts until the request is sent."""

    name: str  # as the manifest has it
    path: Path
    offset: float | None = None  # None: the whole file
    duration: float | None = None


@dataclass(frozen=True)
class Task:
    name: str
    place: str
    messages: list[Message]
    expected: tuple[str, ...]  # the right answers
    method: Method
    task_type: str | None = None


def parts_of(messages: list[Message]) -> Iterator[Any]:
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            yield from content
        elif isinstance(content, str):
            yield {"type": "text", "text": content}


def files_of(messages: list[Message]) -> list[AudioFile]:
    return [part for part in parts_of(messages) if isinstance(part, AudioFile)]


def text_of(messages: list[Message]) -> str:
    texts = (part.get("text") for part in parts_of(messages) if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str))
