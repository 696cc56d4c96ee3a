"""MP3 and bare AAC: frames back to back, with tags around them."""

import re

from earpiece.audio import errors
from earpiece.audio.formats import mpeg
from earpiece.audio.formats.framing.base import SLACK, Framing, damaged_at

_LONGEST_FRAME = 1441
_ZEROS = re.compile(rb"\0*")
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")


def walk(data: memoryview, tags_end: int) -> Framing:
    content = _skip_zeros(data, tags_end)
    first = _next_run(data, content)
    if first is None and tags_end:
        raise errors.unreadable("mp3")
    if first is None or (first and not tags_end and not _mostly_frames(data, first)):
        return Framing(None, [data], regular=False)
    if first > content and (mpeg.frame_at(data, content) or first - content > _LONGEST_FRAME):
        raise damaged_at(content)
    links, at, format = [], first, None
    while (frame := mpeg.frame_at(data, at)) and format in (None, frame.format):
        format, end = frame.format, _end_of_stream(data, at, frame)
        links.append(data[at:end])
        at = _skip_tags(data, end)
    if len(data) - _skip_zeros(data, at) > SLACK or _next_run(data, at) is not None:
        raise damaged_at(at)
    whole = first == (content if tags_end else 0) and end <= len(data)
    return Framing(
        format, links, regular=whole and (format != "mp3" or _length_is_evident(links[0]))
    )


def _next_run(data: memoryview, at: int) -> int | None:
    """Returns where frames start, if that is within `SLACK` bytes of `at`."""
    for sync in _SYNC.finditer(data, at, at + SLACK):
        frame = mpeg.run_at(data, sync.start())
        if frame and sync.start() + 2 * frame.size <= len(data):
            return sync.start()
    return None


def _mostly_frames(data: memoryview, at: int) -> bool:
    """Tells a capture that starts in mid-frame from another container with such frames in it."""
    frame = mpeg.frame_at(data, at)
    return frame is not None and 2 * _end_of_stream(data, at, frame) > len(data) + at


def _end_of_stream(data: memoryview, at: int, first: mpeg.Frame) -> int:
    at += first.size
    while (frame := mpeg.frame_at(data, at)) and frame.stream == first.stream:
        at += frame.size
    return at


def _length_is_evident(mp3: memoryview) -> bool:
    """libsndfile stops at the length that a Xing header states, or the first frame suggests."""
    count = at = 0
    while frame := mpeg.frame_at(mp3, at):
        count, at = count + 1, at + frame.size
    if xing := re.search(rb"(?:Xing|Info)\0\0\0.(....)", mp3[:50], re.DOTALL):
        return abs(int.from_bytes(xing[1]) - count) <= 2
    first = mpeg.frame_at(mp3, 0)
    return first is not None and (first.size - 1) * count <= len(mp3)


def _skip_tags(data: memoryview, at: int) -> int:
    while size := mpeg.tag_size(data, at):
        at = _skip_zeros(data, at + size)
    return at


def _skip_zeros(data: memoryview, at: int) -> int:
    zeros = _ZEROS.match(data, at)
    return zeros.end() if zeros else at
