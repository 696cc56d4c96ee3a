"""One file's sound track, read by PyAV from bytes in memory."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer

from earpiece.audio import errors
from earpiece.audio.formats.framing.base import Framing
from earpiece.audio.formats.headers import MAX_CHANNELS, SAMPLE_RATES

_DEMUXERS = {"mp2": "mp3", "m4a": "mov", "webm": "matroska", "wma": "asf"}
# What FFmpeg may recognise by itself. None of these can name another file or a URL.
_OTHER_DEMUXERS = "ac3,ape,au,avi,eac3,flv,mov,mpeg,mpegts,nistsphere,rm,tta,voc,w64,wv"
# Formats in which a packet's time counts the samples before it, so that a jump means a loss.
_COUNTED = ("flac", "mpegts", "asf")


class Track:
    """A file's only sound track. Reading it raises BadAudio where audio would be lost."""

    def __init__(self, container: InputContainer, framing: Framing) -> None:
        tracks = [stream for stream in container.streams.audio if stream.codec_context]
        pictures = av.stream.Disposition.attached_pic
        self.is_video = any(not video.disposition & pictures for video in container.streams.video)
        if not tracks:
            raise errors.no_sound_track(self.is_video and not container.streams.audio)
        if len(tracks) > 1:
            raise errors.several_tracks(len(tracks))
        self.container, self.stream = container, tracks[0]
        self.cut_off = False
        self.seconds = 0.0
        self._counts_samples = container.format.name in _COUNTED
        # FFmpeg reports damage in these two formats as a normal end of file, so check the length.
        self._must_reach_end = (framing.format == "m4a" and framing.regular) or (
            framing.format == "wma" and not self.is_video
        )
        if framing.format == "flac":
            self.stream.codec_context.options = {"err_detect": "crccheck+explode"}

    @property
    def stated_seconds(self) -> float | None:
        duration = self.container.duration
        return duration / av.time_base if duration and duration > 0 else None

    def packets(self) -> Iterator["av.Packet[av.AudioStream]"]:
        """Each packet, and then an empty one that flushes the decoder."""
        reached = None
        try:
            for packet in self.container.demux(self.stream):
                if packet.size and self.cut_off:
                    raise self._damaged()
                if packet.pts is not None and packet.duration:
                    jumped = reached is not None and packet.pts - reached > packet.duration / 2
                    if jumped and self._counts_samples:
                        raise self._damaged()
                    reached = packet.pts + packet.duration
                yield packet
        except av.FFmpegError:
            raise self._damaged() from None
        missing = ((self.stream.duration or 0) - (reached or 0)) * float(self.stream.time_base or 0)
        if self._must_reach_end and missing > 0.5:
            raise self._damaged()

    def decode(self, packet: "av.Packet[av.AudioStream]") -> list[av.AudioFrame]:
        """Only the last packet may fail to decode: `packets` raises if another follows it."""
        try:
            frames = self.stream.decode(packet)
        except av.FFmpegError:
            self.cut_off = True
            return []
        for frame in frames:
            rate, channels = frame.sample_rate, frame.layout.nb_channels
            if rate not in SAMPLE_RATES or channels > MAX_CHANNELS:
                raise errors.unusual(rate, channels)
            self.seconds += frame.samples / rate
        return frames

    def _damaged(self) -> Exception:
        return errors.damaged(f"after {self.seconds:.1f} s")


@contextmanager
def open_track(data: memoryview, framing: Framing) -> Iterator[Track]:
    """Opens one of `framing.links`."""
    format = framing.format
    demuxer = _DEMUXERS.get(format, format) if format else None
    options = {"format_whitelist": demuxer or _OTHER_DEMUXERS, "protocol_whitelist": "none"}
    try:
        container = av.open(
            _Reader(data), "r", demuxer, container_options=options, metadata_errors="ignore"
        )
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
