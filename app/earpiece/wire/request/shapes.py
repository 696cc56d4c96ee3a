"""Finds the audio in a request, in whatever shape it came."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from earpiece.errors import BadAudio, BadRequest, GatewayError
from earpiece.wire.body import Blob, Json, as_dict, dicts
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.sources import AudioSource, locate, media_type, text_bytes

Sniff = Callable[[bytes], str | None]

CACHE_BREAKPOINT = "prompt_cache_breakpoint"

_KEPT_KEYS = ("uuid", "cache_control", CACHE_BREAKPOINT)
_AUDIO_PARTS = ("input_audio", "audio_url", "audio")
AUDIO_NAME = re.compile(r"\.(wav|mp3|flac|og[ga]|opus|m4a|aac|aiff?|caf|wma|amr)(\?|#|$)", re.I)
_GYM_KEYS = ("audio_data", "audio_path", "audio_paths", "audio_url")
_AUDIO_KEYS = ("audio", "audios", "input_audio", "audio_url", "audio_data", "audio_path")


class Slot:
    """Stands in a message's content where a clip was."""

    __slots__ = ("digest", "extras", "place", "role", "source")

    def __init__(
        self, place: str, source: AudioSource, role: Any = None, extras: Json | None = None
    ):
        self.place = place  # as an error's `param` names it
        self.source = source
        self.role = role if isinstance(role, str) else "user"
        self.extras = extras or {}  # other keys of its part, such as `uuid`
        self.digest: str | None = None  # of the audio, once it has been read


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Adds `place` to the message and the `param` of an error raised inside the block."""
    try:
        yield
    except GatewayError as error:
        if error.param is None:
            error.param, error.message = place, f"{place}: {error.message}"
        raise


def find_audio(body: Json, key: str, sniff: Sniff) -> list[Slot]:
    """Puts a `Slot` in place of each clip in the messages under `key`, and returns them."""
    for fields in (body, as_dict(body.get("extra_body"))):
        _refuse_stray_audio(fields)
    messages = body.get(key)
    slots: list[Slot] = []
    for index, message in enumerate(messages if isinstance(messages, list) else ()):
        if isinstance(message, dict):
            slots += _in_message(message, f"{key}[{index}]", key, sniff)
    if "metadata" in body:
        slots += _in_metadata(body, key)
    return slots


def _refuse_stray_audio(fields: Json) -> None:
    for name in fields.keys() & _AUDIO_KEYS:
        value = fields[name]
        asks_for_speech = name == "audio" and isinstance(value, dict) and not locate(value)
        if value and not asks_for_speech:
            message = f"No backend hears a top-level '{name}'. Put the audio in a message."
            raise BadAudio(message, param=name)


def _in_message(message: Json, place: str, key: str, sniff: Sniff) -> list[Slot]:
    role, slots = message.get("role"), []
    if message.get("type") in _AUDIO_PARTS:  # a Responses item that is itself a part
        part = dict(message)
        message.clear()
        message.update(role="user", content=[part])
    for name in ("content", "output"):  # a Responses tool result has its parts in `output`
        parts = message.get(name)
        for index, part in enumerate(parts if isinstance(parts, list) else ()):
            if not isinstance(part, dict | list):
                continue
            if slot := _in_part(part, f"{place}.{name}[{index}]", role, sniff):
                slots.append(slot)
                message[name][index] = slot
    if not message.keys().isdisjoint(_AUDIO_KEYS):
        beside = _beside_content(message, place)
        _prepend(message, beside, key)
        return beside + slots
    return slots


def _in_part(part: Json | list[Any], place: str, role: Any, sniff: Sniff) -> Slot | None:
    if isinstance(part, list):
        raise BadRequest(f"'{place}' must be one part, not a list of them.", param=place)
    with naming(place):
        holder = _holder(part, sniff)
    if not holder:
        return None
    extras = {name: part[name] for name in _KEPT_KEYS if part.get(name)}
    with naming(place):
        source = locate(_with_pcm_label(holder))
        if source is None and isinstance(part.get("file_id"), str) and part["file_id"]:
            extras |= {name: part[name] for name in ("file_id", "format") if name in part}
            return Slot(
                place, AudioSource("cached", address=f"file_id {part['file_id']}"), role, extras
            )
        if source is None and "uuid" not in extras:
            raise BadAudio("The part holds no audio. Give base64, a data URI, a URL or a path.")
    return Slot(place, source or AudioSource("cached", address=str(extras["uuid"])), role, extras)


def _with_pcm_label(holder: Json) -> Json:
    """Responses labels bare samples with an object, where other routes use the label `pcm16`."""
    label = as_dict(holder.get("format"))
    if label.get("type") != "audio/pcm":
        return holder
    if not label.get("sample_rate"):
        raise BadAudio("The format audio/pcm needs a sample_rate, such as 24000.")
    return holder | {"format": "pcm16", "sample_rate": label["sample_rate"]}


def _holder(part: Json, sniff: Sniff) -> Json:
    """Returns the object that holds a part's audio, for `locate`, or {} if it has none."""
    kind = part.get("type")
    if kind in _AUDIO_PARTS or (kind is None and any(map(part.get, _AUDIO_PARTS))):
        return part
    if part.get("input_audio") or part.get("audio_url"):  # a backend would go by the type
        raise BadAudio("It holds audio under another type. Give the audio a part of its own.")
    if kind in ("file", "input_file", "image_url", "input_image", "image", "media"):
        return _disguised_audio(part, sniff)
    video = as_dict(part.get("video_url"))
    return video if (media_type(video.get("url")) or "").startswith("audio/") else {}


def _disguised_audio(part: Json, sniff: Sniff) -> Json:
    """The audio in a file or image part, if its type, its name or its bytes show any."""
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
        or (isinstance(name, str) and AUDIO_NAME.search(name))
        or ((is_data or stated is not None) and _sounds_like_audio(value, label, sniff))
    )
    if not is_audio or (key == "file_id" and "://" not in str(value)):
        return {}
    return {"data" if is_data else "url": value, "format": label}


def _sounds_like_audio(value: str | Blob, label: str, sniff: Sniff) -> bool:
    start = bytes(text_bytes(value[:1024] if isinstance(value, str) else value)[:1024])
    with suppress(BadAudio):
        found = sniff(AudioBytes.from_base64(start.rpartition(b",")[2][:512]).head)
        # These containers also hold pictures and video, so only a label can mark them as audio.
        return found is not None and found not in ("m4a", "webm", "wma") and "video/" not in label
    return False


def _beside_content(message: Json, place: str) -> list[Slot]:
    """Takes `audio` and the like off a message. An earlier spoken answer's `audio.id` stays."""
    role, audio = message.get("role"), as_dict(message.get("audio"))
    is_earlier_answer = "id" in audio and (role == "assistant" or len(audio) == 1)
    slots = []
    for name in _AUDIO_KEYS:
        if message.get(name) is not None and not (name == "audio" and is_earlier_answer):
            slots += _listed(message.pop(name), name, f"{place}.{name}", role)
    return slots


def _listed(value: Any, key: str, place: str, role: Any) -> list[Slot]:
    """The slots for one clip, or for a list of them."""
    if isinstance(value, list):
        return [
            s for i, item in enumerate(value) for s in _listed(item, key, f"{place}[{i}]", role)
        ]
    with naming(place):
        if source := locate({key.removesuffix("s"): value}):
            return [Slot(place, source, role)]
        raise BadAudio("This holds no audio. Give a path, a URL or base64, as in {'path': …}.")


def _in_metadata(body: Json, key: str) -> list[Slot]:
    """Moves NeMo Gym's audio from `metadata` to the last user message."""
    metadata, slots = as_dict(body["metadata"]), []
    for name in _GYM_KEYS:
        if metadata.get(name):
            slots += _listed(metadata.pop(name), name, f"metadata.{name}", "user")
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
