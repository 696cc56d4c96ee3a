"""Readers of folders and archives: clips with texts beside them, and Kaldi's data folders."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.selection import split_of
from earpiece.evaluation.datasets.source import (
    DataSource,
    column_name,
    key_and_ending,
    key_and_rest,
)
from earpiece.tables.cells import is_nan
from earpiece.tables.rows import Row, read_rows

# The endings of a clip's transcript. Of several, the first is taken.
_TRANSCRIPTS = ("txt", "normalized.txt", "lab", "text")

_Entries = dict[str, tuple[str, str]]  # by a Kaldi line's first word: its place, and the rest of it


def is_librispeech(source: DataSource) -> bool:
    return any(name.endswith(".trans.txt") for name in source.members.texts)


def read_librispeech(source: DataSource) -> Iterator[Row]:
    texts: dict[str, str] = {}
    names = (name for name in source.members.texts if name.endswith(".trans.txt"))
    for text in _decoded(source, names).values():
        texts.update(map(key_and_rest, filter(str.strip, text.splitlines())))
    for name, clip in source.members.clips.items():
        *folders, key = os.path.splitext(name)[0].split("/")
        fields = {"id": key, "audio": clip, "text": texts.pop(key, None)}
        subset = {"subset": folders[-3]} if len(folders) > 2 else {}  # SUBSET/SPEAKER/CHAPTER/
        yield Row(name, {**fields, "speaker": key.partition("-")[0], **subset, **split_of(name)})
    if texts:
        raise BadRequest(f"{next(iter(texts))}: it has a transcript and no clip.")


def has_texts(source: DataSource) -> bool:
    return any(texts for _, texts in _samples(source))


def read_clips(source: DataSource) -> Iterator[Row]:
    """A sample's columns are the files that share its key, named by their endings."""
    samples = list(_samples(source))
    decoded = _decoded(source, (name for _, texts in samples for name in texts.values()))
    for names, texts in samples:
        fields: dict[str, Any] = {}
        for ending, name in texts.items():
            if ending.endswith("json"):
                fields = _json_fields(name, decoded[name]) | fields
            elif ending not in _TRANSCRIPTS:
                fields[column_name(ending.removesuffix(".txt"))] = decoded[name].strip()
        if ending := next((ending for ending in _TRANSCRIPTS if ending in texts), ""):
            fields["text"] = decoded[texts[ending]].strip()
        first = source.members.clips[names[0]]
        clips = {key_and_ending(name)[1].lower(): source.members.clips[name] for name in names}
        # Shards may number their clips alike, so a task in an archive is named by its digest.
        named = {} if first.extract else {"id": os.path.splitext(names[0])[0]}
        audio = clips if len(clips) > 1 else {"audio": first}
        yield Row(names[0], {**named, **split_of(names[0]), **fields, **audio})


def _samples(source: DataSource) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yields each sample's clips, and its texts by their endings.

    A clip's texts start with its whole stem, or else with its name up to the first dot.
    """
    texts: dict[str, dict[str, str]] = defaultdict(dict)
    stems = {os.path.splitext(name)[0] for name in source.members.clips}
    for name in source.members.texts:
        stem = name
        while (shorter := os.path.splitext(stem)[0]) != stem and stem not in stems:
            stem = shorter
        ending = name[len(stem) + 1 :].lower()
        if f"{stem}.{name[len(stem) + 1 :].partition('.')[0]}" in source.members.clips:
            ending = ending.partition(".")[2]  # a.wav.txt
        texts[stem][ending] = name
    clips: dict[str, list[str]] = defaultdict(list)
    for name in source.members.clips:
        stem, key = os.path.splitext(name)[0], key_and_ending(name)[0]
        clips[key if stem not in texts and key in texts else name].append(name)
    for key, names in clips.items():
        yield names, texts.get(os.path.splitext(key)[0] if key == names[0] else key, {})


def _decoded(source: DataSource, names: Iterable[str]) -> dict[str, str]:
    return source.decode({name: source.members.texts[name]() for name in names})


def _json_fields(name: str, text: str) -> dict[str, Any]:
    try:
        rows = read_rows(text)[:1]
    except BadRequest as error:
        raise BadRequest(f"{name}, {error.message}") from None
    return {column_name(k): v for row in rows for k, v in row.fields.items() if not is_nan(v)}


def is_kaldi(source: DataSource) -> bool:
    return source.path.name.lower() == "wav.scp"


def read_kaldi(source: DataSource) -> Iterator[Row]:
    files, texts, segments, speakers = (
        _entries(source, name) for name in (source.path.name, "text", "segments", "utt2spk")
    )
    for place, file in files.values():
        if file.endswith("|"):
            raise UsageError(
                f"{source.path}, {place}: this is a shell command, and Earpiece runs none. "
                "Convert the audio, and give each file's path."
            )
    utterances = segments or files
    for name in texts.keys() - utterances.keys():
        raise UsageError(
            f"{source.path.with_name('text')}, {texts[name][0]}: '{name}' has no audio."
        )
    channels = _channels(files, _entries(source, "reco2file_and_channel"))
    for name, (place, rest) in utterances.items():
        place = f"segments, {place}" if segments else place
        recording, times = _segment(place, rest, files) if segments else (name, {})
        fields = {"id": name, "audio": files[recording][1], **channels.get(recording, {}), **times}
        for column, entries in (("text", texts), ("speaker", speakers)):
            if name in entries:
                fields[column] = entries[name][1]
        yield Row(place, fields)


def _channels(files: _Entries, sides: _Entries) -> dict[str, dict[str, str]]:
    """The channel of each recording that shares its file with another, as a call's sides do."""
    uses = Counter(file for _, file in files.values())
    return {
        name: {"channel": side.split()[-1]}
        for name, (_, side) in sides.items()
        if side and name in files and uses[files[name][1]] > 1
    }


def _segment(place: str, line: str, files: _Entries) -> tuple[str, dict[str, str]]:
    """Returns the recording, and the segment's times and channel."""
    if len(cells := line.split()) not in (3, 4):
        raise BadRequest(f"{place}: expected UTTERANCE RECORDING START END, and any CHANNEL.")
    recording, *rest = cells
    if recording not in files:
        raise BadRequest(f"{place}: wav.scp has no recording '{recording}'.")
    times = dict(zip(("start", "end", "channel"), rest, strict=False))
    if times["end"] in ("-1", "-1.0", "-1.00"):
        del times["end"]
    return recording, times


def _entries(source: DataSource, name: str) -> _Entries:
    path, entries = source.path.with_name(name), _Entries()
    try:
        for place, line in source.beside(name).lines() if path.exists() else ():
            key, rest = key_and_rest(line)
            if key in entries:
                raise BadRequest(f"{place}: '{key}' is there twice.")
            entries[key] = place, rest
    except BadRequest as error:
        raise UsageError(f"{path}, {error.message}") from None
    return entries
