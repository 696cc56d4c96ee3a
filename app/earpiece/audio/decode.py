"""Any audio as a stream of 16 kHz mono samples."""

from collections.abc import Iterator
from typing import cast

import av
import numpy as np

from earpiece.audio import errors
from earpiece.audio.analysis import Mixer
from earpiece.audio.framing import read_framing
from earpiece.audio.headers import RATE
from earpiece.audio.split import Samples
from earpiece.audio.track import Track, float_scale, open_track
from earpiece.errors import BadAudio
from earpiece.wire.body import Buffer


def decode(data: Buffer, channel: int | None = None) -> Iterator[Samples]:
    """Yields blocks of about a second, of one channel or of the mix of all.

    Raises BadAudio, at the start or on reaching damage.
    """
    framing, heard = read_framing(memoryview(data)), False
    for link in framing.links:
        with open_track(link, framing) as track:
            scale = float_scale(link, framing) if track.has_floats else None
            for block in _blocks(track, _Converter(scale, channel)):
                heard = True
                yield block
    if not heard:
        raise errors.no_samples()


def _blocks(track: Track, converter: "_Converter") -> Iterator[Samples]:
    try:
        for packet in track.packets():
            frames = track.decode(packet)
            if track.gap:
                yield from converter.flush()
                count = round(track.gap * RATE)
                for start in range(0, count, RATE):
                    yield np.zeros(min(RATE, count - start), np.int16)
            for frame in frames:
                if blocks := converter.add(frame):
                    yield from blocks
        yield from converter.flush()
    except av.FFmpegError:
        raise errors.damaged("in its description of the channels") from None


class _Converter:
    """Gathers a track's frames into seconds, mixes those to mono, and resamples them.

    `scale` is given for stored floats, which are divided by it and may hold any value.
    """

    def __init__(self, scale: float | None, channel: int | None) -> None:
        self._scale, self._chosen = scale, channel
        self._rate = self._channels = 0  # until the first frame

    def add(self, frame: av.AudioFrame) -> list[Samples]:
        if not self._rate:
            self._begin(frame)
        frame.pts = None
        try:
            self._pending.write(frame)
        except ValueError:  # the rate, channels or sample format changed midway
            blocks = self.flush()
            self._begin(frame)
            self._pending.write(frame)
            return blocks
        return self._convert() if self._pending.samples >= self._rate else []

    def flush(self) -> list[Samples]:
        if not self._rate:
            return []
        blocks = self._convert() + self._resample(None)
        self._rate = 0
        return blocks

    def _begin(self, frame: av.AudioFrame) -> None:
        self._rate, self._channels = frame.sample_rate, frame.layout.nb_channels
        if self._chosen is not None and self._chosen >= self._channels:
            raise BadAudio(
                f"The audio has no channel {self._chosen}. It has {self._channels}, "
                "and they are numbered from 0."
            )
        self._pending = av.AudioFifo()
        # PyAV cannot make an array of many planes, so more than two channels are interleaved.
        self._to_floats = av.AudioResampler("fltp" if self._channels <= 2 else "flt")
        self._mixer = Mixer(self._channels)
        self._resampler = av.AudioResampler("s16", "mono", RATE)

    def _convert(self) -> list[Samples]:
        blocks = []
        second = self._pending.read()
        for frame in self._to_floats.resample(second) if second else ():
            block = frame.to_ndarray().astype(np.float32, copy=False)
            if self._channels > 2:
                block = block.reshape(-1, self._channels).T
            if self._scale:
                block = (np.nan_to_num(block) / np.float32(self._scale)).clip(-1, 1)
            if self._chosen is not None:
                block = np.ascontiguousarray(block[self._chosen])[None]
            elif self._channels > 1:
                block = self._mixer.mix(block)[None]
            mono = av.AudioFrame.from_ndarray(block, "flt", "mono")
            mono.sample_rate = self._rate
            blocks += self._resample(mono)
        return blocks

    def _resample(self, mono: av.AudioFrame | None) -> list[Samples]:
        frames = self._resampler.resample(mono)
        return [cast(Samples, frame.to_ndarray()[0]) for frame in frames]
