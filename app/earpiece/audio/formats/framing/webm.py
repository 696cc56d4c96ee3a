"""WebM and Matroska: elements that each state their size, or are left open by a recorder."""

import re

from earpiece.audio.formats.framing.base import Framing, check_tail, damaged_at, split_at

_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
# The elements that may stand in a file, in its segment and in its clusters.
_ELEMENT = re.compile(
    rb"[\xa3\xa0\xe7\xa7\xab\xaf\xec\xbf]|\x58\x54|\x1f\x43\xb6\x75|\x1a\x45\xdf\xa3"
    rb"|\x18\x53\x80\x67|\x11\x4d\x9b\x74|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1c\x53\xbb\x6b"
    rb"|\x12\x54\xc3\x67|\x10\x43\xa7\x70|\x19\x41\xa4\x69"
)


def walk(data: memoryview) -> Framing:
    borders, at = [0], 0
    ends = {_SEGMENT: 0, _CLUSTER: 0}  # as stated by the latest of each; 0 if it was left open
    while (element := _ELEMENT.match(data, at)) and element.end() < len(data):
        name, size_at = element.group(), element.end()
        width = 9 - data[size_at].bit_length()
        content, left_open = size_at + width, (1 << 7 * width) - 1
        size = int.from_bytes(data[size_at:content]) & left_open
        if name in ends:
            if at < ends[name]:
                raise damaged_at(at)
            ends[name], size = 0 if size == left_open else content + size, 0
        if content + size > len(data) or width > 8:
            break
        if name == _EBML and at:
            borders.append(at)
        at = content + size
    # Stopping early is a cut-off only if nothing shows that the file goes on from there.
    goes_on = any(at < end <= len(data) for end in ends.values())
    if goes_on or re.compile(re.escape(_CLUSTER)).search(data, at + 1):
        raise damaged_at(at)
    if element is None:
        check_tail(data, at)
    return Framing("webm", split_at(data, [*borders, at]), regular=at == len(data))
