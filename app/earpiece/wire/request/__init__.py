"""A client's request, read once: its body, its audio and what identifies its task."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import xxhash

from earpiece.errors import BadRequest
from earpiece.wire.body import Blob, Json, as_dict, parse_body
from earpiece.wire.request.forms import parse_form
from earpiece.wire.request.shapes import Slot, Sniff, find_audio, naming
from earpiece.wire.request.sources import AudioSource, locate

UPLOAD_ROUTES = ("transcriptions", "translations")
UPLOAD_KEYS = ("file", "url", "file_url", "input_audio", "audio_url", "audio")

_TASK_KEYS = ("messages", "instructions", "input", "prompt", "language")
_TYPES: dict[str, tuple[type, str]] = {
    "model": (str, "text"),
    "stream": (bool, "true or false"),
    "stream_options": (dict, "an object"),
    "messages": (list, "a list of messages"),
    "n": (int, "a whole number"),
}


@dataclass(slots=True)
class Request:
    route: str
    body: Json
    upload: AudioSource | None = None
    slots: list[Slot] = field(default_factory=list)

    @property
    def messages_key(self) -> str:
        return "messages" if "messages" in self.body and self.route != "responses" else "input"

    @property
    def stream(self) -> bool:
        return _is_true(self.body.get("stream"))

    @property
    def wants_usage(self) -> bool:
        if self.route in UPLOAD_ROUTES:
            return _is_true(self.body.get("stream_include_usage"))
        return bool(as_dict(self.body.get("stream_options")).get("include_usage"))

    @property
    def seed(self) -> int | None:
        seed = self.body.get("seed", self.body.get("random_seed"))
        if isinstance(seed, str) and seed.isascii() and seed.isdigit() and len(seed) < 19:
            return int(seed)
        return seed if type(seed) is int and abs(seed) < 2**63 else None

    def take_options(self) -> Any:
        """Removes the `earpiece` field, also from a literal `extra_body`, and returns it."""
        nested = as_dict(self.body.get("extra_body")).pop("earpiece", None)
        return self.body.pop("earpiece", nested)

    def check_types(self) -> None:
        """Checks only what the gateway relies on. The rest is the upstream's to judge."""
        if self.route == "chat" and not self.body.get("messages"):
            raise _wrong_type("messages", "a list of at least one message")
        for name in ("model",) if self.route in UPLOAD_ROUTES else _TYPES:
            kind, wanted = _TYPES[name]
            if (value := self.body.get(name)) is not None and type(value) is not kind:
                raise _wrong_type(name, wanted)
        for index, message in enumerate(self.body["messages"] if self.route == "chat" else ()):
            if not isinstance(message, dict):
                raise _wrong_type(f"messages[{index}]", "an object")
            if not isinstance(message.get("content"), str | list | None):
                raise _wrong_type(f"messages[{index}].content", "text or a list of parts")

    def find_audio(self, sniff: Sniff) -> None:
        if self.route in UPLOAD_ROUTES:
            self.slots = [self._take_upload()]
            return
        if "metadata" in as_dict(self.body.get("extra_body")):  # NeMo Gym's audio may be in it
            self.body.setdefault("metadata", self.body["extra_body"].pop("metadata"))
        self.slots = find_audio(self.body, self.messages_key, sniff)

    def _take_upload(self) -> Slot:
        given = [key for key in UPLOAD_KEYS if self.body.get(key)]
        if len(given) + bool(self.upload) > 1:
            raise BadRequest("The request names its audio twice. Send it once.", param=given[-1])
        place = given[0] if given else "file"
        with naming(place):
            source = self.upload or locate(self.body)
            if source is None:
                raise BadRequest("There is no audio. Upload it as the form field 'file'.")
        for key in (place, "format", "sample_rate") if source.pcm16_rate else (place,):
            self.body.pop(key, None)
        return Slot(place, source)

    def digest(self) -> str:
        """The same for the same prompt and audio, whatever shape the audio came in."""
        asked = [self.route, *map(self.body.get, _TASK_KEYS), *self.slots]
        return xxhash.xxh3_128_hexdigest(_encode_for_digest(asked))


def read_request(route: str, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
    if route in UPLOAD_ROUTES and content_type.lower().startswith("multipart/"):
        return Request(route, *parse_form(raw, content_type))
    return Request(route, parse_body(raw, max_depth))


def _is_true(value: Any) -> bool:
    """A form spells its values as text."""
    return str(value).lower() in ("true", "1")


def _wrong_type(place: str, wanted: str) -> BadRequest:
    return BadRequest(f"'{place}' must be {wanted}.", param=place, code="invalid_type")


def _stand_in(value: Slot | Blob) -> str:
    if isinstance(value, Blob):
        return xxhash.xxh3_128_hexdigest(value.text)
    return value.digest or value.source.address or xxhash.xxh3_128_hexdigest(value.source.data)


_encode_for_digest = msgspec.json.Encoder(enc_hook=_stand_in, order="sorted").encode
