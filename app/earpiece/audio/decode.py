"""Any audio as a stream of 16 kHz mono samples."""

from collections.abc import Iterator
from itertools import groupby

import av
import numpy as np
from numpy.typing import NDArray

from earpiece.audio import errors
from earpiece.audio.formats.framing import read_framing
from earpiece.audio.formats.headers import RATE
from earpiece.audio.split import Samples
from earpiece.audio.track import open_track
from earpiece.wire.body import Buffer

# A channel counts as used once it has come within 30 dB of the loudest.
_USED_POWER = 1e-3
_CORRELATED = 0.5


def decode(data: Buffer) -> Iterator[Samples]:
    """Blocks of up to a second. Raises BadAudio, at the start or on reaching damage."""
    heard = False
    for (*_, channels), frames in groupby(_frames(memoryview(data)), _sample_format):
        mixer = _Mixer(channels)
        for frame in _resample(frames):
            heard = True
            block = np.nan_to_num(frame.to_ndarray()[0]).clip(-1, 1).astype(np.float32)
            mono = mixer.mix(block.reshape(-1, channels)) if channels > 1 else block
            yield np.rint(mono * 32768).clip(-32768, 32767).astype(np.int16)
    if not heard:
        raise errors.no_samples()


def _frames(data: memoryview) -> Iterator[av.AudioFrame]:
    framing = read_framing(data)
    for link in framing.links:
        with open_track(link, framing) as track:
            for packet in track.packets():
                yield from track.decode(packet)


def _sample_format(frame: av.AudioFrame) -> tuple[str, int, str, int]:
    """A file may change any of these midway, and then needs a new resampler."""
    layout = frame.layout
    return frame.format.name, frame.sample_rate, layout.name, layout.nb_channels


def _resample(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    resampler = av.AudioResampler("flt", rate=RATE, frame_size=RATE)
    try:
        for frame in frames:
            frame.pts = None
            yield from resampler.resample(frame)
        yield from resampler.resample(None)
    except av.FFmpegError:
        raise errors.damaged("in its description of the channels") from None


class _Mixer:
    """Averages the channels in use, inverting any that would cancel the loudest.

    FFmpeg's own mix gives silence for stereo in opposite phase, and drops some surround channels.
    """

    def __init__(self, channels: int) -> None:
        self._signs = np.ones(channels, np.float32)
        self._peaks = np.zeros(channels, np.float32)

    def mix(self, block: NDArray[np.float32]) -> NDArray[np.float32]:
        products = block.T @ block
        power = products.diagonal()
        loudest = power.argmax()
        related = np.abs(products[loudest]) > _CORRELATED * np.sqrt(power * power[loudest])
        self._signs[related] = self._signs[loudest] * np.sign(products[loudest, related])
        self._peaks = np.maximum(self._peaks, power)
        used = int(np.count_nonzero(self._peaks >= _USED_POWER * self._peaks.max()))
        return block @ (self._signs / used).astype(np.float32)
