"""A clip's chunks, on their way from a decoder to whoever sends them."""

import asyncio
from dataclasses import dataclass
from typing import Self

from earpiece.audio.decoders.pool import DecoderPool
from earpiece.audio.decoders.spool import Spool
from earpiece.audio.messages import ChunkEnd, CutJob, Output
from earpiece.wire.body import Buffer


@dataclass(frozen=True, slots=True)
class Chunk:
    """A stretch of a clip, as a 16 kHz mono WAV. Times are seconds from the clip's start."""

    start: float
    end: float
    wav: bytes
    silent: bool  # digital silence
    last: bool


class Cutting:
    """A clip that is being cut. Iterate over it for the chunks, and close it to stop the work.

    Decoding starts at once and runs ahead into a spool, so a slow reader holds no decoder.
    """

    def __init__(self, pool: DecoderPool, job: CutJob, data: Buffer, *, long: bool) -> None:
        self._spool = Spool()
        self._ready: asyncio.Queue[tuple[ChunkEnd, int] | None] = asyncio.Queue()
        self._count = self._wav_bytes = 0
        self._finished = False
        self._decoding = asyncio.create_task(pool.run(job, data, self._store, long=long))
        self._decoding.add_done_callback(self._wake_reader)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._finished:
            raise StopAsyncIteration
        ready = await self._ready.get()
        # Raise a failure at once, so that no more of a bad clip goes to the model. Before the last
        # chunk, let the job end, so that closing does not kill a healthy decoder.
        if ready is None or self._decoding.done() or ready[0].last:
            await self._decoding
        assert ready is not None
        chunk, size = ready
        self._finished = chunk.last
        return Chunk(chunk.start, chunk.end, await self._spool.read(size), chunk.silent, chunk.last)

    async def count(self) -> int:
        """Waits until the last chunk is cut, and returns how many there are."""
        await asyncio.shield(self._decoding)
        return self._count

    async def aclose(self) -> None:
        self._finished = True
        self._decoding.cancel()
        self._spool.close()

    async def _store(self, reply: Output | ChunkEnd, payload: bytes) -> None:
        if isinstance(reply, ChunkEnd):
            self._ready.put_nowait((reply, self._wav_bytes))
            self._count, self._wav_bytes = self._count + 1, 0
        elif payload:
            await self._spool.write(payload)
            self._wav_bytes += len(payload)

    def _wake_reader(self, _: object) -> None:
        if not self._decoding.cancelled():
            self._decoding.exception()  # or asyncio logs it as lost, if the reader has left
        self._ready.put_nowait(None)
