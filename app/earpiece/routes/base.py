"""A route and its two parts: a `Body` for its requests, and a `Reply` for its answers.

As they stand here, the parts take JSON and relay the reply. A route subclasses what differs.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from earpiece.errors import BadRequest, GatewayError
from earpiece.records import Intent
from earpiece.settings import Guard, LongAudio
from earpiece.wire.body import JSON, Buffer, Json, as_dict, dicts, loads, parse_body, write_body
from earpiece.wire.reply.assembly import Assembly
from earpiece.wire.reply.chat import as_events
from earpiece.wire.reply.joining import Joiner
from earpiece.wire.reply.sse import write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import AudioPart, Slot, Sniff, audio_part, fill, find_audio

Parts = Mapping[Slot, list[AudioPart]]  # the audio that fills each slot

_FIELD_TYPES: dict[str, tuple[type, str]] = {
    "model": (str, "text"),
    "stream": (bool, "true or false"),
    "stream_options": (dict, "an object"),
    "messages": (list, "a list of messages"),
    "n": (int, "a whole number"),
}


@dataclass(frozen=True, eq=False)
class Route:
    """One endpoint that the gateway proxies."""

    name: str  # in records, metrics and the providers' entries
    path: str  # after the API's base URL
    body: "Body"
    reply: "Reply"
    _: KW_ONLY
    summary: str = ""
    under_v1: bool = True
    is_recorded: bool = True  # False where no model answers: it is logged, but is in no run
    intent: Intent | None = None  # what its requests want, where no prompt can say so
    operation: str | None = None  # OpenTelemetry's name for it, if that is not `name`
    dry_run_of: "Route | None" = None  # it shows what that route would send, and sends nothing
    asks_every_upstream: bool = False

    @property
    def method(self) -> str:
        return self.body.method

    @property
    def public_path(self) -> str:
        return f"/v1{self.path}" if self.under_v1 else self.path


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one backend speaks a route: the part of a provider's rules that a route reads."""

    fields: frozenset[str]
    takes_all: bool = False  # any field goes, unless it is denied
    denied: frozenset[str] = frozenset()
    upload: Literal["multipart", "json"] = "multipart"
    list_brackets: bool = True
    response_formats: frozenset[str] = frozenset({"json"})
    streamed_formats: frozenset[str] = frozenset({"json", "text", "diarized_json"})
    stream_only: bool = False
    running_usage: bool = False
    max_reply_tokens: int | None = None

    def allows(self, field: str) -> bool:
        """Does the backend take this field under this name?"""
        return field not in self.denied if self.takes_all else field in self.fields


class Body:
    """Parses, writes and describes a route's requests. This one is JSON, with audio in messages."""

    method = "POST"
    content_types: tuple[str, ...] = (JSON,)
    typed_fields = tuple(_FIELD_TYPES)
    # The gateway acts on these before it adapts a request, so nothing may set them later.
    settled = frozenset(
        {"earpiece", "extra_body", "file", "input", "messages", "metadata", "model", "stream"}
    )
    no_audio_advice = "Send it to /v1/chat/completions."

    def __init__(self, *required: str, **properties: Json) -> None:
        self.schema = object_of(*required, **properties)

    def describe(self, **common: Json) -> Json:
        """Returns OpenAPI's `content`, with the fields that every route has."""
        schema = self.schema | {"properties": common | self.schema["properties"]}
        return {name: {"schema": schema} for name in self.content_types}

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        fields = parse_body(raw, max_depth)
        return Request(fields, messages_key="messages" if "messages" in fields else "input")

    def json_in(self, raw: bytes | bytearray, content_type: str) -> bytes | bytearray:
        """Returns what `parse` will read as JSON."""
        return raw

    def json_fields(self, fields: Json) -> Iterable[str]:
        """Names the fields that may hold JSON as text, which is parsed later."""
        return "earpiece", "extra_body"

    def check(self, fields: Json) -> None:
        """Checks only what the gateway relies on. The rest is the upstream's to judge."""
        for name in self.typed_fields:
            kind, wanted = _FIELD_TYPES[name]
            if (value := fields.get(name)) is not None and type(value) is not kind:
                raise wrong_type(name, wanted)

    def field_of(self, key: str) -> str:
        """Returns the field that a key of the parsed body belongs to."""
        return key

    def names(self, fields: Mapping[str, Any]) -> Collection[str]:
        """Returns `field_of` each key."""
        return fields

    def value(self, given: Any) -> Any:
        """Returns a field's value as JSON would have it."""
        return given

    def find_audio(self, request: Request, sniff: Sniff) -> list[Slot]:
        """Takes each clip out of the request's body, and returns the slots left in their place."""
        fields = request.body
        if "metadata" in as_dict(fields.get("extra_body")):  # NeMo Gym's audio may be in it
            fields.setdefault("metadata", fields["extra_body"].pop("metadata"))
        return find_audio(fields, request.messages_key, sniff)

    def slots_in_messages(self, request: Request) -> list[Slot]:
        """Returns the slots that a text could fill, in place of a clip."""
        return request.slots

    def long_audio(self, wanted: LongAudio) -> LongAudio:
        """Returns the nearest way to send a long clip that this body allows."""
        return wanted

    def audio_overrides(self, audio_format: str | None) -> Json:
        """Returns the audio rules that hold whatever the provider's are."""
        return {"takes_urls": True} if audio_format == "audio_url" else {}

    def as_base64(self, dialect: Dialect) -> bool:
        return True

    def voice_samples(self, fields: Json, dialect: Dialect) -> Json:
        """Returns the fields that count against the backend's limit on a clip's bytes."""
        return {}

    def with_audio(
        self, fields: Json, key: str, parts: Parts, shapes: tuple[str, str], dialect: Dialect
    ) -> tuple[Json, AudioPart | None]:
        """Returns the fields with their audio, and the file that goes beside them, if any.

        `key` holds the messages. `shapes` are those of a part with its bytes, and with a URL.
        """
        inline, linked = shapes
        shaped = {
            slot: [audio_part(part, inline if part.content else linked) for part in some]
            for slot, some in parts.items()
        }
        return {**fields, key: fill(fields[key], shaped)}, None

    def write(
        self, fields: Json, upload: AudioPart | None, dialect: Dialect
    ) -> tuple[list[Buffer], str]:
        """Returns the pieces to send, and their content type."""
        return write_body(fields), JSON


class NoBody(Body):
    """The body of a GET."""

    method, content_types = "GET", ()

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        return Request({})

    def write(
        self, fields: Json, upload: AudioPart | None, dialect: Dialect
    ) -> tuple[list[Buffer], str]:
        return [], JSON


class Rewriter:
    """Turns an answer into the one that the client gets. This one changes nothing."""

    def __init__(self) -> None:
        self.changes: dict[str, None] = {}  # an ordered set, for `x-earpiece-changes`

    def rewrite(self, event: Json) -> Iterable[bytes] | None:
        """Returns what to send in an event's place, or None to send it as it is."""
        return None

    def end(self, done: bytes) -> Iterable[bytes]:
        """Returns the stream's last events, at least one. `done` is its `[DONE]`, if it had one."""
        return [done]

    def whole(self, data: bytes) -> bytes:
        """Rewrites an answer that is not streamed."""
        return data


class Reply:
    """Reads, streams and joins a route's answers. This one is JSON, and is relayed as it comes.

    `asked` is the client's body, and `sent` the body that the backend gets.
    """

    # The step of `proxy/answers` that gets the answer.
    source: ClassVar[Literal["model", "speech", "plan"]] = "model"
    generates = True  # a model writes it, so its choices and their tokens are recorded
    guard: Guard = "flag"  # what is done about a loop, unless an option or a setting says
    edited_by: tuple[str, ...] = ()  # the settings that may edit it
    number_key = b""  # in each event of a stream whose events are numbered
    absent_advice = "Use /v1/chat/completions, or a model of another provider."

    def parse(self, raw: bytes, content_type: str, sent: Json) -> Any:
        """Reads a complete reply, as far as the gateway needs it."""
        return loads(raw)

    def lacks(self, reply: Json) -> str | None:
        """Names a missing key without which the reply is no answer."""
        return None

    def mark_if_cut(self, reply: Json, dialect: Dialect) -> bool:
        """Adds `finish_reason: length` where the backend does not, and says whether it did."""
        return False

    def is_empty(self, stats: ReplyStats) -> bool:
        return all(choice.is_empty() for choice in stats.choices())

    # What the backend is asked for.

    def transcript_format(self, fields: Json) -> str | None:
        """Returns the format of the transcript that these fields ask for, if they ask for one."""
        return None

    def gives_times(self, dialect: Dialect) -> bool:
        """Can the backend tell when each thing was said?"""
        return False

    def longest_chunk(self, asked: Json, *, has_times: bool) -> float:
        """Returns the seconds that a chunk may last, for the sake of the joined reply."""
        return math.inf

    def fields_for(self, fields: Json, dialect: Dialect, *, is_cut: bool) -> tuple[Json, list[str]]:
        """Asks for a reply from which the client's can be built. Also returns the changes."""
        return fields, []

    def fields_for_times(self, fields: Json, dialect: Dialect) -> tuple[Json, list[str]]:
        """Like `fields_for`, but asks for times wherever the backend has them."""
        return fields, []

    def is_rebuilt(self, request: Request, sent: Json, guard: Guard) -> bool:
        """Must the gateway build the reply, even from a single call?"""
        return guard == "repair"

    def set_stream(self, sent: Json, dialect: Dialect, *, is_joined: bool) -> None:
        """Chunks are not streamed, so that one which breaks off can be retried on its own."""
        if dialect.stream_only:
            sent["stream"] = True
        elif is_joined:
            sent.pop("stream", None)
            sent.pop("stream_options", None)

    def ask_for_usage(self, sent: Json, dialect: Dialect) -> bool:
        """Asks for token counts in the stream, if there is one, and says whether it did."""
        return False

    # Streams.

    def is_streamed(self, request: Request) -> bool:
        return request.stream

    def wants_usage(self, asked: Json) -> bool:
        """Does the client ask for token counts in its stream?"""
        return bool(as_dict(asked.get("stream_options")).get("include_usage"))

    def expected_choices(self, sent: Json) -> int | None:
        """Returns how many finish reasons complete a stream, or None if that is not known."""
        return None

    def assembly(self) -> Assembly | None:
        """Returns what makes a complete reply of a stream, if anything can."""
        return None

    def as_stream(self, reply: Json, asked: Json) -> list[Json] | None:
        """Returns a complete reply as stream events, if it has such a form."""
        return as_events(reply, with_usage=self.wants_usage(asked)) if "choices" in reply else None

    def relayed_stream(
        self, asked: Json, dialect: Dialect, user_agent: str, max_bytes: int
    ) -> Rewriter | None:
        """Returns what rewrites the backend's own stream, if the client needs another."""
        return _FinalUsage(is_asked=self.wants_usage(asked)) if dialect.running_usage else None

    def error_event(self, error: GatewayError, last_numbered: bytes) -> bytes:
        """Returns the event that ends a stream which broke, after the last with `number_key`."""
        return write_event(error.body())

    # Joining the replies to a long clip's chunks.

    def unjoinable(self, fields: Json) -> str | None:
        """Names what the request asks for that cannot be joined."""
        return "this route"

    def joiner(self, asked: Json, request_id: str, model: str | None) -> Joiner:
        """Is called only if nothing is `unjoinable`."""
        raise NotImplementedError

    def as_choices(self, reply: Json) -> list[Json]:
        """Returns what a chunk's reply says, in the form of chat's choices."""
        return dicts(reply.get("choices"))

    def from_built(self, asked: Json, max_bytes: int) -> Rewriter | None:
        """Returns what finishes an answer that was joined or translated, if it needs that."""
        return None


class _FinalUsage(Rewriter):
    """Keeps only the last of a stream's running totals, since some clients add up every `usage`."""

    def __init__(self, *, is_asked: bool) -> None:
        super().__init__()
        self._is_asked = is_asked
        self._last: Json | None = None

    def rewrite(self, event: Json) -> list[bytes] | None:
        choices = dicts(event.get("choices"))
        finishes = any(choice.get("finish_reason") for choice in choices)
        # A client that did not ask for usage may not expect an event without choices.
        if not event.get("usage") or (finishes and not self._is_asked):
            return None
        self._last = event | {"choices": []}
        if not choices:
            return []
        self.changes["moved:usage"] = None
        return [write_event({name: value for name, value in event.items() if name != "usage"})]

    def end(self, done: bytes) -> list[bytes]:
        return [write_event(self._last) + done if self._last and self._is_asked else done]


def wrong_type(place: str, wanted: str) -> BadRequest:
    return BadRequest(f"'{place}' must be {wanted}.", param=place, code="invalid_type")


# Building blocks for the JSON schemas that describe the routes' bodies in OpenAPI.


def object_of(*required: str, **properties: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": properties}


def either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


TEXT, INTEGER, BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
AUDIO = object_of(data=TEXT, format=TEXT)
_PART = object_of(
    type={"enum": ["text", "input_audio", "audio_url", "audio", "file", "image_url"]},
    text=TEXT,
    input_audio=either(AUDIO, TEXT),
    audio_url=either(object_of(url=TEXT), TEXT),
)
_MESSAGE = object_of(
    role=TEXT,
    content=either(TEXT, list_of(_PART)),
    audio=object_of(path=TEXT),
    audios=list_of(object_of(path=TEXT)),
)
MESSAGES = list_of(_MESSAGE) | {"minItems": 1}
