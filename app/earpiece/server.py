"""Builds the app from its parts, and owns their lifetime."""

import asyncio
import ctypes
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from earpiece import __version__
from earpiece.api import health, imports, reports, ui
from earpiece.api.access import Access
from earpiece.api.dispatch import Dispatcher
from earpiece.api.errors import handle_failures
from earpiece.api.openapi import describe_proxied_routes
from earpiece.errors import UsageError
from earpiece.proxy.pipeline import Pipeline
from earpiece.reports.service import Reports
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.logs import configure_logging
from earpiece.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from earpiece.telemetry.traces import Traces

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def create_app(settings: Settings) -> ASGIApp:
    """One worker's app. A bad setting is a `UsageError`; nothing is opened before it starts."""
    configure_logging(settings.log_level)
    store, access, traces = Store(settings), Access(settings), _traces(settings)
    metrics = Metrics(settings.models, has_redis=settings.redis_url is not None)
    pipeline = Pipeline(settings, store, metrics, traces)
    summaries = Reports(settings, store)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if traces:
                stack.callback(traces.close)
            await store.start()
            pipeline.captures.start()
            for part in (store, pipeline.captures, summaries, pipeline):
                stack.push_async_callback(part.close)
            stack.callback(asyncio.create_task(_watch_store(metrics, store)).cancel)
            _tune_memory()
            yield

    app = FastAPI(title="Earpiece", version=__version__, lifespan=lifespan, redoc_url=None)
    app.include_router(reports.router(summaries))
    app.include_router(imports.router(settings, store))
    app.include_router(health.router(pipeline.router.upstreams, store, metrics))
    app.include_router(ui.router)
    handle_failures(app)
    describe_proxied_routes(app)
    dispatcher = Dispatcher(settings, access, pipeline, metrics, app)
    if not access.origins:
        return dispatcher
    return CORSMiddleware(
        dispatcher, access.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
    )


def _tune_memory() -> None:
    gc.freeze()  # what exists now lives for ever, so no collection need look at it
    gc.set_threshold(20_000)  # requests leave no cycles, so a collection seldom finds anything
    # glibc would hand each clip's pages back to the kernel, and fault them in for the next.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def _traces(settings: Settings) -> "Traces | None":
    if not settings.tracing:
        return None
    try:
        from earpiece.telemetry.traces import Traces
    except ImportError:
        raise UsageError("tracing needs the extra 'otel': pip install '.[otel]'.") from None
    return Traces()


async def _watch_store(metrics: Metrics, store: Store) -> None:
    """Keeps this worker's gauges fresh, since a scrape reaches only one of several workers."""
    while True:
        health.show_store(metrics, store)
        await asyncio.sleep(1)
