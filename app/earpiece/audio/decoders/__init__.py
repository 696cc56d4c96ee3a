"""The gateway's side of decoding. FFmpeg runs in other processes, where a bad file does no harm."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing
from weakref import WeakValueDictionary

from earpiece.audio import errors
from earpiece.audio.decoders.cache import ChunkCache
from earpiece.audio.decoders.cutting import Chunk, Cutting, DecodedCutting, DirectCutting
from earpiece.audio.decoders.pool import DecoderPool
from earpiece.audio.decoders.spool import Spool
from earpiece.audio.decoders.vad_model import find_vad_model
from earpiece.audio.fairness import Owner
from earpiece.audio.headers import AudioInfo, Edit, describe_wav, read_wav
from earpiece.audio.jobs import CutJob, MeasureJob
from earpiece.settings import Cut, Settings
from earpiece.wire.body import Buffer
from earpiece.wire.request.content import AudioBytes

__all__ = ["Chunk", "Cutting", "Decoders"]

REMEMBERED_CLIPS = 20_000  # about 10 MiB
_CACHE_SHARE = 1 / 8  # of `max_inflight_mb`
_NOBODY = ("", "")
_INLINE_BYTES = 1 << 20  # a larger WAV is examined in a thread
# Measuring mostly counts packets. This many bytes take as long as decoding one second.
_MEASURED_BYTES = 100_000
_LONG_BYTES = 1 << 23

_Name = tuple[str, str, float]  # of a measurement: a key, a digest, and `exact_up_to`


class Decoders:
    """Measures, converts and cuts clips. Each call names the key and run that the work is for."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = DecoderPool(settings)
        self._spool = Spool(settings.max_spool_mb * 2**20 / settings.workers)
        self._cache = ChunkCache(_CACHE_SHARE * settings.max_inflight_mb * 2**20 / settings.workers)
        self._measured: OrderedDict[_Name, AudioInfo] = OrderedDict()
        self._measuring: WeakValueDictionary[_Name, asyncio.Lock] = WeakValueDictionary()

    @property
    def waiting(self) -> int:
        """The number of jobs that wait for a decoder."""
        return self._pool.scheduler.waiting

    @property
    def spool_bytes(self) -> int:
        return self._spool.used

    @property
    def cached_bytes(self) -> int:
        return self._cache.used

    async def close(self) -> None:
        self._cache.clear()
        await self._pool.close()

    async def inspect(
        self, clip: AudioBytes | Buffer, *, exact_up_to: float, owner: Owner = _NOBODY
    ) -> AudioInfo:
        """Measures a clip. Past `exact_up_to` seconds it may count packets and not decode them."""
        content = _content(clip)
        if (info := read_wav(content.head, content.size)) is None:
            # Digests can be forged, so one key's measurements are never used for another's clips.
            name = (owner[0], content.digest, exact_up_to)
            info = self._measured.get(name) or await self._measure(content, name, owner)
            self._measured[name] = info
            self._measured.move_to_end(name)
            if len(self._measured) > REMEMBERED_CLIPS:
                self._measured.popitem(last=False)
        if info.seconds > self._settings.max_audio_seconds:
            raise errors.too_long(self._settings.max_audio_seconds)
        return info

    def cut(
        self,
        clip: AudioBytes | Buffer,
        *,
        limit: float | None,
        cut: Cut,
        owner: Owner = _NOBODY,
        info: AudioInfo | None = None,
        vad: bool = False,
    ) -> Cutting:
        """Starts to cut a clip into chunks of `limit` seconds. With no limit, it is one chunk.

        `info` is what `inspect` found. Without it, the clip is always decoded, and counts as long.
        """
        content, at_pauses = _content(clip), cut == "pause"
        edit = info.edit if info else None
        if info and info.samples_at and limit and not (vad or edit):
            return DirectCutting(content, range(*info.samples_at), limit, at_pauses=at_pauses)

        model = self.vad_model() if vad else None
        job = CutJob(self._settings.max_audio_seconds, limit, at_pauses, model, edit or Edit())
        seconds = info.seconds if info else self._settings.max_audio_seconds
        seconds *= 2 * job.edit.split or 1  # each channel is decoded twice
        cache = self._cache if info else ChunkCache(limit=0)
        return DecodedCutting(self._pool, self._spool, cache, job, content, owner, seconds)

    async def has_speech(
        self, clip: AudioBytes | Buffer, *, owner: Owner = _NOBODY, info: AudioInfo | None = None
    ) -> bool:
        """Whether voice activity detection finds speech anywhere in a clip."""
        cutting = self.cut(clip, limit=30, cut="fixed", owner=owner, info=info, vad=True)
        async with aclosing(cutting):
            return any([chunk.speech async for chunk in cutting])

    def vad_model(self) -> str:
        """Returns the path of the VAD model, or raises an error that says how to get it."""
        return find_vad_model(self._settings.vad_model)

    async def _measure(self, content: AudioBytes, name: _Name, owner: Owner) -> AudioInfo:
        if content.head[8:12] == b"WAVE" and (info := await _describe_wav(content)):
            return info
        cost, long = 1 + content.size / _MEASURED_BYTES, content.size > _LONG_BYTES
        # Repeats that arrive together take turns, or each would start a process of its own.
        turn = self._measuring.setdefault(name, asyncio.Lock())
        async with self._pool.scheduler.slot(owner, cost, long=long), turn:
            if info := self._measured.get(name):  # a repeat of this clip was ahead in the queue
                return info
            job = MeasureJob(self._settings.max_audio_seconds, exact_up_to=name[-1])
            done = await self._pool.run(job, content)
        assert done.info
        return done.info


def _content(clip: AudioBytes | Buffer) -> AudioBytes:
    return clip if isinstance(clip, AudioBytes) else AudioBytes.of(clip)


async def _describe_wav(content: AudioBytes) -> AudioInfo | None:
    if content.size <= _INLINE_BYTES:
        return describe_wav(content.raw())
    return await asyncio.to_thread(lambda: describe_wav(content.raw()))
