"""Reads a part of a clip that may be held as base64, without decoding the rest."""

import pybase64

from earpiece.wire.request.content import AudioBytes


def read_range(content: AudioBytes, start: int, end: int) -> memoryview:
    """Returns a writable copy of the clip's bytes from `start` to `end`."""
    view = memoryview(content.data)
    if not content.is_base64:
        return memoryview(bytearray(view[start:end]))
    groups = view[start // 3 * 4 : (end + 2) // 3 * 4]  # four characters hold three bytes
    data = pybase64.b64decode_as_bytearray(groups, validate=True)
    return memoryview(data)[start % 3 :][: end - start]
