"""The first stop of every request. Proxied ones go on as raw ASGI, and the rest to FastAPI."""

import re
import time
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import httpx
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from earpiece.api.access import Access
from earpiece.api.connection.body import BodyReader, UploadThrottle
from earpiece.api.connection.client import AsgiClient
from earpiece.api.connection.protocol import connection_of
from earpiece.api.errors import error_response, no_route
from earpiece.api.leases import LEASE
from earpiece.errors import GatewayError, WrongMethod
from earpiece.processes.turns import client_key
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Exchange, Identity
from earpiece.proxy.pipeline import Pipeline
from earpiece.records import DEFAULT_RUN, Record, new_request_id
from earpiece.routes import ROUTES, Route
from earpiece.settings import Settings
from earpiece.telemetry.logs import log_request
from earpiece.telemetry.metrics import Metrics
from earpiece.wire.body import JSON, dumps
from earpiece.wire.request.options import UrlOptions

_BY_PATH = {route.path: route for route in ROUTES.values()}
# The proxied routes, under each of their prefixes. Nothing else is ever forwarded.
_PATTERN = re.compile(
    r"(?:/run/(?P<run>[^/]+)(?:/repeat/(?P<repeat>[^/]+))?)?"
    r"(?:/with/(?P<listed>[^/]+))?"
    r"(?:/openai(?:/deployments/(?P<model>.+?))?)?"
    rf"(?:/v1){{0,2}}/?(?P<path>{'|'.join(_BY_PATH)})/?"
)


class Proxied(NamedTuple):
    """A URL that names a proxied route."""

    route: Route
    in_url: UrlOptions


@lru_cache(maxsize=256)
def match_proxied(raw_path: bytes) -> Proxied | None:
    if not (match := _PATTERN.fullmatch(raw_path.decode("latin-1"))):
        return None
    labels = tuple((name, unquote(match[name])) for name in ("run", "repeat") if match[name])
    in_url = UrlOptions(labels, match["listed"] or "", match["model"] and unquote(match["model"]))
    return Proxied(_BY_PATH[match["path"]], in_url)


class Dispatcher:
    """The outermost ASGI app. It checks keys and origins, and hands each request on."""

    def __init__(
        self, settings: Settings, access: Access, pipeline: Pipeline, metrics: Metrics, app: ASGIApp
    ) -> None:
        self._settings, self._access, self._pipeline = settings, access, pipeline
        self._metrics, self._app, self._throttle = metrics, app, UploadThrottle()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        if scope["type"] == "websocket":  # a route that accepts one must first call `_admit`
            await error_response(no_route(scope["path"]))(scope, receive, send)
            return
        headers = _read_headers(scope)
        proxied = match_proxied(scope["raw_path"])
        lease, connection, body = Lease(self._pipeline.budget), connection_of(scope), None
        if scope["method"] == "POST":
            body = BodyReader(connection, headers, receive, self._settings, self._throttle)
        client = AsgiClient(connection, body, receive, send)
        try:
            who = self._admit(scope, headers, proxied)
        except GatewayError as error:
            await self._refuse(client, error, proxied)
            return
        lease.owner = (who.key or "", "")
        try:
            if proxied:
                exchange = Exchange(proxied.route, headers, who, lease)
                await self._pipeline.serve(client, exchange, proxied.in_url)
            else:
                client_key.set(lease.owner[0])
                scope[LEASE] = lease
                await self._app(scope, _on_demand(body, lease, receive), _with_request_id(send))
        finally:
            lease.release()

    def _admit(self, scope: Scope, headers: dict[str, str], proxied: Proxied | None) -> Identity:
        who = self._access.admit(scope, headers, proxied=bool(proxied))
        if proxied and scope["method"] != proxied.route.method:
            raise WrongMethod(proxied.route.method)
        return who

    async def _refuse(
        self, client: AsgiClient, error: GatewayError, proxied: Proxied | None
    ) -> None:
        """This is logged and in the metrics, but not stored: strangers must not fill the store."""
        record = Record(
            request_id=new_request_id(),
            run=DEFAULT_RUN,
            time=time.time(),
            route=proxied.route.name if proxied else "other",
            status=error.status,
            outcome="failed",
            error=str(error.code),
        )
        self._metrics.count(record)
        log_request(record)
        data = dumps(error.body())
        headers = {"content-type": JSON, "x-earpiece-request-id": record.request_id}
        await client.start(error.status, headers | error.headers(), len(data))
        await client.send(data, more=False)


def _read_headers(scope: Scope) -> dict[str, str]:
    """Clients write a label's accents in UTF-8 or in Latin-1, and httpx reads both."""
    return {
        name.decode("latin-1"): v.decode() if v.isascii() else httpx.Headers({b"v": v})["v"]
        for name, v in scope["headers"]
    }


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
