"""What the gateway and a decoding process say to each other over its standard streams.

The gateway sends `HELLO`, and gets it back if the process is alive. Then it sends one message, the
job with its file, and reads messages until one is `done` or `refused`.
"""

import json
import struct
from typing import Any

HELLO = b"?"
PREFIX = struct.Struct("<IQ")  # the lengths of the fields, as JSON, and of the bytes after them
PIECE = 1 << 18  # the most bytes moved in one step, so that no step holds up the event loop

Fields = dict[str, Any]


def opening(fields: Fields, payload_bytes: int) -> bytes:
    """All of a message but its payload."""
    text = json.dumps(fields).encode()
    return PREFIX.pack(len(text), payload_bytes) + text
