"""The decoding processes, for real. SIGSTOP stands in for a decoder that hangs."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import aclosing, suppress

import numpy as np
import psutil
import pytest

from earpiece.audio.decoders import pool
from earpiece.errors import BadAudio, TooLarge, Unavailable
from tests.support.audio import encode, speechlike, to_wav, tone
from tests.support.gateway import wait_for

MP3 = encode(tone(1), "mp3")
SPEECH = speechlike(70)
# An hour in a small file: no test lets it be decoded to its end.
HOUR = encode(speechlike(10), "mp3", options={"write_xing": "0", "id3v2_version": "0"}) * 360


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            found += [child] * ("earpiece.audio.worker" in child.cmdline())
    return found


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


async def all_chunks(decoders, data, limit=30):
    async with aclosing(decoders.cut(data, limit=limit, cut="pause")) as cutting:
        return [chunk async for chunk in cutting]


async def test_chunks_arrive_in_order_and_hold_the_whole_clip(decoders):
    async with aclosing(decoders.cut(SPEECH, limit=30, cut="pause")) as cutting:
        assert await cutting.count() == 3
        chunks = [chunk async for chunk in cutting]
    assert b"".join(chunk.wav[44:] for chunk in chunks) == SPEECH[44:]
    assert [chunk.last for chunk in chunks] == [False, False, True]
    assert [chunk.end for chunk in chunks[:-1]] == [chunk.start for chunk in chunks[1:]]
    assert (chunks[0].start, chunks[-1].end) == (0, 70)


async def test_with_no_limit_the_clip_is_one_chunk(decoders):
    [chunk] = await all_chunks(decoders, encode(SPEECH, "flac"), limit=None)
    assert (chunk.wav, chunk.last, chunk.silent) == (SPEECH, True, False)


async def test_a_wav_is_measured_with_no_process(decoders):
    assert (await decoders.inspect(SPEECH, exact_up_to=30)).seconds == 70
    assert not workers()


async def test_one_process_serves_job_after_job_also_after_a_refusal(decoders, monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-decoders")
    assert (await decoders.inspect(MP3, exact_up_to=float("inf"))).seconds == 1
    [worker] = workers()
    with pytest.raises(BadAudio, match="HTML"):
        await decoders.inspect(b"<html>Not found</html>", exact_up_to=30)
    async with aclosing(decoders.cut(MP3, limit=None, cut="pause")) as chunks:
        await anext(chunks)
    await all_chunks(decoders, MP3)

    assert workers() == [worker]
    assert worker.nice() == min(19, psutil.Process().nice() + 5)
    assert "OPENAI_API_KEY" not in worker.environ()
    assert capfd.readouterr() == ("", "")


async def test_a_clip_past_the_longest_is_too_large(make_decoders):
    decoders = make_decoders(max_audio_seconds=60)
    for data in (SPEECH, encode(to_wav(np.zeros(70 * 16000)), "flac")):
        with pytest.raises(TooLarge, match="60 s"):
            await decoders.inspect(data, exact_up_to=30)
        with pytest.raises(TooLarge, match="60 s"):
            await all_chunks(decoders, data)


async def test_damage_after_the_first_chunks_fails_the_clip(decoders):
    flac = encode(SPEECH, "flac")
    at = len(flac) * 9 // 10
    with pytest.raises(BadAudio, match=r"damaged after 6\d"):
        await all_chunks(decoders, flac[:at] + bytes(100) + flac[at + 100 :])


async def test_the_first_chunk_comes_early_and_leaving_stops_the_process(decoders):
    async with aclosing(decoders.cut(HOUR, limit=5, cut="pause")) as chunks:
        counted = asyncio.create_task(chunks.count())
        await anext(chunks)
        [worker] = workers()
    await until(lambda: not worker.is_running())
    assert counted.cancelled()


async def test_cancelling_stops_the_process(decoders):
    job = asyncio.create_task(all_chunks(decoders, HOUR, limit=None))
    await until(workers)
    job.cancel()
    await until(lambda: not workers())


@pytest.mark.parametrize(("fault", "words"), [("kill", "died"), ("suspend", "no progress for 3 s")])
async def test_a_process_that_dies_or_hangs_fails_only_its_own_clip(make_decoders, fault, words):
    decoders = make_decoders(decode_timeout_seconds=3)
    doomed = decoders.cut(HOUR, limit=5, cut="pause")
    await anext(doomed)
    [worker] = workers()
    other = asyncio.create_task(all_chunks(decoders, SPEECH))
    getattr(worker, fault)()

    with pytest.raises(Unavailable, match=words):
        [chunk async for chunk in doomed]
    await doomed.aclose()
    assert len(await other) == 3
    await until(lambda: not worker.is_running())


async def test_a_process_that_died_while_idle_fails_no_clip(decoders):
    await decoders.inspect(MP3, exact_up_to=30)
    workers()[0].kill()
    assert (await decoders.inspect(MP3, exact_up_to=30)).seconds == 1


async def test_signals_meant_for_the_gateway_do_not_stop_a_process(decoders):
    await decoders.inspect(MP3, exact_up_to=30)
    [worker] = workers()
    worker.send_signal(signal.SIGINT)
    worker.send_signal(signal.SIGTERM)
    await decoders.inspect(MP3, exact_up_to=30)
    assert workers() == [worker]


async def test_an_idle_process_is_retired(decoders, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    await decoders.inspect(MP3, exact_up_to=30)
    await until(lambda: not workers())


async def test_clips_that_wait_for_a_model_hold_no_process_and_little_memory(make_decoders):
    decoders, me = make_decoders(decode_workers=2), psutil.Process()
    await all_chunks(decoders, SPEECH)
    memory, files = me.memory_info().rss, me.num_fds()
    clips = [decoders.cut(SPEECH, limit=5, cut="fixed") for _ in range(100)]
    await asyncio.gather(*map(anext, clips))
    assert [await clip.count() for clip in clips] == [14] * 100

    assert (await decoders.inspect(MP3, exact_up_to=30)).seconds == 1
    assert len(workers()) <= 2
    assert me.memory_info().rss - memory < 100 * len(SPEECH) / 3
    assert b"".join([chunk.wav[44:] async for chunk in clips[0]]) == SPEECH[44 + 160_000 :]
    for clip in clips:
        await clip.aclose()
    await until(lambda: me.num_fds() < files + 10)


async def test_a_short_clip_does_not_queue_behind_long_ones(make_decoders):
    decoders = make_decoders(decode_workers=2)
    first = decoders.cut(HOUR, limit=5, cut="pause")
    await anext(first)
    workers()[0].suspend()
    second = asyncio.create_task(all_chunks(decoders, HOUR))
    await asyncio.sleep(0.05)

    assert (await decoders.inspect(MP3, exact_up_to=30)).seconds == 1
    assert not second.done()
    second.cancel()
    await first.aclose()


async def test_with_nowhere_to_spool_the_error_names_the_fix(decoders, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(Unavailable, match="TMPDIR"):
        async with aclosing(decoders.cut(SPEECH, limit=5, cut="pause")) as cutting:
            await cutting.count()


PARENT = """
import asyncio, sys
from earpiece.audio.decoders import Decoders
from earpiece.audio import sources
from earpiece.settings import Settings

async def main():
    await Decoders(Settings()).inspect(open(sys.argv[1], "rb").read(), exact_up_to=30)
    print(sorted({"av", "numpy", "pydub"} & set(sys.modules)), flush=True)
    await asyncio.sleep(600)

asyncio.run(main())
"""


def test_the_parent_loads_no_decoder_and_its_death_ends_its_processes(tmp_path):
    (tmp_path / "clip.mp3").write_bytes(MP3)
    command = [sys.executable, "-c", PARENT, tmp_path / "clip.mp3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"[]\n"
            [worker] = workers(parent.pid)
        finally:
            os.kill(parent.pid, signal.SIGKILL)

    def gone():
        with suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(gone, what="the decoder to exit")
