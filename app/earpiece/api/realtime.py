"""Live transcription's two routes: the WebSocket's handshake, and client secrets for it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from earpiece.api.access import Access, presented_keys
from earpiece.errors import BadRequest, Overloaded, TooLarge
from earpiece.proxy.exchange import Identity
from earpiece.proxy.pipeline import Pipeline
from earpiece.realtime.client_secrets import PREFIX, ClientSecrets, Grant
from earpiece.realtime.config import MAX_SESSION_BYTES, Config, new_id
from earpiece.routes.base import INTEGER, object_of
from earpiece.settings import Settings
from earpiece.wire.body import JSON, Json, dumps, parse_body
from earpiece.wire.request.options import Options, UrlOptions, apply_options, from_headers

if TYPE_CHECKING:
    from fastapi import APIRouter

    from earpiece.realtime.detection import SileroBatches

SOCKET_PATH, SECRETS_PATH = "/realtime", "/realtime/client_secrets"
CALLER = "earpiece.caller"  # in the scope of a request for a secret: its key and its `UrlOptions`

_SUBPROTOCOL, _KEY_SUBPROTOCOL = "realtime", "openai-insecure-api-key."
_SECRET_BODY = object_of(expires_after=object_of(seconds=INTEGER), session=object_of())


class _Expiry(msgspec.Struct, forbid_unknown_fields=True):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, msgspec.Meta(ge=10, le=7200)] = 600


class _SecretRequest(msgspec.Struct, forbid_unknown_fields=True):
    expires_after: _Expiry | None = None
    session: dict[str, Any] | None = None


class Realtime:
    """Admits live sessions, and makes the client secrets that open them."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._secrets = settings, ClientSecrets(settings)
        self._sessions = 0
        self._silero: SileroBatches | None = None

    def use(self, access: Access, pipeline: Pipeline) -> None:
        """A session that is open keeps its models, but its key is checked again for each turn."""
        self._access, self._pipeline = access, pipeline

    async def serve(
        self, scope: Scope, headers: dict[str, str], in_url: UrlOptions, socket: "AsgiSocket"
    ) -> None:
        """Runs one session. A `GatewayError` refuses the handshake."""
        # These are slow to import: they need NumPy and the WebSocket library.
        from earpiece.api.connection.websocket import attach
        from earpiece.realtime.detection import SileroBatches
        from earpiece.realtime.session import Session

        self._access.check_source(scope, headers)
        offered = scope.get("subprotocols", [])
        keys = presented_keys(headers)
        keys += [
            p.removeprefix(_KEY_SUBPROTOCOL) for p in offered if p.startswith(_KEY_SUBPROTOCOL)
        ]
        first: Json = {}
        if secret := next((key for key in keys if key.startswith(PREFIX)), None):
            grant = await self._secrets.open(secret)
            keys, first = [grant.key] if grant.key else [], grant.session

        @lru_cache(maxsize=1)  # the answer changes only with a reload
        def identify_by(access: Access) -> Identity:
            return access.identify(keys, "send")

        def identify() -> Identity:
            return identify_by(self._access)

        identify()
        query = scope["query_string"]
        model = in_url.model or dict(parse_qsl(query.decode("latin-1"))).get("model")
        config = self._config(first, in_url._replace(model=model, query=query), headers)
        if self._sessions >= self._settings.max_sessions:
            raise Overloaded(
                "The gateway has too many live sessions. Open fewer, or raise max_sessions.",
                code="too_many_sessions",
            )
        self._sessions += 1
        try:
            silero = self._silero = self._silero or SileroBatches()
            session = Session(
                self._settings, self._pipeline, silero, socket, identify, headers, config
            )
            await session.start()
            attach(scope, session)
            await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in offered else None)
            await session.run()
        finally:
            self._sessions -= 1
            attach(scope, None)

    def router(self) -> "APIRouter":
        from fastapi import APIRouter

        router = APIRouter(tags=["Live transcription"])
        body = {"requestBody": {"content": {JSON: {"schema": _SECRET_BODY}}}}

        @router.post(f"/v1{SECRETS_PATH}", summary="Make a client secret", openapi_extra=body)
        async def client_secret(request: Request) -> Response:
            """A short-lived key with which a browser can open the WebSocket `/v1/realtime`."""
            key, in_url = request.scope[CALLER]
            asked = _read_secret_request(await request.body(), self._settings.max_json_depth)
            config = self._config(asked.session or {}, in_url, request.headers)
            if config.model:
                self._pipeline.router.route(config.model)  # an unknown one is refused here
            expires_at = int(time.time()) + (asked.expires_after or _Expiry()).seconds
            options = msgspec.structs.asdict(config.options).items()
            session = config.given | {"earpiece": {k: v for k, v in options if v is not None}}
            reply = {
                "value": await self._secrets.seal(Grant(expires_at, key, session)),
                "expires_at": expires_at,
                "session": config.describe(new_id("sess")),
                "earpiece": {"changes": config.changes},
            }
            return Response(dumps(reply), headers={"cache-control": "no-store"}, media_type=JSON)

        return router

    def _config(self, session: Json, in_url: UrlOptions, headers: Mapping[str, str]) -> Config:
        """What the URL says wins over `session`, and a header wins over both."""
        max_length = self._settings.max_label_length
        config = Config(Options()).updated(session, max_length)
        in_url.apply(config.options, max_length)
        apply_options(config.options, from_headers(headers), max_length)
        named = {"audio": {"input": {"transcription": {"model": in_url.model}}}}
        return config.updated(named if in_url.model else {}, max_length)


def _read_secret_request(raw: bytes, max_depth: int) -> _SecretRequest:
    if len(raw) > MAX_SESSION_BYTES:
        raise TooLarge(f"The body is over {MAX_SESSION_BYTES >> 10} KiB.")
    try:
        return msgspec.convert(parse_body(raw or b"{}", max_depth), _SecretRequest)
    except msgspec.ValidationError as error:
        raise BadRequest(
            f"{str(error)[:200]}. The body takes 'session', and 'expires_after' with 'seconds' "
            "from 10 to 7,200."
        ) from None


class AsgiSocket:
    """A client's WebSocket, as a session sees it."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send

    async def accept(self, subprotocol: str | None) -> None:
        await self._receive()  # websocket.connect
        await self._try({"type": "websocket.accept", "subprotocol": subprotocol})

    async def receive(self) -> str | bytes | None:
        message = await self._receive()
        if message["type"] != "websocket.receive":
            return None
        return message.get("text") or message.get("bytes") or ""

    async def send(self, text: str) -> None:
        await self._try({"type": "websocket.send", "text": text})

    async def close(self, code: int, reason: str) -> None:
        await self._try({"type": "websocket.close", "code": code, "reason": reason})

    async def _try(self, message: Json) -> None:
        # uvicorn raises the second if it has closed the socket itself, as for too large a message.
        with suppress(OSError, RuntimeError):
            await self._send(message)
