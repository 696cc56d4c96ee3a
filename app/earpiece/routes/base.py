"""What every route has in common."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from earpiece.errors import BadRequest, GatewayError
from earpiece.wire.body import Json, as_dict, loads, parse_body
from earpiece.wire.reply.chat import as_events
from earpiece.wire.reply.joining import Joiner
from earpiece.wire.reply.sse import write_event
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot, Sniff, find_audio

_FIELD_TYPES: dict[str, tuple[type, str]] = {
    "model": (str, "text"),
    "stream": (bool, "true or false"),
    "stream_options": (dict, "an object"),
    "messages": (list, "a list of messages"),
    "n": (int, "a whole number"),
}


@dataclass(frozen=True, eq=False)
class Route:
    """One endpoint that the gateway proxies: its path, and how its requests and replies are read.

    This class is a JSON endpoint whose reply is relayed. A subclass overrides what differs.
    """

    name: str  # in records, metrics and the providers' entries
    path: str  # after the API's base URL
    summary: str
    schema: Json | None  # of the body; None for a GET
    _: KW_ONLY
    under_v1: bool = True
    is_recorded: bool = True  # False where no model answers: it is logged, but is in no run
    generates: bool = True  # a model writes the reply, so an empty one is noted
    answer_key: str | None = None  # a reply without this key is no answer
    has_stream_options: bool = False
    dry_run_of: "Route | None" = None  # it shows what that route would send, and sends nothing
    asks_every_upstream: bool = False

    is_form: ClassVar[bool] = False  # it takes one file, and its other values are a form's strings
    replies_with_messages: ClassVar[bool] = False
    replies_with_audio: ClassVar[bool] = False
    joins_chunks: ClassVar[bool] = False
    typed_fields: ClassVar[tuple[str, ...]] = tuple(_FIELD_TYPES)
    absent_advice: ClassVar[str] = "Use /v1/chat/completions, or a model of another provider."
    no_audio_advice: ClassVar[str] = "Send it to /v1/chat/completions."

    @property
    def method(self) -> str:
        return "GET" if self.schema is None else "POST"

    @property
    def public_path(self) -> str:
        return f"/v1{self.path}" if self.under_v1 else self.path

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        body = parse_body(raw, max_depth) if self.schema else {}
        return Request(body, messages_key="messages" if "messages" in body else "input")

    def check(self, body: Json) -> None:
        """Checks only what the gateway relies on. The rest is the upstream's to judge."""
        for name in self.typed_fields:
            kind, wanted = _FIELD_TYPES[name]
            if (value := body.get(name)) is not None and type(value) is not kind:
                raise wrong_type(name, wanted)

    def find_audio(self, request: Request, sniff: Sniff) -> list[Slot]:
        """Takes each clip out of the request's body, and returns the slots left in their place."""
        body = request.body
        if "metadata" in as_dict(body.get("extra_body")):  # NeMo Gym's audio may be in it
            body.setdefault("metadata", body["extra_body"].pop("metadata"))
        return find_audio(body, request.messages_key, sniff)

    def wants_usage(self, body: Json) -> bool:
        """Does the client ask for token counts in its stream?"""
        return bool(as_dict(body.get("stream_options")).get("include_usage"))

    def expected_choices(self, body: Json) -> int | None:
        """Returns how many finish reasons complete a stream, or None if that is not known."""
        return choice_count(body) if isinstance(body.get("prompt"), str) else None

    def parse_reply(self, raw: bytes, content_type: str, sent: Json) -> Any:
        """Reads the reply to the body `sent`, as far as the gateway needs it."""
        return loads(raw)

    def as_stream(self, reply: Json, body: Json) -> list[Json] | None:
        """Returns a complete reply as stream events, if it has such a form."""
        return as_events(reply, with_usage=self.wants_usage(body)) if "choices" in reply else None

    def error_event(self, error: GatewayError) -> bytes:
        """Returns the event that ends a stream which broke."""
        return write_event(error.body())

    def unjoinable(self, body: Json) -> str | None:
        """Names what the request asks for that cannot be joined from the replies to chunks."""
        return None if self.joins_chunks else f"the route {self.path}"

    def joiner(self, body: Json, request_id: str, model: str | None) -> Joiner:
        """Returns what joins the replies to a long clip's chunks, if `joins_chunks` is true."""
        raise NotImplementedError


def choice_count(body: Json) -> int | None:
    return count if isinstance(count := body.get("n") or 1, int) else None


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
