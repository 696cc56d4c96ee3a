"""Reads a Parquet file's rows without their audio. Each clip is fetched when it is sent."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from earpiece.errors import BadAudio, UsageError
from earpiece.evaluation.datasets import require_data_extra
from earpiece.evaluation.tasks import AudioFile, Member
from earpiece.tables.rows import Row
from earpiece.wire.body import as_dict

_LIST = re.compile(r"\.list\.(?:element|item)")
_LARGE_CHUNK_BYTES = 48 << 20  # past this, a row group's audio is streamed


@dataclass(frozen=True, eq=False)
class _AudioColumn:
    """A column of bytes: bare, in a `{bytes, path}` cell, or in a list of such cells."""

    path: Path
    leaf: str  # such as "audio.bytes"
    index: int  # among the file's leaves


def parquet_rows(path: Path) -> Iterator[Row]:
    require_data_extra("pyarrow", "Reading Parquet")
    from pyarrow import ArrowException

    try:
        with _open(path) as file:
            yield from _rows(path, file)
    except (ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{path} is damaged or cut off. Download it again. ({cause})") from None


def _open(path: Path) -> Any:
    from pyarrow.parquet import ParquetFile

    # With a buffer, a column is read page by page and not a whole row group at once.
    return ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)


def _rows(path: Path, file: Any) -> Iterator[Row]:
    features = _features(file)
    plain, audio = _columns(path, file, features)
    classes = {name: names for name, kind in features.items() if (names := _class_names(kind))}
    shard, number = f"{path.absolute().parent.name}/{path.name}", 0
    for group in range(file.num_row_groups):
        batches = file.iter_batches(1024, [group], plain, use_threads=False)
        for index, cells in enumerate(row for batch in batches for row in batch.to_pylist()):
            number += 1
            fields = _without_nulls(cells)
            for name, names in classes.items():  # the Hub stores a class as its number
                fields[name] = _class_name(fields.get(name), names)
            for name, column in audio.items():
                if name not in cells or cells[name] is not None:  # bare bytes are not in `cells`
                    fields[name] = _clips(fields, name, column, f"{shard}/{number}", (group, index))
            yield Row(f"row {number}", {name.lower(): value for name, value in fields.items()})


def _features(file: Any) -> dict[str, dict[str, Any]]:
    """What Hugging Face's `datasets` wrote about each column, if it wrote the file."""
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return {name: kind for name, kind in features.items() if isinstance(kind, dict)}
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}


def _class_names(kind: dict[str, Any]) -> list[str] | None:
    """Those of a column of class labels, or of lists of them."""
    return kind.get("names") or as_dict(kind.get("feature")).get("names")


def _class_name(label: Any, names: list[str]) -> Any:
    if isinstance(label, list):
        return [_class_name(one, names) for one in label]
    if label == -1:  # a test set whose labels are withheld
        return None
    return names[int(label)] if label in range(len(names)) else label


def _columns(
    path: Path, file: Any, features: dict[str, dict[str, Any]]
) -> tuple[list[str], dict[str, _AudioColumn]]:
    """Splits the columns into those that are read now, and those that hold audio."""
    plain, audio = [], {}
    leaves = {leaf.path for leaf in file.schema}
    for index, leaf in enumerate(file.schema):
        name = _LIST.sub("", leaf.path).removesuffix(".bytes")
        if name.endswith(".array") and leaf.max_repetition_level:
            raise UsageError(
                f"{path}: '{name}' holds decoded samples. Save the clips as audio files, or cast "
                "the column to datasets.Audio before you write the Parquet file."
            )
        if leaf.physical_type != "BYTE_ARRAY" or leaf.logical_type.type != "NONE":
            plain.append(leaf.path)
        elif features.get(name, {}).get("_type") != "Image" and _has_values(file, index):
            # A list's length comes from its paths, since its bytes are not read yet.
            counted = re.fullmatch(rf"([^.]+{_LIST.pattern})\.bytes", leaf.path)
            if leaf.max_repetition_level and not (counted and f"{counted[1]}.path" in leaves):
                raise UsageError(
                    f"{path}: the audio in '{name}' is nested too deep. Give it a column whose "
                    "cells are {bytes, path}, or lists of those."
                )
            audio[name] = _AudioColumn(path, leaf.path, index)
    return plain, audio


def _has_values(file: Any, index: int) -> bool:
    chunks = (file.metadata.row_group(n).column(index) for n in range(file.num_row_groups))
    return any(not c.is_stats_set or c.statistics.null_count != c.num_values for c in chunks)


def _without_nulls(value: Any) -> Any:
    """Parquet gives every row every field, with null or NaN where it has no value."""
    if isinstance(value, dict):
        return {k: _without_nulls(v) for k, v in value.items() if v is not None and v == v}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _clips(
    fields: dict[str, Any], name: str, column: _AudioColumn, row: str, at: tuple[int, int]
) -> AudioFile | list[AudioFile] | None:
    unnamed = "row-" + row.rpartition("/")[2]

    def clip(cell: Any, item: int | None = None) -> AudioFile:
        written = str((cell or {}).get("path") or "").rpartition("/")[2]
        label = f"{row}/{name}{'' if item is None else item}/{written or unnamed}"
        place = ("parquet", column.leaf, column.index, *at, item or 0)
        member = Member(partial(_extract, column, *at, item or 0), place)
        return AudioFile(label, column.path, extract=member)

    cell = fields.get(name)
    if isinstance(cell, list):
        return [clip(one, item) for item, one in enumerate(cell)] or None
    return clip(cell)


def read_cell(path: Path, leaf: str, leaf_index: int, *at: int) -> bytes:
    """The clip at a `Member.place`."""
    require_data_extra("pyarrow", "Reading Parquet")
    try:
        return _extract(_AudioColumn(path, leaf, leaf_index), *at)
    except (StopIteration, IndexError):
        raise BadAudio(f"{path.name} has fewer clips than it had.") from None


def _extract(column: _AudioColumn, group: int, index: int, item: int) -> bytes:
    from pyarrow import ArrowException

    try:
        value = _cursor(column.leaf).row(column, group, index)[item]
    except (ArrowException, OSError) as error:
        _cursor.cache_clear()
        if getattr(error, "errno", None):  # such as a full disk, which is no fault of the file
            raise
        raise BadAudio(f"{column.path} is damaged. Download it again. ({error})") from None
    if not value:
        raise BadAudio(f"The row's '{column.leaf}' is empty.")
    return value


class _ColumnCursor:
    """Reads one column forwards, a row at a time. Going back starts the row group again."""

    def __init__(self) -> None:
        self._group: tuple[_AudioColumn, int] | None = None
        self._index = -1

    def row(self, column: _AudioColumn, group: int, index: int) -> list[bytes | None]:
        if not self._group or self._group[0] is not column:
            self._file = _open(column.path)
        if self._group != (column, group) or index < self._index:
            self._rows = _audio_rows(self._file, column, group)
            self._group, self._index = (column, group), -1
        while self._index < index:
            self._current, self._index = next(self._rows), self._index + 1
        return self._current


def _audio_rows(file: Any, column: _AudioColumn, group: int) -> Iterator[list[bytes | None]]:
    """Yields the clips of each row of a row group."""
    from earpiece.evaluation.datasets.parquet_pages import CannotStream, stream_rows

    chunk, streamed = file.metadata.row_group(group).column(column.index), 0
    if chunk.total_uncompressed_size > _LARGE_CHUNK_BYTES:
        with suppress(CannotStream):
            for row in stream_rows(column.path, file.schema.column(column.index), chunk):
                yield row
                streamed += 1
    batches = file.iter_batches(1, [group], [column.leaf], use_threads=False)
    for batch in islice(batches, streamed, None):
        yield _leaves(batch.to_pylist())


def _leaves(value: Any) -> list[bytes | None]:
    if isinstance(value, dict):
        value = list(value.values())
    return [x for inner in value for x in _leaves(inner)] if isinstance(value, list) else [value]


@lru_cache(maxsize=8)
def _cursor(leaf: str) -> _ColumnCursor:
    return _ColumnCursor()
