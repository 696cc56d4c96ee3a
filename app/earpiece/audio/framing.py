"""Walks a file's framing before it is decoded.

FFmpeg's readers step over damage, and some stop where a second file was appended, all without an
error. Either would lose audio silently, so both are found here.
"""

import re
import zlib
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple, cast

import av

from earpiece.audio import errors, mpeg, riff
from earpiece.audio.headers import repair_wav, sniff
from earpiece.errors import BadAudio

# Bytes before the first frame or after the last that may be anything: a part of a frame, a tag.
_SLACK = 4096
# These formats are only searched for an appended file. The signatures cannot occur by chance.
_STARTS = {
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "caf": rb"caff\0\x01\0\0desc",
    "wma": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9",
    "amr": rb"#!AMR(-WB)?\n",
}


class Framing(NamedTuple):
    format: str | None  # None if FFmpeg must detect it
    links: list[memoryview]  # complete files, to be played one after another
    regular: bool = True  # False: cut off, or framed in a way that some readers stumble on
    repaired: bool = False  # stray bytes between frames were left out of the links


def read_framing(data: memoryview) -> Framing:
    """Raises BadAudio for damage anywhere but at the very end."""
    start = 0
    while bytes(data[start : start + 3]) == b"ID3" and (size := mpeg.tag_size(data, start)):
        start += size
    content = data[start:]
    format = sniff(content[:16])
    walks = {
        "wav": _walk_wav,
        "aiff": _walk_aiff,
        "m4a": _walk_mp4,
        "ogg": _walk_ogg,
        "webm": _walk_webm,
    }
    if format in walks:
        framing = walks[format](content)
    elif format in _STARTS:
        later = [found.start() for found in re.compile(_STARTS[format]).finditer(content, 1)]
        framing = Framing(format, _split_at(content, [0, *later, len(content)]))
    else:
        return _walk_frames(data, start)
    return framing._replace(regular=False) if start and format != "flac" else framing


def _damaged_at(at: int) -> BadAudio:
    return errors.damaged(f"near byte {at:,}")


def _split_at(data: memoryview, borders: list[int]) -> list[memoryview]:
    return [data[start:end] for start, end in pairwise(borders)]


def _joined(data: memoryview, parts: list[range]) -> memoryview:
    """Returns these parts of a file as one. It is a copy only if there are bytes between them."""
    if parts and all(one.stop == following.start for one, following in pairwise(parts)):
        return data[parts[0].start : parts[-1].stop]
    return memoryview(b"".join(data[part.start : part.stop] for part in parts))


def _check_tail(data: memoryview, at: int) -> None:
    """Raises if the bytes after the framing's end, at `at`, are enough to be lost audio."""
    if len(data) - at > _SLACK:
        raise _damaged_at(at)


# WebM and Matroska: elements that each state their size, or are left open by a recorder.

_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
# The elements that may stand in a file, in its segment and in its clusters.
_ELEMENT = re.compile(
    rb"[\xa3\xa0\xe7\xa7\xab\xaf\xec\xbf]|\x58\x54|\x1f\x43\xb6\x75|\x1a\x45\xdf\xa3"
    rb"|\x18\x53\x80\x67|\x11\x4d\x9b\x74|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1c\x53\xbb\x6b"
    rb"|\x12\x54\xc3\x67|\x10\x43\xa7\x70|\x19\x41\xa4\x69"
)


def _walk_webm(data: memoryview) -> Framing:
    borders, at = [0], 0
    ends = {_SEGMENT: 0, _CLUSTER: 0}  # as stated by the latest of each; 0 if it was left open
    while (element := _ELEMENT.match(data, at)) and element.end() < len(data):
        name, size_at = element.group(), element.end()
        width = 9 - data[size_at].bit_length()
        content, left_open = size_at + width, (1 << 7 * width) - 1
        size = int.from_bytes(data[size_at:content]) & left_open
        if name in ends:
            if at < ends[name]:
                raise _damaged_at(at)
            ends[name], size = 0 if size == left_open else content + size, 0
        if content + size > len(data) or width > 8:
            break
        if name == _EBML and at:
            borders.append(at)
        at = content + size
    # Stopping early is a cut-off only if nothing shows that the file goes on from there.
    goes_on = any(at < end <= len(data) for end in ends.values())
    if goes_on or re.compile(re.escape(_CLUSTER)).search(data, at + 1):
        raise _damaged_at(at)
    if element is None:
        _check_tail(data, at)
    return Framing("webm", _split_at(data, [*borders, at]), regular=at == len(data))


# Ogg: numbered pages with checksums. A chain is several streams, one after another.

_PAGE = re.compile(rb"OggS\0")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_FIRST_PAGE, _LAST_PAGE = 2, 4


def _walk_ogg(data: memoryview) -> Framing:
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
            raise _damaged_at(at)
        # Within a stream, the page numbers prove that stray bytes took no page's place.
        if start > at and opens and not (ended and start - at <= _SLACK):
            raise _damaged_at(at)
        if opens and not opening:
            links.append([])
        links[-1].append(range(start, end))
        repaired, ended = repaired or start > at, bool(page[5] & _LAST_PAGE)
        next_number[serial], opening, at = number + 1, opens, end
    if _PAGE.search(data, at + 1):
        raise _damaged_at(at)
    if not cut_off:
        _check_tail(data, at)
    whole = [_joined(data, pages) for pages in links]
    return Framing("ogg", whole, regular=not (cut_off or repaired), repaired=repaired)


def _checksum_holds(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and neither end inverted."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    crc = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(_REVERSED_BITS) == page[22:26]


# MP3 and bare AAC: frames back to back, with tags around them.

_LONGEST_FRAME = 1441
_ZEROS = re.compile(rb"\0*")
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")


def _walk_frames(data: memoryview, tags_end: int) -> Framing:
    content = _skip_zeros(data, tags_end)
    first = _next_run(data, content)
    if first is None and tags_end:
        raise errors.unreadable("mp3")
    if first is None or (first and not tags_end and not _mostly_frames(data, first)):
        return Framing(None, [data], regular=False)
    if first > content and (mpeg.frame_at(data, content) or first - content > _LONGEST_FRAME):
        raise _damaged_at(content)
    streams, at, format = [], first, None
    while (frame := mpeg.frame_at(data, at)) and format in (None, frame.format):
        format = frame.format
        streams.append(_read_stream(data, at, frame))
        at = _skip_tags(data, streams[-1].parts[-1].stop)
    if len(data) - _skip_zeros(data, at) > _SLACK or _next_run(data, at) is not None:
        raise _damaged_at(at)
    links = [_joined(data, stream.parts) for stream in streams]
    repaired = any(len(stream.parts) > 1 for stream in streams)
    whole = first == (content if tags_end else 0) and streams[-1].parts[-1].stop <= len(data)
    evident = format != "mp3" or _length_is_evident(links[0], streams[0].frames)
    return Framing(format, links, whole and evident and not repaired, repaired)


class _Stream(NamedTuple):
    parts: list[range]  # runs of frames, with stray bytes between them
    frames: int


def _read_stream(data: memoryview, start: int, first: mpeg.Frame) -> _Stream:
    """Follows one recording's frames, and steps over stray bytes if no frame was lost there."""
    parts, count, stated = [], 0, _stated_count(data[start:])
    while True:
        last, end, frames = mpeg.follow(data, start, first)
        parts.append(range(start, end))
        count += frames
        following = None if mpeg.tag_size(data, end) else _next_run(data, end)
        frame = mpeg.frame_at(data, following) if following else None
        if following is None or following == end or not frame or frame.stream != first.stream:
            break
        if stated is None and not _lost_nothing(data, parts[-1], last, following):
            raise _damaged_at(end)
        start, first = following, frame
    if len(parts) > 1 and stated not in (None, count - 1):
        raise _damaged_at(parts[0].stop)
    return _Stream(parts, count)


def _stated_count(mp3: memoryview) -> int | None:
    """The number of frames that a Xing header states, not counting its own."""
    xing = re.search(rb"(?:Xing|Info)\0\0\0.(....)", mp3[:50], re.DOTALL)
    return int.from_bytes(xing[1]) if xing else None


def _next_run(data: memoryview, at: int) -> int | None:
    """Returns where frames start, if that is within `_SLACK` bytes of `at`."""
    for sync in _SYNC.finditer(data, at, at + _SLACK):
        frame = mpeg.run_at(data, sync.start())
        if frame and sync.start() + 2 * frame.size <= len(data):
            return sync.start()
    return None


def _mostly_frames(data: memoryview, at: int) -> bool:
    """Tells a capture that starts in mid-frame from another container with such frames in it."""
    frame = mpeg.frame_at(data, at)
    return frame is not None and 2 * mpeg.follow(data, at, frame)[1] > len(data) + at


def _length_is_evident(mp3: memoryview, count: int) -> bool:
    """libsndfile stops at the length that a Xing header states, or the first frame suggests."""
    if (stated := _stated_count(mp3)) is not None:
        return abs(stated - count) <= 2
    first = mpeg.frame_at(mp3, 0)
    return first is not None and (first.size - 1) * count <= len(mp3)


def _skip_tags(data: memoryview, at: int) -> int:
    while size := mpeg.tag_size(data, at):
        at = _skip_zeros(data, at + size)
    return at


def _skip_zeros(data: memoryview, at: int) -> int:
    zeros = _ZEROS.match(data, at)
    return zeros.end() if zeros else at


# Stray bytes between MP3 or AAC frames: harmless, unless they are the remains of lost frames.

# Text, such as a line of HTTP. LAME fills unused space in frames with its name and "UUUU".
_TEXT = re.compile(rb"(?!.*(?:UU|LAME))([\t\r\n -~]{16,}\0*|[\r\n -~]*\r\n)", re.DOTALL)
_FRAMES_BEFORE, _FRAMES_AFTER = 32, 8  # enough to fill the bit reservoir, and to use it up


def _lost_nothing(data: memoryview, run: range, last: int, following: int) -> bool:
    """Judges the bytes between a `run` of frames, whose last starts at `last`, and `following`.

    This is no proof. Of random losses from MP3s with no frame count, about 1 in 1,000 passed as
    stray bytes, and 1 in 100 from a pure tone.
    """
    end = run.stop
    # If bytes were lost from the last frame, it seems to reach into the frame after it.
    for start in range(last + 1, end + 1):
        if (frame := mpeg.frame_at(data, start)) and start + frame.size == following:
            return False
    stray = bytes(data[end:following])
    if _TEXT.fullmatch(stray) or (not stray.strip(b"\0") and len(stray) < end - last):
        return True
    return _reservoir_continues(data, last, following) and _decodes_cleanly(
        data, run.start, following
    )


def _reservoir_continues(data: memoryview, last: int, following: int) -> bool:
    """Whether the following MP3 frame's audio begins exactly where the last frame's ends.

    A frame's audio may begin in space that earlier frames left unused: the bit reservoir.
    """
    frame = mpeg.frame_at(data, last)
    if frame is None or frame.format != "mp3":
        return False
    begin, side_end, used_bits = _side_info(data, last)
    unused = begin + (last + frame.size - side_end) - (used_bits + 7) // 8
    return 0 < unused == _side_info(data, following)[0]


def _side_info(data: memoryview, at: int) -> tuple[int, int, int]:
    """How far back an MP3 frame's audio begins, where its side information ends, and its bits."""
    is_mpeg1, channels = data[at + 1] & 0x18 == 0x18, 1 if data[at + 3] >> 6 == 3 else 2
    start = at + (4 if data[at + 1] & 1 else 6)  # a checksum may follow the header
    # The bits of the first field, of all fields before the granules, and of each granule.
    begin, head, granule = (9, 16 + 2 * channels, 59) if is_mpeg1 else (8, 8 + channels, 63)
    bits = head + granule * channels * (2 if is_mpeg1 else 1)
    info = int.from_bytes(data[start : start + bits // 8])
    used = sum(info >> (bits - place - 12) & 0xFFF for place in range(head, bits, granule))
    return info >> (bits - begin), start + bits // 8, used


def _decodes_cleanly(data: memoryview, start: int, following: int) -> bool:
    """A strict decoder mutes audio whose codes miss their stated length. A lenient one plays it."""
    before = deque(_frames(data, start), _FRAMES_BEFORE)
    packets = [*before, *islice(_frames(data, following), _FRAMES_AFTER)]

    def decoded(checks: str) -> list[bytes]:
        decoder = cast(av.AudioCodecContext, av.CodecContext.create("mp3float", "r"))
        decoder.options = {"err_detect": checks}
        frames = [frame for packet in packets for frame in decoder.decode(av.Packet(packet))]
        return [frame.to_ndarray().tobytes() for frame in frames[len(before) - 1 :]]

    try:
        return decoded("0") == decoded("bitstream+buffer")
    except av.FFmpegError:
        return False


def _frames(data: memoryview, at: int) -> Iterator[bytes]:
    while frame := mpeg.frame_at(data, at):
        yield bytes(data[at : at + frame.size])
        at += frame.size


# WAV, AIFF and MP4: named chunks that each state their size.

_NAME = re.compile(rb"[ -~\xa9]{4}")


def _walk_wav(data: memoryview) -> Framing:
    layout = riff.read_layout(data, len(data))
    if layout is None:
        return Framing("wav", [data], regular=False)
    if layout.followed:
        raise errors.several_files("WAV")
    if not layout.length:
        raise errors.no_samples()
    if layout.misstated:
        return Framing("wav", [memoryview(repair_wav(data))], regular=False)
    return Framing("wav", [data], regular=layout.linear)


def _walk_aiff(data: memoryview) -> Framing:
    at = 12
    while _NAME.match(data, at):
        name, size = bytes(data[at : at + 4]), int.from_bytes(data[at + 4 : at + 8])
        if name == b"FORM":
            raise errors.several_files("AIFF")
        if name == b"SSND" and not 0 < size <= len(data) - at - 8:  # read to the end
            return Framing("aiff", [data], regular=False)
        if at + 8 + size > len(data):
            break
        at += 8 + size + size % 2
    _check_tail(data, at)
    return Framing("aiff", [data])


def _walk_mp4(data: memoryview) -> Framing:
    at, indexed = 0, False
    while _NAME.match(data, at + 4):
        name = bytes(data[at + 4 : at + 8])
        size = int.from_bytes(data[at : at + 4]) or len(data) - at
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16])
        if name == b"moov" and indexed:
            raise errors.several_files("MP4")
        if size < 8 or (at + size > len(data) and name not in (b"mdat", b"moov")):
            break
        at, indexed = at + size, indexed or name == b"moov"
    # A sample table finds the audio wherever it lies, but fragments are found only by this walk.
    if re.compile(rb"moof\0\0\0\x10mfhd").search(data, at + 8):
        raise _damaged_at(at)
    return Framing("m4a", [data], regular=at <= len(data))


# MPEG-TS: packets of one size, each with a counter that shows whether one is missing.

_PADDING_STREAM = 0x1FFF


def is_continuous(data: memoryview) -> bool:
    """Whether no packet was lost. If so, a jump in time is a gap in the recording itself."""
    start, size = (0, 188) if data[0] == data[188 % len(data)] == 0x47 else (4, 192)
    headers = zip(*(bytes(data[start + offset :: size]) for offset in range(4)), strict=False)
    counters: dict[int, int] = {}
    for sync, high, low, flags in headers:
        if sync != 0x47 or high & 0x80:
            return False
        stream, counter = (high & 0x1F) << 8 | low, flags & 15
        if flags & 0x10 and stream != _PADDING_STREAM:  # only packets with a payload are counted
            if (counter - counters.get(stream, counter)) % 16 > 1:
                return False
            counters[stream] = counter
    return True
