"""Reads audio headers. This is quick enough for the event loop, and bad bytes raise no error."""

import re
import struct
from dataclasses import dataclass, replace

from earpiece.audio import mpeg, riff
from earpiece.errors import BadAudio
from earpiece.wire.body import Buffer

RATE = 16000  # the sample rate of all converted audio
PADDING_SECONDS = 0.1  # an encoder may add this much to a clip
SAMPLE_RATES = range(1000, 768_001)
MAX_CHANNELS = 64
WAV_HEADER_BYTES = 44

_SIGNATURES = {
    "wav": rb"(RIFF|RIFX|RF64|BW64)....WAVE",
    "flac": rb"fLaC",
    "ogg": rb"OggS",
    "webm": rb"\x1a\x45\xdf\xa3",
    "m4a": rb"....(ftyp(?!avif|heic|heix|mif1)|moov|mdat)",
    "aiff": rb"FORM....AIF[FC]",
    "caf": rb"caff",
    "wma": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "amr": rb"#!AMR",
}
_PATTERNS = {name: re.compile(pattern, re.DOTALL) for name, pattern in _SIGNATURES.items()}


@dataclass(frozen=True, slots=True)
class Edit:
    """What the options `channels` and `perturb` do to a clip whenever it is decoded."""

    channel: int | None = None  # the only one that is heard
    split: int = 0  # the number of channels, if each is heard apart
    noise: float | None = None  # dB below the speech
    seed: int = 0
    phone: bool = False
    speed: float = 1

    def with_perturbation(self, perturb: str | None, digest: str) -> "Edit":
        """`perturb` is the option's value, and the clip's `digest` seeds the noise."""
        kind, _, amount = (perturb or "").partition(":")
        if kind == "noise":
            return replace(self, noise=float(amount), seed=int(digest[:7], 16))
        return replace(self, phone=kind == "phone", speed=float(amount or 1))


@dataclass(frozen=True, slots=True)
class AudioInfo:
    """What measuring a clip found."""

    format: str
    seconds: float
    sample_rate: int
    channels: int
    plain: bool = True
    """A server that takes this format will read all of this file as it is."""
    misstated: bool = False
    """A WAV that is not plain only because its header misstates its length; see `repair_wav`."""
    repairs: tuple[str, ...] = ()
    """The changes to report if this clip is converted or cut, such as `repaired:gap`."""
    samples_at: tuple[int, int] | None = None
    """In a 16 kHz mono 16-bit WAV, the bytes at which the samples start and end."""
    edit: Edit | None = None
    """With one, the file cannot be sent as it is, and `seconds` is the length after it."""


def sniff(head: Buffer) -> str | None:
    """The format that a file's first bytes show. An ID3 tag that fills `head` counts as MP3."""
    view = memoryview(head)
    tagged = bytes(view[:3]) == b"ID3"
    start = mpeg.tag_size(view, 0) if tagged else 0
    for name, pattern in _PATTERNS.items():
        if pattern.match(view[start:]):
            return name
    if frame := mpeg.run_at(view, start):
        return frame.format if frame.format != "mp2" else None
    return "mp3" if tagged else None


def read_wav(head: Buffer, size: int) -> AudioInfo | None:
    """Describes a 16-bit PCM WAV of `size` bytes that has samples and a true header.

    Several channels may cancel, so they get an answer only if `head` is the whole file.
    """
    view = memoryview(head)
    layout = riff.read_layout(view, size)
    if layout is None or layout.bits != 16 or (layout.channels > 1 and len(view) < size):
        return None
    info = _describe(view, layout)
    return info if info and info.plain else None


def describe_wav(data: Buffer) -> AudioInfo | None:
    """Describes a whole WAV of linear samples, whose length needs no decoding."""
    view = memoryview(data)
    layout = riff.read_layout(view, len(view))
    return _describe(view, layout) if layout else None


def _describe(data: memoryview, layout: riff.Layout) -> AudioInfo | None:
    usual = layout.sample_rate in SAMPLE_RATES and layout.channels <= MAX_CHANNELS
    if not (layout.linear and layout.length and usual) or layout.followed:
        return None
    repairs: tuple[str, ...] = ()
    usable = True
    if layout.channels > 1 or layout.encoding == riff.FLOAT:
        from earpiece.audio.analysis import examine_wav  # NumPy is slow to import

        repairs, usable = sample_repairs(*examine_wav(data, layout))
    usable = usable and bytes(data[:4]) == b"RIFF"
    is_converted = (layout.sample_rate, layout.channels, layout.bits) == (RATE, 1, 16)
    return AudioInfo(
        "wav",
        layout.length / layout.frame_bytes / layout.sample_rate,
        layout.sample_rate,
        layout.channels,
        plain=usable and not layout.misstated,
        misstated=usable and layout.misstated,
        repairs=repairs,
        samples_at=(layout.start, layout.start + layout.length) if is_converted else None,
    )


def sample_repairs(cancels: bool, scale: float) -> tuple[tuple[str, ...], bool]:
    """The changes that converting such samples makes, and whether a backend can do without them."""
    made = {"repaired:phase": cancels, "scaled:floats": scale > 1}
    repairs = tuple(change for change, is_made in made.items() if is_made)
    return repairs, not cancels and scale <= 2  # mixing often takes floats a little past ±1


def wav_header(data_bytes: int, sample_rate: int, channels: int = 1) -> bytes:
    """Returns the 44-byte header of a WAV with `data_bytes` of 16-bit samples."""
    frame_bytes = 2 * channels
    fields = (riff.PCM, channels, sample_rate, sample_rate * frame_bytes, frame_bytes, 16)
    return riff.header(struct.pack("<HHIIHH", *fields), data_bytes)


def repair_wav(data: Buffer) -> bytes:
    """The same samples under a header that states their true length."""
    view = memoryview(data)
    layout = riff.read_layout(view, len(view))
    if layout is None:
        raise BadAudio("The WAV file's header is damaged. Export the recording again.")
    samples = view[layout.start : layout.start + layout.length]
    return b"".join((riff.header(layout.format_chunk, layout.length), samples))
