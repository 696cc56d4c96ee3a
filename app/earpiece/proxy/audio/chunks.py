"""Sends a long clip's chunks side by side, and yields their replies in order."""

import asyncio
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
from earpiece.proxy.speakers import Speakers
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import dumps
from earpiece.wire.reply.dialogue import Pack
from earpiece.wire.request.shapes import AudioPart, naming

DEFAULT_CONCURRENCY = 8
# A stream's headers give the number of chunks only if the last is cut within this time.
_COUNT_SECONDS = 2


class ChunkReply(NamedTuple):
    """The upstream's reply to the audio between two times."""

    start: float
    end: float | None  # None for a clip that only the upstream can measure
    answer: GuardedReply | None  # None for a chunk with no speech, which is not sent
    pack: Pack | None = None  # the turns that it held, if the clip is split


async def run_chunks(exchange: Exchange, plan: Plan) -> AsyncGenerator[ChunkReply | Findings, None]:
    """A clip that needs no cutting is one chunk. The first failure stops all the others."""
    long, caller, seconds = plan.audio.long, exchange.attempt.caller, exchange.audio_seconds
    if long is None:
        yield ChunkReply(0, seconds, await send_guarded(plan, caller, seconds))
        return
    concurrency = plan.target.settings.chunk_concurrency or DEFAULT_CONCURRENCY
    concurrency = min(concurrency, long.most_in_flight)
    prompt = len(dumps(plan.body, lambda _: ""))  # each call has a copy of all but the media
    concurrency = max(1, min(concurrency, exchange.lease.budget.capacity // 8 // prompt))
    in_flight = concurrency * long.chunk_seconds
    if plan.is_split:  # it costs what its packs last, in place of its own length
        yield Findings(resent_seconds=-(seconds or 0))
    else:
        in_flight = min(in_flight, long.clip.info.seconds)
    audio = wav_bytes(in_flight) * 7 // 3  # each as a WAV and as base64
    await exchange.lease.grow(audio + concurrency * prompt)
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
        self._plan, self._caller, self._speakers = plan, caller, Speakers(plan)
        self._long = self._speakers.with_room(long)
        self._places = asyncio.Semaphore(concurrency)
        self.results: asyncio.Queue[ChunkReply | Findings | None] = asyncio.Queue()

    async def send_all(self) -> None:
        try:
            async with aclosing(await self._long.cut()) as chunks, asyncio.TaskGroup() as group:
                counting = group.create_task(self._count(chunks))
                patience = _COUNT_SECONDS if self._plan.request.stream else 0
                previous: asyncio.Task[object]
                previous = group.create_task(asyncio.wait([counting], timeout=patience))
                number, is_first = 0, True
                with naming(self._long.clip.slot.place):
                    async for chunk in chunks:
                        number += 1
                        part, changes = self._long.part_for(chunk)
                        sent = chunk.seconds if chunk.pack else 0
                        self.results.put_nowait(Findings(changes, resent_seconds=sent))
                        await self._places.acquire()
                        plan = await self._speakers.plan_for(is_first=is_first)
                        is_first = is_first and part is None
                        place = ChunkReply(chunk.start, chunk.end, None, chunk.pack)
                        sending = self._send(plan, number, place, chunk.seconds, part, previous)
                        previous = group.create_task(sending)
                        del chunk, part  # or they would stay until the last reply
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        except asyncio.CancelledError as fault:  # the client has hung up
            release_frames(fault)
            raise
        finally:
            self.results.put_nowait(None)

    async def _count(self, chunks: Cutting) -> None:
        with naming(self._long.clip.slot.place):
            self.results.put_nowait(Findings(chunks=await chunks.count()))

    async def _send(
        self,
        plan: Plan,
        number: int,
        place: ChunkReply,
        seconds: float,
        part: AudioPart | None,
        previous: asyncio.Task[object],
    ) -> None:
        answer = None
        try:
            if part:
                await self._long.encode(part)
                answer = await send_guarded(plan, self._caller, seconds, part)
                self._speakers.label(answer.reply, number, part)
        except (GatewayError, asyncio.CancelledError) as fault:
            if isinstance(fault, GatewayError):
                audio = f"channel {place.pack.channel}" if place.pack else "the audio"
                start, end = round(place.start, 3), round(place.end or 0, 3)
                fault.message += f" (in {audio} from {start:.1f} s to {end:.1f} s)"
                failed = {"start": start, "end": end, "text": "", "failed": True}
                self.results.put_nowait(Findings(chunk_entries=[failed]))
            release_frames(fault)
            raise
        finally:
            del part  # an earlier chunk may take minutes more, and this audio is done with
            self._places.release()
        await previous
        self.results.put_nowait(place._replace(answer=answer))
