"""WAV, AIFF and MP4: named chunks that each state their size."""

import re

from earpiece.audio import errors
from earpiece.audio.formats import riff
from earpiece.audio.formats.framing.base import Framing, check_tail, damaged_at
from earpiece.audio.formats.headers import repair_wav

_NAME = re.compile(rb"[ -~\xa9]{4}")


def walk_wav(data: memoryview) -> Framing:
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


def walk_aiff(data: memoryview) -> Framing:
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
    check_tail(data, at)
    return Framing("aiff", [data])


def walk_mp4(data: memoryview) -> Framing:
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
        raise damaged_at(at)
    return Framing("m4a", [data], regular=at <= len(data))
