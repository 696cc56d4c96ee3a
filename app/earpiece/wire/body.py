"""JSON in and out. Base64 in a request is never copied: it stays a view of the body."""

import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import msgspec

from earpiece.errors import BadRequest

JSON = "application/json"

Json = dict[str, Any]
Buffer = bytes | bytearray | memoryview

_MIN_BLOB_BYTES = 4096  # bytes; a shorter string is cheaper to parse
_MEDIA_KEY = re.compile(
    rb'"(?:data|url|audio|audio_url|audio_data|input_audio|image_url|file|file_data|base64)"'
    rb'\s*:\s*"\Z'
)
# Stands for a blob while the rest is parsed or written. Clients cannot know it.
_MARK = f"earpiece-{os.urandom(16).hex()}-"
_BLOCK = 1 << 12  # bytes whose values are counted at a time
_WHITE_SPACE = b" \t\r\n"


class Blob:
    """A long JSON string that needs no escapes, held in somebody else's buffer."""

    __slots__ = ("prefix", "text")

    def __init__(self, text: Buffer, prefix: str = "") -> None:
        self.text, self.prefix = text, prefix  # the prefix makes base64 a data URI


def parse_body(raw: bytes | bytearray, max_depth: int) -> Json:
    """A client's JSON object, with a `Blob` in place of each long media string."""
    skeleton, blobs = _extract_blobs(raw) if len(raw) > _MIN_BLOB_BYTES else (raw, {})
    try:
        body = msgspec.json.decode(skeleton[3:] if skeleton.startswith(BOM_UTF8) else skeleton)
    except RecursionError:
        raise _too_deep(max_depth) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # A position would mislead once blobs have been cut out before it.
        cause = re.sub(r" \(byte \d+\)", "", str(error)) if blobs else error
        raise BadRequest(f"The body is not valid JSON: {cause}.", code="invalid_json") from None
    if not isinstance(body, dict):
        raise BadRequest("The body must be a JSON object.", code="invalid_json")
    if blobs or skeleton.count(b"{") + skeleton.count(b"[") > max_depth:
        _restore(body, blobs, max_depth, max_depth)
    return body


def _extract_blobs(raw: bytes | bytearray) -> tuple[bytes | bytearray, dict[str, Blob]]:
    """Cuts out long media strings. It probes every 2 KiB, so other JSON costs little."""
    kept: list[Buffer] = []
    blobs: dict[str, Blob] = {}
    view, done, at = memoryview(raw), 0, _MIN_BLOB_BYTES // 2
    while at < len(raw) and (end := raw.find(b'"', at)) >= 0:
        start = raw.rfind(b'"', done, at) + 1
        if (
            end - start >= _MIN_BLOB_BYTES
            and _MEDIA_KEY.search(raw, max(done, start - 64), start)
            and raw.find(b"\\", start, end) < 0
        ):
            mark = f"{_MARK}{len(blobs)}"
            blobs[mark] = Blob(view[start:end])
            kept += view[done:start], mark.encode()
            done = end
        at = end + _MIN_BLOB_BYTES // 2
    return b"".join([*kept, view[done:]]) if blobs else raw, blobs


def _restore(node: Any, blobs: dict[str, Blob], depth_left: int, max_depth: int) -> None:
    """Puts the blobs back, and checks the depth on the way."""
    if depth_left == 0:
        raise _too_deep(max_depth)
    for key, value in node.items() if type(node) is dict else enumerate(node):
        if type(value) is str:
            if value.startswith(_MARK):
                node[key] = blobs[value]
        elif type(value) in (dict, list):
            _restore(value, blobs, depth_left - 1, max_depth)


def _too_deep(max_depth: int) -> BadRequest:
    return BadRequest(
        f"The body is nested more than {max_depth} levels deep. "
        "Flatten it, or raise max_json_depth.",
        code="json_too_deep",
    )


def count_values(text: bytes | bytearray, limit: int) -> int:
    """Counts JSON's values, containers included, and stops once past `limit`.

    It does not parse the text, which could take 26 times its size in memory.
    """
    count, start, quote, in_string, last = 1, 0, -1, False, b""
    while start < len(text) and count <= limit + 1:  # the last bracket may be an empty one
        if in_string:  # base64, mostly
            if quote < start and (quote := text.find(b'"', start)) < 0:
                break
            start = start if text[quote - 1 : quote] == b"\\" else quote
        end = start + _BLOCK
        block = bytes(text[start:end])
        if b"\\" in block:
            block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
            if block.endswith(b"\\"):
                end += 1  # the escaped character is skipped too
        pieces = block.split(b'"')
        outside = pieces[1::2] if in_string else pieces[::2]
        in_string ^= len(pieces) % 2 == 0
        # A quote stands for each string, so that ["a"] does not look empty.
        marks = (b'"'.join(outside) + (b'"' if in_string else b"")).translate(None, _WHITE_SPACE)
        joined = last + marks
        count += sum(map(marks.count, b",[{")) - joined.count(b"[]") - joined.count(b"{}")
        start, last = end, joined[-1:]
    return count


def write_body(body: Json) -> list[Buffer]:
    """The JSON of a request, as pieces to send in order."""
    blobs: list[Blob] = []

    def mark(blob: Blob) -> str:
        blobs.append(blob)
        return blob.prefix + _MARK

    text = msgspec.json.encode(body, enc_hook=mark)
    if not blobs:
        return [text]
    first, *rest = text.split(_MARK.encode())
    pieces: list[Buffer] = [first]
    for blob, after in zip(blobs, rest, strict=True):
        pieces += blob.text, after
    return pieces


def loads(raw: bytes) -> Any:
    """An upstream's JSON, or None if it is not JSON."""
    try:
        return msgspec.json.decode(raw)
    except (ValueError, RecursionError):
        try:  # Python servers write NaN, -Infinity and half a surrogate pair
            return json.loads(raw.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None


def dumps(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=default)
    except UnicodeEncodeError:  # half a surrogate pair can only be written escaped
        return json.dumps(value, default=default, separators=(",", ":")).encode()


def dicts(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def text_of(content: Any) -> str:
    """Returns a message's text, whether its content is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(text for part in dicts(content) if isinstance(text := part.get("text"), str))
