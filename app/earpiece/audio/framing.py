"""Walks a file's framing before it is decoded.

FFmpeg's readers step over damage, and some stop where a second file was appended, all without an
error. Either would lose audio silently, so both are found here.
"""

import re
import zlib
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from earpiece.audio import mpeg, refusals, riff
from earpiece.audio.headers import repair_wav, sniff
from earpiece.errors import BadAudio

# Bytes before the first frame or after the last that may be anything: a part of a frame, a tag.
_SLACK = 4096
_ZEROS = re.compile(rb"\0*")
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
# The elements that may stand in a Matroska file, in its segment and in its clusters.
_ELEMENT = re.compile(
    rb"[\xa3\xa0\xe7\xa7\xab\xaf\xec\xbf]|\x58\x54|\x1f\x43\xb6\x75|\x1a\x45\xdf\xa3"
    rb"|\x18\x53\x80\x67|\x11\x4d\x9b\x74|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1c\x53\xbb\x6b"
    rb"|\x12\x54\xc3\x67|\x10\x43\xa7\x70|\x19\x41\xa4\x69"
)


class Framing(NamedTuple):
    format: str | None  # None: left for FFmpeg to tell
    links: list[memoryview]  # each is a file by itself, and they play one after another
    regular: bool = True  # False: cut off, or framed in a way that some readers stumble on


def read_framing(data: memoryview) -> Framing:
    """Raises BadAudio for damage anywhere but at the very end."""
    start = 0
    while bytes(data[start : start + 3]) == b"ID3" and (size := mpeg.tag_size(data, start)):
        start += size
    format = sniff(data[start : start + 16])
    if format in (None, "mp3", "aac"):
        return _mpeg(data, start)
    walk = _WALKS.get(format)
    framing = walk(data[start:]) if walk else Framing(format, [data[start:]])
    return framing._replace(regular=False) if start and format != "flac" else framing


def _damaged(at: int) -> BadAudio:
    return refusals.damaged(f"near byte {at:,}")


def _split(data: memoryview, borders: list[int]) -> list[memoryview]:
    return [data[start:end] for start, end in pairwise(borders)]


def _skip_zeros(data: memoryview, at: int) -> int:
    zeros = _ZEROS.match(data, at)
    return zeros.end() if zeros else at


def _check_tail(data: memoryview, at: int, sync: bytes) -> None:
    """The framing ends at `at`. What is left must be too little to be a part of the recording."""
    if len(data) - at > _SLACK or sync in bytes(data[at + 1 :]):
        raise _damaged(at)


def _wav(data: memoryview) -> Framing:
    layout = riff.read_layout(data, len(data))
    if layout is None:
        return Framing("wav", [data], regular=False)
    if layout.followed:
        raise refusals.several_files("WAV")
    if not layout.length:
        raise refusals.no_samples()
    if layout.misstated:
        return Framing("wav", [memoryview(repair_wav(data))], regular=False)
    return Framing("wav", [data], regular=layout.linear and bytes(data[:4]) == b"RIFF")


def _next_run(data: memoryview, at: int) -> int | None:
    """Where frames start, if they do so within the slack."""
    for sync in _SYNC.finditer(data, at, at + _SLACK):
        frame = mpeg.run_at(data, sync.start())
        if frame and sync.start() + 2 * frame.size <= len(data):
            return sync.start()
    return None


def _skip_tags(data: memoryview, at: int) -> int:
    while size := mpeg.tag_size(data, at):
        at = _skip_zeros(data, at + size)
    return at


def _mpeg(data: memoryview, tags_end: int) -> Framing:
    content = _skip_zeros(data, tags_end) if tags_end else 0
    first = _next_run(data, content)
    if first is None or (not tags_end and first and not _mostly_frames(data, first)):
        return Framing(None, [data], regular=False)
    links, at, format = [], first, None
    while (frame := mpeg.frame_at(data, at)) and format in (None, frame.format):
        format, end = frame.format, _end_of_stream(data, at, frame)
        links.append(data[at:end])
        at = _skip_tags(data, end)
    if len(data) - _skip_zeros(data, at) > _SLACK or _next_run(data, at) is not None:
        raise _damaged(at)
    whole = first == content and end <= len(data)
    return Framing(format, links, regular=whole and (format != "mp3" or _length_shows(links[0])))


def _length_shows(mp3: memoryview) -> bool:
    """libsndfile stops at the length that a Xing header states, or the first frame suggests."""
    count = at = 0
    while frame := mpeg.frame_at(mp3, at):
        count, at = count + 1, at + frame.size
    if xing := re.search(rb"(?:Xing|Info)\0\0\0.(....)", mp3[:50], re.DOTALL):
        return abs(int.from_bytes(xing[1]) - count) <= 2
    first = mpeg.frame_at(mp3, 0)
    return first is not None and (first.size - 1) * count <= len(mp3)


def _mostly_frames(data: memoryview, at: int) -> bool:
    """Tells a capture that starts in mid-frame from another container with such frames in it."""
    frame = mpeg.frame_at(data, at)
    return frame is not None and 2 * _end_of_stream(data, at, frame) > len(data) + at


def _end_of_stream(data: memoryview, at: int, first: mpeg.Frame) -> int:
    at += first.size
    while (frame := mpeg.frame_at(data, at)) and frame.stream == first.stream:
        at += frame.size
    return at


def _ogg(data: memoryview) -> Framing:
    borders: list[int] = []
    at, opening = 0, False
    next_page: dict[bytes, int] = {}
    while bytes(data[at : at + 4]) == b"OggS" and at + 27 <= len(data):
        body = at + 27 + data[at + 26]
        end = body + sum(data[at + 27 : body])
        if end > len(data):
            if b"OggS\0" in bytes(data[at + 1 :]):
                raise _damaged(at)
            return Framing("ogg", _split(data, [*(borders or [0]), at]), regular=False)
        page = bytes(data[at:end])
        first, serial, number = (
            bool(page[5] & 2),
            page[14:18],
            int.from_bytes(page[18:22], "little"),
        )
        if not _checksum_holds(page) or not (first or next_page.get(serial) == number):
            raise _damaged(at)
        if first and not opening:
            borders.append(at)
        next_page[serial], opening, at = number + 1, first, end
    _check_tail(data, at, b"OggS\0")
    return Framing("ogg", _split(data, [*(borders or [0]), at]))


def _checksum_holds(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and neither end inverted."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    crc = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(_REVERSED_BITS) == page[22:26]


def _webm(data: memoryview) -> Framing:
    borders, at = [], 0
    while (element := _ELEMENT.match(data, at)) and element.end() < len(data):
        name, size_at = element.group(), element.end()
        width = 9 - data[size_at].bit_length()
        if name == _EBML:
            borders.append(at)
        end = size_at + width
        if name not in (_SEGMENT, _CLUSTER):  # entered, since a recorder leaves their size open
            end += int.from_bytes(data[size_at:end]) & ((1 << 7 * width) - 1)
        if end > len(data) or width > 8:
            break
        at = end
    if re.compile(re.escape(_CLUSTER)).search(data, at + 1) or _segment_is_whole(data, borders, at):
        raise _damaged(at)
    if element is None:
        _check_tail(data, at, _CLUSTER)
    return Framing("webm", _split(data, [*(borders or [0]), at]), regular=at == len(data))


def _segment_is_whole(data: memoryview, borders: list[int], stop: int) -> bool:
    """Whether the last segment goes on past `stop`, and the file was not cut off before its end."""
    segment = re.compile(re.escape(_SEGMENT) + rb"\x01(.{7})", re.DOTALL)
    found = segment.search(data, borders[-1], stop) if borders else None
    return found is not None and stop < found.end() + int.from_bytes(found[1]) <= len(data)


def _m4a(data: memoryview) -> Framing:
    at, indexed = 0, False
    while re.match(rb"[ -~\xa9]{4}", name := bytes(data[at + 4 : at + 8])):
        size = int.from_bytes(data[at : at + 4]) or len(data) - at
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16])
        if name == b"moov" and indexed:
            raise refusals.several_files("MP4")
        if size < 8 or (at + size > len(data) and name not in (b"mdat", b"moov")):
            break
        at, indexed = at + size, indexed or name == b"moov"
    # A sample table finds the audio wherever it lies, but fragments are found only by this walk.
    if re.compile(rb"moof\0\0\0\x10mfhd").search(data, at + 8):
        raise _damaged(at)
    return Framing("m4a", [data], regular=at <= len(data))


def _by_signature(format: str, signature: bytes) -> Callable[[memoryview], Framing]:
    """For formats whose start is too long a pattern to occur in their audio by chance."""
    pattern = re.compile(signature, re.DOTALL)

    def walk(data: memoryview) -> Framing:
        later = [found.start() for found in pattern.finditer(data, 1)]
        return Framing(format, _split(data, [0, *later, len(data)]))

    return walk


_WALKS: dict[str | None, Callable[[memoryview], Framing]] = {
    "wav": _wav,
    "ogg": _ogg,
    "webm": _webm,
    "m4a": _m4a,
    "flac": _by_signature("flac", rb"fLaC[\0\x80]\0\0\x22"),
    "aiff": _by_signature("aiff", rb"FORM....AIF[FC]"),
    "caf": _by_signature("caf", rb"caff\0\x01\0\0desc"),
    "wma": _by_signature("wma", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9"),
    "amr": _by_signature("amr", rb"#!AMR(-WB)?\n"),
}
