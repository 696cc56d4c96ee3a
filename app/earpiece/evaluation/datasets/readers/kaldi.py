"""The reader of a Kaldi data folder: `wav.scp`, `text`, `segments` and `utt2spk`."""

from collections.abc import Iterator

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.source import DataSource, key_and_rest
from earpiece.tables.rows import Row

_Entries = dict[str, tuple[str, str]]  # a line's first word: its place, and the rest of it


def is_kaldi(source: DataSource) -> bool:
    return source.path.name == "wav.scp"


def read_kaldi(source: DataSource) -> Iterator[Row]:
    files, texts, segments, speakers = (
        _entries(source, name) for name in ("wav.scp", "text", "segments", "utt2spk")
    )
    for place, file in files.values():
        if file.endswith("|"):
            raise UsageError(
                f"{source.path.parent}/{place}: this is a shell command, and Earpiece runs none. "
                "Convert the audio, and give each file's path."
            )
    utterances = segments or files
    for name in texts.keys() - utterances.keys():
        raise UsageError(f"{source.path.parent}/{texts[name][0]}: '{name}' has no audio.")
    for name, (place, rest) in utterances.items():
        fields = {"id": name, **(_segment(place, rest, files) if segments else {"audio": rest})}
        for column, entries in (("text", texts), ("speaker", speakers)):
            if name in entries:
                fields[column] = entries[name][1]
        yield Row(place, fields)


def _segment(place: str, line: str, files: _Entries) -> dict[str, str]:
    if len(cells := line.split()) != 3:
        raise BadRequest(f"{place}: expected UTTERANCE RECORDING START END, with no channel.")
    recording, start, end = cells
    if recording not in files:
        raise BadRequest(f"{place}: wav.scp has no recording '{recording}'.")
    to_the_end = end in ("-1", "-1.0", "-1.00")
    return {"audio": files[recording][1], "start": start, **({} if to_the_end else {"end": end})}


def _entries(source: DataSource, name: str) -> _Entries:
    path, entries = source.path.with_name(name), _Entries()
    try:
        for place, line in DataSource(path).lines() if path.exists() else ():
            key, rest = key_and_rest(line)
            if key in entries:
                raise BadRequest(f"{place}: '{key}' is there twice.")
            entries[key] = f"{name}, {place}", rest
    except BadRequest as error:
        raise UsageError(f"{path}, {error.message}") from None
    return entries
