"""Bounds the decoded audio of one request, since a small file can hold hours of sound."""

import math

from earpiece.errors import TooLarge
from earpiece.proxy.admission.budget import Lease

# Of a worker's pool. With the pool, its reserve and its overdraft, it makes docs/limits.md's 2.5.
_SHARE = 3 / 4
_LEAST_BYTES = 8 << 20  # so that a small pool still serves short clips
BASE64_GROWTH = 4 / 3


def decoded_room(lease: Lease) -> float:
    """The bytes of decoded audio, and of its base64, that one request may hold."""
    return max(_LEAST_BYTES, _SHARE * lease.budget.capacity)


def check_decoded(size: float, lease: Lease) -> None:
    """Call it before anything is decoded, with all that the request would then hold."""
    if size > (room := decoded_room(lease)):
        raise TooLarge(
            f"Decoded, the request's audio would take {math.ceil(size / 2**20):,} MiB, and one "
            f"request may take {room / 2**20:,.0f}. Send fewer or shorter clips, or raise "
            "`max_inflight_mb`."
        )
