"""A clip that comes again is not decoded again, and never gets another's chunks."""

import asyncio
import base64
from contextlib import aclosing
from dataclasses import replace

import pytest

from earpiece.audio.decoders import cache
from earpiece.audio.headers import RATE, AudioInfo, Edit
from earpiece.errors import BadAudio
from earpiece.wire.request.content import AudioBytes
from tests.support.audio import encode, speechlike

MIB = 2**20
INFO = AudioInfo("flac", 20, RATE, 1)
WAVS = [speechlike(20, seed) for seed in range(3)]
FLACS = [encode(wav, "flac") for wav in WAVS]  # with its chunks, each takes about 1 MiB


def start(decoders, clip, **options):
    return aclosing(decoders.cut(clip, **{"limit": 5, "cut": "pause", "info": INFO} | options))


async def chunks_of(decoders, clip, **options):
    async with start(decoders, clip, **options) as cutting:
        return [chunk async for chunk in cutting]


def pcm(chunks):
    return b"".join(chunk.wav[44:] for chunk in chunks)


async def test_a_clip_is_decoded_once_for_each_key_and_each_way_of_cutting(decoders, jobs):
    ways = [
        {},
        {"limit": 6},
        {"limit": None},
        {"cut": "fixed"},
        {"owner": ("another key", "")},
        {"info": replace(INFO, edit=Edit(speed=1.5))},
        {"info": replace(INFO, edit=Edit(noise=10, seed=1))},
        {"info": replace(INFO, edit=Edit(split=1))},
    ]
    first = [await chunks_of(decoders, FLACS[0], **way) for way in ways]
    assert len(jobs) == len(ways)
    assert [await chunks_of(decoders, FLACS[0], **way) for way in ways] == first
    assert await chunks_of(decoders, FLACS[0], owner=("", "another run")) == first[0]
    assert len(jobs) == len(ways)


@pytest.mark.parametrize("inline_bytes", [0, 8 * MIB])
async def test_a_forged_digest_does_not_get_the_other_clips_chunks(
    decoders, jobs, monkeypatch, inline_bytes
):
    monkeypatch.setattr(cache, "_INLINE_BYTES", inline_bytes)
    real = AudioBytes.from_base64(base64.b64encode(WAVS[0]))
    other = WAVS[0][:-2] + b"\x12\x34"
    forged = replace(AudioBytes.from_base64(base64.b64encode(other)), digest=real.digest)
    for content, wav in ((real, WAVS[0]), (forged, other), (real, WAVS[0])):
        assert pcm(await chunks_of(decoders, content)) == wav[44:]
    assert len(jobs) == 2


async def test_a_damaged_or_abandoned_clip_is_not_kept(decoders):
    at = len(FLACS[0]) * 9 // 10
    for _ in range(2):
        with pytest.raises(BadAudio, match="damaged"):
            await chunks_of(decoders, FLACS[0][:at] + bytes(100) + FLACS[0][at + 100 :])
    async with start(decoders, FLACS[0] * 30) as cutting:
        await anext(cutting)
        assert decoders.cached_bytes
    assert decoders.cached_bytes == 0


async def test_the_least_recently_used_clip_makes_room(make_decoders, jobs):
    decoders, decoded = make_decoders(max_inflight_mb=8 * 2.5), []
    for number in (0, 1, 0, 2, 0, 1):
        jobs.clear()
        assert pcm(await chunks_of(decoders, FLACS[number])) == WAVS[number][44:]
        decoded.append(len(jobs))
        assert 0 < decoders.cached_bytes <= 2.5 * MIB
    assert decoded == [1, 1, 0, 1, 0, 1]


async def test_a_clip_in_use_keeps_its_room_and_one_that_finds_none_is_still_whole(
    make_decoders, jobs
):
    decoders = make_decoders(max_inflight_mb=8 * 1.5)
    await chunks_of(decoders, FLACS[0])
    size = decoders.cached_bytes
    async with start(decoders, FLACS[0]) as in_use:
        chunks = [await anext(in_use)]
        for _ in range(2):
            assert pcm(await chunks_of(decoders, FLACS[1])) == WAVS[1][44:]
            assert decoders.cached_bytes == size
        assert pcm(chunks + [chunk async for chunk in in_use]) == WAVS[0][44:]
    assert len(jobs) == 3


async def test_a_clip_that_waited_for_the_spool_is_kept_whole(make_decoders, jobs):
    decoders = make_decoders(max_spool_mb=0.01)
    assert await chunks_of(decoders, FLACS[0]) == await chunks_of(decoders, FLACS[0])
    assert len(jobs) == 1


async def test_a_clip_that_nobody_sends_again_is_dropped(decoders, monkeypatch):
    monkeypatch.setattr(cache, "UNUSED_SECONDS", 0.01)
    await chunks_of(decoders, FLACS[0])
    await asyncio.sleep(0.05)
    assert decoders.cached_bytes == 0
