"""`Pipeline.run` serves a request that no socket brought."""

import asyncio
import gc
import weakref
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from aiohttp import web

from earpiece.audio.decoders import cache
from earpiece.proxy.budget import Lease
from earpiece.proxy.exchange import Exchange, Identity
from earpiece.proxy.pipeline import Pipeline
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.wire.body import loads
from earpiece.wire.request import Request
from earpiece.wire.request.options import Options
from earpiece.wire.request.shapes import AudioSource
from tests.support.audio import encode, seconds, speechlike
from tests.support.upstream import Upstream


async def answer(call):
    model, length = dict(call.form)["model"], round(seconds(call.file[2]))
    if model == "down":
        return web.json_response({"error": {"message": "Down."}}, status=503)
    if model == "slow" and length < 30:
        await asyncio.sleep(60)
    return {"text": f"{length} s."}


@asynccontextmanager
async def running(folder):
    backend = Upstream(answer).start()
    settings = Settings(
        data_dir=folder,
        upstreams={"own": {"provider": "vllm", "base_url": backend.url, "retries": 0}},
        models={"ears": {"name": "down", "fallbacks": ["m"]}},
    )
    store = Store(settings)
    pipeline = Pipeline(settings, store, Metrics((), has_redis=False), None)
    await store.start()
    pipeline.captures.start()
    with (
        mock.patch.object(store, "append", wraps=store.append) as append,
        mock.patch.object(pipeline.captures, "add", wraps=pipeline.captures.add) as capture,
    ):
        try:
            yield SimpleNamespace(
                pipeline=pipeline,
                records=lambda: [call.args[0] for call in append.call_args_list],
                capture=capture,
            )
        finally:
            await pipeline.close()
            await pipeline.captures.close()
            await store.close()
            backend.stop()


def transcribe(rig, model, *, stream=False, **keywords):
    fields = {"model": model} | ({"stream": "true"} if stream else {})
    request = Request(fields, AudioSource("bytes", data=speechlike(40)))
    options = Options(cut="fixed", capture=True)
    return rig.pipeline.run(request, route=TRANSCRIPTIONS, options=options, **keywords)


def test_a_request_is_cut_falls_back_and_is_recorded_and_captured_once(tmp_path):
    async def check():
        async with running(tmp_path) as rig:
            outcome = await transcribe(rig, "ears", recorded_as="turn")
            assert outcome.error is None, outcome.body.data
            assert loads(outcome.body.data)["text"] == "30 s. 10 s."
            [record] = rig.records()
            assert (record.route, record.fallback_from, record.chunks) == ("turn", "ears", 2)
            assert (rig.capture.call_count, rig.pipeline.budget.held) == (1, 0)

            streamed = (await transcribe(rig, "m", stream=True)).body.data
            assert streamed.count(b"transcript.text.delta") == 2
            assert streamed.endswith(b"[DONE]\n\n")
            assert (await transcribe(rig, "down")).error.status == rig.records()[-1].status == 503

    asyncio.run(check())


def test_text_streams_as_chunks_are_ready_and_a_cancelled_request_is_recorded(tmp_path):
    async def check():
        async with running(tmp_path) as rig:
            sent = asyncio.Queue()
            turn = asyncio.create_task(transcribe(rig, "slow", stream=True, send=sent.put))
            assert b"30 s." in await asyncio.wait_for(sent.get(), 50)
            turn.cancel()
            with pytest.raises(asyncio.CancelledError):
                await turn
            assert [record.outcome for record in rig.records()] == ["hung_up"]
            assert rig.pipeline.budget.held == 0

    asyncio.run(check())


def test_parts_of_a_request_count_on_it_and_not_apart(tmp_path):
    async def check():
        async with running(tmp_path) as rig:
            whole = Exchange(TRANSCRIPTIONS, {}, Identity(), Lease(rig.pipeline.budget))
            parts = await asyncio.gather(*(transcribe(rig, "m", part_of=whole) for _ in range(2)))
            assert [loads(part.body.data)["text"] for part in parts] == ["30 s. 10 s."] * 2
            assert sum(caller.tries for caller in whole.callers) == 4
            assert (rig.records(), rig.capture.call_count) == ([], 0)

    asyncio.run(check())


@pytest.mark.parametrize("format", ["wav", "flac"])
@pytest.mark.parametrize("model", ["m", "down", "slow"])
async def test_a_cut_clip_is_freed_without_a_garbage_collection_however_it_ends(
    tmp_path, monkeypatch, model, format
):
    monkeypatch.setattr(cache, "UNUSED_SECONDS", 0)
    data = np.frombuffer(encode(speechlike(40), format), np.uint8).copy()
    request = Request({"model": model, "stream": "true"}, AudioSource("bytes", memoryview(data)))
    freed, sent = weakref.ref(data), asyncio.Queue()
    async with running(tmp_path) as rig:
        gc.disable()
        try:
            options = Options(cut="fixed")
            run = rig.pipeline.run(request, route=TRANSCRIPTIONS, options=options, send=sent.put)
            turn = asyncio.create_task(run)
            if model == "slow":
                await sent.get()
                turn.cancel()
            with suppress(asyncio.CancelledError):
                await turn
            del data, request, run, turn
            await asyncio.sleep(0.1)
            assert freed() is None
        finally:
            gc.enable()
