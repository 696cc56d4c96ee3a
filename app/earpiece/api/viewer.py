"""The app behind `earpiece ui`: the page and the routes that it reads, and nothing that writes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request

from earpiece.api import reports, samples, ui
from earpiece.api.access import Access
from earpiece.api.errors import handle_failures
from earpiece.api.leases import LEASE
from earpiece.errors import WrongMethod
from earpiece.processes.turns import client_key
from earpiece.proxy.budget import Budget, Lease
from earpiece.reports.service import Reports
from earpiece.settings import Settings
from earpiece.store.store import Store


def create_viewer(settings: Settings, on_start: Callable[[], None]) -> FastAPI:
    """The store is never started, so nothing is shipped, trimmed or expired."""
    access, summaries = Access(settings), Reports(settings, Store(settings))
    budget = Budget(int(settings.max_inflight_mb * 2**20), settings.max_waiting)

    async def admit(request: Request) -> AsyncIterator[None]:
        who = access.admit(request.scope, request.headers, proxied=False)
        if request.method != "GET":
            raise WrongMethod("GET")
        request.scope[LEASE] = lease = Lease(budget)
        lease.owner = (who.key or "", "")
        client_key.set(lease.owner[0])
        try:
            yield
        finally:
            lease.release()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        on_start()
        yield
        await summaries.close()

    app = FastAPI(
        title="Earpiece", lifespan=lifespan, dependencies=[Depends(admit)], openapi_url=None
    )
    for router in (reports.router(summaries), samples.router(summaries, settings), ui.router):
        app.include_router(router)
    handle_failures(app)
    return app
