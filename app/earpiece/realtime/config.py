"""A session's settings: what `session.update` may say, and what follows from it. No I/O."""

import os
import re
from copy import copy
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from earpiece.errors import BadRequest
from earpiece.wire.body import Json, as_dict
from earpiece.wire.request.options import Options, apply_options, check_label

MAX_SESSION_BYTES = 1 << 18  # of a session's settings, as JSON

# OpenAI finds no turns for these models, so their clients commit without turning detection off.
_WITHOUT_VAD = ("gpt-live-transcribe", "gpt-realtime-whisper")
_SILENCE_MS = {"low": 1200, "medium": 700, "auto": 700, "high": 400}  # by `eagerness`
_READ_ONLY = ("id", "object", "expires_at")  # a client may send back the session that it got

_Milliseconds = Annotated[int, Meta(ge=0, le=10_000)]


class _Part(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """As at OpenAI, an unknown field is refused."""


class _Format(_Part, frozen=True):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None


class _Transcription(_Part, frozen=True):
    model: str | None = None
    language: str | None = None
    languages: list[str] | None = None
    prompt: str | None = None
    keywords: list[str] | None = None
    delay: str | None = None


class TurnDetection(_Part, frozen=True):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5
    prefix_padding_ms: _Milliseconds = 300
    silence_duration_ms: _Milliseconds = 500
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"
    idle_timeout_ms: int | None = None
    # These two are about a model's answers, which a transcription session does not have.
    create_response: bool = False
    interrupt_response: bool = False


class _Input(_Part, frozen=True):
    format: _Format = _Format()
    transcription: _Transcription = _Transcription()
    noise_reduction: dict[str, Any] | None = None
    turn_detection: TurnDetection | None = TurnDetection()


class _Audio(_Part, frozen=True):
    input: _Input = _Input()


class _Session(_Part, frozen=True):
    type: Literal["transcription"] = "transcription"
    audio: _Audio = _Audio()
    include: list[Literal["item.input_audio_transcription.logprobs"]] = []


@dataclass(frozen=True)
class Config:
    """A session's settings at one moment. An update makes a new one."""

    options: Options
    given: Json = field(default_factory=dict)  # all of the client's updates, merged
    unused: tuple[str, ...] = ()  # names the settings that a native model cannot use
    dialect: str | None = None  # of a native model's socket
    _session: _Session = field(default_factory=_Session)

    def updated(self, update: Any, max_label_length: int) -> "Config":
        """Fields that `update` leaves out stay as they are. Its `earpiece` holds options."""
        if not isinstance(update, dict):
            raise BadRequest("'session' must be an object.", param="session")
        if update.get("type") == "realtime":
            raise BadRequest(
                "This gateway only transcribes. Set session.type to 'transcription'.",
                param="session.type",
                code="unsupported_session_type",
            )
        update = {name: value for name, value in update.items() if name not in _READ_ONLY}
        options = copy(self.options)
        apply_options(options, update.pop("earpiece", None) or {}, max_label_length)
        given = _merged(self.given, update)
        config = Config(options, given, _session=_parse(given))
        config._check(max_label_length)
        return config

    @property
    def model(self) -> str | None:
        return self._input.transcription.model or None

    @property
    def is_relayed(self) -> bool:
        """Whether the upstream acts on `given` itself."""
        return self.dialect == "openai"

    @property
    def format(self) -> str:
        return self._input.format.type

    @property
    def rate(self) -> int:
        return 24000 if self.format == "audio/pcm" else 8000

    @property
    def detection(self) -> TurnDetection | None:
        """None if the client commits each turn itself."""
        asked = self._input.turn_detection
        if asked and asked.type == "semantic_vad":
            return TurnDetection(silence_duration_ms=_SILENCE_MS[asked.eagerness])
        return asked

    @property
    def dropped(self) -> list[str]:
        """Names the settings that the gateway does not act on."""
        asked, detection = self._input, self._input.turn_detection
        values = {
            "noise_reduction": asked.noise_reduction,
            "delay": asked.transcription.delay,
            "idle_timeout_ms": detection and detection.idle_timeout_ms,
        }
        ours = [name for name, value in values.items() if value and not self.is_relayed]
        return [*ours, *self.unused]

    @property
    def changes(self) -> list[str]:
        changes = [f"dropped:{name}" for name in self.dropped]
        asked = self._input.turn_detection
        if asked and asked.type == "semantic_vad" and not self.is_relayed:
            changes.append("changed:semantic_vad>server_vad")
        return changes

    def upload_fields(self) -> Json:
        """Returns the fields with which a turn would be uploaded for its transcript."""
        return self._hints() | ({"include": ["logprobs"]} if self._session.include else {})

    def describe(self, session_id: str) -> Json:
        """Returns the session as it is served, which may not be as it was asked for."""
        detection = self.detection
        shown = ("type", "threshold", "prefix_padding_ms", "silence_duration_ms")
        rate = {"rate": self.rate} if self.format == "audio/pcm" else {}
        served = {
            "format": {"type": self.format, **rate},
            "transcription": self._hints(),
            "noise_reduction": None,
            "turn_detection": detection and {name: getattr(detection, name) for name in shown},
        }
        return {
            "id": session_id,
            "object": "realtime.transcription_session",
            "type": "transcription",
            "audio": {"input": served},
            "include": self._session.include or None,
        }

    @property
    def _input(self) -> _Input:
        return self._session.audio.input

    def _hints(self) -> Json:
        fields = msgspec.structs.asdict(self._input.transcription)
        return {name: value for name, value in fields.items() if value and name != "delay"}

    def _check(self, max_label_length: int) -> None:
        check_label(self.model or "", "session.audio.input.transcription.model", max_label_length)
        if self._input.format.rate not in (None, self.rate):
            raise BadRequest(
                f"{self.format} has {self.rate} samples a second. Resample the audio to that rate.",
                param="session.audio.input.format.rate",
                code="invalid_value",
            )
        if self.options.channels not in (None, "mix"):
            raise BadRequest(
                "A session has one channel. Leave out `channels`, and open a session for each.",
                param="earpiece.channels",
            )


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def _merged(session: Json, update: Json) -> Json:
    new = as_dict(as_dict(update.get("audio")).get("input"))
    old = dict(as_dict(as_dict(session.get("audio")).get("input")))
    hints = as_dict(new.get("transcription"))
    # Some fields stand in for others, so the earlier ones go.
    if "format" in new:
        old.pop("format", None)
    if "language" in hints or "languages" in hints:
        earlier = as_dict(old.get("transcription")).items()
        old["transcription"] = {k: v for k, v in earlier if k not in ("language", "languages")}
    if str(hints.get("model")).startswith(_WITHOUT_VAD) and "turn_detection" not in new:
        old["turn_detection"] = None
    return _overlay(session | {"audio": {"input": old}}, update)


def _overlay(old: Json, new: Json, levels: int = 3) -> Json:
    """A null brings a field's default back, except that it turns `turn_detection` off."""
    merged = old | new
    for name, value in new.items():
        if isinstance(value, dict) and levels:
            merged[name] = _overlay(as_dict(old.get(name)), value, levels - 1)
        elif value is None and name != "turn_detection":
            del merged[name]
    return merged


def _parse(given: Json) -> _Session:
    try:
        return msgspec.convert(given, _Session)
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$")
    place = f"session{path.rstrip('`')}"
    if unknown := re.search("unknown field `(.*)`", fault, re.DOTALL):
        place = f"{place}.{unknown[1][:64]}"
        raise BadRequest(
            f"Unknown parameter '{place}'. A transcription session has its settings under "
            "session.audio.input: format, transcription, noise_reduction and turn_detection.",
            param=place,
            code="unknown_parameter",
        )
    raise BadRequest(f"'{place}': {fault[:200]}.", param=place, code="invalid_value")
