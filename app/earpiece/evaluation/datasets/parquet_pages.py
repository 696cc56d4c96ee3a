"""Streams a Parquet column of bytes, so that no page is held in memory whole.

pyarrow puts up to 1,024 clips in a page, and needs three times a page's size to read it, whatever
its options. This reads the encodings that writers use by default, and leaves the rest to pyarrow.
"""

import io
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Protocol

import pyarrow as pa

# The numbers of parquet.thrift: kinds of page, and encodings.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _RLE, _FROM_DICTIONARY = 0, 3, (2, 8)
_SNAPPY_WINDOW = 1 << 20  # Snappy's own compressor refers back 64 KiB at most


class CannotStream(Exception):
    """The column is damaged, or written in a way that only pyarrow reads."""


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def stream_rows(path: Path, leaf: Any, chunk: Any) -> Iterator[list[bytes | None]]:
    """Yields the values of each row. Takes pyarrow's `ColumnSchema` and `ColumnChunkMetaData`."""
    row: list[bytes | None] = []
    with pa.OSFile(str(path)) as file, TemporaryFile() as dictionary:
        try:
            for continues_row, value in _Chunk(file, leaf, chunk, dictionary).values():
                if row and not continues_row:
                    yield row
                    row = []
                row.append(value)
        except (LookupError, ValueError, RecursionError) as error:
            raise CannotStream from error
    yield row


class _Chunk:
    """One column of one row group. Its dictionary is needed in any order, so it goes to a file."""

    def __init__(self, file: Any, leaf: Any, metadata: Any, dictionary: IO[bytes]) -> None:
        self._file, self._metadata, self._dictionary = file, metadata, dictionary
        self._max_repetition = leaf.max_repetition_level
        self._max_definition = leaf.max_definition_level
        self._offsets: list[int] = []  # of the dictionary's entries

    def values(self) -> Iterator[tuple[int, bytes | None]]:
        """Yields each value, or None for a null, after its repetition level."""
        position = self._metadata.dictionary_page_offset or self._metadata.data_page_offset
        left = self._metadata.num_values
        while left > 0:
            self._file.seek(position)
            header = _thrift_struct(self._file)  # its fields go by their numbers
            kind, size, start = header[1], header[3], self._file.tell()
            page, position = self._file.get_stream(start, size), start + size
            if kind == _DICTIONARY:
                self._save_dictionary(self._decompressed(page), count=header[7][1])
            elif kind == _DATA:
                yield from self._page(page, header[5])
                left -= header[5][1]
            elif kind == _DATA_V2:
                yield from self._page_v2(page, header[8])
                left -= header[8][1]
            else:
                raise CannotStream

    def _page(self, page: Any, header: dict[int, Any]) -> Iterator[tuple[int, bytes | None]]:
        body = self._decompressed(page)
        if header[3] != _RLE or (self._max_repetition and header[4] != _RLE):
            raise CannotStream
        repetitions = _sized(body) if self._max_repetition else b""
        definitions = _sized(body) if self._max_definition else b""
        return self._decode(body, header[1], header[2], repetitions, definitions)

    def _page_v2(self, page: Any, header: dict[int, Any]) -> Iterator[tuple[int, bytes | None]]:
        """Its levels stand before the compressed part."""
        repetitions, definitions = _exactly(page, header[6]), _exactly(page, header[5])
        body = self._decompressed(page) if header.get(7, True) else page
        return self._decode(body, header[1], header[4], repetitions, definitions)

    def _decode(
        self, body: _Readable, count: int, encoding: int, repetitions: bytes, definitions: bytes
    ) -> Iterator[tuple[int, bytes | None]]:
        values = self._entries(body, encoding)
        for repetition, definition in zip(
            islice(_runs(io.BytesIO(repetitions), self._max_repetition.bit_length()), count),
            _runs(io.BytesIO(definitions), self._max_definition.bit_length()),
            strict=False,
        ):
            yield repetition, next(values) if definition == self._max_definition else None

    def _entries(self, body: _Readable, encoding: int) -> Iterator[bytes]:
        while encoding == _PLAIN:
            yield _sized(body)
        if encoding not in _FROM_DICTIONARY:
            raise CannotStream
        for index in _runs(body, width=_integer(body, 1)):
            self._dictionary.seek(self._offsets[index])
            yield _sized(self._dictionary)

    def _save_dictionary(self, body: _Readable, count: int) -> None:
        for _ in range(count):
            entry = _sized(body)
            self._offsets.append(self._dictionary.tell())
            self._dictionary.writelines((len(entry).to_bytes(4, "little"), entry))

    def _decompressed(self, page: Any) -> Any:
        match self._metadata.compression:
            case "UNCOMPRESSED":
                return page
            case "SNAPPY":
                return _Snappy(io.BufferedReader(page, 1 << 16))
            case "GZIP" | "ZSTD" | "BROTLI" as codec:
                return pa.CompressedInputStream(page, codec.lower())
        raise CannotStream


class _Snappy:
    """Decompresses raw Snappy as it is read. Its libraries only do a whole buffer at once."""

    def __init__(self, source: _Readable) -> None:
        self._source = source
        self._output, self._position = bytearray(), 0
        _varint(source)  # the whole length

    def read(self, size: int) -> bytes:
        output, read, end = self._output, self._source.read, self._position + size
        while len(output) < end:
            tag = read(1)[0]
            kind, length = tag & 3, (tag >> 2) + 1
            if kind == 0:  # a literal
                output += read(length if length <= 60 else _integer(self._source, length - 60) + 1)
                continue
            if kind == 1:  # the others copy earlier output
                length, back = (tag >> 2 & 7) + 4, tag >> 5 << 8 | read(1)[0]
            else:
                back = _integer(self._source, 2 if kind == 2 else 4)
            if not 0 < back <= len(output):
                raise CannotStream
            if length < back:
                output += output[-back : length - back]
            else:
                output += (output[-back:] * (length // back + 1))[:length]
        data = bytes(output[self._position : end])
        del output[: max(0, end - _SNAPPY_WINDOW)]
        self._position = min(end, _SNAPPY_WINDOW)
        return data


def _runs(source: _Readable, width: int) -> Iterator[int]:
    """Numbers of `width` bits, in Parquet's hybrid of run-length encoding and bit packing."""
    if not width:
        yield from repeat(0)
    while True:
        count, is_packed = divmod(_varint(source), 2)
        if not is_packed:
            yield from repeat(_integer(source, (width + 7) // 8), count)
            continue
        for _ in range(count):
            eight = _integer(source, width)
            yield from ((eight >> n * width) % 2**width for n in range(8))


def _thrift_struct(source: _Readable) -> dict[int, Any]:
    """Reads Thrift's compact protocol, as far as page headers use it."""
    fields, number = dict[int, Any](), 0
    while tag := _integer(source, 1):
        step, kind = divmod(tag, 16)
        number = number + step if step else _varint(source) // 2
        match kind:
            case 1 | 2:
                fields[number] = kind == 1
            case 5 | 6:  # an integer. Of those that can be negative, none is used.
                fields[number] = _varint(source) // 2
            case 8:
                fields[number] = _exactly(source, _varint(source))
            case 12:
                fields[number] = _thrift_struct(source)
            case _:
                raise CannotStream
    return fields


def _varint(source: _Readable) -> int:
    low = _integer(source, 1)
    return low if low < 128 else low - 128 + (_varint(source) << 7)


def _sized(source: _Readable) -> bytes:
    return _exactly(source, _integer(source, 4))


def _integer(source: _Readable, size: int) -> int:
    return int.from_bytes(_exactly(source, size), "little")


def _exactly(source: _Readable, size: int) -> bytes:
    if len(data := source.read(size)) < size:
        raise CannotStream
    return data
