"""What `earpiece eval` asks of a model, and what becomes of each planned sample."""

import json
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web

from tests.support.audio import RATE, samples, speechlike, to_wav
from tests.support.datasets import FOX, JAY, jsonl, words_in, write
from tests.support.simulated import clips_in
from tests.support.upstream import completion, polite

FOX_ROW = {"audio": "fox.wav", "text": "red fox"}


@pytest.fixture(scope="module")
def _servers(servers):
    backend = servers.upstream()
    gateway = servers.gateway(
        upstreams={
            name: {"provider": name, "base_url": backend.url, "retries": 0}
            for name in ("vllm", "gemini")
        },
        default_upstream="vllm",
        models={
            "whisper": {"audio_via": "transcriptions"},
            "guarded": {"name": "down", "fallbacks": ["gemini:spare"]},
        },
    )
    return gateway, backend


@pytest.fixture
def backend(_servers):
    return _servers[1].as_new()


@pytest.fixture
def evaluate(earpiece, _servers, backend):
    """Runs rows. Returns the exit status, the run's stats, and what went to standard error."""
    gateway, run = _servers[0], uuid.uuid4().hex
    write({"fox.wav": FOX, "jay.wav": JAY})

    def evaluate(rows, *flags):
        write({"set.jsonl": jsonl(*rows)})
        words = ["--gateway", gateway.url, "--run", run, "--output=out", *flags]
        status, _, errors = earpiece("eval", "set.jsonl", *words)
        return status, gateway.http.get("/stats", params={"run": run}).json(), errors

    return evaluate


def error(status, code, headers=None):
    body = {"error": {"message": f"It is {code}.", "code": code}}
    return web.json_response(body, status=status, headers=headers)


def fates(stats, model):
    counts = stats["samples_by_model"][model]
    return [counts[name] for name in ("planned", "answered", "refused", "failed", "unsent")]


@pytest.mark.parametrize(
    ("flag", "name"), [("--seed=1", "seed"), ('--extra-body={"top_k": 1}', "top_k")]
)
def test_a_parameter_that_a_model_would_not_get_stops_the_run(evaluate, backend, flag, name):
    status, _, errors = evaluate([FOX_ROW], "--model=m", "--model=gemini:g", flag)
    assert (status, backend.calls) == (2, [])
    assert f"gemini:g would not get '{name}'" in errors


def test_a_seed_that_draws_rows_goes_only_to_the_models_that_take_one(evaluate, backend):
    rows = [{"id": n, **FOX_ROW} for n in range(9)]
    status, _, errors = evaluate(rows, "--model=m", "--model=gemini:g", "--seed=7", "--limit=2")
    assert status == 0
    seeds = Counter((call.json["model"], call.json.get("seed")) for call in backend.calls)
    assert seeds == {("m", 7): 2, ("g", None): 2}
    assert "--seed only draws the rows for gemini:g" in errors


@pytest.mark.parametrize("body", ['{"n": 4}', '{"extra_body": {"n": 4}}'])
def test_several_choices_are_refused_for_repeats(evaluate, capsys, body):
    with pytest.raises(SystemExit):
        evaluate([FOX_ROW], "--model=m", "--extra-body", body)
    assert "give --repeats" in capsys.readouterr().err


def test_no_fallback_answers_in_a_models_place(evaluate, backend):
    backend.answer = lambda c: error(500, "down") if c.json["model"] == "down" else completion()
    status, stats, _ = evaluate([FOX_ROW], "--model=guarded", '--extra-body={"top_k": 1}')
    assert (status, [call.json["model"] for call in backend.calls]) == (1, ["down"])
    assert fates(stats, "guarded") == [1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("row", "flags", "sent"),
    [
        (FOX_ROW, ["--language=de"], "de"),
        (FOX_ROW | {"language": "cmn_hans_cn"}, [], "zh"),
        (FOX_ROW, ["--language=de", '--extra-body={"language": "nl"}'], "nl"),
        (FOX_ROW, [], None),
        (FOX_ROW, ["--language=de", "--score=bleu"], None),
        ({"audio": "fox.wav", "translation": "Fuchs", "target_lang": "de"}, [], None),
    ],
)
def test_a_transcription_model_is_told_the_spoken_language(evaluate, backend, row, flags, sent):
    assert evaluate([row], "--model=whisper", *flags)[0] == 0
    assert dict(backend.calls[0].form).get("language") == sent


def test_a_chat_model_is_sent_no_language(evaluate, backend):
    assert evaluate([FOX_ROW], "--model=m", "--language=de")[0] == 0
    assert "language" not in backend.calls[0].json


def test_a_prompt_that_no_model_reads_is_refused(evaluate, backend):
    status, _, errors = evaluate([FOX_ROW], "--model=whisper", "--prompt=Transcribe in capitals.")
    assert (status, backend.calls) == (2, [])
    assert "--prompt does not reach whisper" in errors


def test_a_silent_clip_is_sent_so_that_invented_words_count(evaluate, backend):
    write({"silence.wav": to_wav(np.zeros(40 * RATE))})
    backend.answer = lambda call: completion("Thank you.")
    rows = [{"audio": "silence.wav", "text": ""}, {"audio": "fox.wav", "text": "thank you"}]
    status, stats, _ = evaluate(rows, "--model=m")
    assert (status, len(backend.calls)) == (0, 3)
    assert stats["agent_metrics"][0]["corpus_wer"] == 4 / 2


def test_a_question_about_a_long_clip_gets_one_answer(evaluate, backend):
    write({"long.wav": speechlike(40)})
    backend.answer = lambda call: completion("fox")
    rows = [{"audio": "long.wav", "question": "Which word in the transcript?", "answer": "fox"}]
    _, stats, _ = evaluate(rows, "--model=m")
    assert (len(backend.calls), stats["agent_metrics"][0]["mean/exact_match"]) == (1, 1)


def test_each_row_is_sent_its_own_channel(evaluate, backend):
    levels = {1000: "red fox", 3000: "blue jay"}
    write({"call.wav": to_wav(np.outer([1, 1, -1, -1] * RATE, list(levels)))})

    def by_level(call):
        (clip,) = clips_in(call)
        return completion(levels.get(samples(clip).max(), "a mix"))

    backend.answer = by_level
    rows = [
        {"audio": "call.wav", "channel": 0, "text": "red fox"},
        {"audio": "call.wav", "channel": 1, "text": "blue jay"},
        {"audio": "call.wav", "channel": 1, "offset": 1, "duration": 2, "text": "blue jay"},
        {"audio": "call.wav", "channel": 2, "text": "green frog"},
    ]
    status, stats, errors = evaluate(rows, "--model=m")
    assert (status, fates(stats, "m")) == (1, [4, 3, 0, 1, 0])
    assert stats["agent_metrics"][0]["corpus_wer"] == 0
    assert "call.wav: The audio has no channel 2. It has 2" in errors


def test_clips_by_url_are_fetched_within_limits_and_cut(
    evaluate, backend, make_upstream, monkeypatch
):
    files = {"/long.wav": speechlike(40), "/fox.wav": FOX, "/huge.wav": bytes(3 << 20)}

    def serves(call):
        if call.path == "/moved.wav":
            return web.Response(status=302, headers={"location": "/fox.wav"})
        return web.Response(body=files.get(call.path), status=200 if call.path in files else 404)

    host = make_upstream(serves)
    url = f"http://127.0.0.1:{host.port}/{{}}.wav?signature=secret".format
    backend.answer = lambda call: completion(words_in(call.json["messages"]))
    part = {"type": "input_audio", "input_audio": {"url": url("moved")}}
    rows = [
        {"audio": url("long"), "text": "mumble mumble"},
        {"messages": [{"role": "user", "content": [part]}], "text": "red fox", "task_type": "asr"},
        *({"audio": url(name), "text": "red fox"} for name in ("missing", "huge")),
    ]
    monkeypatch.setenv("EARPIECE_MAX_BODY_MB", "2")
    status, stats, errors = evaluate(rows, "--model=m", "--api-key=gateway-key")
    assert (status, fates(stats, "m")) == (1, [4, 2, 0, 2, 0])
    assert stats["agent_metrics"][0]["corpus_wer"] == 0
    assert "answered 404" in errors
    assert "larger than 2 MiB" in errors
    assert not any("authorization" in call.headers for call in host.calls)
    assert "secret" not in errors + "".join(path.read_text() for path in Path("out").iterdir())


@pytest.mark.parametrize(
    ("row", "flags", "field", "half"),
    [
        ({"text": "the red fox ran"}, [], "corpus_wer", 0.5),
        (
            {"question": "Who?", "answer": "the red fox ran"},
            [],
            "mean_across_tasks/exact_match",
            0.5,
        ),
        (
            {"question": "Who?", "choices": ["an owl", "the red fox ran"], "answer": "B"},
            [],
            "mean_across_tasks/accuracy",
            0.5,
        ),
        ({"question": "Who?", "answer": "fox"}, ["--judge=judge"], "mean_across_tasks/judge", 0.5),
        ({"translation": "the red fox ran", "target_lang": "en"}, [], "corpus_bleu", 100 / np.e),
    ],
)
def test_a_refused_sample_is_wrong_and_one_that_could_not_run_is_not(
    evaluate, backend, row, flags, field, half
):
    def answer(call):
        if call.json["model"] == "judge":
            return completion("VERDICT: correct")
        if words_in(call.json["messages"]) == "red fox":
            return completion("the red fox ran")
        return error(400, "content_filter") if call.json["model"] == "shy" else error(500, "down")

    backend.answer = answer
    rows = [{"audio": name, **row} for name in ("fox.wav", "jay.wav")]
    status, stats, _ = evaluate(rows, "--model=shy", "--model=unlucky", *flags)
    figures = {one["agent_ref"]["name"]: one[field] for one in stats["agent_metrics"]}
    perfect = {"corpus_wer": 0, "corpus_bleu": 100}.get(field, 1)
    assert (status, figures) == (1, pytest.approx({"shy": half, "unlucky": perfect}))
    assert [fates(stats, "shy"), fates(stats, "unlucky")] == [[2, 1, 1, 0, 0], [2, 1, 0, 1, 0]]


def test_the_run_knows_each_planned_samples_latest_fate(evaluate, backend):
    write({"bad.wav": b"RIFF and then nothing"})
    rows = [{"audio": "bad.wav", "text": "x"}, *({"id": n, **FOX_ROW} for n in range(14))]
    backend.answer = lambda c: error(404, "no") if c.json["model"] == "typo" else completion()
    _, stats, _ = evaluate(rows, "--model=m", "--model=typo", "--concurrency=1")
    assert [fates(stats, "m"), fates(stats, "typo")] == [[15, 14, 0, 1, 0], [15, 0, 0, 11, 4]]


def test_an_exhausted_quota_is_asked_once_and_a_rerun_clears_it(evaluate, backend):
    backend.answer = lambda call: error(429, "insufficient_quota", {"retry-after": "0"})
    status, stats, _ = evaluate([FOX_ROW], "--model=m", "--model=typo")
    assert (status, len(backend.calls), fates(stats, "m")) == (1, 2, [1, 0, 0, 1, 0])

    backend.answer = polite
    status, stats, _ = evaluate([FOX_ROW], "--model=m")
    assert (status, stats["samples"]["planned"], stats["samples"]["failed"]) == (0, 1, 0)


def test_subsets_that_number_their_tasks_alike_are_saved_apart(evaluate, backend):
    backend.answer = lambda call: completion("red fox")
    rows = [
        {"id": 0, "subset": "clean", **FOX_ROW},
        {"id": 0, "subset": "other", "audio": "jay.wav", "text": "blue jay"},
    ]
    for _ in range(2):
        _, stats, _ = evaluate(rows, "--model=m")
        assert (len(backend.calls), stats["agent_metrics"][0]["corpus_wer"]) == (2, 0.5)
    saved = map(json.loads, Path("out/replies.jsonl").read_text().splitlines())
    assert [(row["subset"], row["task"]) for row in saved] == [("clean", "0"), ("other", "0")]

    rows[0]["subset"], rows[1]["subset"] = "other", "clean"
    assert evaluate(rows, "--model=m")[0] == 2
