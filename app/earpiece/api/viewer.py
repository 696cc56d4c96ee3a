"""The app behind `earpiece ui`: the page and its routes. It can delete a run, but adds to none."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI, Request

from earpiece.api import reports, samples, ui
from earpiece.api.access import Access
from earpiece.api.connection.protocol import LEASE
from earpiece.api.errors import handle_failures
from earpiece.errors import WrongMethod
from earpiece.processes.turns import client_key
from earpiece.proxy.budget import Budget, Lease
from earpiece.reports.listing.queries import DeleteQuery
from earpiece.reports.service import Reports
from earpiece.settings import Settings
from earpiece.store.store import Store


class _ViewerReports(Reports):
    """No gateway runs here to follow a deletion, so the reports process does all of it."""

    async def delete(self, run: str) -> None:
        async for _ in self.ask(DeleteQuery(run)):
            pass


def create_viewer(settings: Settings, on_start: Callable[[], None]) -> FastAPI:
    """The store is never started, so nothing is shipped, trimmed or expired."""
    access, summaries = Access(settings), _ViewerReports(settings, Store(settings))
    budget = Budget(int(settings.max_inflight_mb * 2**20), settings.max_waiting)

    async def admit(request: Request) -> AsyncIterator[None]:
        who = access.admit(request.scope, request.headers, proxied=False)
        if request.method not in ("GET", "DELETE"):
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
    listing = samples.router(summaries, settings, is_gateway=False)
    for router in (reports.router(summaries), listing, ui.router):
        app.include_router(router)
    handle_failures(app)
    return app
