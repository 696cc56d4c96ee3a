"""Where a WAV file's samples really are, whatever its header says."""

import re
import struct
from dataclasses import dataclass

PCM, FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_MAX_CHUNKS = 256
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_TAG = re.compile(rb"LIST|id3 |ID3[ \x02-\x04]|APETAGEX")


@dataclass(frozen=True, slots=True)
class Layout:
    encoding: int
    channels: int
    sample_rate: int
    frame_bytes: int
    bits: int
    format_chunk: bytes
    start: int
    length: int
    misstated: bool
    followed: bool  # by another WAV file

    @property
    def linear(self) -> bool:
        """Whether the samples are integers or floats of a width that every reader knows."""
        widths = {PCM: (8, 16, 24, 32), FLOAT: (32, 64)}.get(self.encoding, ())
        return self.bits in widths and self.frame_bytes == self.channels * self.bits // 8


def read_layout(head: memoryview, size: int) -> Layout | None:
    """None if `head` does not reach the samples, or not far enough to check their length."""
    if bytes(head[:4]) not in (b"RIFF", b"RF64", b"BW64") or bytes(head[8:12]) != b"WAVE":
        return None
    chunks = _chunks_up_to_data(head)
    if b"fmt " not in chunks or b"data" not in chunks or chunks[b"fmt "][1] < 16:
        return None
    format_start, format_length = chunks[b"fmt "]
    format_chunk = bytes(head[format_start : format_start + min(format_length, 1024)])
    encoding, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", format_chunk)
    if encoding == _EXTENSIBLE:
        encoding = _number(format_chunk[24:26])

    start, stated = chunks[b"data"]
    stated_file = _number(head[4:8]) + 8
    if b"ds64" in chunks:
        at = chunks[b"ds64"][0]
        stated_file, stated = _number(head[at : at + 8]) + 8, _number(head[at + 8 : at + 16])
    end = start + stated
    if not (channels and rate and frame_bytes) or (end + 1 < size and len(head) < size):
        return None
    rest = _after_samples(head, end, size)
    length = size - start if end > size or rest == "samples" else stated
    misstated = length != stated or stated_file < end
    length -= length % frame_bytes if encoding in (PCM, FLOAT) else 0
    described = (encoding, channels, rate, frame_bytes, bits, format_chunk)
    return Layout(*described, start, length, misstated, followed=rest == "wav")


def header(format_chunk: bytes, length: int) -> bytes:
    """Returns a WAV header for `length` bytes of samples."""
    chunk = b"fmt " + struct.pack("<I", len(format_chunk)) + format_chunk
    body = b"WAVE" + chunk + bytes(len(chunk) % 2) + b"data" + struct.pack("<I", length)
    return b"RIFF" + struct.pack("<I", len(body) + length) + body


def _number(field: bytes | memoryview) -> int:
    return int.from_bytes(field, "little")


def _chunks_up_to_data(head: memoryview) -> dict[bytes, tuple[int, int]]:
    """The start and stated length of each chunk's content."""
    chunks: dict[bytes, tuple[int, int]] = {}
    at = 12
    for _ in range(_MAX_CHUNKS):
        if at + 8 > len(head) or b"data" in chunks:
            break
        length = _number(head[at + 4 : at + 8])
        chunks.setdefault(bytes(head[at : at + 4]), (at + 8, length))
        at += 8 + length + length % 2
    return chunks


def _after_samples(data: memoryview, at: int, size: int) -> str:
    """What follows the stated samples: "metadata" (or nothing), more "samples", or a "wav"."""
    for _ in range(_MAX_CHUNKS):
        if at % 2 and bytes(data[at : at + 1]) == b"\0":
            at += 1
        if at + 1 >= size or (size - at == 128 and bytes(data[at : at + 3]) == b"TAG"):
            return "metadata"
        if bytes(data[at : at + 4]) == b"RIFF" and bytes(data[at + 8 : at + 12]) == b"WAVE":
            return "wav"
        following = at + 8 + _number(data[at + 4 : at + 8])
        if following > size or not _CHUNK_NAME.match(data, at):
            break
        at = following
    return "metadata" if _TAG.match(data, at) else "samples"
