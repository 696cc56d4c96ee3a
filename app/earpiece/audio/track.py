"""One file's sound track, read by PyAV from bytes in memory."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import av
from av.container import InputContainer

from earpiece.audio import errors
from earpiece.audio.analysis import full_scale
from earpiece.audio.framing import Framing, is_continuous
from earpiece.audio.headers import MAX_CHANNELS, SAMPLE_RATES

_DEMUXERS = {"mp2": "mp3", "m4a": "mov", "webm": "matroska", "wma": "asf"}
# What FFmpeg may recognise by itself. None of these can name another file or a URL.
_OTHER_DEMUXERS = "ac3,ape,au,avi,eac3,flv,mov,mpeg,mpegts,nistsphere,rm,tta,voc,w64,wv"
# These have no timestamps of their own, so their audio can have no gaps.
_UNTIMED = ("mp3", "aac", "flac", "wav", "aiff")

TOLERANCE_SECONDS = 0.25  # two measures of one file's length may differ by this much
MAX_GAP_SECONDS = 3600  # a larger jump is a clock that was reset, and no time has passed

Packet: TypeAlias = "av.Packet[av.AudioStream]"


class Track:
    """A file's only sound track. Reading it raises BadAudio where audio would be lost.

    `seconds` follows the file's own clock, so it includes the gaps where a track has no sound.
    """

    def __init__(self, container: InputContainer, framing: Framing) -> None:
        tracks = [stream for stream in container.streams.audio if stream.codec_context]
        pictures = av.stream.Disposition.attached_pic
        self.is_video = any(not video.disposition & pictures for video in container.streams.video)
        if not tracks:
            raise errors.no_sound_track(self.is_video and not container.streams.audio)
        if len(tracks) > 1:
            raise errors.several_tracks(len(tracks))
        self.container, self.stream = container, tracks[0]
        self.has_floats = self.stream.codec_context.name.startswith(("pcm_f32", "pcm_f64"))
        self._decode = self.stream.codec_context.decode
        self.cut_off = self.has_gaps = False
        self.seconds = 0.0
        self.gap = 0.0  # the seconds of silence before the frames that were decoded last
        self.channels = self._rate = 0
        self.kinds: dict[tuple[int, int], None] = {}  # each (rate, channels), in order

        self._demuxer, self._tick = container.format.name, float(self.stream.time_base or 0)
        self._timed = self._demuxer not in _UNTIMED
        # The timestamp, in seconds, at which the clip starts. A video's sound may start later.
        self._origin = (container.start_time or 0) / av.time_base if self.is_video else None
        self._skipped_to = self._usual_step = self._missing = 0.0
        is_wma = framing.format == "wma" and not self.is_video
        lacks_packets = self._demuxer == "mpegts" and not is_continuous(framing.links[0])
        # FLAC and WMA are written without gaps, so there a jump in time means lost samples.
        self._jump_is_loss = self._demuxer == "flac" or is_wma or lacks_packets
        # FFmpeg reports damage in these two formats as a normal end of file, so check the length.
        self._must_reach_end = is_wma or (framing.format == "m4a" and framing.regular)
        if framing.format == "flac":
            self.stream.codec_context.options = {"err_detect": "crccheck+explode"}

    @property
    def stated_seconds(self) -> float | None:
        duration = self.container.duration
        return duration / av.time_base if duration and duration > 0 else None

    def packets(self) -> Iterator[Packet]:
        """Yields each packet, and then an empty one that flushes the decoder."""
        checks_times, reached = self._jump_is_loss or self._must_reach_end, None
        is_mp4 = self._demuxer.startswith("mov")
        try:
            for packet in self.container.demux(self.stream):
                if self.cut_off and packet.size:
                    raise self._damaged()
                if checks_times and (time := packet.pts) is not None and (span := packet.duration):
                    if self._jump_is_loss and reached is not None and time - reached > span / 2:
                        raise self._damaged()
                    reached = time + span
                if is_mp4 and packet.has_sidedata("skip_samples"):
                    _keep_end_padding(packet)
                yield packet
        except av.FFmpegError:
            raise self._damaged() from None
        # WMA Pro and Lossless state no packet's duration.
        read = self.seconds if reached is None else reached * self._tick
        if self._must_reach_end and (self.stream.duration or 0) * self._tick - read > 0.5:
            raise self._damaged()

    def decode(self, packet: Packet) -> list[av.AudioFrame]:
        """Only the last packet may fail to decode: `packets` raises if another follows it."""
        try:
            frames = self._decode(packet)
        except av.FFmpegError:
            self.cut_off, frames = True, []
        if self._timed:
            self.gap = self._gap_before(frames[0].pts) if frames else 0
            self.seconds += self.gap
        for frame in frames:
            rate, channels = frame.sample_rate, frame.layout.nb_channels
            if rate != self._rate or channels != self.channels:
                if rate not in SAMPLE_RATES or channels > MAX_CHANNELS:
                    raise errors.unusual(rate, channels)
                self._rate, self.channels, self.kinds[rate, channels] = rate, channels, None
            self.seconds += (step := frame.samples / rate)
            if step > self._usual_step:
                self._usual_step = step
        return frames

    def is_on_time(self, packet: Packet) -> bool:
        """Whether the packet just decoded ends when the samples do. If so, `skip` can go on."""
        if packet.pts is None or not packet.duration:
            return False
        self._skipped_to = (packet.pts + packet.duration) * self._tick
        return abs(self._skipped_to - (self._origin or 0) - self.seconds) < TOLERANCE_SECONDS

    def skip(self, packet: Packet) -> None:
        """Counts a packet's length by its timestamps, without decoding it."""
        time, length = packet.pts, (packet.duration or 0) * self._tick
        end = (self._skipped_to if time is None else time * self._tick) + length
        step, self._skipped_to = end - self._skipped_to, end
        self.seconds += step if 0 < step <= MAX_GAP_SECONDS else length
        if self._timed and 1.5 * self._usual_step < step <= MAX_GAP_SECONDS:
            self._missing += step - self._usual_step
            self.has_gaps |= self._missing > TOLERANCE_SECONDS

    def _gap_before(self, timestamp: int | None) -> float:
        if timestamp is None:
            return 0
        origin = timestamp * self._tick - self.seconds  # where the clip starts if there is no gap
        gap = origin - self._origin if self._origin is not None else math.inf
        if TOLERANCE_SECONDS < gap <= MAX_GAP_SECONDS:
            self.has_gaps = True
            return gap
        if abs(gap) > TOLERANCE_SECONDS:
            self._origin = origin
        return 0

    def _damaged(self) -> Exception:
        return errors.damaged(f"after {self.seconds:.1f} s")


def _keep_end_padding(packet: Packet) -> None:
    """FFmpeg 9 trims an MP4's last packet, and 8 does not. A file must sound the same on both."""
    trim = packet.get_sidedata("skip_samples")
    trim.update(bytes(trim)[:4].ljust(trim.buffer_size, b"\0"))  # only the count at the start stays
    packet.set_sidedata(trim)


def float_scale(data: memoryview, framing: Framing) -> float:
    """Reads a track of stored floats to its end, and returns their `full_scale`."""
    with open_track(data, framing) as track:
        frames = (frame for packet in track.packets() for frame in track.decode(packet))
        return full_scale(frame.to_ndarray() for frame in frames)


@contextmanager
def open_track(data: memoryview, framing: Framing) -> Iterator[Track]:
    """Opens one of `framing.links`."""
    format = framing.format
    demuxer = _DEMUXERS.get(format, format) if format else None
    options = {"format_whitelist": demuxer or _OTHER_DEMUXERS, "protocol_whitelist": "none"}
    open_file = partial(av.open, mode="r", format=demuxer, container_options=options)
    try:
        try:
            container = open_file(_Reader(data))
        except UnicodeDecodeError:  # a tag that is not UTF-8; from PyAV 19 on, that is no error
            container = open_file(_Reader(data), metadata_errors="ignore")
    except av.FFmpegError:
        raise (errors.unreadable(format) if format else errors.not_audio(data)) from None
    with container:
        yield Track(container, framing)


class _Reader(io.RawIOBase):
    """A file over a memoryview. BytesIO would copy it, and raise on a damaged file's bad seek."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block = bytes(self._data[self._at :][:size])
        self._at += len(block)
        return block

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, len(self._data))[whence])
        return self._at
