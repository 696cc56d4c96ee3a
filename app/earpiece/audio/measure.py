"""Measures a file's real length, and decides whether a backend can read it unconverted."""

from collections.abc import Callable
from dataclasses import dataclass, field

import av

from earpiece.audio import errors
from earpiece.audio.formats.framing import read_framing
from earpiece.audio.formats.headers import AudioInfo, cancels
from earpiece.audio.track import Track, open_track

# A first pass decodes no more than this, so that a file which is far too long is soon refused.
_FIRST_PASS_SECONDS = 60
_MAX_PAIRS = 4096
_MIN_DECODED_SECONDS = 2
TOLERANCE_SECONDS = 0.25  # two measures of one file's length may differ by this much
_USUAL_CODECS = {"ogg": ("opus", "vorbis"), "webm": ("opus", "vorbis"), "m4a": ("aac", "alac")}
# In these formats FFmpeg guesses the length from the bit rate, or rounds it up to a large block.
_LOOSE_LENGTH = ("mp3", "aac", "amr", "caf", "wma")


@dataclass
class _Clock:
    """Adds up packet timestamps, leaving out jumps, such as where a recorder paused."""

    tick: float
    seconds: float = 0
    longest_step: float = 0
    _end: int = 0

    def advance(self, time: int | None, duration: int | None) -> None:
        end = (self._end if time is None else time) + (duration or 0)
        step, self._end = (end - self._end) * self.tick, end
        self.seconds += step if 0 < step < 2 * self.longest_step else (duration or 0) * self.tick


@dataclass
class _Measurement:
    """One pass over a file's tracks."""

    exact_up_to: float
    max_seconds: float
    progress: Callable[[], None]
    seconds: float = 0
    exact: bool = True
    plain: bool = True
    kinds: dict[tuple[int, int], None] = field(default_factory=dict)  # (rate, channels), in order
    pairs: list[tuple[float, float]] = field(default_factory=list)  # one of each stereo frame

    def add(self, track: Track) -> None:
        """Decodes up to `exact_up_to`, then only reads timestamps, if they were right so far."""
        clock = _Clock(float(track.stream.time_base or 0))
        counting, before = False, self.seconds
        for packet in track.packets():
            clock.advance(packet.pts, packet.duration)
            if not counting:
                for frame in track.decode(packet):
                    self._note(frame)
                    clock.longest_step = max(clock.longest_step, frame.samples / frame.sample_rate)
                enough = track.seconds > max(self.exact_up_to - before, _MIN_DECODED_SECONDS)
                counting = enough and abs(clock.seconds - track.seconds) < TOLERANCE_SECONDS
                if counting:
                    clock.seconds, self.exact = track.seconds, False
            self.seconds = before + (clock.seconds if counting else track.seconds)
            if self.seconds > self.max_seconds + TOLERANCE_SECONDS:
                raise errors.too_long(self.max_seconds)
            self.progress()

    def _note(self, frame: av.AudioFrame) -> None:
        channels = frame.layout.nb_channels
        self.kinds[frame.sample_rate, channels] = None
        if channels == 2 and len(self.pairs) < _MAX_PAIRS:
            samples = frame.to_ndarray()
            left, right = samples[:, -1] if frame.format.is_planar else samples[0, -2:]
            self.pairs.append((float(left), float(right)))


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
        if found.exact or found.seconds > exact_up_to + TOLERANCE_SECONDS:
            break
    if not found.seconds or format is None:
        raise errors.no_samples()
    uniform = len(framing.links) == len(found.kinds) == 1
    plain = found.plain and framing.regular and uniform and not cancels(found.pairs)
    return AudioInfo(format, round(found.seconds, 6), *next(iter(found.kinds)), plain=plain)


def _is_plain(track: Track, format: str, seconds: float) -> bool:
    codec = track.stream.codec_context.codec.canonical_name
    if track.is_video or track.cut_off or codec not in _USUAL_CODECS.get(format, (codec,)):
        return False
    if format in _LOOSE_LENGTH:
        return True
    if track.stated_seconds is None:
        return format != "flac"  # libsndfile cannot read a FLAC of unstated length
    return abs(track.stated_seconds - seconds) <= TOLERANCE_SECONDS
