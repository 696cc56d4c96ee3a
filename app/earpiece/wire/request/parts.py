"""Writes audio into a request, in a backend's shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from earpiece.wire.body import Blob, Json
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import AUDIO_NAME, Slot

_MEDIA_TYPES = {"mp3": "audio/mpeg", "m4a": "audio/mp4", "wma": "audio/x-ms-wma"}


@dataclass(slots=True)
class AudioPart:
    """Audio that is ready for a backend: a clip, a chunk of one, or a URL left to the backend."""

    content: AudioBytes | None
    format: str
    url: str = ""
    extras: Json = field(default_factory=dict)

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES.get(self.format, f"audio/{self.format}")


def fill(messages: list[Any], parts: Mapping[Slot, list[Json]]) -> list[Any]:
    """A copy of `messages` with each slot replaced by its parts."""

    def filled(content: list[Any]) -> list[Any]:
        return [new for old in content for new in (parts[old] if type(old) is Slot else [old])]

    return [
        {name: filled(value) if type(value) is list else value for name, value in message.items()}
        if isinstance(message, dict)
        else message
        for message in messages
    ]


def audio_part(piece: AudioPart, shape: str) -> Json:
    """The content part that carries `piece` in one of the providers' shapes."""
    data: Blob | str | None = piece.url or None
    if piece.content:
        typed = f"data:{piece.media_type};base64,"
        prefixes = {
            "audio_url": typed,
            "input_audio_url": typed,
            "input_audio_data_uri": "data:;base64,",
        }
        prefix = prefixes.get(shape, "")
        data = Blob(piece.content.base64(), prefix)
    if shape == "audio_url":
        return {"type": "audio_url", "audio_url": data and {"url": data}, **piece.extras}
    if shape == "input_audio_url":
        return {"type": "input_audio", **({"audio_url": data} if data else {}), **piece.extras}
    wrapped = data if shape == "input_audio_string" else {"data": data, "format": piece.format}
    return {"type": "input_audio", "input_audio": data and wrapped, **piece.extras}


def format_of_url(url: str) -> str:
    return match[1].lower() if (match := AUDIO_NAME.search(url)) else "wav"
