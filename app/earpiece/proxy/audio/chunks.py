"""Sends a long clip's chunks side by side, and yields their replies in order."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from earpiece.audio.decoders import Cutting
from earpiece.errors import GatewayError, release_frames
from earpiece.proxy.audio.limits import wav_bytes
from earpiece.proxy.audio.prepare import LongClip
from earpiece.proxy.exchange import Exchange, Findings
from earpiece.proxy.loops.repair import GuardedReply, send_guarded
from earpiece.proxy.plan import Plan
from earpiece.upstream.upstream import Caller
from earpiece.wire.request.parts import AudioPart
from earpiece.wire.request.shapes import naming

DEFAULT_CONCURRENCY = 8
# A stream's headers give the number of chunks only if the last is cut within this time.
_COUNT_SECONDS = 2


class ChunkReply(NamedTuple):
    """The upstream's reply to the audio between two times."""

    start: float
    end: float
    answer: GuardedReply | None  # None for a chunk with no speech, which is not sent


async def run_chunks(exchange: Exchange, plan: Plan) -> AsyncGenerator[ChunkReply | Findings, None]:
    """A clip that needs no cutting is one chunk. The first failure stops all the others."""
    long, caller, seconds = plan.audio.long, exchange.attempt.caller, exchange.audio_seconds
    if long is None:
        yield ChunkReply(0, seconds or math.inf, await send_guarded(plan, caller, seconds))
        return
    concurrency = plan.target.settings.chunk_concurrency or DEFAULT_CONCURRENCY
    in_flight = min(long.clip.info.seconds, concurrency * long.chunk_seconds)
    await exchange.lease.grow(wav_bytes(in_flight) * 7 // 3)  # each as a WAV and as base64
    sender = _ChunkSender(plan, long, caller, concurrency)
    sending = asyncio.create_task(sender.send_all())
    try:
        while result := await sender.results.get():
            yield result
        await sending
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)


class _ChunkSender:
    """The tasks that cut and send one clip's chunks. `results` ends with None."""

    def __init__(self, plan: Plan, long: LongClip, caller: Caller, concurrency: int) -> None:
        self._plan, self._long, self._caller = plan, long, caller
        self._places = asyncio.Semaphore(concurrency)
        self.results: asyncio.Queue[ChunkReply | Findings | None] = asyncio.Queue()

    async def send_all(self) -> None:
        try:
            async with aclosing(await self._long.cut()) as chunks, asyncio.TaskGroup() as group:
                counting = group.create_task(self._count(chunks))
                patience = _COUNT_SECONDS if self._plan.request.stream else 0
                previous: asyncio.Task[object]
                previous = group.create_task(asyncio.wait([counting], timeout=patience))
                with naming(self._long.clip.slot.place):
                    async for chunk in chunks:
                        part, changes = self._long.part_for(chunk)
                        self.results.put_nowait(Findings(changes))
                        await self._places.acquire()
                        sending = self._send(chunk.start, chunk.end, part, previous)
                        previous = group.create_task(sending)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self.results.put_nowait(None)

    async def _count(self, chunks: Cutting) -> None:
        with naming(self._long.clip.slot.place):
            self.results.put_nowait(Findings(chunks=await chunks.count()))

    async def _send(
        self, start: float, end: float, part: AudioPart | None, previous: asyncio.Task[object]
    ) -> None:
        try:
            reply = (
                await send_guarded(self._plan, self._caller, end - start, part) if part else None
            )
        except (GatewayError, asyncio.CancelledError) as fault:
            release_frames(fault)
            raise
        finally:
            del part  # an earlier chunk may take minutes more, and this audio is done with
            self._places.release()
        await previous
        self.results.put_nowait(ChunkReply(start, end, reply))
