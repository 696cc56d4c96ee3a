"""The routes for probes and for Prometheus."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from earpiece.api.forwarding import HEALTH, Server, servers_of
from earpiece.errors import GatewayError, Unavailable
from earpiece.store.store import Store
from earpiece.telemetry.metrics import CONTENT_TYPE, Metrics
from earpiece.upstream.upstream import Upstream

_PROBE_SECONDS = 5


def show_store(metrics: Metrics, store: Store) -> None:
    health = store.health()
    writable = health.journal_error is None
    metrics.show_store(backlog=health.backlog, writable=writable, redis_up=health.redis_up)


def router(
    upstreams_now: Callable[[], Mapping[str, Upstream]], store: Store, metrics: Metrics
) -> APIRouter:
    routes = APIRouter(tags=["Health"])
    probing: asyncio.Task[list[str]] | None = None  # shared, since anyone may ask for it

    @routes.head(HEALTH, include_in_schema=False)
    @routes.get(
        HEALTH,
        summary="Are the self-hosted upstreams up?",
        response_class=Response,
        responses={503: {"description": "One is not, and which."}},
    )
    async def upstreams_health() -> Response:
        """As vLLM's: 200 with no body while each replica's own `/health` passes, and else 503."""
        nonlocal probing
        if probing is None or probing.done():
            probing = asyncio.create_task(_find_unhealthy(upstreams_now().values()))
        if names := await asyncio.shield(probing):
            raise Unavailable(" ".join(f"Upstream '{name}' is not healthy." for name in names))
        return Response()

    @routes.head("/healthz", include_in_schema=False)
    @routes.get("/healthz", summary="Is the gateway alive?")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @routes.head("/readyz", include_in_schema=False)
    @routes.get(
        "/readyz", summary="Can it serve?", responses={503: {"description": "It cannot, and why."}}
    )
    async def readyz() -> Response:
        """503 while a self-hosted upstream has never answered, or the journal cannot be written.
        A Redis that is down does not count, since the journal keeps the records."""
        upstreams = upstreams_now()
        answers = await asyncio.gather(*(upstream.is_ready() for upstream in upstreams.values()))
        health = store.health()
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

    @routes.get("/metrics", summary="Metrics for Prometheus", response_class=PlainTextResponse)
    async def scrape() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE)

    return routes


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
