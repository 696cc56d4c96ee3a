"""One request and what becomes known of it. Its headers and its record are both made from this."""

import string
import time
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from urllib.parse import quote

from earpiece.proxy.budget import Lease
from earpiece.proxy.routing import Target
from earpiece.records import new_request_id
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request.options import Options

JSON = "application/json"
EVENT_STREAM = "text/event-stream; charset=utf-8"

_PASSED_UP = ("traceparent", "tracestate", "x-request-id", "openai-beta", "http-referer", "x-title")
_PASSED_DOWN = ("x-request-id", "x-ratelimit-", "openai-processing-ms")
_HEADER_SAFE = string.punctuation.replace("%", "")


class Last(NamedTuple):
    """What leaves after the record is committed: a whole reply, or a stream's closing event."""

    data: bytes
    content_type: str = JSON


class Client(Protocol):
    """The connection that a request came on."""

    is_streaming: bool
    has_left: bool

    async def read_body(self, lease: Lease) -> bytes | bytearray:
        """From its return on, the task is cancelled if the client hangs up."""

    def stop_watching(self) -> None: ...

    async def start(self, status: int, headers: dict[str, str], length: int | None) -> None: ...

    def send(self, data: bytes, *, more: bool = True) -> Awaitable[None]: ...


@dataclass(slots=True)
class Identity:
    """Who sent a request."""

    key: str | None = None  # as presented
    name: str | None = None
    requests_per_minute: int | None = None
    bucket: str = ""  # names the key's rate limit without giving the key away


@dataclass(slots=True)
class Attempt:
    """What belongs to one model's try at the request. A fallback starts a new one."""

    target: Target | None = None
    changes: dict[str, None] = field(default_factory=dict)  # an ordered set
    stats: ReplyStats = field(default_factory=ReplyStats)
    chunks: int | None = None
    joined: bool = False
    upstream_headers: Mapping[str, str] = field(default_factory=dict)

    def report(self, *changes: str) -> None:
        self.changes.update(dict.fromkeys(changes))


class Exchange:
    def __init__(
        self, route: str, headers: Mapping[str, str], who: Identity, client: Client, lease: Lease
    ) -> None:
        self.route, self.headers, self.who = route, headers, who
        self.client, self.lease = client, lease
        self.arrived, self.started = time.time(), time.monotonic()
        self.client_key = who.key
        self.passed_headers = {
            name: value
            for name in _PASSED_UP
            if (value := headers.get(name)) and value.isascii() and value.isprintable()
        }
        self.options = Options()
        self.model: str | None = None
        self.task: str | None = None
        self.seed: int | None = None
        self.stream = False
        self.audio_seconds: float | None = None
        self.attempt = Attempt()
        self.tries = self.retries = 0
        self._id = ""

    @property
    def id(self) -> str:
        """Made on first use, since it starts with a digest of the run."""
        self._id = self._id or new_request_id(self.options.run)
        return self._id

    async def send_events(self, data: bytes) -> None:
        """After the first of these, the request can be neither retried nor sent elsewhere."""
        if not self.client.is_streaming:
            await self.client.start(200, self.reply_headers(EVENT_STREAM), None)
        await self.client.send(data)

    def reply_headers(self, content_type: str) -> dict[str, str]:
        attempt = self.attempt
        headers = {"content-type": content_type, "x-earpiece-request-id": self.id}
        if attempt.target:
            headers["x-earpiece-upstream"] = _header_text(attempt.target.upstream.name)
            if self.task:
                headers["x-earpiece-task"] = _header_text(self.task)
        if attempt.changes:
            headers["x-earpiece-changes"] = ",".join(map(_header_text, attempt.changes))
        if self.audio_seconds is not None:
            headers["x-earpiece-audio-seconds"] = str(self.audio_seconds)
        if attempt.chunks is not None:
            headers["x-earpiece-chunks"] = str(attempt.chunks)
        if content_type == EVENT_STREAM:  # keeps proxies such as nginx from holding events back
            headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
        headers.update(_passed_down(attempt.upstream_headers.items()))
        return headers


def _passed_down(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [
        (k.lower(), v) for k, v in headers if k.lower().startswith(_PASSED_DOWN) and v.isascii()
    ]


def _header_text(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    return text if is_plain else quote(text, safe=_HEADER_SAFE)
