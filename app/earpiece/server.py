"""Builds the app from its parts, owns their lifetime, and replaces those that a reload changes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Router as LifespanRunner
from starlette.types import ASGIApp, Receive, Scope, Send

from earpiece.api.access import Access
from earpiece.api.connection.protocol import BUDGET
from earpiece.api.dispatch import Dispatcher, reaches_a_model
from earpiece.api.forwarding import listed_paths
from earpiece.api.health import Health
from earpiece.api.own_routes import OwnRoutes
from earpiece.errors import UsageError
from earpiece.processes.heap import trim_heap, tune_heap
from earpiece.processes.supervisor import Reloads
from earpiece.proxy.pipeline import Pipeline
from earpiece.proxy.routing import Router
from earpiece.reports.columns.saved import keep_saved
from earpiece.reports.service import Reports
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from earpiece.telemetry.traces import Traces

log = logging.getLogger(__name__)

_RELOAD_CHECK_SECONDS = 0.1


def create_app(settings: Settings) -> ASGIApp:
    """The gateway as an ASGI app. It changes nothing global."""
    return Gateway(settings).app


class Gateway:
    """One worker's parts. A bad setting is a `UsageError`; nothing is opened before `app` starts.

    With `reloads` it follows them, and takes the process for its own: it tunes and trims the heap.
    """

    def __init__(self, settings: Settings, reloads: Reloads | None = None) -> None:
        self._settings, self._reloads = settings, reloads
        self._store = store = Store(settings, serves=True)
        access, self._traces = Access(settings), _traces(settings)
        self._metrics = metrics = Metrics(settings.models, has_redis=settings.redis_url is not None)
        self._pipeline = Pipeline(settings, store, metrics, self._traces)
        self._summaries = Reports(settings, store)
        self._dispatcher = Dispatcher(settings, access, self._pipeline, metrics, self._serve_rest)
        health = Health(lambda: self._pipeline.router.upstreams, store, metrics)
        self.own = OwnRoutes(settings, store, self._summaries, health, self._dispatcher.realtime)
        self._check_paths(self._pipeline.router)
        self.app: ASGIApp = self._dispatcher
        if access.origins:
            every = ["*"]
            self.app = CORSMiddleware(self.app, access.origins, every, every, expose_headers=every)

    def check(self, settings: Settings) -> None:
        """Raises what a reload with these settings would, and changes nothing."""
        Access(settings)
        self._check_paths(Router(settings))

    def _reload(self, settings: Settings) -> None:
        """Requests and live sessions that have begun keep the old router until they end."""
        access, router = Access(settings), Router(settings)
        router.take_over(self._pipeline.router)
        self._pipeline = self._pipeline.with_router(router)
        self._pipeline.captures.hide_keys(settings, router.keys)
        self._metrics.aliases = settings.models
        self._dispatcher.use(access, self._pipeline)

    def _check_paths(self, router: Router) -> None:
        """A route of the gateway's own would lose its checks and its records if it were relayed."""
        for path, upstreams in listed_paths(router).items():
            if reaches_a_model(path) or self.own.serves(path):
                raise UsageError(
                    f"upstreams.{upstreams[0].name}.forward_paths: the gateway serves {path} "
                    "itself. Leave it out."
                )

    async def _serve_rest(self, scope: Scope, receive: Receive, send: Send) -> None:
        """All that the dispatcher does not serve itself."""
        app = LifespanRunner(lifespan=self._lifespan) if scope["type"] == "lifespan" else self.own
        await app(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[dict[str, object]]:
        budget, captures = self._pipeline.budget, self._pipeline.captures
        async with AsyncExitStack() as stack:
            if self._traces:
                stack.callback(self._traces.close)
            await self._store.start()
            captures.start()
            for part in (self._store, captures, self._summaries, self.own):
                stack.push_async_callback(part.close)
            stack.push_async_callback(lambda: self._pipeline.close())
            chores = [self._tidy(), keep_saved(self._settings, self._summaries.ask_in_background)]
            if self._reloads:
                tune_heap()
                chores += [trim_heap(budget.take_peak), self._follow(self._reloads)]
            for chore in chores:
                stack.callback(asyncio.create_task(chore).cancel)
            yield {BUDGET: budget}

    async def _tidy(self) -> None:
        while True:
            self._metrics.refresh()  # a scrape reaches only one of several workers
            await self._pipeline.router.close_unused()
            await asyncio.sleep(1)

    async def _follow(self, reloads: Reloads) -> None:
        while True:
            if reloads.is_due() and (settings := await asyncio.to_thread(reloads.take)):
                try:
                    self._reload(settings)
                except Exception:
                    log.exception("This worker could not reload, and keeps the old settings.")
                else:
                    reloads.confirm()
            await asyncio.sleep(_RELOAD_CHECK_SECONDS)


def _traces(settings: Settings) -> "Traces | None":
    if not settings.tracing:
        return None
    try:
        from earpiece.telemetry.traces import Traces
    except ImportError:
        raise UsageError("tracing needs the extra 'otel': pip install '.[otel]'.") from None
    return Traces()
