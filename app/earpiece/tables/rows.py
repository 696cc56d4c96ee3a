"""Rows from a JSON list, JSON Lines, CSV or TSV, as people and spreadsheets really save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from earpiece.errors import BadRequest

# Files that were joined with `cat` have a byte order mark in the middle.
_GAP = re.compile(r"[\s\ufeff]*")
_GAP_OR_COMMA = re.compile(r"[\s\ufeff,]*")
_COMMENTS = re.compile(r"(?:\s*(?:#|//).*)*\s*")
_FENCE = re.compile(r"```\w*")
_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?$', re.MULTILINE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 10
# Unicode, and the code pages in which Windows saves text.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
)

_decode_value = json.JSONDecoder().raw_decode


class DuplicateColumn(BadRequest):
    """A header or a JSON object has the same name twice."""


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # "line 3"; in a JSON list, "row 2 (line 3)"
    fields: dict[str, Any]  # keys are trimmed and in lower case; an empty cell is left out
    delimiter: str | None = None  # of a CSV or TSV file, in which every cell is text


def allow_long_cells() -> None:
    """A cell may hold a long transcript, or audio. The limit is global, so a program calls this."""
    csv.field_size_limit(2**31 - 1)


def read_rows(data: bytes | str, header: Sequence[str] = ()) -> list[Row]:
    """The content decides the format. Raises `BadRequest` with the line and the cause.

    `header` gives the names for a table that has no header line.
    """
    return list(iter_rows(data, header))


def iter_rows(data: bytes | str, header: Sequence[str] = ()) -> Iterator[Row]:
    """As `read_rows`, one row at a time."""
    text = data if isinstance(data, str) else decode_text(data, detect_encoding(data))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if opening := _FENCE.match(text):  # as a chat model hands a file over
        text = text[opening.end() :].rstrip().removesuffix("```")
    start = _skip(_COMMENTS, text, 0)
    if text.startswith(("[", "{"), start):
        return _JsonRows(text, start).read()
    return _table(text, list(header))


def detect_encoding(data: bytes) -> str:
    import chardet  # slow, and most processes read no table

    found = chardet.detect(
        data, max_bytes=len(data) + 1, compat_names=False, include_encodings=_ENCODINGS
    )
    return found["encoding"] or "utf-8"


def decode_text(data: bytes, encoding: str) -> str:
    """Raises `BadRequest` with the line that is not in that encoding."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise BadRequest(
            "line 1: this is a workbook or an archive, not text. Save it as CSV or JSON Lines."
        )
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BadRequest(
            f"line {line}: not valid {encoding.upper()}. Save the file as UTF-8 (in Excel: CSV "
            "UTF-8)."
        ) from None


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _keys(names: Collection[str], place: str) -> list[str]:
    keys = [name.strip().lower() for name in names]
    if len(set(keys)) < len(keys):
        for key, count in Counter(keys).items():
            if key and count > 1:
                raise DuplicateColumn(
                    f"{place}: '{key[:80]}' is there twice. Remove or rename one."
                )
    return keys


class _JsonRows:
    """A reader of JSON objects, one after another or in lists, that tracks line numbers."""

    def __init__(self, text: str, start: int) -> None:
        self._text, self._position = text, start
        self._line, self._counted = 1, 0

    def read(self) -> Iterator[Row]:
        while first := self._peek(_GAP_OR_COMMA):
            if first == "[":
                yield from self._list()
            else:
                yield self._row(f"line {self._line}")

    def _list(self) -> Iterator[Row]:
        self._position += 1
        number = 0
        while (first := self._peek(_GAP_OR_COMMA if number else _GAP)) != "]":
            if not first:
                raise BadRequest(f"line {self._line}: the list has no ']'. Is the file cut off?")
            number += 1
            yield self._row(f"row {number} (line {self._line})")
        self._position += 1

    def _peek(self, gap: re.Pattern[str]) -> str:
        self._position = _skip(gap, self._text, self._position)
        self._line += self._text.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._text[self._position : self._position + 1]

    def _row(self, place: str) -> Row:
        try:
            value, self._position = _decode_value(self._text, self._position)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at")
            raise BadRequest(
                f"{place}: not valid JSON. {cause} at line {error.lineno}, column {error.colno}."
            ) from None
        except (RecursionError, ValueError):
            raise BadRequest(f"{place}: the JSON is too deep, or a number too long.") from None
        if not isinstance(value, dict):
            raise BadRequest(f"{place}: each row must be a JSON object, in braces.")
        return Row(place, dict(zip(_keys(value, place), value.values(), strict=True)))


def _table(text: str, header: list[str]) -> Iterator[Row]:
    start, delimiter = _find_data(text, len(header)) if header else _find_header(text)
    lines = _cells(text, start, delimiter)
    header_place, names = ("as given", header) if header else next(lines, ("", []))
    keys = _keys(names, header_place)
    for place, cells in lines:
        if cells == names:  # the header of a second file that was appended
            continue
        if any(cells[len(keys) :]):
            raise BadRequest(
                f"{place}: {len(cells)} cells, but the header ({header_place}) has {len(keys)}. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
        # A column with no name is the index that pandas and R write.
        fields = {key: cell for key, cell in zip(keys, cells, strict=False) if key and cell}
        yield Row(place, fields, delimiter)


def _find_header(text: str) -> tuple[int, str]:
    """How many lines stand above the header (a title, comments), and the header's delimiter."""
    if hint := _EXCEL_HINT.match(text):
        return 1, hint[1] if hint[1] in _DELIMITERS else ","
    for number, line in enumerate(text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]):
        bare = re.sub(r'"[^"]*"', "x", line)
        widths = {d: sum(bool(cell.strip()) for cell in bare.split(d)) for d in _DELIMITERS}
        delimiter = max(widths, key=widths.__getitem__)
        if widths[delimiter] > 1 and not line.startswith("# "):
            return number, delimiter
    return 0, ","


def _find_data(text: str, columns: int) -> tuple[int, str]:
    """As `_find_header`, for a table that starts with data: the delimiter that fits most lines."""
    if _EXCEL_HINT.match(text):
        return _find_header(text)
    lines = [re.sub(r'"[^"]*"', "x", line) for line in text.split("\n", 100)[:100]]
    # Tabs and bars come first, since a transcript is full of commas.
    return 0, max("\t|;,", key=lambda d: sum(line.count(d) == columns - 1 for line in lines))


def _cells(text: str, start: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """The place and the trimmed cells of each row that is not blank."""
    source = io.StringIO(text)
    for _ in range(start):
        source.readline()
    if delimiter == "\t" and _is_plain_tsv(lines := text.split("\n")[start:]):
        for number, line in enumerate(lines, start + 1):
            if any(cells := [_unquoted(cell.strip()) for cell in line.split("\t")]):
                yield f"line {number}", cells
        return
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"line {start + 1}"
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield place, cells
            place = f"line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise BadRequest(
            f"{place}: the quotes do not pair up ({error}). Put quotes around the whole value, "
            "and double each quote inside it."
        ) from None


def _is_plain_tsv(lines: list[str]) -> bool:
    """Whether each line is one row. Data sets such as Common Voice leave quotes unescaped."""
    return len({line.count("\t") for line in lines if line.strip()}) == 1


def _unquoted(cell: str) -> str:
    return quoted[1].replace('""', '"').strip() if (quoted := _QUOTED.fullmatch(cell)) else cell
