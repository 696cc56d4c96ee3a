"""MP3 and bare AAC: frames back to back, with tags around them."""

import re
from typing import NamedTuple

from earpiece.audio import errors
from earpiece.audio.formats import mpeg
from earpiece.audio.formats.framing.base import SLACK, Framing, damaged_at, joined
from earpiece.audio.formats.framing.stray import lost_nothing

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
    streams, at, format = [], first, None
    while (frame := mpeg.frame_at(data, at)) and format in (None, frame.format):
        format = frame.format
        streams.append(_read_stream(data, at, frame))
        at = _skip_tags(data, streams[-1].parts[-1].stop)
    if len(data) - _skip_zeros(data, at) > SLACK or _next_run(data, at) is not None:
        raise damaged_at(at)
    links = [joined(data, stream.parts) for stream in streams]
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
        if stated is None and not lost_nothing(data, parts[-1], last, following):
            raise damaged_at(end)
        start, first = following, frame
    if len(parts) > 1 and stated not in (None, count - 1):
        raise damaged_at(parts[0].stop)
    return _Stream(parts, count)


def _stated_count(mp3: memoryview) -> int | None:
    """The number of frames that a Xing header states, not counting its own."""
    xing = re.search(rb"(?:Xing|Info)\0\0\0.(....)", mp3[:50], re.DOTALL)
    return int.from_bytes(xing[1]) if xing else None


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
