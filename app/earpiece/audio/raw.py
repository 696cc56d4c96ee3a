"""Turns samples that came with no header into a WAV."""

import warnings

from earpiece.audio.headers import sniff, wav_header
from earpiece.errors import BadAudio
from earpiece.wire.body import Buffer
from earpiece.wire.request.shapes import RawFormat

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # deprecated; from Python 3.13, audioop-lts provides it
    import audioop

_EXAMINED_BYTES = 1 << 20


def is_headerless(head: bytes) -> bool:
    """Whether a label must say what these bytes are. A real header outranks any label."""
    # Raw samples can look like the start of MP3 or AAC, which have no signature.
    return sniff(head) in (None, "mp3", "aac") and not head.startswith(
        (b"ID3\3", b"ID3\4", b".snd")
    )


def wrap_raw(data: Buffer, format: RawFormat) -> bytes:
    """Returns the same samples as a 16-bit WAV."""
    encoding, rate, channels = format
    if rate is None:
        raise BadAudio(
            "The audio is labelled as raw samples, with no rate. Give `sample_rate` beside the "
            "label, or a media type such as audio/L16;rate=16000."
        )
    width = 1 if encoding.startswith("g711") else 2
    if len(data) % (width * channels):
        size = "an odd number of bytes" if channels == 1 else "a last frame that is cut short"
        raise BadAudio(f"It is labelled {encoding}, but has {size}. Check the label.")
    if encoding == "g711_ulaw":
        data = audioop.ulaw2lin(data, 2)
    elif encoding == "g711_alaw":
        data = audioop.alaw2lin(data, 2)
    elif encoding == "l16" and not _is_little_endian(data):
        data = audioop.byteswap(data, 2)
    return wav_header(len(data), rate, channels) + data


def _is_little_endian(data: Buffer) -> bool:
    """L16 is big-endian by its standard, but Gemini and others give that label to little-endian.

    Read in the wrong order, sound becomes loud noise, whose samples jump far from one to the next.
    """
    start = max(0, len(data) - _EXAMINED_BYTES) // 4 * 2
    little = bytes(data[start : start + _EXAMINED_BYTES])
    return _roughness(little) < _roughness(audioop.byteswap(little, 2)) * 0.9


def _roughness(pcm: bytes) -> int:
    return audioop.rms(audioop.add(pcm[2:], audioop.mul(pcm[:-2], 2, -1), 2), 2)
