"""The routes for scores, summaries and records."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.convertors import PathConvertor, register_url_convertor

from earpiece.api import report_schemas as schemas
from earpiece.errors import BadRequest, did_you_mean
from earpiece.records import DEFAULT_RUN
from earpiece.reports.queries import (
    CompareQuery,
    ErrorsQuery,
    RecordsQuery,
    RunsQuery,
    StatsQuery,
    TableQuery,
)
from earpiece.reports.service import Pieces, Reports
from earpiece.store.gaps.causes import Gap, gap_headers

# An answer up to this size is sent whole, so that a fault in it still gets an error status.
_WHOLE_BYTES = 1 << 20
_LONGEST_NAME = 100  # of a parameter, in a message
_TEXT_TYPES = {"markdown": "text/markdown", "csv": "text/csv"}

RunName = Annotated[str, Query(description="The run's name.")]
Step = Annotated[int | None, Query(description="One step. By default they are pooled.", ge=0)]
DifferentAudio = Annotated[bool, Query(description="Pair tasks even if their audio differs.")]


_Fields = list[str] | None


async def _directions(
    lower_is_better: Annotated[_Fields, Query(description="A score to rank lowest first.")] = None,
    higher_is_better: Annotated[_Fields, Query(description="One to rank highest first.")] = None,
) -> dict[str, list[str]]:
    given = {"lower_is_better": lower_is_better, "higher_is_better": higher_is_better}
    return {name: list(filter(None, fields or [])) for name, fields in given.items()}


Stated = Annotated[dict[str, list[str]], Depends(_directions)]


class _RunNameConvertor(PathConvertor):
    regex = r"[\s\S]*"  # `path` drops a final line break, which would name another run


register_url_convertor("run_name", _RunNameConvertor())


def report_router(tag: str, **options: Any) -> APIRouter:
    """Its routes refuse a query parameter that they do not take."""
    names: dict[str, set[str]] = {}  # by route

    async def check_query(request: Request) -> None:
        route = request.scope["route"]
        if not (request.query_params and route.include_in_schema):
            return
        if route.unique_id not in names:
            (path,) = get_openapi(title=tag, version="1", routes=[route])["paths"].values()
            taken = (one for method in path.values() for one in method.get("parameters", ()))
            names[route.unique_id] = {one["name"] for one in taken if one["in"] == "query"}
        known = names[route.unique_id]
        for name in request.query_params:
            if name not in known:
                hint = did_you_mean(name := name[:_LONGEST_NAME], known) or " It takes none."
                message = f"{route.path_format} has no parameter {name!r}.{hint}"
                raise BadRequest(message, param=name, code="unknown_parameter")

    checks = [Depends(check_query)]
    return APIRouter(tags=[tag], responses=schemas.ERRORS, dependencies=checks, **options)


def router(reports: Reports) -> APIRouter:
    routes = report_router("Reports")

    @routes.get("/stats", summary="Summarise a run", responses=schemas.STATS)
    async def stats(
        stated: Stated,
        run: RunName = DEFAULT_RUN,
        model: Annotated[str, Query(description="Only this model, as clients name it.")] = "",
        tasks: Annotated[bool, Query(description="Fill `group_level_metrics` too.")] = False,
        by: Annotated[
            Literal["subset", "step", "step,subset", ""],
            Query(description="Adds `subset_level_metrics`, `step_level_metrics`, or both."),
        ] = "",
        shared: Annotated[
            bool, Query(description="Rest each model's scores on the tasks that all models have.")
        ] = False,
        step: Step = None,
    ) -> Response:
        """Means and 95% intervals per repeat and per model, under NeMo Gym's keys, with warnings.
        A statistic that is undefined has no key."""
        run, by_subset, by_step = run or DEFAULT_RUN, "subset" in by, "step" in by
        query = StatsQuery(run, model or None, tasks, by_subset, shared, by_step, step, **stated)
        return await json_response(reports.ask(query))

    @routes.get("/stats/table", summary="Rank a run's models", responses=schemas.TABLE)
    async def table(
        stated: Stated,
        run: RunName = DEFAULT_RUN,
        field: Annotated[str, Query(description="By default each column's own headline.")] = "",
        different_audio: DifferentAudio = False,
        format: Annotated[
            Literal["json", "table", "markdown", "latex", "csv", ""],
            Query(description="Any but `json` gives the text that `earpiece table` prints."),
        ] = "",
        step: Step = None,
    ) -> Response:
        """A row for each model, the best first. A column for each subset and scorer, and then an
        average for each field that several subsets share.
        A column's figures rest on the same tasks."""
        form = format or "json"
        query = TableQuery(run or DEFAULT_RUN, field or None, different_audio, form, step, **stated)
        if form == "json":
            return await json_response(reports.ask(query))
        text = b"".join([piece async for piece in reports.ask(query)])
        headers = {"x-content-type-options": "nosniff"}
        return Response(text, headers=headers, media_type=_TEXT_TYPES.get(form, "text/plain"))

    @routes.get("/stats/errors", summary="Split a model's errors", responses=schemas.SPLIT)
    async def errors(
        run: RunName = DEFAULT_RUN,
        model: Annotated[str, Query(description="Needed if the run has several.")] = "",
        subset: Annotated[str, Query(description="Only the tasks of this subset.")] = "",
    ) -> Response:
        """The errors behind the run's leading error rate, by kind and by cause. `confusions` has
        the commonest substitutions, where the texts were kept."""
        query = ErrorsQuery(run or DEFAULT_RUN, model or None, subset or None)
        return await json_response(reports.ask(query))

    @routes.get("/stats/compare", summary="Compare two models or runs", responses=schemas.COMPARE)
    async def compare(
        stated: Stated,
        run: RunName = DEFAULT_RUN,
        model: Annotated[str, Query(description="Side A. Needed if the run has several.")] = "",
        other_run: Annotated[str, Query(description="Side B's run, if it is another.")] = "",
        other_model: Annotated[str, Query(description="Side B's model, if it is another.")] = "",
        field: Annotated[str, Query(description="By default the run's `headline`.")] = "",
        subset: Annotated[str, Query(description="Only the tasks of this subset.")] = "",
        different_audio: DifferentAudio = False,
        step: Annotated[int | None, Query(description="Side A's step.", ge=0)] = None,
        other_step: Annotated[int | None, Query(description="Side B's, if another.", ge=0)] = None,
    ) -> Response:
        """A minus B, paired by task, over the tasks that both have. With fewer than two such
        tasks there is no interval and no p-value. `field=corpus_F` compares corpus figures."""
        query = CompareQuery(
            run or DEFAULT_RUN,
            model or None,
            other_run or None,
            other_model or None,
            field,
            subset or None,
            different_audio,
            step,
            other_step,
            **stated,
        )
        return await json_response(reports.ask(query))

    @routes.get("/runs", summary="List the runs", responses=schemas.RUNS)
    async def runs() -> Response:
        """Newest first."""
        return await json_response(reports.ask(RunsQuery()))

    @routes.get(
        "/records",
        summary="Stream a run's records",
        response_class=StreamingResponse,
        responses=schemas.RECORDS,
    )
    async def records(
        run: RunName = DEFAULT_RUN,
        scores: Annotated[bool, Query(description="Also the stored rows of scores.")] = False,
    ) -> Response:
        """One line of JSON per request, in no fixed order. If some may be missing, the reply has
        the header `x-earpiece-partial: true`, the reasons in `x-earpiece-gaps`, and their codes in
        `x-earpiece-gap-codes`."""
        lines = reports.ask(RecordsQuery(run or DEFAULT_RUN, scores))
        headers = gap_headers([Gap(*gap) for gap in json.loads(await anext(lines))])
        return StreamingResponse(_rest([], lines), headers=headers, media_type=schemas.JSON_LINES)

    @routes.post(
        "/scores", summary="Add scores", responses=schemas.STORED, openapi_extra=schemas.SCORE_BODY
    )
    async def scores(
        request: Request,
        run: Annotated[str, Query(description="The run of every row.")] = "",
    ) -> Response:
        """Takes a JSON list, JSON Lines or CSV, whatever the content type. A row names its sample
        by `model`, `task` and `repeat`, or by `request_id`. Posting a score again replaces it.
        One bad row refuses the batch, and is named. Columns of text are left out, and named."""
        body = [part async for part in request.stream()]
        return JSONResponse(await reports.add_scores(run or None, body))

    @routes.delete("/runs/{run:run_name}", summary="Delete a run", responses=schemas.DELETED)
    async def delete(run: Annotated[str, Path(description="It may hold slashes.")]) -> Response:
        """Removes its records and scores for good, from the journal and from Redis."""
        await reports.delete(run)
        return JSONResponse({"run": run, "deleted": True})

    return routes


async def json_response(pieces: Pieces) -> Response:
    first, size = [], 0
    async for piece in pieces:
        first.append(piece)
        if (size := size + len(piece)) > _WHOLE_BYTES:
            return StreamingResponse(_rest(first, pieces), media_type="application/json")
    return Response(b"".join(first), media_type="application/json")


async def _rest(first: list[bytes], pieces: Pieces) -> AsyncIterator[bytes]:
    async with aclosing(pieces):
        yield b"".join(first)
        async for piece in pieces:
            yield piece
