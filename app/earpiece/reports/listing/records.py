"""A run's whole records, for the few rows on one page of the list."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from earpiece.errors import Unavailable
from earpiece.reports.columns.arrays import Column, digests
from earpiece.stats.arrays import Ints, find
from earpiece.store.reader import Cursor, Reader

_BLOCK = 128  # records that are compressed together; reading one unpacks them all


class _Id(msgspec.Struct, gc=False):
    kind: str
    request_id: str = ""


_decode_id = msgspec.json.Decoder(_Id).decode


class PackedRecords:
    """Each record's JSON, compressed, and found by the digest of its request id.

    The columns keep only what statistics need, and the store reads only in sequence. So the first
    listing of a run reads it once more, and /stats pays nothing for that.
    """

    def __init__(self) -> None:
        self._clear()
        self._cursor: Cursor | None = None

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self._blocks)) + 2 * self._ids.values.nbytes

    def catch_up(self, reader: Reader, run: str) -> Iterator[bytes]:
        """Reads the run's new entries, with a pause after each page but the last."""
        while True:
            page = reader.read(run, self._cursor)
            self._cursor = page.cursor
            if page.reset:
                self._clear()
            self._add(page.entries)
            if not page.more:
                return
            yield b""

    def read(self, ids: Ints) -> list[dict[str, Any]]:
        places = find(ids, self._ids.values)
        if (places < 0).any():
            raise Unavailable("The run was deleted, or Redis was lost, while it was read.")
        blocks = {number: self._unpack(number) for number in set((places // _BLOCK).tolist())}
        return [msgspec.json.decode(blocks[p // _BLOCK][p % _BLOCK]) for p in places.tolist()]

    def _clear(self) -> None:
        self._ids = Column(np.uint64)
        self._blocks: list[bytes] = []
        self._newest: list[bytes] = []  # too few for a block

    def _add(self, entries: list[bytes]) -> None:
        ids = []
        for entry in entries:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # /stats warns of these
                if (head := _decode_id(entry)).kind == "request":
                    ids.append(head.request_id)
                    self._newest.append(entry)
            if len(self._newest) == _BLOCK:
                self._blocks.append(zlib.compress(b"\n".join(self._newest), 1))
                self._newest = []
        self._ids.extend(digests(ids))

    def _unpack(self, number: int) -> list[bytes]:
        if number == len(self._blocks):
            return self._newest
        return zlib.decompress(self._blocks[number]).split(b"\n")
