"""The routes that store a client's plan, the samples of `earpiece import`, and eval's notes."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse

from earpiece.api.leases import RequestLease
from earpiece.api.reports import report_router
from earpiece.capture.archive import Archive
from earpiece.errors import BadRequest, Unavailable
from earpiece.records import DEFAULT_RUN
from earpiece.reports.imports import BATCH_BYTES, read_imported, read_notes, read_plan
from earpiece.settings import Settings
from earpiece.store.store import Store

_PARSED_SIZE = 20  # times that of the body, for the shortest rows


async def _batch(request: Request, lease: RequestLease) -> bytes:
    body = await request.body()
    await lease.grow(_PARSED_SIZE * min(len(body), BATCH_BYTES))
    return body


_Batch = Annotated[bytes, Depends(_batch)]


def router(settings: Settings, store: Store) -> APIRouter:
    routes = report_router("Reports")

    @routes.post("/plan", summary="Say which samples a run should have")
    async def plan(
        body: _Batch,
        run: Annotated[str, Query(description="The run's name.")] = DEFAULT_RUN,
        replace: Annotated[bool, Query(description="Ends these models' earlier plans.")] = False,
        drop: Annotated[list[str] | None, Query(description="Ends this model's plan.")] = None,
    ) -> Response:
        """Takes a JSON list of `{model, task, repeat, subset, step, group}`. A row may add the
        `reference_digest` of its right answer, and a `fate` with a short `cause`."""
        dropped = list(filter(None, drop or []))
        rows = read_plan(body, run or DEFAULT_RUN, replace, dropped, settings.max_label_length)
        if rows and not await store.append(*rows):
            raise Unavailable("The journal cannot be written.", retry_after=5)
        return JSONResponse({"stored": sum(not row.replaces for row in rows)})

    @routes.post("/imports", include_in_schema=False)  # the command is the public interface
    async def imports(body: _Batch, check: Annotated[bool, Query()] = False) -> Response:
        """Stores a batch of samples, or with `check` only says whether it would."""
        scores = read_imported(body, settings.max_label_length)
        if scores and not check and not await store.append(*scores):
            raise Unavailable("The journal cannot be written.", retry_after=5)
        return JSONResponse({"stored": 0 if check else len(scores)})

    @routes.post("/notes", include_in_schema=False)  # `earpiece eval --capture` sends them
    async def notes(body: _Batch, run: str = DEFAULT_RUN) -> Response:
        """Keeps texts that no request carries. A note cannot name a file."""
        archive, rows = Archive(settings), read_notes(body, run, settings.max_label_length)
        if settings.capture == "never":
            message = "This gateway keeps no content, since its setting capture is 'never'."
            raise BadRequest(f"{message} Leave out --capture.", code="capture_disabled")
        if len(body) > min(await asyncio.to_thread(archive.room)):
            message = "There is no room to capture. Raise capture_max_mb, or delete a run."
            raise BadRequest(message, code="capture_full")
        await asyncio.to_thread(archive.add_notes, run, rows, is_asked=True)
        return JSONResponse({"stored": len(rows)})

    return routes
