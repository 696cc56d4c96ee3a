"""A captured clip's waveform, and a WAV of it for formats that browsers cannot play."""

import asyncio
import io
import tempfile
import wave
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO

from earpiece.audio.decoders import Decoders
from earpiece.audio.headers import RATE
from earpiece.errors import NotFound, Overloaded, TooLarge, Unavailable
from earpiece.processes.disk import has_room
from earpiece.processes.turns import Shares, Turns
from earpiece.proxy.budget import Lease
from earpiece.settings import Settings

_PEAKS = 1000
_WINDOW = RATE // 200  # samples for each of the fine peaks, from which the coarse ones are taken
_PIECE_SECONDS = 30
_MOST_WAITING = 64
_MOST_FILES = 32
_LONGEST_WAV_SECONDS = 1800  # 55 MiB

GONE = "The clip is no longer here: its run was deleted, or newer content took its room."


class Playback:
    """Decodes one clip at a time, in a decoder of its own, so that requests never wait for it."""

    def __init__(self, settings: Settings) -> None:
        self._decoders = Decoders(settings.model_copy(update={"decode_workers": 1}))
        self._turns, self._files = Turns(_MOST_WAITING, _too_many), Shares(_MOST_FILES)

    async def close(self) -> None:
        await self._decoders.close()

    async def waveform(self, path: Path, lease: Lease) -> dict[str, object]:
        """The clip's length, and the loudest sample, from 0 to 1, in each of its equal parts."""
        await asyncio.to_thread(import_module, "numpy")  # slow, and no other route needs it
        import numpy as np

        pieces, samples = [], 0
        async with aclosing(self._decode(path, lease)) as decoded:
            async for pcm in decoded:
                levels = np.abs(np.frombuffer(pcm, "<i2") / np.float32(32768))
                pieces.append(np.maximum.reduceat(levels, np.arange(0, len(levels), _WINDOW)))
                samples += len(levels)
        fine = np.concatenate(pieces)
        edges = np.linspace(0, len(fine), min(_PEAKS, len(fine)), endpoint=False, dtype=int)
        peaks = np.maximum.reduceat(fine, edges).astype(float).round(4)
        return {"seconds": samples / RATE, "peaks": peaks.tolist()}

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        """A file for a clip. A slow client then holds room on the disk, and not memory."""
        with self._files.holding_one("converted clips"), tempfile.NamedTemporaryFile() as file:
            yield file

    async def write_wav(self, path: Path, lease: Lease, file: IO[bytes]) -> None:
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            async with aclosing(self._decode(path, lease)) as decoded:
                async for pcm in decoded:
                    await asyncio.to_thread(write_temporary, writer.writeframes, pcm)
                    if writer.getnframes() > _LONGEST_WAV_SECONDS * RATE:
                        minutes = _LONGEST_WAV_SECONDS // 60
                        message = f"Only clips of up to {minutes} minutes are converted."
                        raise TooLarge(f"{message} Download the original, and play that.")

    async def _decode(self, path: Path, lease: Lease) -> AsyncGenerator[bytes, None]:
        await self._turns.acquire(lease.owner[0])
        try:
            await lease.grow(path.stat().st_size)
            data = await asyncio.to_thread(path.read_bytes)
            cutting = self._decoders.cut(data, limit=_PIECE_SECONDS, cut="fixed")
            async with aclosing(cutting):
                async for chunk in cutting:
                    with wave.open(io.BytesIO(chunk.wav)) as reader:
                        yield reader.readframes(reader.getnframes())
        except FileNotFoundError:
            raise NotFound(GONE, code="capture_not_found") from None
        finally:
            lease.release()
            self._turns.release()


def write_temporary(write: Callable[[bytes], object], data: bytes) -> None:
    if not has_room(tempfile.gettempdir(), len(data)):
        raise Unavailable(
            "The gateway's temporary folder has no room for the converted clip. "
            "Free some space there, or set TMPDIR to another folder."
        )
    write(data)


def _too_many() -> Overloaded:
    return Overloaded("Too many clips are waiting to be decoded.", retry_after=5)
