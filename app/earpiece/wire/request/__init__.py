"""A client's request, read once: its body, its audio and what identifies its task."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import xxhash

from earpiece.wire.body import Blob, Json, as_dict, loads
from earpiece.wire.request.shapes import AudioSource, Slot

_TASK_KEYS = ("messages", "instructions", "input", "prompt", "language")


@dataclass(slots=True)
class Request:
    """A parsed request body. Once its audio has been found, `slots` mark where each clip was."""

    body: Json
    upload: AudioSource | None = None
    messages_key: str = "messages"
    slots: list[Slot] = field(default_factory=list)

    @property
    def stream(self) -> bool:
        return "stream" in self.body and is_true(self.body["stream"])

    @property
    def seed(self) -> int | None:
        seed = self.body.get("seed", self.body.get("random_seed"))
        if isinstance(seed, str) and seed.isascii() and seed.isdigit() and len(seed) < 19:
            return int(seed)
        return seed if type(seed) is int and abs(seed) < 2**63 else None

    @property
    def audio_digest(self) -> str | None:
        """Names the clips as the client sent them, in whatever shape. None if one was not read."""
        if not self.slots:
            return None
        digests = [slot.digest for slot in self.slots if slot.digest]
        if len(digests) < len(self.slots):
            return None
        return xxhash.xxh3_64_hexdigest("".join(digests).encode())

    def take_options(self) -> Any:
        """Removes the `earpiece` field, also from a literal `extra_body`, and returns it."""
        if "earpiece" not in self.body and "extra_body" not in self.body:
            return None
        nested = as_dict(self.body.get("extra_body")).pop("earpiece", None)
        given = self.body.pop("earpiece", nested)
        in_text = loads(given.encode()) if isinstance(given, str) else None  # as a form has it
        return given if in_text is None else in_text

    def digest(self, route_name: str) -> str:
        """Returns the same text for the same prompt and audio, whatever shape the audio came in."""
        asked = [route_name, *map(self.body.get, _TASK_KEYS), *self.slots]
        return xxhash.xxh3_128_hexdigest(_encode_for_digest(asked))


def is_true(value: Any) -> bool:
    """Reads a boolean, which a form spells as text."""
    return value if type(value) is bool else str(value).lower() in ("true", "1")


def _stand_in(value: Slot | Blob) -> str:
    if isinstance(value, Blob):
        return xxhash.xxh3_128_hexdigest(value.text)
    return value.digest or value.source.address or xxhash.xxh3_128_hexdigest(value.source.data)


_encode_for_digest = msgspec.json.Encoder(enc_hook=_stand_in, order="sorted").encode
