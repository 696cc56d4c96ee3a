"""Cuts a clip into chunks: in the gateway if it needs no decoding, and otherwise in a decoder."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from earpiece.audio.decoders.cache import CachedClip, ChunkCache
from earpiece.audio.decoders.pool import DecoderPool
from earpiece.audio.decoders.spool import Spool, SpoolFile
from earpiece.audio.fairness import Owner
from earpiece.audio.headers import RATE, WAV_HEADER_BYTES, wav_header
from earpiece.audio.jobs import ChunkEnd, CutJob, Output
from earpiece.errors import release_frames
from earpiece.wire.body import Buffer
from earpiece.wire.reply.dialogue import Pack
from earpiece.wire.request.content import AudioBytes

_INLINE_SAMPLES = 120 * RATE  # a longer chunk is copied in a thread
_SHORT_SECONDS = 120  # decoding this much takes a few tenths of a second
_POLL_SECONDS = 0.1
_MIN_PAUSE_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Chunk:
    """A stretch of a clip, as a 16 kHz mono WAV. Times are seconds from the clip's start."""

    start: float
    end: float
    wav: Buffer
    silent: bool  # digital silence
    last: bool
    speech: bool = True  # False if `vad` was asked for, and found none
    pack: Pack | None = None  # if it holds one channel's turns, and not all between its times

    @property
    def seconds(self) -> float:
        return (len(self.wav) - WAV_HEADER_BYTES) / 2 / RATE


class Cutting(ABC):
    """A clip that is being cut. Iterate over it for the chunks, and close it to stop the work."""

    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._count = self._taken = 0  # `work` calls `_announce` for each chunk
        self._changed = asyncio.Event()
        self._finished = False
        self._work = asyncio.create_task(work)
        self._work.add_done_callback(self._wake_reader)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._finished:
            raise StopAsyncIteration
        while self._taken == self._count and not self._work.done():
            self._changed.clear()
            await self._changed.wait()
        if self._work.done():
            self._work.result()  # raise a failure at once, so that no more of a bad clip is sent
        chunk = await self._take()
        self._taken += 1
        if chunk.last:
            self._finished = True
            await self._work  # or closing now would kill a healthy decoder
        return chunk

    async def count(self) -> int:
        """Waits until the last chunk is cut, and returns how many there are.

        If the spool is full, that happens only as the chunks are read.
        """
        await asyncio.shield(self._work)
        return self._count

    async def aclose(self) -> None:
        self._finished = True
        self._work.cancel()
        self._work.add_done_callback(_forget_traceback)

    @abstractmethod
    async def _take(self) -> Chunk:
        """Returns the oldest chunk that was announced and not yet taken."""

    def _announce(self) -> None:
        self._count += 1
        self._changed.set()

    def _wake_reader(self, _: object) -> None:
        self._changed.set()


def _forget_traceback(work: asyncio.Task[None]) -> None:
    """A task's traceback leads back to the task, and that cycle would keep the clip in memory."""
    with suppress(asyncio.CancelledError):
        release_frames(work.exception())


class DirectCutting(Cutting):
    """Cuts a 16 kHz mono 16-bit WAV in the gateway itself, since it needs no decoding.

    It reads only the seconds around each cut, and copies each chunk once, when it is taken.
    """

    def __init__(
        self, content: AudioBytes, samples_at: range, limit: float, *, at_pauses: bool
    ) -> None:
        self._content, self._offset = content, samples_at.start
        self._total = len(samples_at) // 2
        self._borders = [0]
        super().__init__(self._find_cuts(limit, at_pauses))

    async def _find_cuts(self, limit: float, at_pauses: bool) -> None:
        from earpiece.audio.split import Splitter  # NumPy is slow to import

        for cut in Splitter(limit, at_pauses=at_pauses).split_whole(self._total, self._pcm):
            self._borders.append(cut)
            self._announce()
            await asyncio.sleep(0)
        self._borders.append(self._total)
        self._announce()

    async def _take(self) -> Chunk:
        start, end = self._borders[self._taken : self._taken + 2]
        if end - start > _INLINE_SAMPLES:
            return await asyncio.to_thread(self._chunk, start, end)
        if self._taken:
            await asyncio.sleep(0)  # a reader that takes all chunks at once must not block the loop
        return self._chunk(start, end)

    def _chunk(self, start: int, end: int) -> Chunk:
        from earpiece.audio.analysis import is_silent

        # The bytes before the samples are read too, and become the chunk's header.
        wav = self._pcm(start - WAV_HEADER_BYTES // 2, end)
        wav[:WAV_HEADER_BYTES] = wav_header(2 * (end - start), RATE)
        silent = is_silent(wav[WAV_HEADER_BYTES:])
        return Chunk(start / RATE, end / RATE, wav, silent, last=end == self._total)

    def _pcm(self, start: int, end: int) -> memoryview:
        return self._content.read(self._offset + 2 * start, self._offset + 2 * end)


class _Preempted(Exception):
    """The job has no room for its next chunk, and gives its decoder to another job."""


class DecodedCutting(Cutting):
    """Cuts a clip in a decoder process, which runs ahead of the model while there is room.

    The next chunk waits in memory, and later ones in the spool. A full spool pauses decoding, but
    never keeps the reader from its next chunk. A clip that is in the `cache` needs no decoder.
    """

    def __init__(
        self,
        pool: DecoderPool,
        spool: Spool,
        cache: ChunkCache,
        job: CutJob,
        content: AudioBytes,
        owner: Owner,
        seconds: float,
    ) -> None:
        self._pool, self._file, self._cache = pool, SpoolFile(spool), cache
        self._cached: CachedClip | None = None  # which this clip is read from, or added to
        self._ready: deque[tuple[ChunkEnd, Buffer | int]] = deque()  # a WAV, or its size on disk
        self._drained = asyncio.Event()
        self._wav = bytearray()  # the chunk that is arriving
        self._held: ChunkEnd | None = None  # set once it has arrived, until there is room for it
        self._started = self._paused_seconds = 0.0
        super().__init__(self._cut(job, content, owner, seconds))

    async def aclose(self) -> None:
        await super().aclose()
        self._file.close()
        self._ready.clear()
        self._wav = bytearray()
        self._leave_cache()

    async def _cut(self, job: CutJob, content: AudioBytes, owner: Owner, seconds: float) -> None:
        name = (owner[0], content.digest, content.is_base64, job)
        slot = partial(self._pool.scheduler.slot, owner, 1 + seconds, long=seconds > _SHORT_SECONDS)
        if await self._read_cache(name, content):
            return
        async with slot():
            if await self._read_cache(name, content):  # a repeat was ahead in the queue
                return
            self._cached = self._cache.begin(name, content.data, 2 * RATE * seconds)
            is_done = await self._decode(job, content)
        while held := self._held:
            job = replace(job, first_sample=held.end, first_chunk=self._count + 1)
            while not await self._store():
                await self._drained.wait()
            if not is_done:
                async with slot():
                    is_done = await self._decode(job, content)
        if self._cached:
            self._cached.is_whole = True
            self._leave_cache()

    async def _read_cache(self, name: Hashable, content: AudioBytes) -> bool:
        self._cached = await self._cache.find(name, content.data)
        for chunk in self._cached.chunks if self._cached else ():
            self._ready.append(chunk)
            self._announce()
        return self._cached is not None

    def _leave_cache(self) -> None:
        if self._cached:
            self._cache.release(self._cached)
            self._cached = None

    async def _decode(self, job: CutJob, content: AudioBytes) -> bool:
        """Returns False if the job gave way to another. Either way a chunk may still be held."""
        self._started, self._paused_seconds = time.monotonic(), 0
        try:
            await self._pool.run(job, content, self._receive)
        except _Preempted:
            return False
        return True

    async def _receive(self, reply: Output | ChunkEnd, payload: bytes) -> None:
        if isinstance(reply, Output):
            self._wav += payload
            return
        self._held = reply
        if self._cached and not self._cache.add(self._cached, reply, self._wav):
            self._leave_cache()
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
        return Chunk(start, end, wav, chunk.silent, chunk.last, chunk.speech, chunk.pack)
