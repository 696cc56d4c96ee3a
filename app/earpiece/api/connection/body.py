"""Reads a request's body within the limits on its size, its pace and the bytes in flight."""

import asyncio
import zlib
from collections.abc import Mapping
from contextlib import nullcontext

from starlette.types import Receive

from earpiece.api.connection.protocol import Connection
from earpiece.audio.fairness import FairQueue, Owner
from earpiece.errors import BadRequest, HungUp, SlowSender, TooLarge
from earpiece.proxy.budget import Lease
from earpiece.settings import Settings

_PACE_BYTES = 1 << 16  # this much must arrive within each `body_timeout_seconds`
_STEP_BYTES = 1 << 22
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_PIECES_PER_TURN = 3
# Bodies that have begun go first. If all advanced together, they would fill the memory half read.
_COST_TO_GO_ON, _COST_TO_BEGIN = 1, 1000


class UploadThrottle:
    """Lets only a few large bodies be read in each turn of the event loop, so that turns stay
    short. They take turns by key, and then by run."""

    def __init__(self) -> None:
        self._queue = FairQueue()

    def ask(self, owner: Owner, *, has_begun: bool) -> asyncio.Future[None]:
        """Returns a future that is done when the body's next piece may be read."""
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._release_some)
        turn = loop.create_future()
        self._queue.add((*owner, turn), _COST_TO_GO_ON if has_begun else _COST_TO_BEGIN)
        return turn

    def _release_some(self) -> None:
        for _ in range(_PIECES_PER_TURN):
            if self._queue and not (turn := self._queue.pop()[-1]).done():
                turn.set_result(None)
        if self._queue:
            asyncio.get_running_loop().call_soon(self._release_some)


class BodyReader:
    """Reads one body. Only the bytes that have arrived count against the request's lease."""

    def __init__(
        self,
        connection: Connection | None,
        headers: Mapping[str, str],
        receive: Receive,
        settings: Settings,
        throttle: UploadThrottle,
    ) -> None:
        self._headers, self._receive = headers, receive
        self._connection, self._throttle = connection, throttle
        self._limit, self._seconds = settings.max_body_mb * 2**20, settings.body_timeout_seconds

    async def read(self, lease: Lease) -> bytes | bytearray:
        encoding = self._headers.get("content-encoding", "").strip().lower() or "identity"
        if encoding != "identity" and encoding not in _WINDOW_BITS:
            raise BadRequest("This content-encoding is not supported. Use gzip, deflate or none.")
        if (stated := int(self._headers.get("content-length") or 0)) > self._limit:
            raise self._too_large()
        if self._connection and self._connection.has_whole_body:
            body = await self._read_pieces(lease, stated, None)
        else:
            body = await self._read_in_time(lease, stated)
        return body if encoding == "identity" else await self._unpack(lease, body, encoding)

    async def _read_in_time(self, lease: Lease, stated: int) -> bytes | bytearray:
        try:
            async with asyncio.timeout(self._seconds) as deadline:
                return await self._read_pieces(lease, stated, deadline)
        except TimeoutError:
            raise SlowSender(
                f"The body stalled for {self._seconds:g} s. Send it faster, or raise "
                "body_timeout_seconds."
            ) from None

    async def _read_pieces(
        self, lease: Lease, stated: int, deadline: asyncio.Timeout | None
    ) -> bytes | bytearray:
        """Joins a usual body's pieces once. A huge one grows in place, to be held only once."""
        huge, pieces, size, counted = bytearray(), [], 0, 0
        while (message := await self._receive())["type"] == "http.request":
            pieces.append(message.get("body", b""))
            size, is_last = size + len(pieces[-1]), not message.get("more_body")
            if size > self._limit:
                raise self._too_large()
            if size > _STEP_BYTES:
                huge += b"".join(pieces)
                pieces.clear()
            if is_last or size - counted >= _PACE_BYTES:
                if granted := lease.ask(size - counted, max(0, stated - size)):
                    await self._wait(granted, deadline)
                if is_last:
                    return huge or b"".join(pieces)
                if stated > _STEP_BYTES or size > _STEP_BYTES:
                    turn = self._throttle.ask(lease.owner, has_begun=counted > 0)
                    await self._wait(turn, deadline)
                counted = size
                if deadline:
                    deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)
        raise HungUp("The client hung up.")

    async def _unpack(self, lease: Lease, packed: bytes | bytearray, encoding: str) -> bytearray:
        """Goes step by step, so a small body that unpacks without end is stopped at the limit."""
        unpacker, body = zlib.decompressobj(_WINDOW_BITS[encoding]), bytearray()
        try:
            while piece := await asyncio.to_thread(unpacker.decompress, packed, _STEP_BYTES >> 2):
                if len(body) + len(piece) > self._limit:
                    raise self._too_large()
                if granted := lease.ask(len(piece)):
                    await self._wait(granted)
                body += piece
                packed = unpacker.unconsumed_tail
        except zlib.error:
            pass
        if not unpacker.eof or unpacker.unused_data:
            raise BadRequest(
                f"The body is not one whole {encoding} stream, as content-encoding says."
            )
        return body

    async def _wait(
        self, granted: asyncio.Future[None], deadline: asyncio.Timeout | None = None
    ) -> None:
        if deadline:  # this wait is not the sender's fault
            deadline.reschedule(None)

        def give_up() -> None:
            if not granted.done():
                granted.set_exception(HungUp("The client hung up."))

        connection = self._connection
        with connection.polling_for_hang_up(give_up) if connection else nullcontext():
            await granted

    def _too_large(self) -> TooLarge:
        return TooLarge(
            f"The body is larger than {self._limit / 2**20:g} MiB. Send compressed audio such "
            "as MP3, name the file by its path, or raise max_body_mb."
        )
