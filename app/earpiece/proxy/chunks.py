"""Runs a long clip's chunks side by side, and hands their answers over in order."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from earpiece.audio.decoders import Spans
from earpiece.errors import GatewayError, release_frames
from earpiece.proxy.exchange import Exchange
from earpiece.proxy.fitting import LongClip
from earpiece.proxy.limits import wav_bytes
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Json
from earpiece.wire.request.parts import AudioPart

DEFAULT_CONCURRENCY = 8
# A stream's headers give the number of chunks only if the last is cut within this time.
_COUNT_SECONDS = 2

Ask = Callable[[AudioPart | None], Awaitable[Json]]


@dataclass(slots=True)
class _Heard:
    start: float
    end: float
    reply: Json | None  # None for digital silence, which is not sent


# Takes a chunk's reply, start and end. Returns its text, and its values that could not be merged.
Take = Callable[[Json, float, float], Awaitable[tuple[str, Json]]]


async def hear(exchange: Exchange, plan: Plan, ask: Ask, take: Take) -> Json:
    """Returns the reply's `earpiece` field, which is empty if the clip was not cut."""
    if plan.audio.long is None:
        await take(await ask(None), 0, exchange.audio_seconds or float("inf"))
        return {}
    concurrency = plan.target.settings.chunk_concurrency or DEFAULT_CONCURRENCY
    long, seconds = plan.audio.long, plan.audio.long.clip.info.seconds
    # A chunk in flight is held as a WAV and as base64.
    await exchange.lease.grow(wav_bytes(min(seconds, concurrency * long.seconds)) * 7 // 3)
    exchange.attempt.joined = True
    entries = await _Run(exchange, long, ask, concurrency).run(take)
    if abs(entries[-1]["end"] - seconds) > 0.001 and exchange.audio_seconds:
        exchange.audio_seconds = round(exchange.audio_seconds - seconds + entries[-1]["end"], 3)
    return {
        "num_audio_chunks": len(entries),
        "audio_duration": entries[-1]["end"],
        "chunks": entries,
    }


async def _entry(heard: _Heard, take: Take) -> Json:
    """Hands a chunk's reply over, and returns what `earpiece.chunks` lists for it."""
    span = {"start": round(heard.start, 3), "end": round(heard.end, 3)}
    if heard.reply is None:
        return {**span, "text": "", "silent": True}
    text, unmerged = await take(heard.reply, heard.start, heard.end)
    entry: Json = {**span, "text": text}
    return entry | {"unmerged": unmerged} if unmerged else entry


class _Run:
    def __init__(self, exchange: Exchange, long: LongClip, ask: Ask, concurrency: int) -> None:
        self._exchange, self._long, self._ask = exchange, long, ask
        self._places = asyncio.Semaphore(concurrency)
        self._started: asyncio.Queue[asyncio.Task[_Heard] | None] = asyncio.Queue()
        self._counted = asyncio.Event()

    async def run(self, take: Take) -> list[Json]:
        """The first failure, or the client's leaving, stops the decoding and every chunk."""
        entries: list[Json] = []
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._start_all(group))
                if self._exchange.stream:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._counted.wait(), _COUNT_SECONDS)
                while task := await self._started.get():
                    entries.append(await _entry(await task, take))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:  # a failed task's traceback leads back here, and that cycle would hold the clip
            while not self._started.empty():
                self._started.get_nowait()
        return entries

    async def _start_all(self, group: asyncio.TaskGroup) -> None:
        async with aclosing(self._long.chunks(self._count)) as chunks:
            async for chunk, piece in chunks:
                await self._places.acquire()
                self._started.put_nowait(
                    group.create_task(self._one(chunk.start, chunk.end, piece))
                )
        self._started.put_nowait(None)

    async def _one(self, start: float, end: float, piece: AudioPart | None) -> _Heard:
        try:
            return _Heard(start, end, await self._ask(piece) if piece else None)
        except (GatewayError, asyncio.CancelledError) as fault:
            release_frames(fault)
            raise
        finally:
            self._places.release()

    def _count(self, spans: Spans) -> None:
        self._exchange.attempt.chunks = len(spans)
        self._counted.set()
