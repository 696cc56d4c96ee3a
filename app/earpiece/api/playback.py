"""A captured clip's waveform, and a WAV of it for formats that browsers cannot play."""

import asyncio
import io
import wave
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

import numpy as np

from earpiece.audio.decoders import Decoders
from earpiece.audio.formats.headers import RATE
from earpiece.errors import NotFound, Overloaded, TooLarge
from earpiece.settings import Settings

_PEAKS = 1000
_WINDOW = RATE // 200  # samples for each of the fine peaks, from which the coarse ones are taken
_PIECE_SECONDS = 30
_MOST_WAITING = 64
_LONGEST_WAV_SECONDS = 1800  # 55 MiB

GONE = "The clip is no longer here: capture_max_mb removes the oldest content first."


class Playback:
    """Decodes one clip at a time, in a decoder of its own, so that requests never wait for it."""

    def __init__(self, settings: Settings) -> None:
        self._decoders = Decoders(settings.model_copy(update={"decode_workers": 1}))
        self._turn, self._waiting = asyncio.Lock(), 0

    async def close(self) -> None:
        await self._decoders.close()

    async def waveform(self, path: Path) -> dict[str, object]:
        """The clip's length, and the loudest sample, from 0 to 1, in each of its equal parts."""
        pieces, samples = [], 0
        async with aclosing(self._decode(path)) as decoded:
            async for pcm in decoded:
                levels = np.abs(np.frombuffer(pcm, "<i2") / 32768)
                pieces.append(np.maximum.reduceat(levels, np.arange(0, len(levels), _WINDOW)))
                samples += len(levels)
        fine = np.concatenate(pieces)
        edges = np.linspace(0, len(fine), min(_PEAKS, len(fine)), endpoint=False, dtype=int)
        peaks = np.maximum.reduceat(fine, edges).round(4)
        return {"seconds": samples / RATE, "peaks": peaks.tolist()}

    async def wav(self, path: Path) -> memoryview:
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            async with aclosing(self._decode(path)) as decoded:
                async for pcm in decoded:
                    writer.writeframes(pcm)
                    if writer.getnframes() > _LONGEST_WAV_SECONDS * RATE:
                        minutes = _LONGEST_WAV_SECONDS // 60
                        message = f"Only clips of up to {minutes} minutes are converted."
                        raise TooLarge(f"{message} Download the original, and play that.")
        return file.getbuffer()

    async def _decode(self, path: Path) -> AsyncGenerator[bytes, None]:
        if self._waiting >= _MOST_WAITING:
            raise Overloaded("Too many clips are waiting to be decoded.", retry_after=5)
        self._waiting += 1
        try:
            async with self._turn:
                data = await asyncio.to_thread(path.read_bytes)
                cutting = self._decoders.cut(data, limit=_PIECE_SECONDS, cut="fixed")
                async with aclosing(cutting):
                    async for chunk in cutting:
                        with wave.open(io.BytesIO(chunk.wav)) as reader:
                            yield reader.readframes(reader.getnframes())
        except FileNotFoundError:
            raise NotFound(GONE, code="capture_not_found") from None
        finally:
            self._waiting -= 1
