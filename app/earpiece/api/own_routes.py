"""The gateway's own routes, which FastAPI serves: reports, samples, the page and the probes."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from earpiece import __version__
from earpiece.api.errors import FAILED, error_response, handle_failures
from earpiece.api.health import Health
from earpiece.api.realtime import Realtime
from earpiece.errors import GatewayError
from earpiece.reports.service import Reports
from earpiece.settings import Settings
from earpiece.store.store import Store

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)


class OwnRoutes:
    """The routes that are not proxied, as an ASGI app.

    Loading FastAPI takes half as long as all the rest of a start, so it waits for the first request
    that needs it, which no probe or scrape does. It is done in a thread, while others are served.
    """

    def __init__(
        self, settings: Settings, store: Store, reports: Reports, health: Health, realtime: Realtime
    ) -> None:
        self._settings, self._store, self._reports = settings, store, reports
        self._health, self._realtime = health, realtime
        self._started: ASGIApp | None = None
        self._starting, self._cleanup = asyncio.Lock(), AsyncExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._health.answers.get((scope["method"], scope["path"]))
        app = await answer() if answer else self._started or await self._start()
        await app(scope, receive, send)

    async def close(self) -> None:
        self._started = None
        await self._cleanup.aclose()

    def serves(self, path: str) -> bool:
        """It loads FastAPI, so keep it off the event loop."""
        scope = {"type": "http", "method": "GET", "path": path}
        return any(route.matches(scope)[0] != Match.NONE for route in self.api.routes)

    async def _start(self) -> ASGIApp:
        async with self._starting:
            if not self._started:
                try:
                    # FastAPI finishes a route when it first tries it, and this path tries them all.
                    await asyncio.to_thread(self.serves, "/no-such-route")
                except Exception:  # as with no file handle left; the next request retries
                    log.exception("The gateway's own routes could not be loaded.")
                    return error_response(GatewayError(FAILED))
                api = self.api
                await self._cleanup.enter_async_context(api.router.lifespan_context(api))
                self._started = api
            return self._started

    @cached_property
    def api(self) -> "FastAPI":
        from fastapi import FastAPI

        from earpiece.api import imports, reports, samples, ui
        from earpiece.api.openapi import describe_routes

        api = FastAPI(title="Earpiece", version=__version__, docs_url=None, redoc_url=None)
        api.include_router(reports.router(self._reports))
        api.include_router(samples.router(self._reports, self._settings))
        api.include_router(imports.router(self._settings, self._store))
        api.include_router(self._health.router())
        api.include_router(ui.router)
        api.include_router(self._realtime.router())
        handle_failures(api)
        describe_routes(api)
        return api
