"""Relays the calls to `forward_paths`: as they are, once, and to every server that has the path."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote, quote_from_bytes, unquote

from starlette.types import Scope
from yarl import URL

from earpiece.errors import (
    BadRequest,
    Forbidden,
    GatewayError,
    HungUp,
    Unavailable,
    UpstreamError,
    WrongMethod,
    did_you_mean,
)
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Client, Identity, header_text, passed_up
from earpiece.proxy.pipeline import Pipeline
from earpiece.proxy.routing import Router
from earpiece.records import DEFAULT_RUN, Record, new_request_id
from earpiece.settings.model import CONNECTION_HEADERS
from earpiece.telemetry.metrics import Metrics
from earpiece.upstream.balancing import Replica
from earpiece.upstream.http import Reply
from earpiece.upstream.upstream import Caller, Upstream
from earpiece.wire.body import JSON, dumps
from earpiece.wire.origins import is_browser
from earpiece.wire.reply.errors import from_status, scrub
from earpiece.wire.secrets import Redactor

log = logging.getLogger(__name__)

HEALTH = "/health"  # the gateway answers it for all upstreams, listed or not

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_NOT_RELAYED = CONNECTION_HEADERS | {"date", "server", "set-cookie"}
_QUERY_SAFE = "!$&'()*+,/:;=?@[]%"
_QUOTED_CHARACTERS = 200  # of each server's error, where several are named


class Server(NamedTuple):
    """One replica of an upstream."""

    upstream: Upstream
    replica: Replica

    def url(self, path: str, query: str = "") -> URL:
        """`path` starts at the server's root. `query` is encoded already."""
        base = self.replica.base
        root = base.raw_path.rstrip("/").removesuffix("/v1")
        both = "&".join(filter(None, (query, base.raw_query_string)))
        return URL(f"{base.origin()}{root}{quote(path, safe='/:@')}?{both}", encoded=True)

    def __str__(self) -> str:
        return f"'{self.upstream.name}' at {self.replica.base.with_query(None)}"


def servers_of(upstream: Upstream) -> list[Server]:
    return [Server(upstream, replica) for replica in upstream.replicas.all]


def listed_paths(router: Router) -> dict[str, list[Upstream]]:
    paths: dict[str, list[Upstream]] = {}
    for upstream in router.upstreams.values():
        for path in set(upstream.settings.forward_paths) - {HEALTH}:
            paths.setdefault(path, []).append(upstream)
    return paths


class _Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Forwarding:
    """The paths that the upstreams list, and the calls to them."""

    def __init__(self, pipeline: Pipeline, metrics: Metrics) -> None:
        self._pipeline, self._metrics = pipeline, metrics
        self.paths = listed_paths(pipeline.router)

    async def serve(
        self,
        client: Client,
        scope: Scope,
        headers: Mapping[str, str],
        who: Identity,
        lease: Lease,
    ) -> None:
        """The scope's `path` is one of `paths`. The call is logged and counted, but not stored."""
        call, started = _Call(client, scope, headers, who), time.monotonic()
        try:
            call.choose(self.paths[call.path])
            await self._pipeline.check_rate(who)
            answer = await call.relay(await client.read_body(lease))
        except (GatewayError, asyncio.CancelledError) as fault:
            error = self._as_error(fault, client, who)
            described = {"content-type": JSON, **error.headers()}
            answer = _Answer(error.status, described, dumps(error.body()))
        client.stop_watching()
        self._count(call, who, answer.status, time.monotonic() - started)
        if not call.is_streaming:
            await client.reply(answer.status, call.stamped(answer), answer.body)
        elif not answer.body:  # a stream that broke gets no end, so the client knows
            await client.send(b"", more=False)

    def _as_error(self, fault: BaseException, client: Client, who: Identity) -> GatewayError:
        if isinstance(fault, GatewayError):
            scrub(fault, [*self._pipeline.router.private_texts, who.key or ""])
            return fault
        if client.has_left:
            return HungUp("The client hung up.")
        return Unavailable("The gateway is shutting down. The call may have reached its server.")

    def _count(self, call: "_Call", who: Identity, status: int, seconds: float) -> None:
        names = [upstream.name for upstream in call.upstreams]
        record = Record(
            request_id=call.id,
            run=DEFAULT_RUN,
            time=time.time() - seconds,
            route="control",
            status=status,
            outcome="ok" if status < 400 else "failed",
            upstream=names[0] if len(names) == 1 else None,
            latency_s=seconds,
        )
        self._metrics.count(record)
        sender = f" from '{who.name}'" if who.name else ""
        log.info(
            "Call %s, %s %s%s, ended with %d.", call.id, call.method, call.path, sender, status
        )


class _Call:
    """One call. It skips the upstreams' queues, where `/wake_up` would wait for what it frees."""

    def __init__(
        self, client: Client, scope: Scope, headers: Mapping[str, str], who: Identity
    ) -> None:
        self._client, self._headers = client, headers
        self.id, self.method, self.path = new_request_id(), scope["method"], scope["path"]
        self._query = quote_from_bytes(scope["query_string"], _QUERY_SAFE)
        described = {name: headers[name] for name in ("content-type", "accept") if name in headers}
        self._caller = Caller(who.key, passed_up(headers) | described, headers)
        self._redactors: list[Redactor] = []
        self.upstreams: list[Upstream] = []
        self.is_streaming = False

    def choose(self, listing: list[Upstream]) -> None:
        """Checks the call. It is for each upstream that lists its path, unless it names one."""
        if is_browser(self._headers):
            raise Forbidden(f"A browser may not call {self.path}. Call it from a program.")
        if self.method not in _METHODS:
            raise WrongMethod(", ".join(_METHODS))
        named = self._headers.get("x-earpiece-upstream")
        self.upstreams = [
            one for one in listing if not named or one.name in (named, unquote(named))
        ]
        if named and not self.upstreams:
            raise BadRequest(
                f"No upstream called '{named[:100]}' has {self.path} in its forward_paths."
                f"{did_you_mean(named[:100], (one.name for one in listing))}",
                param="x-earpiece-upstream",
            )

    async def relay(self, body: bytes | bytearray) -> _Answer:
        servers = [server for upstream in self.upstreams for server in servers_of(upstream)]
        asked = (self._ask(server, body, is_alone=len(servers) == 1) for server in servers)
        return _agreed(self.path, dict(zip(servers, await asyncio.gather(*asked), strict=True)))

    def stamped(self, answer: _Answer) -> dict[str, str]:
        headers = answer.headers | {"x-earpiece-request-id": self.id}
        if self.upstreams:
            headers["x-earpiece-upstream"] = ",".join(header_text(u.name) for u in self.upstreams)
            if answer.status >= 400:  # OpenAI's SDKs would repeat it where it has worked too
                headers["x-should-retry"] = "false"
        if any(redactor.has_found for redactor in self._redactors):
            headers["x-earpiece-changes"] = "redacted:key"
        return headers

    async def _ask(
        self, server: Server, body: bytes | bytearray, *, is_alone: bool
    ) -> _Answer | GatewayError:
        upstream, url = server.upstream, server.url(self.path, self._query)
        try:
            reply = await upstream.connections.send(
                url, upstream.headers_for(self._caller), [body] if body else (), self.method
            )
            with closing(reply):
                self._hide_keys(upstream, reply)
                answer = _Answer(reply.status, _relayed(reply.headers), b"")
                if is_alone and "text/event-stream" in answer.headers.get("content-type", ""):
                    return await self._stream(answer, reply)
                return answer._replace(body=await reply.read())
        except GatewayError as error:
            if is_alone:
                raise
            return error

    async def _stream(self, answer: _Answer, reply: Reply) -> _Answer:
        self.is_streaming = True
        await self._client.start(answer.status, self.stamped(answer))
        while data := await reply.next_bytes():
            await self._client.send(data)
        return answer

    def _hide_keys(self, upstream: Upstream, reply: Reply) -> None:
        keys = set(upstream.address.keys_sent_for(self._caller.client_key))
        if reply.status >= 300:  # an error or a redirect may quote the URL, or a short key
            keys |= {text.encode() for text in upstream.address.private_texts if len(text) > 5}
        if keys:
            self._redactors.append(Redactor(tuple(sorted(keys, key=len, reverse=True))))
            reply.hide_keys(self._redactors[-1])


def _relayed(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for spelled, value in headers.items()
        if (name := spelled.lower()) not in _NOT_RELAYED and not name.startswith("access-control-")
    }


def _agreed(path: str, results: Mapping[Server, _Answer | GatewayError]) -> _Answer:
    """The first server's answer, if all succeeded or all said the same. Else an error."""
    answers = {server: one for server, one in results.items() if isinstance(one, _Answer)}
    is_same = len({(one.status, one.body) for one in answers.values()}) == 1
    done = [server for server, one in answers.items() if one.status < 300]
    if len(answers) == len(results) and (is_same or len(done) == len(results)):
        first = next(iter(answers.values()))
        if not is_same:
            first.headers["x-earpiece-flags"] = "replies_differ"
        return first
    faults = [f"{server} {_fault(one)}" for server, one in results.items() if server not in done]
    raise UpstreamError(
        f"{path} failed on {len(faults)} of {len(results)} servers, worked on {len(done)}, and was "
        f"not tried again: {'; '.join(faults)}",
        code="replica_failed",
    )


def _fault(result: _Answer | GatewayError) -> str:
    if isinstance(result, GatewayError):
        return f"gave no answer ({result.message})"
    said = from_status(result.status, result.body, result.headers).message
    return f"answered {result.status} ({said[:_QUOTED_CHARACTERS]})"
