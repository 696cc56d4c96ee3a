"""The routes for probes and for Prometheus."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from starlette.responses import JSONResponse, PlainTextResponse, Response

from earpiece.api.errors import error_response
from earpiece.api.forwarding import HEALTH, Server, servers_of
from earpiece.errors import GatewayError, Unavailable
from earpiece.store.store import Store
from earpiece.telemetry.metrics import CONTENT_TYPE, Metrics
from earpiece.upstream.upstream import Upstream
from earpiece.wire.body import Json

if TYPE_CHECKING:
    from fastapi import APIRouter

_PROBE_SECONDS = 5


class Health:
    """`answers` gives each route by method and path, so that it can be served without FastAPI."""

    def __init__(
        self, upstreams_now: Callable[[], Mapping[str, Upstream]], store: Store, metrics: Metrics
    ) -> None:
        self._upstreams_now, self._store, self._metrics = upstreams_now, store, metrics
        self._probing: asyncio.Task[list[str]] | None = None  # shared, since anyone may ask for it
        probes = {HEALTH: self.upstreams_health, "/healthz": self.healthz, "/readyz": self.readyz}
        self.answers = {(m, path): probes[path] for m in ("GET", "HEAD") for path in probes}
        self.answers["GET", "/metrics"] = self.scrape
        metrics.watch(self._show_store)

    def router(self) -> "APIRouter":
        """The same routes for FastAPI, which describes them and refuses other methods."""
        from fastapi import APIRouter

        described: dict[str, Json] = {
            HEALTH: {
                "summary": "Are the self-hosted upstreams up?",
                "response_class": Response,
                "responses": {503: {"description": "One is not, and which."}},
            },
            "/healthz": {"summary": "Is the gateway alive?"},
            "/readyz": {
                "summary": "Can it serve?",
                "responses": {503: {"description": "It cannot, and why."}},
            },
            "/metrics": {"summary": "Metrics for Prometheus", "response_class": PlainTextResponse},
        }
        routes = APIRouter(tags=["Health"])
        for (method, path), answer in self.answers.items():
            routes.add_api_route(
                path, answer, methods=[method], include_in_schema=method == "GET", **described[path]
            )
        return routes

    async def upstreams_health(self) -> Response:
        """As vLLM's: 200 with no body while each replica's own `/health` passes, and else 503."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(_find_unhealthy(self._upstreams_now().values()))
        if names := await asyncio.shield(self._probing):
            faults = " ".join(f"Upstream '{name}' is not healthy." for name in names)
            return error_response(Unavailable(faults))
        return Response()

    async def healthz(self) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(self) -> Response:
        """503 while a self-hosted upstream has never answered, or the journal cannot be written.
        A Redis that is down does not count, since the journal keeps the records."""
        upstreams = self._upstreams_now()
        answers = await asyncio.gather(*(upstream.is_ready() for upstream in upstreams.values()))
        health = self._store.health()
        faults = [
            f"Upstream '{name}' has not answered yet."
            for name, is_ready in zip(upstreams, answers, strict=True)
            if not is_ready
        ]
        if health.journal_error:
            faults.append(f"The journal cannot be written: {health.journal_error}.")
        state = {"status": "not ready" if faults else "ready", **health._asdict()}
        if faults:
            return JSONResponse(state | Unavailable(" ".join(faults)).body(), 503)
        return JSONResponse(state)

    async def scrape(self) -> Response:
        return Response(self._metrics.render(), media_type=CONTENT_TYPE)

    def _show_store(self) -> None:
        health = self._store.health()
        self._metrics.show_store(
            backlog=health.backlog, writable=health.journal_error is None, redis_up=health.redis_up
        )


async def _find_unhealthy(upstreams: Iterable[Upstream]) -> list[str]:
    own = [one for one in upstreams if one.provider.self_hosted or one.settings.forward_paths]
    servers = [server for upstream in own for server in servers_of(upstream)]
    verdicts = zip(servers, await asyncio.gather(*map(_is_healthy, servers)), strict=True)
    return sorted({server.upstream.name for server, is_healthy in verdicts if not is_healthy})


async def _is_healthy(server: Server) -> bool:
    """A server with no such route, as Ollama, shows by its 404 that it is up."""
    upstream = server.upstream
    with suppress(GatewayError, TimeoutError):
        async with asyncio.timeout(_PROBE_SECONDS):
            headers = upstream.address.headers_for(None)
            reply = await upstream.connections.send(server.url(HEALTH), headers, ())
        reply.close()
        return reply.status < 500
    return False
