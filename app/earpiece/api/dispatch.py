"""The first stop of every request. Proxied ones go on as raw ASGI, and the rest to FastAPI."""

import re
import time
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from earpiece.api.access import Access
from earpiece.api.connection.body import BodyReader, UploadThrottle
from earpiece.api.connection.client import AsgiClient
from earpiece.api.connection.protocol import LEASE, connection_of
from earpiece.api.errors import no_route
from earpiece.api.forwarding import HEALTH, Forwarding
from earpiece.api.realtime import CALLER, SECRETS_PATH, SOCKET_PATH, AsgiSocket, Realtime
from earpiece.errors import BadRequest, GatewayError, WrongMethod
from earpiece.processes.turns import client_key
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Exchange, Identity
from earpiece.proxy.pipeline import Pipeline
from earpiece.records import DEFAULT_RUN, Record, new_request_id
from earpiece.routes import ROUTES, Route
from earpiece.settings import Settings
from earpiece.telemetry.logs import log_requests
from earpiece.telemetry.metrics import Metrics
from earpiece.wire.body import JSON, dumps
from earpiece.wire.request.options import UrlOptions

_BY_PATH = {route.path: route for route in ROUTES.values()}
_PATHS = (*_BY_PATH, SOCKET_PATH, SECRETS_PATH)
_LABELS = re.compile(
    r"(?:/run/(?P<run>[^/]+))?(?:/repeat/(?P<repeat>[^/]+))?(?:/with/(?P<listed>[^/]+))?"
)
# The routes that reach a model, under each of their prefixes.
_PATTERN = re.compile(
    rf"{_LABELS.pattern}"
    r"(?:/openai(?:/deployments/(?P<model>.+?))?)?"
    rf"(?:/v1){{0,2}}/?(?P<path>{'|'.join(_PATHS)})/?"
)


class Proxied(NamedTuple):
    """A URL that names a proxied route."""

    route: Route
    in_url: UrlOptions


@lru_cache(maxsize=256)
def _without_prefixes(raw_path: bytes) -> tuple[str, UrlOptions]:
    """Returns one of `_PATHS`, or else no path, and what its prefixes say."""
    if not (match := _PATTERN.fullmatch(raw_path.decode("latin-1"))):
        return "", UrlOptions()
    labels = tuple((name, unquote(match[name])) for name in ("run", "repeat") if match[name])
    in_url = UrlOptions(labels, match["listed"] or "", match["model"] and unquote(match["model"]))
    return match["path"], in_url


@lru_cache(maxsize=256)
def match_proxied(raw_path: bytes) -> Proxied | None:
    path, in_url = _without_prefixes(raw_path)
    return Proxied(_BY_PATH[path], in_url) if path in _BY_PATH else None


def reaches_a_model(path: str) -> bool:
    return bool(_without_prefixes(path.encode())[0])


class Dispatcher:
    """The outermost ASGI app. It checks keys and origins, and hands each request on."""

    def __init__(
        self, settings: Settings, access: Access, pipeline: Pipeline, metrics: Metrics, app: ASGIApp
    ) -> None:
        self._settings, self._metrics, self._app = settings, metrics, app
        self._throttle, self.realtime = UploadThrottle(), Realtime(settings)
        self.use(access, pipeline)

    def use(self, access: Access, pipeline: Pipeline) -> None:
        """New requests get these, as after a reload of the settings."""
        self._access, self._pipeline = access, pipeline
        self._forwarding = Forwarding(pipeline, self._metrics)
        self.realtime.use(access, pipeline)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        headers = _read_headers(scope)
        if scope["type"] == "websocket":
            await self._serve_socket(scope, headers, receive, send)
            return
        proxied = match_proxied(scope["raw_path"])
        is_forwarded = False
        if not proxied:  # a trainer adds these paths to its one base URL
            path = unquote(_LABELS.sub("", scope["raw_path"].decode("latin-1"), count=1))
            is_forwarded = path in self._forwarding.paths
            if is_forwarded or path == HEALTH:
                scope = {**scope, "path": path}
        lease, connection, body = Lease(self._pipeline.budget), connection_of(scope), None
        if scope["method"] == "POST" or is_forwarded:
            body = BodyReader(connection, headers, receive, self._settings, self._throttle)
        client = AsgiClient(connection, body, receive, send)
        try:
            who = self._admit(scope, headers, proxied, is_forwarded)
        except GatewayError as error:
            await self._refuse(client, error, proxied.route.name if proxied else "other")
            return
        lease.owner, query = (who.key or "", ""), scope["query_string"]
        try:
            if proxied:
                exchange = Exchange(proxied.route, headers, who, lease)
                in_url = proxied.in_url._replace(query=query) if query else proxied.in_url
                await self._pipeline.serve(client, exchange, in_url)
            elif is_forwarded:
                await self._forwarding.serve(client, scope, headers, who, lease)
            else:
                client_key.set(lease.owner[0])
                scope[LEASE] = lease
                path, in_url = _without_prefixes(scope["raw_path"])
                if path == SECRETS_PATH:
                    in_url = in_url._replace(query=query)
                    scope = {**scope, "path": f"/v1{path}", CALLER: (who.key, in_url)}
                await self._app(scope, _on_demand(body, lease, receive), _with_request_id(send))
        finally:
            lease.release()

    async def _serve_socket(
        self, scope: Scope, headers: dict[str, str], receive: Receive, send: Send
    ) -> None:
        async def deny(message: Message) -> None:
            await send({**message, "type": f"websocket.{message['type']}"})

        path, in_url = _without_prefixes(scope["raw_path"])
        try:
            if path != SOCKET_PATH:
                raise no_route(scope["path"])
            await self.realtime.serve(scope, headers, in_url, AsgiSocket(receive, send))
        except GatewayError as error:
            route = "realtime" if path == SOCKET_PATH else "other"
            await self._refuse(AsgiClient(None, None, receive, deny), error, route)

    def _admit(
        self, scope: Scope, headers: dict[str, str], proxied: Proxied | None, is_forwarded: bool
    ) -> Identity:
        if not proxied and _without_prefixes(scope["raw_path"])[0] == SOCKET_PATH:
            raise BadRequest(
                "This route is a WebSocket. Connect with ws:// or wss://, and let any proxy in "
                "front of the gateway pass the headers Upgrade and Connection on.",
                code="websocket_required",
            )
        who = self._access.admit(scope, headers, proxied=bool(proxied), forwarded=is_forwarded)
        if proxied and scope["method"] != proxied.route.method:
            raise WrongMethod(proxied.route.method)
        return who

    async def _refuse(self, client: AsgiClient, error: GatewayError, route: str) -> None:
        """This is logged and in the metrics, but not stored: strangers must not fill the store."""
        record = Record(
            request_id=new_request_id(),
            run=DEFAULT_RUN,
            time=time.time(),
            route=route,
            status=error.status,
            outcome="failed",
            error=str(error.code),
        )
        self._metrics.count(record)
        log_requests([record])
        headers = {"content-type": JSON, "x-earpiece-request-id": record.request_id}
        await client.reply(error.status, headers | error.headers(), dumps(error.body()))


def _read_headers(scope: Scope) -> dict[str, str]:
    return {
        name.decode("latin-1"): value.decode() if value.isascii() else _accented(value)
        for name, value in scope["headers"]
    }


def _accented(value: bytes) -> str:
    """Clients write a label's accents in UTF-8 or in Latin-1, and httpx reads both."""
    import httpx  # few requests need it, so the start does not

    return httpx.Headers({b"value": value})["value"]


def _on_demand(body: BodyReader | None, lease: Lease, receive: Receive) -> Receive:
    """Reads the body, within the limits, only if a route asks for it."""

    async def next_message() -> Message:
        nonlocal body
        unread, body = body, None
        if unread is None:
            return await receive()
        return {"type": "http.request", "body": await unread.read(lease)}

    return next_message


def _with_request_id(send: Send) -> Send:
    async def stamped(message: Message) -> None:
        if message["type"] == "http.response.start":
            stamp = (b"x-earpiece-request-id", new_request_id().encode())
            message = {**message, "headers": [*message.get("headers", ()), stamp]}
        await send(message)

    return stamped
