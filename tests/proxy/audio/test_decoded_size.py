"""A small request cannot unpack into more audio than a worker's memory allows."""

import asyncio

import numpy as np
import psutil
import pytest

from tests.support.audio import encode, seconds, to_wav, tone
from tests.support.chat import audio_part, clips_in, with_audio
from tests.support.upstream import completion

TEN_MINUTES = encode(to_wav(np.full(16000 * 600, 1000)), "flac")


@pytest.fixture(scope="module")
def small(servers):
    (servers.folder / "a.wav").write_bytes(tone(25))
    backend = servers.upstream(lambda call: asyncio.sleep(0.05, completion()))
    gateway = servers.gateway(
        upstream=backend.url,
        provider="vllm",
        max_inflight_mb=16,
        max_body_mb=4,
        audio_root=servers.folder,
        models={"ears": {}, "deaf": {"transcriber": "ears"}},
    )
    return gateway, backend


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ears", {"ablate": "silence"}),
        ("deaf", {"ablate": "noise"}),
        ("ears", {"long_audio": "parts"}),
        ("ears", {"task_type": "qa"}),
    ],
)
def test_many_long_clips_are_refused_before_any_is_decoded(small, model, options):
    gateway, _ = small
    worker = psutil.Process(gateway.process.pid)
    before = worker.memory_info().rss
    reply = gateway.chat([audio_part(TEN_MINUTES)] * 16, model=model, earpiece=options)
    assert reply.status_code == 413
    assert "max_inflight_mb" in reply.json()["error"]["message"]
    assert worker.memory_info().rss - before < 52 * 2**20


def test_a_long_clip_is_joined_from_chunks_that_fit(small):
    gateway, backend = small
    reply = gateway.chat(with_audio(TEN_MINUTES), model="ears", earpiece={"chunk_seconds": 500})
    assert reply.status_code == 200
    lengths = [seconds(clips_in(call)[0]) for call in backend.calls]
    assert sum(lengths) == pytest.approx(600)
    assert max(lengths) * backend.most_in_flight * 32_000 * 7 / 3 <= 12 * 2**20


def test_files_by_path_count_as_the_body(small):
    gateway, _ = small
    part = {"type": "audio", "path": "a.wav"}
    assert gateway.chat([part] * 6, model="ears").status_code == 413
