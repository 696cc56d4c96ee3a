"""One backend: a call to it, with its queue, replicas, retries and the wait for its start."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from earpiece.errors import BadReply, GatewayError, Overloaded, TimedOut, Unreachable, UpstreamError
from earpiece.routes import Route
from earpiece.routes.passthrough import MODELS
from earpiece.upstream.address import Address
from earpiece.upstream.balancing import CallQueue, Replica, Replicas
from earpiece.upstream.http import Connections, NotConnected, Reply
from earpiece.wire.body import JSON, Buffer
from earpiece.wire.reply.errors import from_status, scrub
from earpiece.wire.secrets import Redactor

if TYPE_CHECKING:
    from earpiece.upstream.session import Socket

T = TypeVar("T")

_REPLICA_FAULTS = (BadReply, TimedOut, Unreachable, UpstreamError)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 8
_LONGEST_RETRY_AFTER = 60  # a longer wait is passed on, for the client to decide
_LOADING_PAUSE_SECONDS = 0.5
_POLL_PAUSE_SECONDS = 0.25
_PROBE_SECONDS = 2
_ERROR_BYTES = 1 << 21  # enough for an error that quotes a 30 s clip before it names the cause


class Caller(msgspec.Struct):
    """One request's use of one upstream: what it passes on, and a count of its calls."""

    client_key: str | None
    passed_headers: dict[str, str]
    client_headers: Mapping[str, str] = {}  # for `forward_headers`
    tries: int = 0
    retries: int = 0
    redacted: bool = False  # a reply quoted a key


class Call(msgspec.Struct):
    """One HTTP request to an upstream, ready to be sent any number of times."""

    route: Route
    body: Sequence[Buffer] = ()
    content_type: str = JSON
    query: Mapping[str, str] | None = None  # what the base URL's own query has wins
    retry: bool = True  # False: one try, and no wait for an upstream that is loading


class Upstream:
    """A backend that the gateway sends requests to."""

    def __init__(self, address: Address, workers: int = 1) -> None:
        self.address = address
        self.name, self.provider, self.settings = address.name, address.provider, address.settings
        self.replicas = Replicas(address.bases)
        self.connections = Connections(address)
        self._queue = CallQueue(self.name, self.settings, workers)
        self._has_answered = not self.provider.self_hosted

    def call(
        self, call: Call, caller: Caller, read: Callable[[Reply], Awaitable[T]]
    ) -> Awaitable[T]:
        """Tries until `read` accepts a reply. Nothing has reached the client before it returns.

        What `read` returns takes the reply over, and closes it.
        """
        return self._retrying(partial(self._try, call, caller, read), caller, retry=call.retry)

    def open_socket(self, caller: Caller, query: Mapping[str, str]) -> Awaitable["Socket"]:
        """Opens its live transcription. The socket counts as a call in flight until it closes."""
        return self._retrying(partial(self._try_socket, caller, query), caller, retry=True)

    async def _retrying(self, once: Callable[[], Awaitable[T]], caller: Caller, retry: bool) -> T:
        """Takes a place in the queue for each try. `once` gives it back, through `_enter`."""
        retries, replicas_left = 0, len(self.replicas.all) - 1
        loading_until = time.monotonic() + self.settings.startup_wait_seconds
        while True:
            try:
                if self._queue.has_limits:
                    await self._queue.enter(caller.client_key or "", admitted=caller.tries > 0)
                return await once()
            except Overloaded:
                raise
            except GatewayError as error:
                if isinstance(error, NotConnected) and replicas_left and self.replicas.available():
                    replicas_left -= 1
                    continue
                if not retry:
                    raise
                if time.monotonic() < loading_until and await self._is_loading(error):
                    caller.tries -= 1
                    await asyncio.sleep(_LOADING_PAUSE_SECONDS)
                    continue
                pause = pause_before_retry(error, retries)
                if pause is None or retries >= self.settings.retries:
                    # Without this, the client's SDK would repeat the tries or the wait twice more.
                    if (retries and pause is not None) or isinstance(error, TimedOut):
                        error.should_retry = False
                    raise
            retries += 1
            caller.retries += 1
            await asyncio.sleep(pause)

    def take_over(self, old: "Upstream") -> None:
        """After a reload, the calls that still use `old` count against this upstream's limits."""
        limits = {"max_concurrency", "requests_per_minute", "max_queue"}
        if old.settings.model_dump(include=limits) == self.settings.model_dump(include=limits):
            self._queue = old._queue
        if old.address.bases == self.address.bases:
            self.replicas = old.replicas
            self._has_answered |= old._has_answered

    def headers_for(self, caller: Caller) -> dict[str, str]:
        headers = caller.passed_headers
        for name in self.settings.forward_headers:
            if name in caller.client_headers:
                headers = headers | {name: caller.client_headers[name]}
        return headers | self.address.headers_for(caller.client_key)

    async def is_ready(self) -> bool:
        """False while a self-hosted upstream has never answered."""
        if not self._has_answered:
            await asyncio.gather(*map(self._probe, self.replicas.all))
        return self._has_answered

    async def close(self) -> None:
        await self.connections.close()

    def _enter(self, caller: Caller) -> tuple[Replica, Redactor | None, Callable[[], None]]:
        """Takes a place at a replica. What it returns last gives that back, and the queue's."""
        caller.tries += 1
        replica = self.replicas.choose()
        replica.in_flight += 1
        keys = self.address.keys_sent_for(caller.client_key)
        redactor = Redactor(keys) if keys else None

        def leave() -> None:
            if redactor and redactor.has_found:
                caller.redacted = True
            replica.in_flight -= 1
            self._queue.leave()

        return replica, redactor, leave

    async def _try(self, call: Call, caller: Caller, read: Callable[[Reply], Awaitable[T]]) -> T:
        replica, redactor, leave = self._enter(caller)
        reply = None
        try:
            first = await self._send(replica, call, caller)
            reply = await self._poll(first, replica, caller) if first.status == 202 else first
            reply.on_close = leave
            if redactor:
                reply.hide_keys(redactor)
            if reply.status >= 300:
                raise from_status(reply.status, await reply.read_up_to(_ERROR_BYTES), reply.headers)
            self._has_answered = True
            replica.answered()
            return await read(reply)
        except BaseException as error:
            if reply:
                reply.close()
            else:
                leave()
            if reply and isinstance(error, GatewayError):
                error.upstream_headers = reply.headers
            self._note_failure(replica, error)
            raise

    async def _try_socket(self, caller: Caller, query: Mapping[str, str]) -> "Socket":
        replica, redactor, leave = self._enter(caller)
        try:
            url, headers = replica.socket_url(query), self.headers_for(caller)
            socket = await self.connections.open_socket(url, headers)
        except BaseException as error:
            leave()
            self._note_failure(replica, error)
            if isinstance(error, GatewayError):
                scrub(error, [*self.address.private_texts, caller.client_key or ""])
            raise
        socket.redactor, socket.on_close, self._has_answered = redactor, leave, True
        replica.answered()
        return socket

    def _note_failure(self, replica: Replica, error: BaseException) -> None:
        if isinstance(error, _REPLICA_FAULTS) and error.status in (502, 503, 504):
            replica.failed()
        if isinstance(error, UpstreamError) and not _says_loading(error):
            self._has_answered = True

    def _send(self, replica: Replica, call: Call, caller: Caller) -> Awaitable[Reply]:
        headers, url = self.headers_for(caller), replica.url(call.route)
        if call.body:
            headers.setdefault("content-type", call.content_type)
        if call.query:
            url = url.with_query({**call.query, **url.query})
        return self.connections.send(url, headers, call.body)

    async def _poll(self, reply: Reply, replica: Replica, caller: Caller) -> Reply:
        """Follows NVIDIA's 202 until the answer is there."""
        job = reply.headers.get(self.provider.poll_header or "")
        if not (job and self.provider.poll_url):
            return reply
        url = URL(self.provider.poll_url.format(id=quote(job, safe="")), encoded=True)
        if not self.provider.owns(str(replica.base)):
            url = replica.base.join(url.relative())  # a proxy's key must not go to another host
        deadline = time.monotonic() + self.settings.timeout_seconds
        while reply.status == 202:
            reply.close()
            if time.monotonic() > deadline:
                raise TimedOut(f"Upstream '{self.name}' never finished. Raise timeout_seconds.")
            await asyncio.sleep(_POLL_PAUSE_SECONDS)
            reply = await self.connections.send(url, self.headers_for(caller), ())
        return reply

    async def _is_loading(self, error: GatewayError) -> bool:
        if self._has_answered:
            return False
        if isinstance(error, NotConnected) or _says_loading(error):
            return True
        # A port forwarder accepts a connection and drops it while its server loads.
        return isinstance(error, Unreachable) and not await self.is_ready()

    async def _probe(self, replica: Replica) -> None:
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                headers = self.address.headers_for(None)
                reply = await self.connections.send(replica.url(MODELS), headers, ())
            reply.close()
            self._has_answered |= reply.status not in (502, 503, 504)


def _says_loading(error: GatewayError) -> bool:
    return error.status == 503 and "loading" in error.message.lower()


def is_transient(error: GatewayError) -> bool:
    """Is the upstream down or overloaded, rather than the request wrong?"""
    return error.status in (408, 409, 429) or (error.status >= 500 and error.status != 501)


def pause_before_retry(error: GatewayError, retries_so_far: int) -> float | None:
    """Seconds to wait; None if another try would be useless."""
    may_help = is_transient(error) and not isinstance(error, TimedOut)
    wanted = may_help if error.should_retry is None else error.should_retry
    if not wanted or (error.retry_after or 0) > _LONGEST_RETRY_AFTER:
        return None
    if error.retry_after:
        return error.retry_after * random.uniform(1, 1.2)
    longest = min(_FIRST_PAUSE_SECONDS * 2.0 ** min(retries_so_far, 16), _LONGEST_PAUSE_SECONDS)
    return longest * random.uniform(0.5, 1)
