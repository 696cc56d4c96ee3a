"""Ogg: numbered pages with checksums. A chain is several streams, one after another."""

import re
import zlib

from earpiece.audio.formats.framing.base import Framing, check_tail, damaged_at, split_at

_PAGE = re.compile(rb"OggS\0")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def walk(data: memoryview) -> Framing:
    borders = [0]
    at, opening, cut_off = 0, True, False
    next_number: dict[bytes, int] = {}
    while _PAGE.match(data, at) and at + 27 <= len(data):
        body = at + 27 + data[at + 26]
        end = body + sum(data[at + 27 : body])
        if cut_off := end > len(data):
            break
        page = bytes(data[at:end])
        opens, serial = bool(page[5] & 2), page[14:18]
        number = int.from_bytes(page[18:22], "little")
        if not _checksum_holds(page) or not (opens or next_number.get(serial) == number):
            raise damaged_at(at)
        if opens and not opening:
            borders.append(at)
        next_number[serial], opening, at = number + 1, opens, end
    if _PAGE.search(data, at + 1):
        raise damaged_at(at)
    if not cut_off:
        check_tail(data, at)
    return Framing("ogg", split_at(data, [*borders, at]), regular=not cut_off)


def _checksum_holds(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and neither end inverted."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    crc = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(_REVERSED_BITS) == page[22:26]
