"""Builds the app from its parts, and owns their lifetime."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from earpiece import __version__
from earpiece.api import health, imports, reports, samples, ui
from earpiece.api.access import Access
from earpiece.api.connection.protocol import BUDGET
from earpiece.api.dispatch import Dispatcher
from earpiece.api.errors import handle_failures
from earpiece.api.openapi import describe_routes
from earpiece.errors import UsageError
from earpiece.processes.heap import trim_heap, tune_heap
from earpiece.proxy.pipeline import Pipeline
from earpiece.reports.columns.saved import keep_saved
from earpiece.reports.service import Reports
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from earpiece.telemetry.traces import Traces


def create_app(settings: Settings, *, owns_process: bool = False) -> ASGIApp:
    """One worker's app. A bad setting is a `UsageError`; nothing is opened before it starts.

    It changes nothing global unless it `owns_process`, whose heap it then tunes and trims.
    """
    store, access, traces = Store(settings, serves=True), Access(settings), _traces(settings)
    metrics = Metrics(settings.models, has_redis=settings.redis_url is not None)
    metrics.watch(lambda: health.show_store(metrics, store))
    pipeline = Pipeline(settings, store, metrics, traces)
    summaries = Reports(settings, store)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with AsyncExitStack() as stack:
            if traces:
                stack.callback(traces.close)
            await store.start()
            pipeline.captures.start()
            for part in (store, pipeline.captures, summaries, pipeline):
                stack.push_async_callback(part.close)
            chores = [_refresh_gauges(metrics), keep_saved(settings, summaries.ask_in_background)]
            if owns_process:
                tune_heap()
                chores.append(trim_heap(pipeline.budget.take_peak))
            for chore in chores:
                stack.callback(asyncio.create_task(chore).cancel)
            yield {BUDGET: pipeline.budget}

    app = FastAPI(
        title="Earpiece", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    app.include_router(reports.router(summaries))
    app.include_router(samples.router(summaries, settings))
    app.include_router(imports.router(settings, store))
    app.include_router(health.router(pipeline.router.upstreams, store, metrics))
    app.include_router(ui.router)
    handle_failures(app)
    describe_routes(app)
    dispatcher = Dispatcher(settings, access, pipeline, metrics, app)
    if not access.origins:
        return dispatcher
    return CORSMiddleware(
        dispatcher, access.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
    )


def _traces(settings: Settings) -> "Traces | None":
    if not settings.tracing:
        return None
    try:
        from earpiece.telemetry.traces import Traces
    except ImportError:
        raise UsageError("tracing needs the extra 'otel': pip install '.[otel]'.") from None
    return Traces()


async def _refresh_gauges(metrics: Metrics) -> None:
    """Keeps this worker's gauges fresh, since a scrape reaches only one of several workers."""
    while True:
        metrics.refresh()
        await asyncio.sleep(1)
