"""Measures a file's real length, and decides whether a backend can read it unconverted."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import av

from earpiece.audio import errors
from earpiece.audio.analysis import PhaseCheck
from earpiece.audio.framing import read_framing
from earpiece.audio.headers import AudioInfo, sample_repairs
from earpiece.audio.track import TOLERANCE_SECONDS, Packet, Track, float_scale, open_track

# A first pass decodes no more than this, so that a file which is far too long is soon refused.
_FIRST_PASS_SECONDS = 60
_MIN_DECODED_SECONDS = 2
# The phase check gets a frame this often, and judges this many frames together.
_SAMPLED_EVERY_SECONDS, _FRAMES_IN_A_WINDOW = 0.12, 4
# Where packets are only counted, it gets a few frames this often.
_SPOT_CHECK_SECONDS, _SPOT_CHECK_PACKETS = 5, 6
_GATHERED_SAMPLES = 1 << 17
_USUAL_CODECS = {"ogg": ("opus", "vorbis"), "webm": ("opus", "vorbis"), "m4a": ("aac", "alac")}
# In these formats FFmpeg guesses the length from the bit rate, or rounds it up to a large block.
_LOOSE_LENGTH = ("mp3", "aac", "amr", "caf", "wma")


class _PhaseSampler:
    """Gathers some of a track's frames, and gives them to a `PhaseCheck` many at a time."""

    def __init__(self) -> None:
        self._check, self._frames, self._window = PhaseCheck(), av.AudioFifo(), 1

    def add(self, frame: av.AudioFrame) -> None:
        frame.pts = None
        if self._frames.samples > _GATHERED_SAMPLES:
            self._flush()
        try:
            self._frames.write(frame)
        except ValueError:  # the rate, channels or sample format changed midway
            self._flush()
            self._frames.write(frame)
        self._window = min(_FRAMES_IN_A_WINDOW * frame.samples, frame.sample_rate // 4)

    def cancels(self) -> bool:
        self._flush()
        return self._check.cancels()

    def _flush(self) -> None:
        frame, self._frames = self._frames.read(), av.AudioFifo()
        if frame is None:
            return
        channels = frame.layout.nb_channels
        if channels > 2:  # PyAV cannot make an array of many planes
            [frame] = av.AudioResampler("flt").resample(frame)
        samples = frame.to_ndarray()
        frames = samples.T if frame.format.is_planar else samples.reshape(-1, channels)
        self._check.add(frames, self._window)


@dataclass
class _Measurement:
    """One pass over a file's tracks."""

    exact_up_to: float
    max_seconds: float
    progress: Callable[[], None]
    seconds: float = 0
    exact: bool = True
    plain: bool = True
    has_gaps: bool = False
    scale: float = 1
    kinds: dict[tuple[int, int], None] = field(default_factory=dict)  # (rate, channels), in order
    phase: _PhaseSampler = field(default_factory=_PhaseSampler)

    def add(self, track: Track) -> None:
        """Decodes up to `exact_up_to`, then only reads timestamps, if they were right so far."""
        before, packets = self.seconds, track.packets()
        next_sample = next_check = 0.0
        enough = max(self.exact_up_to - before, _MIN_DECODED_SECONDS)
        for packet in packets:
            frames = track.decode(packet)
            if (seconds := track.seconds) >= next_check:
                next_check = seconds + 1
                self._reach(before + seconds)
            if seconds >= next_sample:
                next_sample = seconds + _SAMPLED_EVERY_SECONDS
                if track.channels > 1 and frames:
                    self.phase.add(frames[-1])
            if seconds > enough and track.is_on_time(packet):
                self._count_rest(track, packets, before)
        self._reach(before + track.seconds)
        self.kinds |= track.kinds
        self.has_gaps |= track.has_gaps

    def _count_rest(self, track: Track, packets: Iterator[Packet], before: float) -> None:
        self.exact, next_check, to_decode = False, 0.0, 0
        for packet in packets:
            track.skip(packet)
            if track.seconds >= next_check:
                self._reach(before + track.seconds)
                next_check = track.seconds + _SPOT_CHECK_SECONDS
                to_decode = _SPOT_CHECK_PACKETS if track.channels > 1 else 0
            if to_decode:
                to_decode -= 1
                with suppress(av.FFmpegError):  # it may depend on a packet that was skipped
                    frames = track.stream.decode(packet)
                    if frames and to_decode < _FRAMES_IN_A_WINDOW:
                        self.phase.add(frames[-1])

    def _reach(self, seconds: float) -> None:
        self.seconds = seconds
        if seconds > self.max_seconds + TOLERANCE_SECONDS:
            raise errors.too_long(self.max_seconds)
        self.progress()


def measure(
    data: memoryview, exact_up_to: float, max_seconds: float, progress: Callable[[], None]
) -> AudioInfo:
    framing = read_framing(data)
    format = framing.format
    for decoded_seconds in (min(exact_up_to, _FIRST_PASS_SECONDS), exact_up_to):
        found = _Measurement(decoded_seconds, max_seconds, progress)
        for link in framing.links:
            with open_track(link, framing) as track:
                found.add(track)
                format = format or track.container.format.name.split(",")[0]
                found.plain = _is_plain(track, format, found.seconds)
                if track.has_floats:
                    found.scale = max(found.scale, float_scale(link, framing))
        if found.exact or found.seconds > exact_up_to + TOLERANCE_SECONDS:
            break
    if not found.seconds or format is None:
        raise errors.no_samples()
    repairs, usable = sample_repairs(found.phase.cancels(), found.scale)
    if framing.repaired:
        repairs += ("repaired:stray_bytes",)
    if found.has_gaps:
        repairs += ("repaired:gap",)
    uniform = len(framing.links) == len(found.kinds) == 1 and not found.has_gaps
    plain = found.plain and framing.regular and uniform and usable
    rate, channels = next(iter(found.kinds))[0], max(count for _, count in found.kinds)
    return AudioInfo(format, round(found.seconds, 6), rate, channels, plain, repairs=repairs)


def _is_plain(track: Track, format: str, seconds: float) -> bool:
    codec = track.stream.codec_context.codec.canonical_name
    if track.is_video or track.cut_off or codec not in _USUAL_CODECS.get(format, (codec,)):
        return False
    if format in _LOOSE_LENGTH:
        return True
    if track.stated_seconds is None:
        return format != "flac"  # libsndfile cannot read a FLAC of unstated length
    return abs(track.stated_seconds - seconds) <= TOLERANCE_SECONDS
