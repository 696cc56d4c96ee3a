"""Cuts a clip in a decoder process, which runs ahead of the model for as long as there is room."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from earpiece.audio.decoders.cutting import Chunk, Cutting
from earpiece.audio.decoders.pool import DecoderPool
from earpiece.audio.decoders.spool import Spool, SpoolFile
from earpiece.audio.fairness import Owner
from earpiece.audio.formats.headers import RATE
from earpiece.audio.messages import ChunkEnd, CutJob, Output
from earpiece.wire.body import Buffer
from earpiece.wire.request.content import AudioBytes

SHORT_SECONDS = 120  # decoding this much takes a few tenths of a second
_POLL_SECONDS = 0.1
_MIN_PAUSE_SECONDS = 0.5


class _Preempted(Exception):
    """The job has no room for its next chunk, and gives its decoder to another job."""


class DecodedCutting(Cutting):
    """Keeps the next chunk in memory, and those after it in the spool.

    With a full spool, decoding pauses. The next chunk needs no spool, so a reader always gets on.
    """

    def __init__(
        self,
        pool: DecoderPool,
        spool: Spool,
        make_job: Callable[[], Awaitable[CutJob]],
        content: AudioBytes,
        owner: Owner,
        seconds: float,
    ) -> None:
        self._pool, self._file = pool, SpoolFile(spool)
        self._ready: deque[tuple[ChunkEnd, Buffer | int]] = deque()  # a WAV, or its size on disk
        self._drained = asyncio.Event()
        self._wav = bytearray()  # the chunk that is arriving
        self._held: ChunkEnd | None = None  # set once it has arrived, until there is room for it
        self._started = self._paused_seconds = 0.0
        super().__init__(self._decode(make_job, content, owner, seconds))

    async def aclose(self) -> None:
        await super().aclose()
        self._file.close()
        self._ready.clear()
        self._wav = bytearray()

    async def _decode(
        self,
        make_job: Callable[[], Awaitable[CutJob]],
        content: AudioBytes,
        owner: Owner,
        seconds: float,
    ) -> None:
        job = await make_job()
        while True:
            with suppress(_Preempted):
                async with self._pool.scheduler.slot(
                    owner, 1 + seconds, long=seconds > SHORT_SECONDS
                ):
                    self._started, self._paused_seconds = time.monotonic(), 0
                    await self._pool.run(job, content, self._receive)
                if self._held is None:
                    return
            assert self._held
            job, last = replace(job, first_sample=self._held.end), self._held.last
            while not await self._store():
                await self._drained.wait()
            if last:
                return

    async def _receive(self, reply: Output | ChunkEnd, payload: bytes) -> None:
        if isinstance(reply, Output):
            self._wav += payload
            return
        self._held = reply
        while not await self._store() and not reply.last:
            # Resuming means decoding from the start again. So give way only after a pause as long
            # as that would take: at most half of the decoder's time is then wasted.
            worked = time.monotonic() - self._started - self._paused_seconds
            is_due = self._paused_seconds > max(worked, _MIN_PAUSE_SECONDS)
            if is_due and self._pool.scheduler.waiting:
                raise _Preempted
            before = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), _POLL_SECONDS)
            self._paused_seconds += time.monotonic() - before

    async def _store(self) -> bool:
        """Passes the held chunk on to the reader, if there is room for it."""
        assert self._held
        self._drained.clear()
        if not self._ready:
            self._ready.append((self._held, self._wav))
        elif await self._file.write(self._wav):
            self._ready.append((self._held, len(self._wav)))
        else:
            return False
        self._held, self._wav = None, bytearray()
        self._announce()
        return True

    async def _take(self) -> Chunk:
        chunk, wav = self._ready.popleft()
        if not self._ready:
            self._drained.set()
        if isinstance(wav, int):
            wav = await self._file.read(wav)
        start, end = chunk.start / RATE, chunk.end / RATE
        return Chunk(start, end, wav, chunk.silent, chunk.last, chunk.speech)
