"""One request and what becomes known of it. Its headers and its record are both made from this."""

import string
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import quote

import msgspec

from earpiece.errors import GatewayError
from earpiece.proxy.audio.read import Clips
from earpiece.proxy.budget import Lease
from earpiece.proxy.routing import Target
from earpiece.records import Intent, new_request_id
from earpiece.routes import Route
from earpiece.routes.chat import Heard
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import JSON, Json
from earpiece.wire.conversation import Conversation
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request import Request
from earpiece.wire.request.options import Options
from earpiece.wire.request.shapes import Slot

EVENT_STREAM = "text/event-stream; charset=utf-8"

_PASSED_UP = {"traceparent", "tracestate", "x-request-id", "openai-beta", "http-referer", "x-title"}
_PASSED_DOWN = ("x-request-id", "x-ratelimit-", "openai-processing-ms")
_NO_CONVERSATION, _NO_REPLY = Conversation(), ReplyStats()
_HEADER_SAFE = string.punctuation.replace("%", "")


class Findings(msgspec.Struct):
    """What a step found or changed. Steps return these, and the pipeline writes them down."""

    changes: Iterable[str] = ()
    flags: Iterable[str] = ()
    chunks: int | None = None
    joined: bool = False
    audio_seconds: float | None = None
    resent_seconds: float = 0  # of audio that was sent and answered a second time
    stats: ReplyStats | None = None
    upstream_headers: Mapping[str, str] | None = None
    upstream_route: Route | None = None
    stream_type: str | None = None  # the content type, for a stream that is not one of events
    chunk_entries: Sequence[Json] = ()  # the reply's `earpiece.chunks`


class FinalBody(msgspec.Struct, frozen=True):
    """What is sent after the record is committed: a complete reply, or a stream's closing event."""

    data: bytes
    content_type: str = JSON


# An answer as it develops: findings, a stream's bytes to send at once, and last the final body.
Answer = AsyncGenerator[Findings | bytes | FinalBody, None]
SendNow = Callable[[bytes], bool]


class Client(Protocol):
    """The connection that a request came on."""

    has_left: bool

    async def read_body(self, lease: Lease) -> bytes | bytearray:
        """Once this has returned, the task is cancelled if the client hangs up."""

    def stop_watching(self) -> None: ...

    async def reply(self, status: int, headers: dict[str, str], body: bytes) -> None: ...

    def start(self, status: int, headers: dict[str, str]) -> Awaitable[None]:
        """Starts a stream."""

    def send(self, data: bytes, *, more: bool = True) -> Awaitable[None]: ...

    def send_now(self, data: bytes) -> bool:
        """Sends more of a stream if that needs no waiting, and says whether it did."""


class Identity(msgspec.Struct, frozen=True):
    """Who sent a request."""

    key: str | None = None  # as presented
    name: str | None = None
    requests_per_minute: int | None = None
    bucket: str = ""  # names the key's rate limit without giving the key away


class Attempt(msgspec.Struct):
    """One model's try at the request. A fallback starts a new one."""

    caller: Caller
    target: Target | None = None
    changes: dict[str, None] = {}  # an ordered set
    flags: dict[str, None] = {}
    stats: ReplyStats = _NO_REPLY
    chunks: int | None = None
    joined: bool = False
    resent_seconds: float = 0
    upstream_headers: Mapping[str, str] = {}
    upstream_route: Route | None = None
    stream_type: str = EVENT_STREAM
    chunk_entries: Sequence[Json] = ()


class Exchange:
    """The state of one request. Any step may read it, and only the pipeline writes to it."""

    def __init__(
        self, route: Route, headers: Mapping[str, str], who: Identity, lease: Lease
    ) -> None:
        self.route, self.headers, self.who, self.lease = route, headers, who, lease
        self.recorded_as = route.name
        self.arrived, self.started = time.time(), time.monotonic()
        self.passed_headers = passed_up(headers)
        self.options = Options()
        self.model: str | None = None
        self.task: str | None = None
        self.intent: Intent | None = None
        self.audio_digest: str | None = None
        self.seed: int | None = None
        self.stream = False
        self.audio_seconds: float | None = None
        self.conversation = _NO_CONVERSATION
        self.sampling: dict[str, float | str] | None = None
        self.loglikelihood = False
        self.heard: Heard | None = None  # set if this sums up a live session's turns
        self.captured: tuple[Request, Clips] | None = None  # set only if its content is to be kept
        self.callers: list[Caller] = []  # of every attempt
        self.parts: list[Exchange] = []  # the requests that were answered on this one's behalf
        self.transcribed: dict[tuple[str, Slot], Attempt] = {}  # by transcriber and clip
        self.is_streaming = False  # bytes have left, so no fallback or error status can follow
        self.last_numbered = b""  # the last of them that held `Reply.number_key`
        self.send_now: SendNow | None = None  # once a stream to a client's socket is open
        self.begin_attempt()
        self._id = ""

    @property
    def id(self) -> str:
        """Made on first use, since it starts with a digest of the run."""
        self._id = self._id or new_request_id(self.options.run)
        return self._id

    @property
    def needs_text(self) -> bool:
        """Must every event of a stream be parsed, since the reply's text will be used?"""
        return self.options.reference is not None or self.captured is not None

    def begin_attempt(self, target: Target | None = None) -> None:
        self.attempt = Attempt(Caller(self.who.key, self.passed_headers, self.headers), target)
        self.callers.append(self.attempt.caller)

    def note(self, findings: Findings) -> None:
        attempt = self.attempt
        for change in findings.changes:
            attempt.changes[change] = None
        for flag in findings.flags:
            attempt.flags[flag] = None
        attempt.chunks = findings.chunks or attempt.chunks
        attempt.joined |= findings.joined
        attempt.resent_seconds += findings.resent_seconds
        attempt.stats = findings.stats or attempt.stats
        attempt.upstream_headers = findings.upstream_headers or attempt.upstream_headers
        attempt.upstream_route = findings.upstream_route or attempt.upstream_route
        attempt.stream_type = findings.stream_type or attempt.stream_type
        attempt.chunk_entries = findings.chunk_entries or attempt.chunk_entries
        self.audio_seconds = findings.audio_seconds or self.audio_seconds

    def reply_headers(self, content_type: str) -> dict[str, str]:
        attempt = self.attempt
        headers = {"content-type": content_type, "x-earpiece-request-id": self.id}
        if attempt.target:
            headers["x-earpiece-upstream"] = header_text(attempt.target.upstream.name)
            if self.task:
                headers["x-earpiece-task"] = header_text(self.task)
        if attempt.changes:
            headers["x-earpiece-changes"] = ",".join(map(header_text, attempt.changes))
        if attempt.flags:
            headers["x-earpiece-flags"] = ",".join(attempt.flags)
        if self.audio_seconds is not None:
            headers["x-earpiece-audio-seconds"] = str(self.audio_seconds)
        if attempt.chunks is not None:
            headers["x-earpiece-chunks"] = str(attempt.chunks)
        if content_type == attempt.stream_type:  # keeps proxies such as nginx from holding it back
            headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
        for name, value in attempt.upstream_headers.items():
            if name.startswith(_PASSED_DOWN) and value.isascii():
                headers[name] = value
        return headers


class Outcome(NamedTuple):
    """How a request ended. If it failed, `body` holds the error as a client would get it."""

    exchange: Exchange
    body: FinalBody
    error: GatewayError | None = None


def passed_up(headers: Mapping[str, str]) -> dict[str, str]:
    """The client's headers that every upstream gets."""
    if _PASSED_UP.isdisjoint(headers):
        return {}
    return {
        name: value
        for name in _PASSED_UP
        if (value := headers.get(name)) and value.isascii() and value.isprintable()
    }


def header_text(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    return text if is_plain else quote(text, safe=_HEADER_SAFE)
