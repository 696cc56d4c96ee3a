"""`earpiece eval --live`: a clip is streamed at the pace of speech, and is one sample."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from earpiece.audio.headers import wav_header
from tests.realtime.support import RATE, heard, quiet, voice

CLIPS = {
    "two": (voice(0.4) + quiet(0.9) + voice(0.4), "hi there hi you"),
    "one": (quiet(0.3) + voice(0.4) + quiet(1.5), "hi there"),
    "none": (quiet(0.5), "too soft"),
}


@pytest.fixture
def run_live(earpiece, gateway, home):
    rows = []
    for name, (pcm, text) in CLIPS.items():
        (home / f"{name}.wav").write_bytes(wav_header(len(pcm), RATE) + pcm)
        rows.append(json.dumps({"id": name, "audio_filepath": f"{name}.wav", "text": text}))
    (home / "set.jsonl").write_text("\n".join(rows))

    def run(*flags, live=("--live",), **extra):
        body = json.dumps({"earpiece": {"vad": False}, **extra})  # tones are no speech for Silero
        words = ["--model", "m", "--gateway", gateway.url, "--run", gateway.run, *live, *flags]
        return earpiece("eval", "set.jsonl", "--extra-body", body, *words)

    return run


async def slowly(call):
    await asyncio.sleep(0.2)
    return {"text": "Hi there."}


def test_a_clip_is_one_sample_with_its_errors_and_its_delay(run_live, gateway, backend):
    backend.answer, started = slowly, time.monotonic()
    status, out, err = run_live("--language", "en")
    assert status == 0, err
    assert time.monotonic() - started > 2.2  # the longest clip
    records = {one["task"]: one for one in gateway.records()}
    assert {name: one["word_errors"] for name, one in records.items()} == {
        "two": 1,
        "one": 0,
        "none": 2,
    }
    assert {one["route"] for one in records.values()} == {"realtime"}
    assert ("latency_s" in records["none"], records["none"]["changes"]) == (
        False,
        ["skipped:no_speech"],
    )
    assert not any("heard" in one.get("sampling", ()) for one in records.values())
    # The silence that ends a turn, and the model's time, wherever in its clip the speech ends.
    assert min(records[name]["latency_s"] for name in ("one", "two")) >= 0.7
    (model,) = gateway.stats()["agent_metrics"]
    assert (model["sample_count"], model["corpus_wer"], model["count/latency_s"]) == (3, 3 / 8, 2)
    assert f"median {model['p50/latency_s']:.2f} s, p95 {model['p95/latency_s']:.2f} s" in " ".join(
        (out + err).split()
    )
    assert "m, live: corpus_wer_whisper 37.5%; from" in out + err
    assert len(gateway.records(f"{gateway.run}-turns")) == len(backend.calls) == 3
    assert all(("language", "en") in call.form for call in backend.calls)


def test_a_failed_turn_fails_its_clip_and_only_that_is_sent_again(run_live, gateway, backend):
    def fail_with_context(call):
        is_second = "prompt" in dict(call.form)
        return web.json_response({}, status=500) if is_second else {"text": "Hi there."}

    backend.answer = fail_with_context
    assert run_live()[0] == 1
    assert {one["task"] for one in gateway.records()} == {"one", "none"}
    backend.answer, backend.calls = slowly, []
    assert run_live()[0] == 0
    assert len(backend.calls) == 2
    assert gateway.stats()["agent_metrics"][0]["sample_count"] == 3
    status, _, err = run_live(live=())
    assert (status, "a change of: --live" in " ".join(err.split())) == (2, True)


def test_without_detection_a_perturbed_clip_is_one_turn(run_live, gateway, backend):
    status, _, err = run_live("--limit", "1", "--perturb", "speed:2", turn_detection=None)
    assert status == 0, err
    seconds = [len(heard(call)[1]) / (2 * RATE) for call in backend.calls]
    assert seconds == pytest.approx([1.7, 0.85], abs=0.01)
    (record,) = gateway.records(f"{gateway.run}-speed-2")
    assert "perturbed:speed" in record["changes"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--temperature", "0"], "takes no 'temperature'"), (["--channels", "split"], "one channel")],
)
def test_what_a_session_cannot_do_is_refused_at_once(run_live, backend, flags, cause):
    status, _, err = run_live(*flags)
    assert (status, cause in " ".join(err.split()), backend.calls) == (2, True, [])


def test_a_clip_is_not_counted_again_in_the_metrics(gateway):
    def counted():
        lines = gateway.http.get("/metrics").text.splitlines()
        return [line for line in lines if line.startswith("earpiece_requests_total")]

    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    assert gateway.http.post("/live_clips", json=body).json()["error"]["param"] == "heard"
    before = counted()
    reply = gateway.http.post("/live_clips", json=body | {"heard": {"text": "Hi", "latency_s": 2}})
    assert (reply.status_code, gateway.records()[-1]["latency_s"]) == (200, 2)
    assert counted() == before != []
