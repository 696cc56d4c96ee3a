"""Reads a request's body within the limits on its size, its pace and the bytes in flight."""

import asyncio
import zlib
from collections.abc import Mapping

from starlette.types import Receive

from earpiece.errors import BadRequest, HungUp, SlowSender, TooLarge
from earpiece.proxy.budget import Lease
from earpiece.settings import Settings

_PACE_BYTES = 1 << 16  # this much must arrive within each `body_timeout_seconds`
_STEP_BYTES = 1 << 22
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


async def read_body(
    headers: Mapping[str, str], receive: Receive, lease: Lease, settings: Settings
) -> bytes | bytearray:
    limit = int(settings.max_body_mb * 2**20)
    encoding = headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in _WINDOW_BITS:
        raise BadRequest("This content-encoding is not supported. Use gzip, deflate or none.")
    stated = int(headers.get("content-length") or 0)
    if stated > limit:
        raise _too_large(limit)
    await lease.grow(stated)
    body = await _receive(receive, lease, stated, limit, settings.body_timeout_seconds)
    return body if encoding == "identity" else await _unpack(body, encoding, lease, limit)


async def _receive(
    receive: Receive, lease: Lease, reserved: int, limit: int, seconds: float
) -> bytes | bytearray:
    """Joins a usual body's pieces once. A huge one grows in place, so it is never held twice."""
    huge, pieces, size, due = bytearray(), [], 0, _PACE_BYTES
    try:
        async with asyncio.timeout(seconds) as deadline:
            while (message := await receive())["type"] == "http.request":
                pieces.append(message.get("body", b""))
                if (size := size + len(pieces[-1])) > limit:
                    raise _too_large(limit)
                if size > _STEP_BYTES:
                    huge += b"".join(pieces)
                    pieces.clear()
                if not message.get("more_body"):
                    return huge or b"".join(pieces)
                if size >= due:
                    if size > reserved:  # a chunked body; waiting for room is not its fault
                        deadline.reschedule(None)
                        await lease.grow(size - reserved)
                        reserved = size
                    due = size + _PACE_BYTES
                    deadline.reschedule(asyncio.get_running_loop().time() + seconds)
    except TimeoutError:
        raise SlowSender(
            f"The body stalled for {seconds:g} s. Send it faster, or raise body_timeout_seconds."
        ) from None
    raise HungUp("The client hung up.")


async def _unpack(packed: bytes | bytearray, encoding: str, lease: Lease, limit: int) -> bytearray:
    """Goes step by step, so a small body that unpacks without end is stopped at the limit."""
    unpacker, body = zlib.decompressobj(_WINDOW_BITS[encoding]), bytearray()
    try:
        while piece := await asyncio.to_thread(unpacker.decompress, packed, _STEP_BYTES):
            if len(body) + len(piece) > limit:
                raise _too_large(limit)
            await lease.grow(len(piece))
            body += piece
            packed = unpacker.unconsumed_tail
    except zlib.error:
        pass
    if not unpacker.eof or unpacker.unused_data:
        raise BadRequest(f"The body is not one whole {encoding} stream, as content-encoding says.")
    return body


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"The body is larger than {limit / 2**20:g} MiB. Send compressed audio such as MP3, "
        "name the file by its path, or raise max_body_mb."
    )
