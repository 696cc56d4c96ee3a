"""MPEG-TS: packets of one size, each with a counter that shows whether one is missing."""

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
