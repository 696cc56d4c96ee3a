"""How long a file really is, and whether a server could be trusted with it as it is."""

from collections.abc import Callable
from dataclasses import dataclass, field

from earpiece.audio import refusals
from earpiece.audio.framing import read_framing
from earpiece.audio.headers import AudioInfo
from earpiece.audio.track import Track, open_track

# A first pass decodes no more than this, so that a file which is far too long is soon refused.
_FIRST_PASS_SECONDS = 60
PADDING_SECONDS = 0.25
_USUAL_CODECS = {"ogg": ("opus", "vorbis"), "webm": ("opus", "vorbis"), "m4a": ("aac", "alac")}
# Their stated length is FFmpeg's guess from the bit rate, or is rounded up to a large block.
_LOOSE_LENGTH = ("mp3", "aac", "amr", "caf", "wma")


@dataclass
class _Tally:
    exact_up_to: float
    max_seconds: float
    progress: Callable[[], None]
    seconds: float = 0
    exact: bool = True
    plain: bool = True
    kinds: dict[tuple[int, int], None] = field(default_factory=dict)  # (rate, channels), in order

    def add(self, track: Track) -> None:
        """Decodes; past `exact_up_to`, only counts packets, if their stated lengths proved true."""
        tick = float(track.stream.time_base or 0)
        true_minus_false = 0
        for packet in track.packets():
            stated = (packet.duration or 0) * tick
            if stated and self.seconds > self.exact_up_to and true_minus_false > 8:
                self.exact = False
                self.seconds += stated
            else:
                before = track.seconds
                for frame in track.decode(packet):
                    self.kinds[frame.sample_rate, frame.layout.nb_channels] = None
                decoded = track.seconds - before
                true_minus_false += 1 if abs(decoded - stated) < 1e-5 else -4
                self.seconds += decoded
            if self.seconds > self.max_seconds + PADDING_SECONDS:
                raise refusals.too_long(self.max_seconds)
            self.progress()


def measure(
    data: memoryview, exact_up_to: float, max_seconds: float, progress: Callable[[], None]
) -> AudioInfo:
    framing = read_framing(data)
    format = framing.format
    for decoded_seconds in (min(exact_up_to, _FIRST_PASS_SECONDS), exact_up_to):
        tally = _Tally(decoded_seconds, max_seconds, progress)
        for link in framing.links:
            with open_track(link, framing.format) as track:
                tally.add(track)
                format = format or track.container.format.name.split(",")[0]
                tally.plain = _is_plain(track, format, tally.seconds)
        if tally.exact or tally.seconds > exact_up_to + PADDING_SECONDS:
            break
    if not tally.seconds or format is None:
        raise refusals.no_samples()
    plain = tally.plain and framing.regular and len(framing.links) == len(tally.kinds) == 1
    return AudioInfo(format, round(tally.seconds, 6), *next(iter(tally.kinds)), plain=plain)


def _is_plain(track: Track, format: str, seconds: float) -> bool:
    codec = track.stream.codec_context.codec.canonical_name
    if track.is_video or track.cut_off or codec not in _USUAL_CODECS.get(format, (codec,)):
        return False
    if format in _LOOSE_LENGTH:
        return True
    if track.stated_seconds is None:
        return format != "flac"  # libsndfile cannot read a FLAC of unstated length
    return abs(track.stated_seconds - seconds) <= PADDING_SECONDS
