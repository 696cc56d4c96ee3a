"""Cutting with a full spool, cutting with no decoder, and the memory of measurements."""

import asyncio
import base64
import gc
import shutil
import struct
import weakref
from contextlib import aclosing, suppress

import numpy as np
import psutil
import pytest

from earpiece.audio import decoders as decoders_module
from earpiece.audio.headers import AudioInfo, Edit
from earpiece.errors import BadAudio
from earpiece.wire.request.content import AudioBytes
from tests.support.audio import RATE, encode, samples, speechlike, to_wav, tone

SPEECH = speechlike(70)
FLAC = encode(SPEECH, "flac", rate=22050)


async def read_all(cutting):
    async with aclosing(cutting):
        return [chunk async for chunk in cutting]


async def test_at_the_spools_bound_decoding_waits_and_loses_nothing(make_decoders, decoders):
    small = make_decoders(max_spool_mb=0.5)
    cutting = small.cut(FLAC, limit=5, cut="pause")
    counted = asyncio.create_task(cutting.count())
    chunks, most = [await anext(cutting)], 0
    await asyncio.sleep(0.5)
    assert not counted.done()
    async for chunk in cutting:
        chunks.append(chunk)
        most = max(most, small.spool_bytes)
    assert 0.3 < most / 2**20 <= 0.5
    assert chunks == await read_all(decoders.cut(FLAC, limit=5, cut="pause"))
    assert (await counted, small.spool_bytes) == (len(chunks), 0)


async def test_clips_that_nobody_reads_give_way_and_later_go_on_where_they_were(
    make_decoders, decoders, jobs
):
    small = make_decoders(max_spool_mb=0.5, decode_workers=2)
    stalled = [small.cut(FLAC, limit=5, cut="pause") for _ in range(2)]
    whole = await read_all(decoders.cut(FLAC, limit=5, cut="pause"))
    assert await read_all(small.cut(FLAC, limit=5, cut="pause")) == whole
    assert await asyncio.gather(*map(read_all, stalled)) == [whole, whole]
    assert sum(job.first_sample > 0 for job in jobs) >= 2
    assert (small.spool_bytes, small.waiting) == (0, 0)


async def test_a_split_call_that_gave_way_goes_on_with_its_next_pack(make_decoders, decoders, jobs):
    call = to_wav(np.stack([samples(SPEECH), samples(speechlike(70, seed=1))], axis=1))
    info = AudioInfo("wav", 70, RATE, 1, edit=Edit(split=2))
    small = make_decoders(max_spool_mb=0.5, decode_workers=2)
    stalled = [small.cut(call, limit=5, cut="pause", info=info) for _ in range(2)]
    whole = await read_all(decoders.cut(call, limit=5, cut="pause", info=info))
    await read_all(small.cut(FLAC, limit=30, cut="pause"))
    assert await asyncio.gather(*map(read_all, stalled)) == [whole, whole]
    assert any(job.first_chunk and job.edit.split for job in jobs)


async def test_closing_a_clip_frees_its_share_of_the_spool(decoders):
    async with aclosing(decoders.cut(FLAC, limit=5, cut="pause")) as cutting:
        await cutting.count()
        assert decoders.spool_bytes > len(SPEECH) * 0.9
    assert decoders.spool_bytes == 0


async def test_a_nearly_full_disk_is_left_to_the_journal(decoders, monkeypatch):
    real = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(total=2**40, free=2**28))
    async with aclosing(decoders.cut(SPEECH, limit=5, cut="fixed")) as cutting:
        wavs = [(await anext(cutting)).wav]
        await asyncio.sleep(0.3)
        assert decoders.spool_bytes == 0
        wavs += [chunk.wav async for chunk in cutting]
    assert b"".join(wav[44:] for wav in wavs) == SPEECH[44:]


def with_metadata(wav, size):
    extra = b"JUNK" + struct.pack("<I", size) + bytes(size)
    body = wav[8:36] + extra + wav[36:] + extra
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.mark.parametrize("cut", ["pause", "fixed"])
async def test_a_16_khz_wav_needs_no_decoder_and_is_cut_as_a_decoder_would(decoders, jobs, cut):
    random = np.random.default_rng(0)
    signal = np.concatenate([samples(SPEECH)[: 12 * RATE], np.zeros(9 * RATE), [1, 2, 3]])
    for metadata in (0, 2, 4, 10_000):
        wav = with_metadata(to_wav(signal[: -random.integers(1, 2 * RATE)]), metadata)
        limit = random.uniform(2, 7)
        expected = await read_all(decoders.cut(wav, limit=limit, cut=cut))
        jobs.clear()
        for content in (AudioBytes.of(wav), AudioBytes.from_base64(base64.b64encode(wav))):
            info = await decoders.inspect(content, exact_up_to=30)
            cutting = decoders.cut(content, limit=limit, cut=cut, info=info)
            assert await cutting.count() == len(expected)
            assert await read_all(cutting) == expected
        assert not jobs


async def test_a_clip_is_measured_once_for_each_key_within_a_bound(decoders, jobs, monkeypatch):
    monkeypatch.setattr(decoders_module, "REMEMBERED_CLIPS", 2)
    clips = {seconds: encode(tone(seconds), "mp3") for seconds in (1, 2, 3)}

    async def decodings(seconds, key="a"):
        jobs.clear()
        info = await decoders.inspect(clips[seconds], exact_up_to=30, owner=(key, "run"))
        assert info.seconds == seconds
        return len(jobs)

    assert [await decodings(s) for s in (1, 1, 2, 1, 3, 1, 2)] == [1, 0, 1, 0, 1, 0, 1]
    assert await decodings(2, key="b") == 1


async def test_repeats_that_arrive_together_are_measured_once(make_decoders, jobs):
    decoders, clip = make_decoders(decode_workers=2), encode(tone(1), "mp3")
    await asyncio.gather(*(decoders.inspect(clip, exact_up_to=30) for _ in range(16)))
    assert len(jobs) == 1


async def test_a_decoder_gives_back_the_memory_of_a_large_clip(decoders):
    before = {child.pid for child in psutil.Process().children()}
    await read_all(decoders.cut(FLAC, limit=30, cut="pause"))
    [decoder] = [child for child in psutil.Process().children() if child.pid not in before]
    small = decoder.memory_info().rss
    for seconds in (900, 800):
        await read_all(decoders.cut(to_wav(np.ones(seconds * RATE)), limit=None, cut="pause"))
    await read_all(decoders.cut(FLAC, limit=30, cut="pause"))
    assert decoder.memory_info().rss - small < 20 * 2**20


@pytest.mark.parametrize("case", ["direct", "decoded", "refused"])
async def test_a_clip_that_is_abandoned_is_freed_without_a_garbage_collection(decoders, case):
    data = np.frombuffer({"direct": SPEECH, "decoded": FLAC}.get(case, b"<html>"), np.uint8).copy()
    content, freed = AudioBytes.of(memoryview(data)), weakref.ref(data)
    info = await decoders.inspect(content, exact_up_to=30) if case == "direct" else None
    gc.disable()
    try:
        cutting = decoders.cut(content, limit=2, cut="pause", info=info)
        with suppress(BadAudio):
            await anext(cutting)
        await cutting.aclose()
        del data, content, cutting
        await asyncio.sleep(0.1)
        assert freed() is None
    finally:
        gc.enable()
