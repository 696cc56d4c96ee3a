"""What a string that stands for audio holds: base64, a URL or a path."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from earpiece.errors import BadAudio
from earpiece.wire.body import Blob, Buffer, Json
from earpiece.wire.request.raw_formats import LABEL_KEYS, RawFormat, raw_format

_DATA_URI = re.compile(rb"\s*data:([^,]{0,300}),", re.IGNORECASE)
_SCHEME = re.compile(rb"\s*([a-z][a-z0-9+.-]{1,15})://", re.IGNORECASE)
_DATA_KEYS = ("data", "base64", "file_data", "audio_data", "input_audio")
_PLACE_KEYS = ("audio_url", "audio", "url", "file_url", "path", "audio_path", "source", "file")


@dataclass(slots=True)
class AudioSource:
    """`data` is base64 or raw bytes; `address` is a URL or path, or the cache key of a clip."""

    kind: Literal["base64", "bytes", "url", "path", "cached"]
    data: Buffer = b""
    address: str = ""
    raw: RawFormat | None = None  # set if it is labelled as samples with no header


def text_bytes(value: str | Blob) -> Buffer:
    return value.text if isinstance(value, Blob) else value.encode()


def media_type(value: Any) -> str | None:
    """The type, with its parameters, that a data URI states; None for anything else."""
    head = value[:400] if isinstance(value, str) else value
    if isinstance(head, str | Blob) and (match := _DATA_URI.match(text_bytes(head))):
        return match[1].decode("latin-1").lower()
    return None


def locate(holder: Json) -> AudioSource | None:
    """Finds the audio in an object of any known shape, or in an object inside it."""
    for key in (*_DATA_KEYS, *_PLACE_KEYS):
        value = holder.get(key)
        if isinstance(value, dict):
            outer = {name: holder[name] for name in (*LABEL_KEYS, "sample_rate") if name in holder}
            if source := locate({**outer, **value}):
                return source
        elif value and isinstance(value, str | Blob):
            source = _read(text_bytes(value), is_data=key in _DATA_KEYS)
            source.raw = raw_format(holder, media_type(value))
            return source
    return None


def _read(text: Buffer, *, is_data: bool) -> AudioSource:
    if match := _DATA_URI.match(text):
        if not match[1].lower().rstrip().endswith(b";base64"):
            raise BadAudio("The data URI lacks ';base64'. Write data:audio/wav;base64,DATA.")
        return AudioSource("base64", data=memoryview(text)[match.end() :])
    scheme = match[1].lower() if (match := _SCHEME.match(text)) else None
    if scheme is None and (is_data or len(text) > 4096 or _is_bare_base64(bytes(text))):
        return AudioSource("base64", data=text)
    if scheme not in (None, b"file", b"http", b"https"):
        raise BadAudio("Audio must be base64, a data URI, a path, or a file or http(s) URL.")
    address = bytes(text).decode(errors="replace").strip()
    return AudioSource("path" if scheme in (None, b"file") else "url", address=address)


def _is_bare_base64(text: bytes) -> bool:
    return len(text) > 255 and b"." not in text
