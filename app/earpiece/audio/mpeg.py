"""The frame headers of MP3 and of bare AAC (ADTS), and the tags that stand between frames."""

from functools import lru_cache
from typing import NamedTuple

_RATES = (44100, 48000, 32000)
_MPEG1_KBITS = {
    "mp3": (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    "mp2": (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
}
_MPEG2_KBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# Noise passes for one frame header every few KiB, but not for this many in a row.
_RUN = 4


class Frame(NamedTuple):
    format: str
    size: int
    stream: tuple[int, ...]  # the same for all frames of one recording


def frame_at(data: memoryview, at: int) -> Frame | None:
    if at + 6 > len(data) or data[at] != 0xFF:
        return None
    second, third = data[at + 1], data[at + 2]
    if second & 0xF6 != 0xF0:
        return _mpeg_frame(second, third)
    size = int.from_bytes(data[at + 3 : at + 6]) >> 5 & 0x1FFF
    rate_index = third >> 2 & 15
    return Frame("aac", size, (rate_index,)) if size > 7 and rate_index < 13 else None


def run_at(data: memoryview, at: int) -> Frame | None:
    """The frame at `at`, if more of its kind follow it for as far as `data` shows."""
    first = frame = frame_at(data, at)
    for _ in range(_RUN):
        if first is None or frame is None or frame.stream != first.stream:
            return None
        at += frame.size
        if at + 6 > len(data) or tag_size(data, at):
            break
        frame = frame_at(data, at)
    return first


def follow(data: memoryview, at: int, first: Frame) -> tuple[int, int, int]:
    """Follows the frames of `first`'s stream: where the last starts and ends, and their number."""
    last, at, count = at, at + first.size, 1
    limit = len(data) - 6
    sizes: dict[int, int] = {}  # in MP3, a frame's size depends only on two bytes of its header
    while at <= limit and data[at] == 0xFF:
        if (size := sizes.get(header := data[at + 1] << 8 | data[at + 2])) is None:
            if (frame := frame_at(data, at)) is None or frame.stream != first.stream:
                break
            size = frame.size
            if frame.format != "aac":
                sizes[header] = size
        last, at, count = at, at + size, count + 1
    return last, at, count


def tag_size(data: memoryview, at: int) -> int:
    """The length of the ID3 or APE tag that starts at `at`, or 0."""
    head = bytes(data[at : at + 24])
    if head.startswith(b"ID3") and len(head) >= 10 and head[3] <= 4:
        size = sum((byte & 0x7F) << shift for byte, shift in zip(head[6:], (21, 14, 7, 0)))  # noqa: B905
        return size + (20 if head[5] & 0x10 else 10)
    if head.startswith(b"APETAGEX") and len(head) == 24:
        is_header = head[23] & 0x20
        return 32 + (int.from_bytes(head[12:16], "little") if is_header else 0)
    return 128 if head.startswith(b"TAG") else 0


@lru_cache(maxsize=1024)
def _mpeg_frame(second: int, third: int) -> Frame | None:
    # Layer I is left out: nobody uses it, and quiet raw PCM is full of its sync word.
    version, format = second >> 3 & 3, {1: "mp3", 2: "mp2"}.get(second >> 1 & 3)
    bit_rate_index, rate_index = third >> 4, third >> 2 & 3
    if second < 0xE0 or version == 1 or not format or bit_rate_index in (0, 15) or rate_index == 3:
        return None
    rate = _RATES[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    kbits = (_MPEG1_KBITS[format] if version == 3 else _MPEG2_KBITS)[bit_rate_index - 1]
    samples = 576 if format == "mp3" and version != 3 else 1152
    return Frame(format, samples * kbits * 125 // rate + (third >> 1 & 1), (rate, second & 6))
