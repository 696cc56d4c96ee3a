"""Finds the audio in a request, in whatever shape it came, and writes it in a backend's shape."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_128_hexdigest

from earpiece.errors import BadAudio, BadRequest, GatewayError
from earpiece.wire.body import Blob, Buffer, Json, as_dict, dicts, dumps
from earpiece.wire.request.content import AudioBytes

LABEL_KEYS = ("format", "mime_type", "media_type")

RawEncoding = Literal["pcm16", "l16", "g711_ulaw", "g711_alaw"]

# Each label's encoding, and its usual rate. None: services disagree, so the client must say.
_LABELS: dict[str, tuple[RawEncoding, int | None]] = {
    "pcm16": ("pcm16", 24000),
    **dict.fromkeys(("pcm", "pcm_s16le", "s16le", "linear16"), ("pcm16", None)),
    "l16": ("l16", None),
    **dict.fromkeys(("g711_ulaw", "ulaw", "mulaw", "pcmu", "basic"), ("g711_ulaw", 8000)),
    **dict.fromkeys(("g711_alaw", "alaw", "pcma"), ("g711_alaw", 8000)),
}
_RATE = re.compile(r';\s*(?:sample_?)?rate\s*=\s*"?([^;"\s]*)')
_CHANNELS = re.compile(r';\s*channels\s*=\s*"?([^;"\s]*)')
_DATA_URI = re.compile(rb"\s*data:([^,]{0,300}),", re.IGNORECASE)
_SCHEME = re.compile(rb"\s*([a-z][a-z0-9+.-]{1,15})://", re.IGNORECASE)
_DATA_KEYS = ("data", "base64", "file_data", "audio_data", "input_audio")
_PLACE_KEYS = ("audio_url", "audio", "url", "file_url", "path", "audio_path", "source", "file")
_MEDIA_TYPES = {"mp3": "audio/mpeg", "m4a": "audio/mp4", "wma": "audio/x-ms-wma"}

Sniff = Callable[[bytes], str | None]

CACHE_BREAKPOINT = "prompt_cache_breakpoint"

_KEPT_KEYS = ("uuid", "cache_control", CACHE_BREAKPOINT)
_AUDIO_PARTS = ("input_audio", "audio_url", "audio", "audio_embeds")
AUDIO_NAME = re.compile(r"\.(wav|mp3|flac|og[ga]|opus|m4a|aac|aiff?|caf|wma|amr)(\?|#|$)", re.I)
_GYM_KEYS = ("audio_data", "audio_path", "audio_paths", "audio_url")
_AUDIO_KEYS = ("audio", "audios", "input_audio", "audio_url", "audio_data", "audio_path")


class RawFormat(NamedTuple):
    """How to read samples that have no header."""

    encoding: RawEncoding
    rate: int | None
    channels: int = 1


@dataclass(slots=True)
class AudioSource:
    """Where a clip is. Only a backend can get one that is a `uuid`, `file_id` or `audio_embeds`."""

    kind: Literal["base64", "bytes", "url", "path", "uuid", "file_id", "audio_embeds"]
    data: Buffer = b""  # base64, or raw bytes
    address: str = ""  # a URL, a path, or what names the clip at the backend
    raw: RawFormat | None = None  # set if it is labelled as samples with no header
    part: Json | None = None  # set if the client's part can only be sent on as it is


class Slot:
    """Stands in a message's content where a clip was.

    It is no dataclass, so that a JSON encoder hands it to its hook.
    """

    __slots__ = ("digest", "extras", "place", "role", "source")

    def __init__(
        self, place: str, source: AudioSource, role: Any = None, extras: Json | None = None
    ):
        self.place = place  # as an error's `param` names it
        self.source = source
        self.role = role if isinstance(role, str) else "user"
        self.extras = extras or {}  # other keys of its part, such as `uuid`
        self.digest: str | None = None  # of the audio, once it has been read


@dataclass(slots=True)
class AudioPart:
    """Audio that is ready for a backend: a clip, a chunk of one, or a URL left to the backend."""

    content: AudioBytes | None
    format: str
    url: str = ""
    extras: Json = field(default_factory=dict)
    as_sent: Json | None = None  # the client's own part, if it has no other shape

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES.get(self.format, f"audio/{self.format}")


class naming:
    """Adds `place` to the message and the `param` of an error raised inside the block."""

    __slots__ = ("_place",)

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, GatewayError) and error.param is None:
            error.param, error.message = self._place, f"{self._place}: {error.message}"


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
        if not (holder := _holder(part, sniff)):
            return None
        source = locate(_with_pcm_label(holder)) or _reference(part, holder)
    return Slot(place, source, role, {name: part[name] for name in _KEPT_KEYS if part.get(name)})


def _reference(part: Json, holder: Json) -> AudioSource:
    """Reads an audio part that has no audio file, but something that a backend can use for one."""
    bare = {name: value for name, value in part.items() if name not in _KEPT_KEYS}
    if embeds := holder.get("audio_embeds"):
        digest = xxh3_128_hexdigest(dumps(embeds, lambda blob: xxh3_128_hexdigest(blob.text)))
        return AudioSource("audio_embeds", address=f"audio_embeds {digest}", part=bare)
    if (file_id := holder.get("file_id")) and isinstance(file_id, str):
        return AudioSource("file_id", address=f"file_id {file_id}", part=bare)
    if uuid := part.get("uuid"):
        is_embeds = part.get("type") == "audio_embeds"
        return AudioSource("uuid", address=str(uuid), part=bare if is_embeds else None)
    raise BadAudio("The part holds no audio. Give base64, a data URI, a URL or a path.")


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
    value, stated = flat[key], media_type(flat[key])
    is_url = isinstance(value, str) and _SCHEME.match(value[:400].encode(errors="replace"))
    is_inline = stated is not None or (key in keys[:3] and not is_url)
    label = str(stated or next(filter(None, map(flat.get, LABEL_KEYS)), ""))
    name = flat.get("filename") or (None if is_inline else value)
    is_audio = (
        label.lower().startswith("audio/")
        or AUDIO_NAME.match(f".{label}")
        or (isinstance(name, str) and AUDIO_NAME.search(name))
        or (is_inline and _sounds_like_audio(value, label, sniff))
    )
    if not is_audio:
        return {}
    if key == "file_id" and not (is_url or is_inline):
        return {"file_id": value}
    return {"data" if is_inline else "url": value, "format": label}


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


def raw_format(holder: Json, stated_type: str | None = None) -> RawFormat | None:
    """Reads a label such as `g711_ulaw` or `audio/L16;rate=16000`, in a media type or `holder`."""
    labels = (stated_type, *map(holder.get, LABEL_KEYS))
    for label in (label.lower() for label in labels if isinstance(label, str)):
        name = label.split(";")[0].split("/")[-1].strip().removeprefix("x-").replace("-", "_")
        if name not in _LABELS:
            continue
        (encoding, usual_rate), in_label = _LABELS[name], _RATE.search(label)
        rate = holder.get("sample_rate") or (in_label[1] if in_label else usual_rate)
        if rate is not None and not re.fullmatch(r"[1-9][0-9]{3,5}(\.0)?", str(rate)):
            raise BadAudio("sample_rate must be a whole number of hertz, such as 16000.")
        channels = found[1] if (found := _CHANNELS.search(label)) else "1"
        if not re.fullmatch(r"[1-8]", channels):
            raise BadAudio("channels must be a whole number from 1 to 8.")
        return RawFormat(encoding, None if rate is None else int(float(rate)), int(channels))
    return None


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
    if piece.as_sent:
        return piece.as_sent | piece.extras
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
