"""Cuts a 16 kHz mono 16-bit WAV in the gateway itself, since it needs no decoding."""

import asyncio

import numpy as np

from earpiece.audio.analysis.levels import is_silent
from earpiece.audio.decoders.cutting import Chunk, Cutting
from earpiece.audio.decoders.ranges import read_range
from earpiece.audio.formats.headers import RATE, WAV_HEADER_BYTES, wav_header
from earpiece.audio.split import Samples, Splitter
from earpiece.wire.request.content import AudioBytes

_INLINE_SAMPLES = 120 * RATE  # a longer chunk is copied in a thread


class DirectCutting(Cutting):
    """Reads only the seconds around each cut, and copies each chunk once, when it is taken."""

    def __init__(
        self, content: AudioBytes, samples_at: range, limit: float, *, at_pauses: bool
    ) -> None:
        self._content, self._offset = content, samples_at.start
        self._total = len(samples_at) // 2
        self._borders = [0]
        super().__init__(self._find_cuts(Splitter(limit, at_pauses=at_pauses)))

    async def _find_cuts(self, splitter: Splitter) -> None:
        for cut in splitter.split_whole(self._total, self._samples):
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
        # The bytes before the samples are read too, and become the chunk's header.
        first = self._offset + 2 * start - WAV_HEADER_BYTES
        wav = read_range(self._content, first, self._offset + 2 * end)
        wav[:WAV_HEADER_BYTES] = wav_header(2 * (end - start), RATE)
        silent = is_silent(np.frombuffer(wav[WAV_HEADER_BYTES:], "<i2"))
        return Chunk(start / RATE, end / RATE, wav, silent, last=end == self._total)

    def _samples(self, start: int, end: int) -> Samples:
        data = read_range(self._content, self._offset + 2 * start, self._offset + 2 * end)
        return np.frombuffer(data, "<i2")
