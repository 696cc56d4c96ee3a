"""The result of walking a file's framing, and the checks that all formats share."""

from itertools import pairwise
from typing import NamedTuple

from earpiece.audio import errors
from earpiece.errors import BadAudio

# Bytes before the first frame or after the last that may be anything: a part of a frame, a tag.
SLACK = 4096


class Framing(NamedTuple):
    format: str | None  # None if FFmpeg must detect it
    links: list[memoryview]  # complete files, to be played one after another
    regular: bool = True  # False: cut off, or framed in a way that some readers stumble on
    repaired: bool = False  # stray bytes between frames were left out of the links


def damaged_at(at: int) -> BadAudio:
    return errors.damaged(f"near byte {at:,}")


def split_at(data: memoryview, borders: list[int]) -> list[memoryview]:
    return [data[start:end] for start, end in pairwise(borders)]


def joined(data: memoryview, parts: list[range]) -> memoryview:
    """Returns these parts of a file as one. It is a copy only if there are bytes between them."""
    if parts and all(one.stop == following.start for one, following in pairwise(parts)):
        return data[parts[0].start : parts[-1].stop]
    return memoryview(b"".join(data[part.start : part.stop] for part in parts))


def check_tail(data: memoryview, at: int) -> None:
    """Raises if the bytes after the framing's end, at `at`, are enough to be lost audio."""
    if len(data) - at > SLACK:
        raise damaged_at(at)
