"""Minutes of real speech in one chat request: a real model, gateway and Redis."""

import base64
import json

import pytest

from earpiece.cli import main
from earpiece.scoring.error_rates import word_errors
from tests.support.shared import shared


def test_a_long_recording_comes_back_whole(local_model, redis_server, serve, tmp_path, capsys):
    recording = shared("speech") / "printing.ogg"
    reference = recording.with_suffix(".txt").read_text()
    url = "data:audio/ogg;base64," + base64.b64encode(recording.read_bytes()).decode()
    content = [{"type": "audio_url", "audio_url": {"url": url}}]
    request = {"model": local_model.model, "messages": [{"role": "user", "content": content}]}
    gateway = serve(upstream=local_model.url, redis_url=redis_server.url)

    straight = local_model.sdk().chat.completions.create(**request)
    options = {"earpiece": {"run": "speech", "reference": reference}}
    whole = gateway.sdk().chat.completions.create(**request, extra_body=options)

    lost, words = word_errors(reference, straight.choices[0].message.content)
    edits, _ = word_errors(reference, whole.choices[0].message.content)
    assert lost / words > 0.8
    assert edits / words < 0.2
    assert whole.earpiece["chunks"][-1]["end"] == pytest.approx(221.7, abs=0.1)

    assert gateway.stop() == 0
    only_redis = ["--redis-url", redis_server.url, "--data-dir", str(tmp_path / "absent")]
    assert main(["export", "speech", *only_redis]) == 0
    [record] = map(json.loads, capsys.readouterr().out.splitlines())
    assert (record["word_errors"], record["reference_words"]) == (edits, words)
    assert record["chunks"] == whole.earpiece["num_audio_chunks"] >= 8
    assert record["total_tokens"] == whole.usage.total_tokens
