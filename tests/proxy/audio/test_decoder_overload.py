"""One client's long clips, at small limits, through a real gateway and its decoders."""

import asyncio
import base64
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.audio import RATE, encode, speechlike, to_wav
from tests.support.gateway import wait_for
from tests.support.upstream import polite

TEN_SECONDS = encode(speechlike(10), "mp3", options={"write_xing": "0", "id3v2_version": "0"})


def part(data):
    return [{"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode()}}]


def hold_model(upstream, model):
    """Calls to `model` get no answer until the returned event is set."""
    release = threading.Event()

    async def answer(call):
        while call.json["model"] == model and not release.is_set():
            await asyncio.sleep(0.02)
        return await polite(call)

    upstream.answer = answer
    return release


def test_a_keys_long_clips_hold_up_neither_short_clips_nor_another_keys(serve, upstream):
    gateway = serve(upstream=upstream.url, api_keys=["heavy-key", "light-key"], decode_workers=2)
    finished, clips = [], (speechlike(40), TEN_SECONDS * 4, TEN_SECONDS * 39)

    def send(key, data):
        gateway.chat(part(data), headers={"api-key": f"{key}-key"}).raise_for_status()
        finished.append(key)

    with ThreadPoolExecutor(16) as threads:
        tags = [b"TAG" + bytes([n]) * 125 for n in range(12)]  # a repeat would need no decoder
        heavy = [threads.submit(send, "heavy", TEN_SECONDS * 40 + tag) for tag in tags]
        wait_for(lambda: finished)
        light = [threads.submit(send, "light", data) for data in clips]
        assert [one.result() for one in heavy + light] == [None] * 15
    assert finished[-3:] == ["heavy"] * 3  # first come, first served would end with a light clip


def test_long_wavs_at_16_khz_start_no_decoder(serve, upstream):
    gateway = serve(upstream=upstream.url)
    assert gateway.chat(part(speechlike(70))).json()["earpiece"]["num_audio_chunks"] == 3
    assert not psutil.Process(gateway.process.pid).children()


@pytest.mark.skipif(sys.platform != "linux", reason="open files are read from /proc")
def test_small_files_of_long_audio_and_a_stuck_model_fill_only_the_spool(serve, upstream, tmp_path):
    (folder := tmp_path / "spool").mkdir()
    settings = {"max_spool_mb": 4, "decode_workers": 2, "chunk_concurrency": 1}
    gateway = serve(upstream=upstream.url, env={"TMPDIR": str(folder)}, **settings)
    process, release = psutil.Process(gateway.process.pid), hold_model(upstream, "stuck")
    flac = part(encode(to_wav(np.full(300 * RATE, 1000)), "flac"))  # 10 MB when decoded

    def on_disk():
        return sum(path.stat().st_size for path in spool_files(process, folder))

    with ThreadPoolExecutor() as threads:
        try:
            stuck = [threads.submit(gateway.chat, flac, model="stuck") for _ in range(3)]
            wait_for(lambda: len(upstream.calls) == 3, what="each clip's first chunk")
            assert gateway.chat(flac).json()["earpiece"]["audio_duration"] == 300
            assert 2 * 2**20 < on_disk() <= 4 * 2**20
        finally:
            release.set()
        assert [one.result().json()["earpiece"]["audio_duration"] for one in stuck] == [300] * 3
    wait_for(lambda: not on_disk())


def spool_files(process, folder):
    """They are unlinked, so only the process's own handles lead to them."""
    handles = Path(f"/proc/{process.pid}/fd").iterdir()
    return [handle for handle in handles if os.path.realpath(handle).startswith(str(folder))]
