"""Measures, converts and cuts audio in other processes, where a bad file can do no harm."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from earpiece.audio import errors
from earpiece.audio.formats.headers import AudioInfo, Buffer, describe_wav
from earpiece.audio.messages import Fields
from earpiece.audio.pool import Listener, Pool
from earpiece.audio.spool import Spool
from earpiece.errors import BadAudio, TooLarge
from earpiece.settings import Cut, Settings

# A file of this size takes about a second to decode, if it is speech at a low bit rate.
_LONG_BYTES = 1 << 21

Spans = list[tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Chunk:
    start: float
    end: float
    wav: bytes
    silent: bool
    """Digital silence."""
    last: bool


class Decoders:
    def __init__(self, settings: Settings) -> None:
        self._pool = Pool(settings.decode_workers, settings.decode_timeout_seconds)
        self._max_seconds = settings.max_audio_seconds

    async def close(self) -> None:
        await self._pool.close()

    async def inspect(self, data: Buffer, *, exact_up_to: float) -> AudioInfo:
        """Decodes a clip to measure it. Past `exact_up_to` seconds it may only count packets."""
        view = memoryview(data)
        if info := describe_wav(view):
            if info.seconds > self._max_seconds:
                raise errors.too_long(self._max_seconds)
            return info
        job = {"kind": "inspect", "exact_up_to": exact_up_to}
        done = await self._run(job, view, _ignore, long=len(view) > _LONG_BYTES)
        return AudioInfo(**done["info"])

    async def chunks(
        self,
        data: Buffer,
        *,
        limit: float | None,
        cut: Cut,
        on_spans: Callable[[Spans], object] | None = None,
    ) -> AsyncGenerator[Chunk, None]:
        """Gives 16 kHz mono WAVs as they are cut; with no `limit`, the whole clip as one.

        Decoding runs ahead at full speed, so a slow consumer holds no process. `on_spans` gets
        every chunk's start and end as soon as the last is cut. Closing the generator stops it all.
        """
        backlog = _Backlog(on_spans)
        job = {"kind": "chunks", "limit": limit, "cut": cut}
        long = limit is not None or len(data) > _LONG_BYTES
        decoding = asyncio.create_task(self._run(job, memoryview(data), backlog.add, long=long))
        del data  # the file is freed once it is decoded, though its chunks may wait for minutes
        decoding.add_done_callback(backlog.wake)
        try:
            last = False
            while not last:
                chunk = await backlog.take(decoding)
                last = chunk.last
                yield chunk
        finally:
            decoding.cancel()
            backlog.spool.close()

    async def _run(self, job: Fields, data: memoryview, listen: Listener, *, long: bool) -> Fields:
        job = {**job, "max_seconds": self._max_seconds}
        last = await self._pool.run(job, data, listen, long=long)
        if last["kind"] == "refused":
            raise (TooLarge if last["too_large"] else BadAudio)(last["message"])
        return last


async def _ignore(fields: Fields, payload: bytes) -> None:
    pass


class _Backlog:
    """The chunks of one clip that are decoded and not yet taken."""

    def __init__(self, on_spans: Callable[[Spans], object] | None) -> None:
        self.spool = Spool()
        self._on_spans = on_spans
        self._spans: Spans = []
        self._ready: asyncio.Queue[tuple[Fields, int] | None] = asyncio.Queue()
        self._wav_bytes = 0

    async def add(self, fields: Fields, payload: bytes) -> None:
        if fields["kind"] == "wav":
            await self.spool.write(payload)
            self._wav_bytes += len(payload)
        elif fields["kind"] == "chunk":
            self._ready.put_nowait((fields, self._wav_bytes))
            self._wav_bytes = 0
            self._spans.append((fields["start"], fields["end"]))
            if fields["last"] and self._on_spans:
                self._on_spans(self._spans)

    def wake(self, decoding: asyncio.Task[Fields]) -> None:
        if not decoding.cancelled():
            decoding.exception()  # or asyncio logs it as lost, if the consumer has left
        self._ready.put_nowait(None)

    async def take(self, decoding: asyncio.Task[Fields]) -> Chunk:
        ready = await self._ready.get()
        # A failure overtakes the queue, so that no more of a doomed clip goes to the model. The
        # last chunk waits for the job's end, so that closing the generator then kills no process.
        if ready is None or decoding.done() or ready[0]["last"]:
            await decoding
        assert ready is not None
        fields, size = ready
        wav = await self.spool.read(size)
        return Chunk(fields["start"], fields["end"], wav, fields["silent"], fields["last"])
