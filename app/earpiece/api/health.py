"""The routes for probes and for Prometheus."""

import asyncio
from collections.abc import Mapping

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from earpiece.errors import Unavailable
from earpiece.store.store import Store
from earpiece.telemetry.metrics import CONTENT_TYPE, Metrics
from earpiece.upstream.upstream import Upstream


def show_store(metrics: Metrics, store: Store) -> None:
    health = store.health()
    writable = health.journal_error is None
    metrics.show_store(backlog=health.backlog, writable=writable, redis_up=health.redis_up)


def router(upstreams: Mapping[str, Upstream], store: Store, metrics: Metrics) -> APIRouter:
    routes = APIRouter(tags=["Health"])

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
