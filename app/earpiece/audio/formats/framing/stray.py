"""Tells foreign bytes between MP3 or AAC frames from the remains of frames that were lost."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import cast

import av

from earpiece.audio.formats import mpeg

# Such as a line of an HTTP reply. LAME fills unused space in frames with its name and "UUUU".
_TEXT = re.compile(rb"(?!.*(?:UU|LAME))([\t\r\n -~]{16,}\0*|[\r\n -~]*\r\n)", re.DOTALL)
_FRAMES_BEFORE, _FRAMES_AFTER = 32, 8  # enough to fill the bit reservoir, and to use it up


def lost_nothing(data: memoryview, run: range, last: int, following: int) -> bool:
    """Judges the bytes between a `run` of frames, whose last starts at `last`, and `following`."""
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
