"""Any audio as a stream of 16 kHz mono samples.

Each step is a generator: bytes become frames, then batches of a second, one channel, and 16 kHz.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import cast

import av
import numpy as np

from earpiece.audio import errors
from earpiece.audio.analysis import Mixer
from earpiece.audio.framing import read_framing
from earpiece.audio.headers import RATE
from earpiece.audio.split import Samples
from earpiece.audio.track import Track, float_scale, open_track
from earpiece.wire.body import Buffer

Batch = tuple[int, av.AudioFrame]  # with the samples, at 16 kHz, in all the gaps before it


def decode(data: Buffer, channel: int | None = None) -> Iterator[Samples]:
    """Yields blocks of about a second, of one channel or of the mix of all.

    Raises BadAudio, at the start or on reaching damage.
    """
    framing, heard = read_framing(memoryview(data)), False
    for link in framing.links:
        with open_track(link, framing) as track:
            scale = float_scale(link, framing) if track.has_floats else None
            try:
                for block in _samples(track, scale, channel):
                    heard = True
                    yield block
            except av.FFmpegError:
                raise errors.damaged("in its description of the channels") from None
    if not heard:
        raise errors.no_samples()


def _samples(track: Track, scale: float | None, channel: int | None) -> Iterator[Samples]:
    """Converts each stretch of one format, and fills the gaps between them with silence."""
    filled = 0
    for (gaps, channels, *_), stretch in groupby(_batches(track), _stretch_of):
        for start in range(filled, gaps, RATE):
            yield np.zeros(min(RATE, gaps - start), np.int16)
        filled = gaps
        yield from _resample(_to_mono((frame for _, frame in stretch), channels, scale, channel))


def _stretch_of(batch: Batch) -> tuple[int, int, str, str, int]:
    gaps, frame = batch
    return gaps, frame.layout.nb_channels, frame.layout.name, frame.format.name, frame.sample_rate


def _batches(track: Track) -> Iterator[Batch]:
    """Joins a track's frames into seconds, since each later step has a cost for each frame."""
    pending, gaps = av.AudioFifo(), 0

    def flush() -> list[Batch]:
        return [(gaps, joined)] if (joined := pending.read()) else []

    for packet in track.packets():
        frames = track.decode(packet)
        if track.gap:
            yield from flush()
            gaps += round(track.gap * RATE)
        for frame in frames:
            frame.pts = None
            try:
                pending.write(frame)
            except ValueError:  # the rate, channels or sample format changed midway
                yield from flush()
                pending = av.AudioFifo()
                pending.write(frame)
            if pending.samples >= frame.sample_rate:
                yield from flush()
    yield from flush()


def _to_mono(
    frames: Iterable[av.AudioFrame], channels: int, scale: float | None, channel: int | None
) -> Iterator[av.AudioFrame]:
    """`scale` is given for stored floats, which are divided by it and may hold any value."""
    if channel is not None and channel >= channels:
        raise errors.no_channel(channel, channels)
    # PyAV cannot make an array of many planes, so more than two channels are interleaved.
    to_floats, mixer = av.AudioResampler("fltp" if channels <= 2 else "flt"), Mixer(channels)
    for frame in chain.from_iterable(map(to_floats.resample, frames)):
        block = frame.to_ndarray().astype(np.float32, copy=False)
        if channels > 2:
            block = block.reshape(-1, channels).T
        if scale:
            block = (np.nan_to_num(block) / np.float32(scale)).clip(-1, 1)
        if channel is not None:
            block = np.ascontiguousarray(block[channel])[None]
        elif channels > 1:
            block = mixer.mix(block)[None]
        mono = av.AudioFrame.from_ndarray(block, "flt", "mono")
        mono.sample_rate = frame.sample_rate
        yield mono


def _resample(frames: Iterable[av.AudioFrame]) -> Iterator[Samples]:
    resampler = av.AudioResampler("s16", "mono", RATE)
    for frame in chain(frames, [None]):  # None flushes the resampler
        for resampled in resampler.resample(frame):
            yield cast(Samples, resampled.to_ndarray()[0])


class Resampler:
    """Changes the rate of mono 16-bit samples that arrive in pieces."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._rate, self._resampler = rate, av.AudioResampler("s16", "mono", new_rate)

    def feed(self, pcm: bytes) -> bytes:
        if not pcm:
            return b""
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate = self._rate
        return self._output(frame)

    def finish(self) -> bytes:
        return self._output(None)

    def _output(self, frame: av.AudioFrame | None) -> bytes:
        return b"".join(one.to_ndarray().tobytes() for one in self._resampler.resample(frame))
