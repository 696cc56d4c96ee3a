"""Ogg: numbered pages with checksums. A chain is several streams, one after another."""

import re
import zlib

from earpiece.audio.formats.framing.base import SLACK, Framing, check_tail, damaged_at, joined

_PAGE = re.compile(rb"OggS\0")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FIRST_PAGE, _LAST_PAGE = 2, 4


def walk(data: memoryview) -> Framing:
    links: list[list[range]] = [[]]  # where each link's pages are
    at, opening, cut_off, repaired, ended = 0, True, False, False, False
    next_number: dict[bytes, int] = {}
    while (found := _PAGE.search(data, at)) and (start := found.start()) + 27 <= len(data):
        body = start + 27 + data[start + 26]
        end = body + sum(data[start + 27 : body])
        if end > len(data):
            cut_off = start == at
            break
        page = bytes(data[start:end])
        opens, serial = bool(page[5] & _FIRST_PAGE), page[14:18]
        number = int.from_bytes(page[18:22], "little")
        if not _checksum_holds(page) or not (opens or next_number.get(serial) == number):
            raise damaged_at(at)
        # Within a stream, the page numbers prove that stray bytes took no page's place.
        if start > at and opens and not (ended and start - at <= SLACK):
            raise damaged_at(at)
        if opens and not opening:
            links.append([])
        links[-1].append(range(start, end))
        repaired, ended = repaired or start > at, bool(page[5] & _LAST_PAGE)
        next_number[serial], opening, at = number + 1, opens, end
    if _PAGE.search(data, at + 1):
        raise damaged_at(at)
    if not cut_off:
        check_tail(data, at)
    whole = [joined(data, pages) for pages in links]
    return Framing("ogg", whole, regular=not (cut_off or repaired), repaired=repaired)


def _checksum_holds(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and neither end inverted."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    crc = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(_REVERSED_BITS) == page[22:26]
