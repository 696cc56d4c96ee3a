"""Walks a file's framing before it is decoded.

FFmpeg's readers step over damage, and some stop where a second file was appended, all without an
error. Either would lose audio silently, so both are found here.
"""

import re

from earpiece.audio.formats import mpeg
from earpiece.audio.formats.framing import chunked, frames, ogg, webm
from earpiece.audio.formats.framing.base import Framing, split_at
from earpiece.audio.formats.headers import sniff

_WALKS = {
    "wav": chunked.walk_wav,
    "aiff": chunked.walk_aiff,
    "m4a": chunked.walk_mp4,
    "ogg": ogg.walk,
    "webm": webm.walk,
}
# These formats are only searched for an appended file. The signatures cannot occur by chance.
_STARTS = {
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "caf": rb"caff\0\x01\0\0desc",
    "wma": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9",
    "amr": rb"#!AMR(-WB)?\n",
}


def read_framing(data: memoryview) -> Framing:
    """Raises BadAudio for damage anywhere but at the very end."""
    start = 0
    while bytes(data[start : start + 3]) == b"ID3" and (size := mpeg.tag_size(data, start)):
        start += size
    content = data[start:]
    format = sniff(content[:16])
    if format in _WALKS:
        framing = _WALKS[format](content)
    elif format in _STARTS:
        later = [found.start() for found in re.compile(_STARTS[format]).finditer(content, 1)]
        framing = Framing(format, split_at(content, [0, *later, len(content)]))
    else:
        return frames.walk(data, start)
    return framing._replace(regular=False) if start and format != "flac" else framing
