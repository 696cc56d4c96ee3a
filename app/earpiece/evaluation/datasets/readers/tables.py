"""Readers of tables: any with a header, and the corpora in whose tables a quote is plain text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.members import AUDIO_ENDING, AUDIO_FILE
from earpiece.evaluation.datasets.selection import LEFT_OUT, split_of
from earpiece.evaluation.datasets.source import DataSource, column_name
from earpiece.tables.marks import is_nan
from earpiece.tables.rows import Row

_COMMON_VOICE = {"client_id", "path", "sentence"}
_SPONTANEOUS = {"client_id", "audio_file", "prompt", "transcription"}
_TAG = re.compile(r"\[[^\[\]]*\]")
_FLEURS = ("sentence_id", "file_name", "raw_text", "text", "characters", "samples", "gender")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SWALLOWED_ROW = re.compile(rf"\n.*\w{AUDIO_ENDING}(?:[,;\t|]|$)", re.IGNORECASE | re.MULTILINE)


def read_table(source: DataSource) -> Iterator[Row]:
    is_csv = not source.is_parquet and not source.text.lstrip().startswith(("[", "{"))
    names = source.columns or re.split(r"[,;\t|]", source.first_line)
    if is_csv and (clip := next((name for name in names if AUDIO_FILE.search(name)), None)):
        raise UsageError(
            f"{source.path} has no header: its first row names the clip {clip[:80]}. "
            "Name its columns, as in --header audio,text."
        )
    for row in source.rows:
        for name, cell in row.fields.items() if is_csv else ():
            if isinstance(cell, str) and cell[:1] not in "[{" and _SWALLOWED_ROW.search(cell):
                raise BadRequest(
                    f"{row.place}: a quote in '{name}' runs on over the next rows. Put quotes "
                    "around the whole value, and double each quote inside it."
                )
        clip = row.fields.get("file_name") if source.path.stem.lower() == "metadata" else None
        # As in the Hub's audio folders, a clip's split may be told by its folder.
        yield replace(row, fields=split_of(clip) | row.fields) if isinstance(clip, str) else row


def is_common_voice(source: DataSource) -> bool:
    return _has_columns(source, _COMMON_VOICE)


def read_common_voice(source: DataSource) -> Iterator[Row]:
    return _common_voice_rows(source, _COMMON_VOICE)


def is_spontaneous_speech(source: DataSource) -> bool:
    return _has_columns(source, _SPONTANEOUS)


def read_spontaneous_speech(source: DataSource) -> Iterator[Row]:
    """`prompt` is the question that the speaker answered, and `language` is a name, not a code."""
    locale = re.fullmatch(r"ss-corpus-([\w-]+)\..*", source.path.name)
    for row in _common_voice_rows(source, _SPONTANEOUS):
        fields = {"speaker_prompt" if k == "prompt" else k: v for k, v in row.fields.items()}
        if locale:
            fields["language"] = locale[1]
        if text := " ".join(_TAG.sub(" ", str(fields.get("transcription") or "")).split()):
            fields["transcription"] = text
        else:
            fields[LEFT_OUT] = "they have no transcribed words"
        yield replace(row, fields=fields)


def _has_columns(source: DataSource, names: set[str]) -> bool:
    header = set(_tab_header(source))
    # Parsed as any other table, Common Voice's own files may fail on their quotes.
    return names <= (header if "client_id" in header else source.columns)


def _common_voice_rows(source: DataSource, names: set[str]) -> Iterator[Row]:
    if not set(header := _tab_header(source)) >= names:  # no longer as it was downloaded
        return read_table(source)
    rows = _split(source, "\t", header)
    return (row for row in rows if column_name(row.fields.get("client_id", "")) != "client_id")


def _tab_header(source: DataSource) -> list[str]:
    return [column_name(name) for name in source.first_line.split("\t")]


def is_ljspeech(source: DataSource) -> bool:
    name, *texts = source.first_line.rstrip("|").split("|")
    if len(texts) not in (1, 2) or not re.fullmatch(r"[\w.-]{1,200}", name):
        return False
    return name.startswith("LJ0") or (source.path.parent / "wavs" / f"{name}.wav").is_file()


def read_ljspeech(source: DataSource) -> Iterator[Row]:
    """The third column has the numbers in words, as they were spoken."""
    for row in _split(source, "|", ("id", "raw_text", "text"), fewest=2):
        text = row.fields.get("text") or row.fields.pop("raw_text", None)
        yield Row(row.place, {**row.fields, "audio": f"{row.fields.get('id')}.wav", "text": text})


def is_fleurs(source: DataSource) -> bool:
    cells = source.first_line.split("\t")[: len(_FLEURS)]
    return len(cells) == len(_FLEURS) and cells[0].isdigit() and cells[1].endswith(".wav")


def read_fleurs(source: DataSource) -> Iterator[Row]:
    """Several speakers read each sentence, so the first column is not a task's id."""
    folder = source.path.absolute().parent.name
    language = {"language": folder} if re.fullmatch(r"[a-z]{2,3}(_\w{4})?_\w{2,3}", folder) else {}
    for row in _split(source, "\t", _FLEURS, fewest=len(_FLEURS) - 1):
        name = row.fields.get("file_name", "").removesuffix(".wav")
        yield Row(row.place, {"id": name, **row.fields, **language})


def _split(source: DataSource, mark: str, names: Sequence[str], fewest: int = 1) -> Iterator[Row]:
    for place, line in source.lines():
        cells = [_unquoted(cell.strip()) for cell in line.split(mark)]
        if not any(cells):
            continue
        if len(cells) < fewest or any(cells[len(names) :]):
            raise BadRequest(f"{place}: {len(cells)} cells, where {len(names)} were expected.")
        named = zip(names, cells, strict=False)
        yield Row(place, {name: cell for name, cell in named if cell and not is_nan(cell)})


def _unquoted(cell: str) -> str:
    """Undoes a spreadsheet's quoting, which its doubled quotes give away."""
    found = _QUOTED.fullmatch(cell)
    return found[1].replace('""', '"') if found and '""' in found[1] else cell
