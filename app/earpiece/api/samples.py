"""The routes that list a run's samples, and serve one with its captured content."""

import io
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import IO, Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel, Field, model_validator

from earpiece.api.content import Clip, SampleContent
from earpiece.api.leases import RequestLease
from earpiece.api.playback import GONE, Playback
from earpiece.api.reports import json_response, report_router
from earpiece.errors import NotFound
from earpiece.records import DEFAULT_RUN, Outcome
from earpiece.reports.listing.queries import (
    DifferencesQuery,
    FailuresQuery,
    LengthsQuery,
    ResultsQuery,
    SampleFilter,
    SamplesQuery,
)
from earpiece.reports.service import Reports, ReportsProcess
from earpiece.settings import Settings
from earpiece.wire.body import JSON, Json, dumps

_MOST_VALUES = 100  # of one filter
_MOST_RUNS = 50
_PIECE_BYTES = 1 << 18
# A clip is a client's bytes. A browser that opens one must not take it for a page of ours.
_CLIP_HEADERS = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}

_Id = Annotated[str, Path(description="A request's id, or the `id` of an entry of `/samples`.")]
_Step = Annotated[int, Field(ge=0, lt=2**31)]


def _filter(description: str) -> Any:
    return Field([], description=description, max_length=_MOST_VALUES)


class _PageParameters(BaseModel):
    run: str = DEFAULT_RUN
    limit: int = Field(50, ge=0, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Json) -> Json:
        """As on the other routes, `model=` is the same as no `model`."""
        return {name: value for name, value in given.items() if value not in ("", [""])}


class _ListParameters(_PageParameters):
    sort: str = Field("time", description="A field or label. `-wer` puts the highest first.")
    model: list[str] = _filter("As clients name it.")
    task: list[str] = _filter("A task's whole name.")
    subset: list[str] = _filter("A subset's whole name.")
    step: list[_Step] = _filter("A step of training.")
    repeat: list[Annotated[int, Field(ge=0, lt=2**63)]] = _filter("As `/stats` counts repeats.")
    outcome: list[Outcome] = _filter("The record's outcome.")
    error: list[str] = _filter("A status, an error's code, or both: `429 rate_limit_exceeded`.")
    change: list[str] = _filter("A change, such as `dropped:top_k`, or its kind: `dropped`.")
    fallback_from: list[str] = _filter("The model that a fallback answered for.")
    flag: list[str] = _filter("Such as `loop`, `empty`, `length_cut` or `chunked`.")
    field: str = Field("", description="The score that `flag=unscored` is about.")
    where: list[str] = _filter("A condition on a field, such as `wer>0.5`.")
    q: str = Field("", description="Text in the task, reference or reply, in any letter case.")
    failure: list[str] = _filter("As a `filter` of `/samples/failures` has it.")
    around: str = Field("", description="An `id`. Adds its `position`, `previous` and `next`.")


class _ModelParameters(_PageParameters):
    model: str = ""


class _PairParameters(_PageParameters):
    field: str
    model: str | None = None
    other_run: str | None = None
    other_model: str | None = None
    different_audio: bool = False
    step: _Step | None = None
    other_step: _Step | None = None


def _in_pieces(file: IO[bytes], media_type: str, headers: dict[str, str]) -> Response:
    """The request, and what it holds, lasts until the client has taken nearly all of the file."""
    length = {"content-length": str(file.seek(0, io.SEEK_END))}
    file.seek(0)
    pieces = iter(lambda: file.read(_PIECE_BYTES), b"")
    return StreamingResponse(pieces, headers=headers | length, media_type=media_type)


def router(reports: Reports, settings: Settings, is_gateway: bool = True) -> APIRouter:
    playback, helper = Playback(settings), ReportsProcess(settings)
    content = SampleContent(reports, helper, settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await playback.close()
        await helper.close()

    routes = report_router("Samples", lifespan=lifespan)

    @routes.get("/samples", summary="List a run's samples")
    async def samples(given: Annotated[_ListParameters, Query()]) -> Response:
        """Each request's record, with its `task`, `repeat` and `scores` as `/stats` sees them, and
        the start of any kept texts. A filter that is given twice takes either value."""
        filters = given.model_dump(exclude={*_PageParameters.model_fields, "sort", "around"})
        page = given.sort, given.offset, given.limit, given.around
        query = SamplesQuery(given.run, SampleFilter(**filters), *page)
        return await json_response(reports.ask(query))

    @routes.get("/samples/failures", summary="Count the samples with no answer, by message")
    async def failures(given: Annotated[_ModelParameters, Query()]) -> Response:
        """The commonest first. Where no message was kept, the `cause` alone makes a group."""
        return await json_response(reports.ask(FailuresQuery(**given.model_dump())))

    @routes.get("/samples/differences", summary="List the tasks on which two models differ most")
    async def differences(given: Annotated[_PairParameters, Query()]) -> Response:
        """The two sides are named as for `/stats/compare`."""
        return await json_response(reports.ask(DifferencesQuery(**given.model_dump())))

    @routes.get("/samples/lengths", summary="Split a figure by the length of the audio")
    async def lengths(field: str, run: str = DEFAULT_RUN) -> Response:
        return await json_response(reports.ask(LengthsQuery(run, field)))

    @routes.get("/runs/results", summary="Give some runs' models and best results")
    async def results(run: Annotated[list[str], Query(max_length=_MOST_RUNS)]) -> Response:
        """A run of over 50,000 entries has no `best`, and only the models of its first ones."""
        return await json_response(reports.ask(ResultsQuery(run)))

    @routes.get("/samples/{request_id}", summary="Show one sample, with its captured content")
    async def sample(request_id: _Id, request: Request, lease: RequestLease) -> Response:
        """Without content, `no_capture` says why."""
        gateway = str(request.base_url).rstrip("/") if is_gateway else None
        found = await content.describe(request_id, lease, gateway)
        return _in_pieces(io.BytesIO(dumps(found)), JSON, {})

    _add_clip_routes(routes, content, playback)
    return routes


def _add_clip_routes(routes: APIRouter, content: SampleContent, playback: Playback) -> None:
    clip_path = "/samples/{request_id}/audio/{number}"

    async def wav_file() -> AsyncIterator[IO[bytes]]:
        with playback.file() as file:
            yield file

    async def find_clip(request_id: _Id, number: int, lease: RequestLease) -> AsyncIterator[Clip]:
        with ExitStack() as stack:
            yield await content.clip(
                request_id, number, lease, lambda: stack.enter_context(playback.file())
            )

    @routes.get(clip_path, summary="Get a clip", response_class=FileResponse)
    async def audio(clip: Annotated[Clip, Depends(find_clip)]) -> Response:
        """The bytes that the client sent. It serves ranges."""
        if not clip.path.is_file():
            raise NotFound(GONE, code="capture_not_found")
        return FileResponse(clip.path, headers=_CLIP_HEADERS, media_type=clip.media_type)

    @routes.get(f"{clip_path}/wav", summary="Convert a clip", response_class=Response)
    async def wav(
        clip: Annotated[Clip, Depends(find_clip)],
        lease: RequestLease,
        file: Annotated[IO[bytes], Depends(wav_file)],
    ) -> Response:
        """The clip as 16 kHz mono WAV, for formats that browsers cannot play."""
        await playback.write_wav(clip.path, lease, file)
        return _in_pieces(file, "audio/wav", _CLIP_HEADERS)

    @routes.get(f"{clip_path}/waveform", summary="Get a clip's waveform")
    async def waveform(clip: Annotated[Clip, Depends(find_clip)], lease: RequestLease) -> Response:
        """`seconds`, and up to 1,000 `peaks` from 0 to 1."""
        return Response(dumps(await playback.waveform(clip.path, lease)), media_type=JSON)
