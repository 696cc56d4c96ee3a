"""Sends requests through a gateway, any number at once, and waits while it is busy or away."""

import asyncio
import io
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import aiohttp

from earpiece.errors import UsageError
from earpiece.evaluation.gateway import (
    CONNECT_SECONDS,
    LOST_CONNECTIONS,
    GatewayClient,
    describe_error,
    error_of,
    is_away,
)
from earpiece.wire.body import loads
from earpiece.wire.reply.reasoning import said_text

BUSY_RETRIES = 30
LONGEST_WAIT_SECONDS = 60

Body = dict[str, Any]


class Failed(Exception):
    """One sample could not be run. `cause` is a short code, for the run's summary."""

    def __init__(self, message: str, cause: str = "failed") -> None:
        super().__init__(message)
        self.cause = cause


class Rejected(Failed):
    """The gateway answered with an error. `outage` means that others will fail too."""

    def __init__(self, message: str, cause: str, param: str | None, *, outage: bool) -> None:
        super().__init__(message, cause)
        self.param, self.outage = param, outage


class Declined(Failed):
    """The model or its server refused the sample, which therefore counts as wrong."""

    def __init__(self, message: str, request_id: str) -> None:
        super().__init__(message, "refused")
        self.request_id = request_id


@dataclass(frozen=True)
class Answer:
    """A model's reply to one request."""

    request_id: str
    text: str
    changes: list[str]
    reply: Body  # without its audio

    @classmethod
    def read(cls, reply: Any, headers: Mapping[str, str]) -> Self:
        try:
            request_id = headers["x-earpiece-request-id"]
            message = reply["choices"][0]["message"]
            spoken = (message.get("audio") or {}).get("transcript")
            text = said_text(message.get("content")) or spoken
        except (LookupError, TypeError, AttributeError):
            fault = "The reply is not a chat completion from an Earpiece gateway."
            raise Failed(fault, "bad_reply") from None
        changes = [c.strip() for c in headers.get("x-earpiece-changes", "").split(",") if c]
        return cls(request_id, str(text or ""), changes, _without_audio(reply))


Send = Callable[[Body], Awaitable[Answer]]
"""Sends a chat request through a gateway. Raises `Failed`."""
Ask = Callable[["Connection", Body, Callable[[], Awaitable[None]]], Awaitable[Answer]]
"""Gets the answer in another way. It awaits its last argument after a lost connection."""


def _without_audio(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        kept = (name for name in value if not (name == "data" and "audio" in key))
        return {name: _without_audio(value[name], name) for name in kept}
    if isinstance(value, list):
        return [_without_audio(item, key) for item in value]
    return None if isinstance(value, str) and value.startswith("data:audio/") else value


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    raw: bytes

    @property
    def is_from_absent_gateway(self) -> bool:
        is_stopping = self.status == 503 and error_of(self.raw).get("code") == "unavailable"
        return is_stopping or is_away(self.status, self.raw)

    @property
    def wait(self) -> float | None:
        """How long a busy gateway asks us to wait. None if another try would be useless."""
        if self.status in (429, 503) and self.headers.get("x-should-retry") != "false":
            with suppress(KeyError, ValueError):
                return min(max(0.1, float(self.headers["retry-after"])), LONGEST_WAIT_SECONDS)
        return None

    def failure(self, message: str) -> Failed | UsageError:
        error = error_of(self.raw)
        code = str(error.get("code") or self.status)
        if code == "capture_full":  # no further sample can be sent
            return UsageError(message)
        if "x-earpiece-refused" in self.headers:
            return Declined(message, self.headers["x-earpiece-request-id"])
        outage = code == "upstream_unreachable" or self.status in (401, 402, 403, 404, 429, 503)
        return Rejected(message, code, error.get("param"), outage=outage)


class Connection:
    """One session with a gateway. The gateway itself retries what fails upstream."""

    def __init__(self, gateway: GatewayClient, session: aiohttp.ClientSession) -> None:
        self.gateway, self.session = gateway, session

    def sender(self, check: Callable[[], Awaitable[None]], ask: Ask | None = None) -> Send:
        """A gateway may come back with other settings, so nothing is sent until `check` passes."""
        recovering, recovered = asyncio.Lock(), 0.0

        async def recover() -> None:
            nonlocal recovered
            lost = time.monotonic()
            async with recovering:
                if recovered < lost:  # else another request has done the waiting
                    await self.gateway.wait_until_up()
                    await check()
                    recovered = time.monotonic()

        async def send(body: Body) -> Answer:
            async with recovering:
                pass
            if ask:
                return await ask(self, body, recover)
            return Answer.read(*await self.ask("/v1/chat/completions", body, recover))

        return send

    async def ask(
        self, path: str, body: Body, recover: Callable[[], Awaitable[None]] | None = None
    ) -> tuple[Any, Mapping[str, str]]:
        """Returns the reply's JSON and headers, or raises `Failed`.

        After a lost connection it awaits `recover`, which raises if the gateway stays away.
        """
        content, faults, tries = json.dumps(body).encode(), 0, 0
        while True:
            try:
                reply = await self._once(path, content, tries)
            except aiohttp.ClientError as error:
                fault = self.gateway.describe_fault(error)
            else:
                if reply.wait and tries < BUSY_RETRIES:
                    tries += 1
                    await asyncio.sleep(reply.wait)
                    continue
                if reply.status == 200:
                    return loads(reply.raw), reply.headers
                fault = f"{reply.status}: {describe_error(path, reply.status, reply.raw)}"
                if not reply.is_from_absent_gateway:
                    raise reply.failure(fault)
            await asyncio.sleep(0.25 * 2**faults)
            await (recover or self.gateway.wait_until_up)()
            faults, tries = faults + 1, tries + 1
            if faults > LOST_CONNECTIONS:
                raise Failed(fault, "connection_lost")

    async def _once(self, path: str, content: bytes, tries: int) -> _Reply:
        async with self.session.post(
            self.gateway.name + path,
            data=io.BytesIO(content),
            headers={"x-stainless-retry-count": str(tries)},
            allow_redirects=False,
        ) as reply:
            return _Reply(reply.status, reply.headers, await reply.read())


@asynccontextmanager
async def connect(gateway: GatewayClient) -> AsyncIterator[Connection]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=gateway.tls),
        headers=gateway.headers,
        proxy=gateway.proxy,
        # No read timeout: the gateway applies its own to the upstream.
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
    ) as session:
        yield Connection(gateway, session)
