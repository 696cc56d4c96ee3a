"""Readers of clips with texts beside them, in a folder or a tar archive."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from earpiece.errors import BadRequest
from earpiece.evaluation.datasets.source import DataSource, column_name, key_and_rest
from earpiece.tables.rows import Row, decode_text, read_rows

_TRANSCRIPTS = (".txt", ".TXT", ".normalized.txt", ".lab")


def is_librispeech(source: DataSource) -> bool:
    return any(name.endswith(".trans.txt") for name in source.members.texts)


def read_librispeech(source: DataSource) -> Iterator[Row]:
    texts: dict[str, str] = {}
    for name in source.members.texts:
        if name.endswith(".trans.txt"):
            lines = filter(str.strip, _read(source, name, decode_text).splitlines())
            texts.update(map(key_and_rest, lines))
    for name, clip in source.members.clips.items():
        *folders, key = os.path.splitext(name)[0].split("/")
        fields = {"id": key, "audio": clip, "text": texts.pop(key, None)}
        subset = {"subset": folders[-3]} if len(folders) > 2 else {}  # SUBSET/SPEAKER/CHAPTER/
        yield Row(name, {**fields, "speaker": key.partition("-")[0], **subset})
    if texts:
        raise BadRequest(f"{next(iter(texts))}: it has a transcript and no clip.")


def has_texts(source: DataSource) -> bool:
    clips = source.members.clips
    return any(_beside(source, name, (*_TRANSCRIPTS, ".json", ".cls")) for name in clips)


def read_clips(source: DataSource) -> Iterator[Row]:
    """A clip's columns come from the files that share its stem."""
    for name, clip in source.members.clips.items():
        fields: dict[str, Any] = {}
        if found := _beside(source, name, (".json",)):
            for row in _read(source, found, read_rows)[:1]:
                fields = {column_name(key): value for key, value in row.fields.items()}
        for column, endings in (("text", _TRANSCRIPTS), ("cls", (".cls",))):
            if found := _beside(source, name, endings):
                fields[column] = _read(source, found, decode_text).strip()
        # Shards may number their clips alike, so a task in an archive is named by its digest.
        named = {} if clip.extract else {"id": os.path.splitext(name)[0]}
        yield Row(name, {**named, **fields, "audio": clip})


def _beside(source: DataSource, clip: str, endings: tuple[str, ...]) -> str | None:
    names = (stem + ending for stem in (os.path.splitext(clip)[0], clip) for ending in endings)
    return next((name for name in names if name in source.members.texts), None)


def _read(source: DataSource, name: str, parse: Callable[[bytes], Any]) -> Any:
    try:
        return parse(source.members.texts[name]())
    except BadRequest as error:
        raise BadRequest(f"{name}, {error.message}") from None
