"""Multipart forms, as the transcription routes take them."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from earpiece.errors import BadRequest
from earpiece.wire.body import Blob, Buffer, Json, dumps
from earpiece.wire.request.shapes import AudioPart, AudioSource, raw_format, text_bytes

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

_MAX_PARTS = 1000
_NAME_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


@dataclass
class _Part:
    headers: bytearray = field(default_factory=bytearray)
    data: bytearray = field(default_factory=bytearray)
    is_whole: bool = False

    def header(self, name: bytes) -> bytes:
        lines = (line.partition(b":") for line in bytes(self.headers).split(b"\n"))
        return next((value.strip() for key, _, value in lines if key.lower() == name), b"")


def parse_form(raw: bytes | bytearray, content_type: str) -> tuple[Json, AudioSource | None]:
    """A form's fields, and its upload. `a[]` and repeated names give lists, `a[b]` an object."""
    fields: Json = {}
    uploads = []
    for part in _split(raw, content_type):
        disposition = parse_options_header(part.header(b"content-disposition"))[1]
        name = disposition.get(b"name", b"").decode(errors="replace")
        if name == "file" and (b"filename" in disposition or not part.data.isascii()):
            uploads.append(part)
            continue
        try:
            _add(fields, name, part.data.decode())
        except UnicodeDecodeError:
            raise BadRequest(
                f"The form field '{name[:64]}' is not text. Send the audio as the field 'file'.",
                param=name[:64],
            ) from None
    if len(uploads) > 1:
        raise BadRequest("The form has several files. Send one per request.", param="file")
    if not uploads:
        return fields, None
    raw_label = raw_format(fields, uploads[0].header(b"content-type").decode("latin-1"))
    return fields, AudioSource("bytes", data=uploads[0].data, raw=raw_label)


def _split(raw: bytes | bytearray, content_type: str) -> list[_Part]:
    parts: list[_Part] = []

    def begin() -> None:
        if len(parts) == _MAX_PARTS:
            raise BadRequest(f"The form has more than {_MAX_PARTS} fields.")
        parts.append(_Part())

    callbacks: MultipartCallbacks = {
        "on_part_begin": begin,
        "on_header_field": lambda data, a, b: parts[-1].headers.extend(data[a:b] + b":"),
        "on_header_value": lambda data, a, b: parts[-1].headers.extend(data[a:b] + b"\n"),
        "on_part_data": lambda data, a, b: parts[-1].data.extend(memoryview(data)[a:b]),
        "on_part_end": lambda: setattr(parts[-1], "is_whole", True),
    }
    try:
        boundary = parse_options_header(content_type.encode())[1][b"boundary"]
        MultipartParser(boundary, callbacks).write(raw)  # type: ignore[arg-type]
    except (KeyError, FormParserError):
        parts.clear()
    if not parts or not parts[-1].is_whole:
        raise BadRequest(
            "The body is not a whole multipart form. Let the HTTP client set content-type, "
            "so that it names the boundary.",
            code="invalid_form",
        )
    return parts


def _add(fields: Json, name: str, value: str) -> None:
    outer, bracket, inner = name.removesuffix("]").partition("[")
    if inner and "[" not in inner and isinstance(fields.setdefault(outer, {}), dict):
        fields[outer][inner] = value
        return
    name, is_list = (outer, True) if bracket and not inner else (name, False)
    if name not in fields:
        fields[name] = [value] if is_list else value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]


def from_json_text(value: Any) -> Any:
    """Parses a string that holds JSON, and returns any other value unchanged."""
    if isinstance(value, str):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            return msgspec.json.decode(value)
    return value


def from_form(value: Any) -> Any:
    """Parses a form's string: "0.5" is a number, and "False" a boolean."""
    if isinstance(value, str) and len(value) <= 32:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(value.lower(), type=bool | float) if value else None
    return value


def write_form(
    fields: Json, upload: AudioPart | None, *, list_brackets: bool = True
) -> tuple[list[Buffer], str]:
    """A form's pieces and content type. The upload's name and type match its bytes."""
    boundary = os.urandom(16).hex()
    opening = f'--{boundary}\r\nContent-Disposition: form-data; name="'
    pieces: list[Buffer] = []
    for name, value in _flatten(fields, list_brackets):
        pieces += f'{opening}{name.translate(_NAME_ESCAPES)}"\r\n\r\n'.encode(), value, b"\r\n"
    if upload and upload.content:
        head = f'file"; filename="audio.{upload.format}"\r\nContent-Type: {upload.media_type}'
        pieces += f"{opening}{head}\r\n\r\n".encode(), upload.content.raw(), b"\r\n"
    return [*pieces, f"--{boundary}--\r\n".encode()], f"multipart/form-data; boundary={boundary}"


def _flatten(fields: Json, list_brackets: bool) -> list[tuple[str, Buffer]]:
    """Names lists and objects as the OpenAI SDK does, or for Mistral, lists without `[]`."""
    flat = []
    for name, value in fields.items():
        if isinstance(value, dict):
            flat += _flatten({f"{name}[{key}]": item for key, item in value.items()}, list_brackets)
        elif isinstance(value, list):
            each = f"{name}[]" if list_brackets else name
            flat += [pair for item in value for pair in _flatten({each: item}, list_brackets)]
        elif value is not None:
            flat.append((name, _text(value)))
    return flat


def _text(value: Any) -> Buffer:
    return text_bytes(value) if isinstance(value, str | Blob) else dumps(value)
