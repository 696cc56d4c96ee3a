"""The route that `earpiece import` stores its samples through."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from earpiece.errors import Unavailable
from earpiece.reports.imports import read_imported
from earpiece.settings import Settings
from earpiece.store.store import Store


def router(settings: Settings, store: Store) -> APIRouter:
    routes = APIRouter(include_in_schema=False)  # the command is the public interface

    @routes.post("/imports")
    async def imports(request: Request, check: Annotated[bool, Query()] = False) -> Response:
        """Stores a batch of samples, or with `check` only says whether it would."""
        scores = read_imported(await request.body(), settings.max_label_length)
        if scores and not check and not await store.append(*scores):
            raise Unavailable("The journal cannot be written.", retry_after=5)
        return JSONResponse({"stored": 0 if check else len(scores)})

    return routes
