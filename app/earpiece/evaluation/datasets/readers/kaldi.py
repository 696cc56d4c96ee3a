"""The reader of a Kaldi data folder: `wav.scp`, `text`, `segments`, `utt2spk` and the like."""

from collections import Counter
from collections.abc import Iterator

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.source import DataSource, key_and_rest
from earpiece.tables.rows import Row

_Entries = dict[str, tuple[str, str]]  # a line's first word: its place, and the rest of it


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
