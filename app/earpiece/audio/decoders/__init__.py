"""The gateway's side of decoding. FFmpeg runs in other processes, where a bad file does no harm."""

from earpiece.audio import errors
from earpiece.audio.decoders.cutting import Chunk, Cutting
from earpiece.audio.decoders.pool import DecoderPool
from earpiece.audio.formats.headers import AudioInfo, describe_wav
from earpiece.audio.messages import CutJob, MeasureJob
from earpiece.settings import Cut, Settings
from earpiece.wire.body import Buffer

__all__ = ["Chunk", "Cutting", "Decoders"]

# A file of this size takes about a second to decode, if it is speech at a low bit rate.
_LONG_BYTES = 1 << 21


class Decoders:
    """Measures, converts and cuts clips."""

    def __init__(self, settings: Settings) -> None:
        self._pool = DecoderPool(settings.decode_workers, settings.decode_timeout_seconds)
        self._max_seconds = settings.max_audio_seconds

    async def close(self) -> None:
        await self._pool.close()

    async def inspect(self, data: Buffer, *, exact_up_to: float) -> AudioInfo:
        """Decodes a clip to measure it. Past `exact_up_to` seconds it may only count packets."""
        if info := describe_wav(data):
            if info.seconds > self._max_seconds:
                raise errors.too_long(self._max_seconds)
            return info
        job = MeasureJob(self._max_seconds, exact_up_to)
        done = await self._pool.run(job, data, long=len(data) > _LONG_BYTES)
        assert done.info
        return done.info

    def cut(self, data: Buffer, *, limit: float | None, cut: Cut) -> Cutting:
        """Starts to cut a clip into chunks of `limit` seconds. With no limit, it is one chunk."""
        job = CutJob(self._max_seconds, limit, at_pauses=cut == "pause")
        return Cutting(self._pool, job, data, long=limit is not None or len(data) > _LONG_BYTES)
