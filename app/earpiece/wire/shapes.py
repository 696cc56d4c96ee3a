"""Finds the audio in a request, in whatever shape, and writes it in a backend's shape."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from earpiece.errors import BadAudio, BadRequest, GatewayError
from earpiece.wire.body import Blob, Json, as_dict, dicts
from earpiece.wire.content import Content
from earpiece.wire.sources import Source, locate, media_type, text_bytes

Sniff = Callable[[bytes], str | None]

_MEDIA_TYPES = {"mp3": "audio/mpeg", "m4a": "audio/mp4", "wma": "audio/x-ms-wma"}
_AUDIO_PARTS = ("input_audio", "audio_url", "audio")
_AUDIO_NAME = re.compile(r"\.(wav|mp3|flac|og[ga]|opus|m4a|aac|aiff?|caf|wma|amr)(\?|#|$)", re.I)
_GYM_KEYS = ("audio_data", "audio_path", "audio_paths", "audio_url")
_STRAY_KEYS = ("audios", "input_audio", "audio_url", "audio_data", "audio_path")


class Slot:
    """Stands in a message's content where a clip was."""

    __slots__ = ("digest", "extras", "place", "role", "source")

    def __init__(self, place: str, source: Source, role: Any = None, extras: Json | None = None):
        self.place = place  # as an error's `param` names it
        self.source = source
        self.role = role if isinstance(role, str) else "user"
        self.extras = extras or {}  # other keys of its part, such as `uuid`
        self.digest: str | None = None  # of the audio, once it has been read


@dataclass(slots=True)
class Piece:
    """Audio that is ready for a backend: a clip, a chunk of one, or a URL left to the backend."""

    content: Content | None
    format: str
    url: str = ""
    extras: Json = field(default_factory=dict)

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES.get(self.format, f"audio/{self.format}")


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Makes the errors raised within name the part that they are about."""
    try:
        yield
    except GatewayError as error:
        if error.param is None:
            error.param, error.message = place, f"{place}: {error.message}"
        raise


def find_audio(body: Json, key: str, sniff: Sniff) -> list[Slot]:
    """Puts a `Slot` in place of each clip in the messages under `key`, and returns them."""
    if stray := next((name for name in _STRAY_KEYS if body.get(name)), None):
        raise BadAudio(
            f"No backend hears a top-level '{stray}'. Put the audio in a message.", param=stray
        )
    messages = body.get(key)
    slots: list[Slot] = []
    for index, message in enumerate(messages if isinstance(messages, list) else ()):
        if isinstance(message, dict):
            slots += _in_message(message, f"{key}[{index}]", key, sniff)
    if "metadata" in body:
        slots += _in_metadata(body, key)
    return slots


def _in_message(message: Json, place: str, key: str, sniff: Sniff) -> list[Slot]:
    role, slots = message.get("role"), []
    if message.get("type") in _AUDIO_PARTS:  # a Responses item that is itself a part
        part = dict(message)
        message.clear()
        message.update(role="user", content=[part])
    for name in ("content", "output"):  # a Responses tool result has its parts in `output`
        parts = message.get(name)
        for index, part in enumerate(parts if isinstance(parts, list) else ()):
            if not isinstance(part, dict) or part.get("type") == "text":
                continue
            if slot := _in_part(part, f"{place}.{name}[{index}]", role, sniff):
                slots.append(slot)
                message[name][index] = slot
    if "audio" in message or "audios" in message:
        beside = _beside_content(message, place)
        _prepend(message, beside, key)
        return beside + slots
    return slots


def _in_part(part: Json, place: str, role: Any, sniff: Sniff) -> Slot | None:
    kind, holder = part.get("type"), part
    if kind in ("file", "input_file", "image_url", "input_image", "image", "media"):
        if not (holder := _disguised_audio(part, sniff)):
            return None
    elif kind not in _AUDIO_PARTS and (kind is not None or not any(map(part.get, _AUDIO_PARTS))):
        return None
    extras = {name: part[name] for name in ("uuid", "cache_control") if part.get(name)}
    with naming(place):
        source = locate(holder)
        if source is None and "uuid" not in extras:
            raise BadAudio("The part holds no audio. Give base64, a data URI, a URL or a path.")
    return Slot(place, source or Source("cached", address=str(extras["uuid"])), role, extras)


def _disguised_audio(part: Json, sniff: Sniff) -> Json:
    """A file or image part's audio, in a shape that `locate` reads; empty if it has none."""
    flat = {**part, **as_dict(part.get("file")), **as_dict(part.get("image_url"))}
    keys = ("file_data", "data", "base64", "url", "file_url", "image_url", "file_id")
    key = next((k for k in keys if flat.get(k) and isinstance(flat[k], str | Blob)), None)
    if key is None:
        return {}
    value, is_data = flat[key], key in keys[:3]
    stated = media_type(value)
    label = str(stated or flat.get("format") or flat.get("mime_type") or "")
    name = flat.get("filename") or (None if is_data or stated is not None else value)
    is_audio = (
        label.startswith("audio/")
        or (isinstance(name, str) and _AUDIO_NAME.search(name))
        or ((is_data or stated is not None) and _sounds_like_audio(value, label, sniff))
    )
    if not is_audio or (key == "file_id" and "://" not in str(value)):
        return {}
    return {"data" if is_data else "url": value, "format": label}


def _sounds_like_audio(value: str | Blob, label: str, sniff: Sniff) -> bool:
    start = bytes(text_bytes(value[:1024] if isinstance(value, str) else value)[:1024])
    with suppress(BadAudio):
        found = sniff(Content.from_base64(start.rpartition(b",")[2][:512]).head)
        # These containers also hold pictures and video, so their label is believed.
        return found is not None and found not in ("m4a", "webm", "wma") and "video/" not in label
    return False


def _beside_content(message: Json, place: str) -> list[Slot]:
    """Takes `audio` and `audios` off a message. An earlier spoken answer's `audio.id` stays."""
    role, audio = message.get("role"), as_dict(message.get("audio"))
    is_earlier_answer = "id" in audio and (role == "assistant" or len(audio) == 1)
    slots = []
    for name in ("audios",) if is_earlier_answer else ("audio", "audios"):
        if message.get(name) is not None:
            slots += _listed(message.pop(name), "audio", f"{place}.{name}", role)
    return slots


def _listed(value: Any, key: str, place: str, role: Any) -> list[Slot]:
    """The slots for one clip, or for a list of them."""
    if isinstance(value, list):
        return [
            s for i, item in enumerate(value) for s in _listed(item, key, f"{place}[{i}]", role)
        ]
    with naming(place):
        if source := locate({key: value}):
            return [Slot(place, source, role)]
        raise BadAudio("This holds no audio. Give a path, a URL or base64, as in {'path': …}.")


def _in_metadata(body: Json, key: str) -> list[Slot]:
    """Moves NeMo Gym's audio from `metadata` to the last user message."""
    metadata, slots = as_dict(body["metadata"]), []
    for name in _GYM_KEYS:
        if metadata.get(name):
            slots += _listed(metadata.pop(name), name.rstrip("s"), f"metadata.{name}", "user")
    if not slots:
        return []
    if not metadata:
        del body["metadata"]
    if isinstance(body.get(key), str):
        body[key] = [{"role": "user", "content": body[key]}]
    users = [m for m in dicts(body.get(key)) if m.get("role", "user") == "user"]
    if not users:
        raise BadRequest(
            "The audio in metadata needs a user message to go in.", param=slots[0].place
        )
    _prepend(users[-1], slots, key)
    return slots


def _prepend(message: Json, slots: list[Slot], key: str) -> None:
    if slots:
        content = message.get("content") or []
        text = {"type": "input_text" if key == "input" else "text", "text": content}
        message["content"] = [*slots, *(content if isinstance(content, list) else [text])]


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


def audio_part(piece: Piece, shape: str) -> Json:
    """The content part that carries `piece` in one of the providers' four shapes."""
    data: Blob | str | None = piece.url or None
    if piece.content:
        prefix = {
            "audio_url": f"data:{piece.media_type};base64,",
            "input_audio_data_uri": "data:;base64,",
        }.get(shape, "")
        data = Blob(piece.content.base64(), prefix)
    if shape == "audio_url":
        return {"type": "audio_url", "audio_url": data and {"url": data}, **piece.extras}
    wrapped = data if shape == "input_audio_string" else {"data": data, "format": piece.format}
    return {"type": "input_audio", "input_audio": data and wrapped, **piece.extras}


def format_of_url(url: str) -> str:
    return match[1].lower() if (match := _AUDIO_NAME.search(url)) else "wav"
