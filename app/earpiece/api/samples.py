"""The routes that list a run's samples, and serve one with its captured content."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Query, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel, Field, model_validator

from earpiece.api import report_schemas as schemas
from earpiece.api.leases import RequestLease
from earpiece.api.playback import GONE, Playback
from earpiece.api.reports import json_response
from earpiece.capture.archive import CaptureReader
from earpiece.capture.content import Capture, CapturedClip
from earpiece.errors import NotFound
from earpiece.proxy.budget import Lease
from earpiece.records import DEFAULT_RUN, Outcome, Record
from earpiece.reports.listing.queries import (
    DifferencesQuery,
    DiffQuery,
    LengthsQuery,
    SampleFilter,
    SampleQuery,
    SamplesQuery,
)
from earpiece.reports.queries import Query as ReportsQuery
from earpiece.reports.service import Reports, ReportsProcess
from earpiece.settings import Settings
from earpiece.wire.body import JSON, Json, dumps

_MOST_VALUES = 100  # of one filter
_COPIES = 5  # of a capture's text, between the index and the reply
_PIECE_BYTES = 1 << 18
# A clip is a client's bytes. A browser that opens one must not take it for a page of ours.
_CLIP_HEADERS = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}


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
    repeat: list[Annotated[int, Field(ge=0, lt=2**63)]] = _filter("As `/stats` counts repeats.")
    outcome: list[Outcome] = _filter("The record's outcome.")
    error: list[str] = _filter("A status, an error's code, or both: `429 rate_limit_exceeded`.")
    change: list[str] = _filter("A change, such as `dropped:top_k`, or its kind: `dropped`.")
    fallback_from: list[str] = _filter("The model that a fallback answered for.")
    flag: list[str] = _filter("Such as `loop`, `empty`, `length_cut` or `chunked`.")
    field: str = Field("", description="The score that `flag=unscored` is about.")
    where: list[str] = _filter("A condition on a field, such as `wer>0.5`.")


class _PairParameters(_PageParameters):
    field: str
    model: str | None = None
    other_run: str | None = None
    other_model: str | None = None
    different_audio: bool = False


class SampleContent:
    """Joins a request's record, from the reports process, to what this replica captured of it."""

    def __init__(self, reports: Reports, diffs: ReportsProcess, captures: CaptureReader) -> None:
        """`diffs` is a second reports process, which starts with the first long diff."""
        self._reports, self._diffs, self.captures = reports, diffs, captures

    async def describe(self, request_id: str, lease: Lease) -> Json:
        sample, record, capture = await self._read(request_id, lease)
        if not capture:
            return {**sample, "no_capture": self._why_missing(record)}
        content = {k: v for k, v in msgspec.to_builtins(capture).items() if v is not None}
        content["clips"] = content["audio"]
        content["audio"] = [f"/samples/{request_id}/audio/{n}" for n in range(len(capture.audio))]
        if capture.reference is not None and capture.reply is not None:
            diff = DiffQuery(capture.reference, capture.reply, capture.language)
            content["diff"] = await _ask(self._diffs if diff.is_long else self._reports, diff)
        return {**sample, "capture": content}

    async def clip(self, request_id: str, number: int, lease: Lease) -> CapturedClip:
        _, record, capture = await self._read(request_id, lease)
        lease.release()  # the clip's reader may be slow, and needs none of the text
        if not capture:
            raise NotFound(self._why_missing(record), code="capture_not_found")
        if not 0 <= number < len(capture.audio):
            raise NotFound(f"That request has no clip {number}. Its `capture.audio` lists them.")
        return capture.audio[number]

    async def _read(self, request_id: str, lease: Lease) -> tuple[Json, Record, Capture | None]:
        """The record comes first, so that nothing of a deleted run is served."""
        sample = await _ask(self._reports, SampleQuery(request_id))
        record = msgspec.convert(sample, Record)
        if not record.captured:
            return sample, record, None
        ended = record.time + (record.latency_s or 0)
        size = await asyncio.to_thread(self.captures.size, request_id, ended=ended)
        await lease.grow(_COPIES * size)
        return sample, record, await asyncio.to_thread(self.captures.read, request_id)

    def _why_missing(self, record: Record) -> str:
        advice = " To see and hear a sample, send it with the option `capture`."
        return self.captures.why_missing(record) + ("" if record.captured else advice)


async def _ask(process: ReportsProcess, query: ReportsQuery) -> Json:
    pieces = [piece async for piece in process.ask(query)]
    return msgspec.json.decode(b"".join(pieces), type=dict)


def _in_pieces(file: IO[bytes], media_type: str, headers: dict[str, str]) -> Response:
    """The request, and what it holds, lasts until the client has taken nearly all of the file."""
    length = {"content-length": str(file.seek(0, io.SEEK_END))}
    file.seek(0)
    pieces = iter(lambda: file.read(_PIECE_BYTES), b"")
    return StreamingResponse(pieces, headers=headers | length, media_type=media_type)


def router(reports: Reports, settings: Settings) -> APIRouter:
    captures, playback = CaptureReader(settings), Playback(settings)
    diffs = ReportsProcess(settings)
    content = SampleContent(reports, diffs, captures)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await playback.close()
        await diffs.close()

    async def wav_file() -> AsyncIterator[IO[bytes]]:
        with playback.file() as file:
            yield file

    routes = APIRouter(
        prefix="/samples", tags=["Samples"], responses=schemas.ERRORS, lifespan=lifespan
    )

    @routes.get("", summary="List a run's samples")
    async def samples(given: Annotated[_ListParameters, Query()]) -> Response:
        """Each request's record, with its `task`, `repeat` and `scores` as `/stats` sees them.
        A filter that is given twice takes either value."""
        filters = given.model_dump(exclude={*_PageParameters.model_fields, "sort"})
        page = given.sort, given.offset, given.limit
        query = SamplesQuery(given.run, SampleFilter(**filters), *page)
        return await json_response(reports.ask(query))

    @routes.get("/differences", summary="List the tasks on which two models differ most")
    async def differences(given: Annotated[_PairParameters, Query()]) -> Response:
        """The two sides are named as for `/stats/compare`."""
        return await json_response(reports.ask(DifferencesQuery(**given.model_dump())))

    @routes.get("/lengths", summary="Split a figure by the length of the audio")
    async def lengths(field: str, run: str = DEFAULT_RUN) -> Response:
        return await json_response(reports.ask(LengthsQuery(run, field)))

    @routes.get("/{request_id}", summary="Show one sample, with its captured content")
    async def sample(request_id: str, lease: RequestLease) -> Response:
        """Without content, `no_capture` says why."""
        return _in_pieces(io.BytesIO(dumps(await content.describe(request_id, lease))), JSON, {})

    @routes.get("/{request_id}/audio/{number}", summary="Get a clip", response_class=FileResponse)
    async def audio(request_id: str, number: int, lease: RequestLease) -> Response:
        """The bytes that the client sent. It serves ranges."""
        clip = await content.clip(request_id, number, lease)
        if not (path := captures.audio_path(clip)).is_file():
            raise NotFound(GONE, code="capture_not_found")
        return FileResponse(path, headers=_CLIP_HEADERS, media_type=clip.media_type)

    @routes.get(
        "/{request_id}/audio/{number}/wav", summary="Convert a clip", response_class=Response
    )
    async def wav(
        request_id: str,
        number: int,
        lease: RequestLease,
        file: Annotated[IO[bytes], Depends(wav_file)],
    ) -> Response:
        """The clip as 16 kHz mono WAV, for formats that browsers cannot play."""
        path = captures.audio_path(await content.clip(request_id, number, lease))
        await playback.write_wav(path, lease, file)
        return _in_pieces(file, "audio/wav", _CLIP_HEADERS)

    @routes.get("/{request_id}/audio/{number}/waveform", summary="Get a clip's waveform")
    async def waveform(request_id: str, number: int, lease: RequestLease) -> Response:
        """`seconds`, and up to 1,000 `peaks` from 0 to 1."""
        path = captures.audio_path(await content.clip(request_id, number, lease))
        return Response(dumps(await playback.waveform(path, lease)), media_type=JSON)

    return routes
