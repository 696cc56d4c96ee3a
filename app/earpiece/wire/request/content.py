"""A clip's bytes, held raw or as base64, whichever way they came."""

from dataclasses import dataclass, replace
from urllib.parse import unquote_to_bytes

import pybase64
import xxhash

from earpiece.errors import BadAudio
from earpiece.wire.body import Buffer

_BLOCK = 1 << 17  # characters of base64; small enough to stay in the processor's cache
_HEAD = 1 << 13
_STANDARD = bytes.maketrans(b"-_", b"+/")


@dataclass(slots=True)
class AudioBytes:
    data: Buffer
    is_base64: bool  # if so, it is standard and padded, and can be sent on as it is
    size: int
    head: bytes  # enough of the start to read a header from
    digest: str

    @classmethod
    def of(cls, raw: Buffer) -> "AudioBytes":
        return cls(raw, False, len(raw), bytes(raw[:_HEAD]), xxhash.xxh3_128_hexdigest(raw))

    @classmethod
    def from_base64(cls, text: Buffer) -> "AudioBytes":
        """Also takes line breaks, missing padding, URL-safe letters and percent escapes."""
        try:
            return cls._from_standard(text)
        except ValueError:
            tidy = bytes(text)
        tidy = unquote_to_bytes(tidy) if b"%" in tidy else tidy
        tidy = tidy.translate(_STANDARD, b" \t\r\n").rstrip(b"=")
        try:
            return cls._from_standard(tidy + b"=" * (-len(tidy) % 4))
        except ValueError:
            raise BadAudio(
                "The audio is not valid base64. Encode the whole file in one piece, as "
                "base64.b64encode(data).decode() does.",
                code="invalid_base64",
            ) from None

    @classmethod
    def _from_standard(cls, text: Buffer) -> "AudioBytes":
        """Checks and digests block by block, so the decoded bytes are never held whole."""
        view, digest, size, head = memoryview(text), xxhash.xxh3_128(), 0, b""
        for start in range(0, len(view), _BLOCK):
            if size * 4 != start * 3:
                raise ValueError("padding before the end")
            block = pybase64.b64decode(view[start : start + _BLOCK], validate=True)
            digest.update(block)
            size += len(block)
            head = head or block[:_HEAD]
        return cls(text, True, size, head, digest.hexdigest())

    def raw(self) -> Buffer:
        return pybase64.b64decode(self.data, validate=True) if self.is_base64 else self.data

    def read(self, start: int, end: int) -> memoryview:
        """Returns a writable copy of the bytes from `start` to `end`, and decodes no others."""
        view = memoryview(self.data)
        if not self.is_base64:
            return memoryview(bytearray(view[start:end]))
        groups = view[start // 3 * 4 : (end + 2) // 3 * 4]  # four characters hold three bytes
        data = pybase64.b64decode_as_bytearray(groups, validate=True)
        return memoryview(data)[start % 3 :][: end - start]

    def as_base64(self) -> "AudioBytes":
        return replace(self, data=self.base64(), is_base64=True)

    def base64(self) -> Buffer:
        return self.data if self.is_base64 else pybase64.b64encode(self.data)
