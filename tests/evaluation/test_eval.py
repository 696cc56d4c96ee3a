"""`earpiece eval` through real gateways, in front of a mock model."""

import asyncio
import base64
import json
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from tests.support.audio import speechlike
from tests.support.gateway import free_port, wait_for
from tests.support.upstream import completion

REPLIES = Path("earpiece-results/set/replies.jsonl")


def sums(count):
    return [{"prompt": f"{n}+1", "expected_answer": n + 1} for n in range(count)]


def question(call):
    return call.json["messages"][-1]["content"][-1]["text"]


def adder(call):
    """The model `good` can add. Any other says 1."""
    right = int(question(call).split("+")[0]) + 1
    return completion(f"{right if call.json['model'] == 'good' else 1}.")


def refusal(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


def saved():
    return [json.loads(line) for line in REPLIES.read_text().splitlines()]


def by_model(stats):
    return {entry["agent_ref"]["name"]: entry for entry in stats["agent_metrics"]}


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def gateway(gateway):
    """`earpiece eval` names its run after the manifest, so each test frees that name."""
    yield gateway
    gateway.http.delete("/runs/set")


def test_word_errors_through_a_gateway_of_its_own_that_has_keys(earpiece, manifest, upstream):
    spoken = {"id": "a", "data": "UklGRg==", "transcript": "one two three"}
    message = {"role": "assistant", "content": None, "audio": spoken}
    upstream.answer = lambda call: completion(choices=[{"index": 0, "message": message}])
    settings = {"upstream": upstream.url, "api_keys": [{"key_env": "UNSET"}], "host": "0.0.0.0"}
    Path("gateway.yaml").write_text(json.dumps(settings))
    path = manifest([{"id": "a", "text": "One, two, three."}, {"id": "b", "text": "one two"}])
    children = psutil.Process().children()

    words = ["--model=m", "--repeats=2", "--seed=5", "--config=gateway.yaml", "--format=json"]
    status, out, _ = earpiece("eval", path, *words)

    assert status == 0
    assert psutil.Process().children() == children
    model = by_model(json.loads(out))["m"]
    assert (model["sample_count"], model["mean/wer"], model["corpus_wer"]) == (4, 0.25, 0.2)
    assert sorted(call.json["seed"] for call in upstream.calls) == [5, 5, 6, 6]
    assert base64.b64encode(speechlike(1)) in upstream.calls[0].raw
    assert [row["text"] for row in saved()] == ["one two three"] * 4
    assert "UklGR" not in REPLIES.read_text()
    assert json.loads(earpiece("stats", "--format=json")[1]) == json.loads(out)


def test_two_models_are_scored_and_compared(earpiece, manifest, upstream, serve, monkeypatch):
    upstream.answer = adder
    gateway = serve(upstream=upstream.url, api_keys=["secret"])
    words = [
        "eval",
        manifest(sums(10)),
        "--model=good",
        "--model=bad",
        f"--gateway={gateway.url}/v1",
    ]
    status, _, errors = earpiece(*words)
    assert (status, upstream.calls) == (2, [])
    assert "--api-key" in errors

    monkeypatch.setenv("EARPIECE_API_KEY", "secret")
    status, out, _ = earpiece(*words)
    assert status == 0
    assert "exact_match is higher for good than for bad, by 0.9000" in out
    assert [row["scores"]["exact_match"] for row in saved()].count(1) == 11

    status, out, _ = earpiece(*words, "--repeats=2", "--format=json")
    assert (status, len(upstream.calls)) == (0, 40)
    assert by_model(json.loads(out))["bad"]["mean_across_repeats/mean/exact_match"] == 0.1


def test_a_judge_stays_out_of_the_figures_and_is_retried_alone(earpiece, manifest, upstream, serve):
    def answer(call):
        if call.json["model"] != "big":
            return adder(call)
        case = json.loads(call.json["messages"][-1]["content"])
        verdict = "correct" if case["answer"][0] in case["accepted"] else "incorrect"
        return completion("Hmm." if case["question"] == unsure else f"VERDICT: {verdict}")

    upstream.answer, unsure = answer, "2+1"
    gateway = serve(upstream=upstream.url, models={"grader": {"name": "big"}})
    words = ["eval", manifest(sums(4)), "--model=bad", "--judge=grader", "--gateway", gateway.url]
    status, _, errors = earpiece(*words)
    assert status == 1
    assert "line 3 (bad, repeat 0): The judge gave no verdict" in errors

    unsure = None
    assert earpiece(*words)[0] == 0
    assert Counter(call.json["model"] for call in upstream.calls) == {"bad": 4, "big": 5}
    stats = gateway.stats("set")
    assert (stats["requests"]["total"], list(by_model(stats))) == (4, ["bad"])
    assert by_model(stats)["bad"]["mean/judge"] == 0.25
    assert [row["judge"].startswith("VERDICT") for row in saved()] == [True] * 4


def test_failures_are_shown_and_only_they_are_sent_again(earpiece, manifest, backend, gateway):
    backend.answer = lambda c: refusal(400, "[red]\x1b[2J") if question(c) == "1+1" else adder(c)
    words = ["eval", manifest(sums(3)), "--model=good", "--gateway", gateway.url]
    status, _, errors = earpiece(*words)
    assert status == 1
    assert "In the run set, 1 of 3 samples were refused, and count as wrong" in errors
    assert "Refused: line 2" in errors
    assert r"line 2 (good, repeat 0): 400: [red]\x1b[2J" in errors
    assert [row.get("refused") for row in saved()].count(None) == 2

    backend.answer = adder
    assert earpiece(*words)[0] == 0
    assert [row.get("refused") for row in saved()] == [None] * 3
    assert [question(call) for call in backend.calls[3:]] == ["1+1"]


def test_it_gives_up_on_a_model_that_is_not_there(earpiece, manifest, backend, gateway):
    backend.answer = lambda c: adder(c) if c.json["model"] == "good" else refusal(404, "No such")
    words = ["--model=good", "--model=typo", "--concurrency=1", "--gateway", gateway.url]
    status, _, errors = earpiece("eval", manifest(sums(15)), *words)
    assert status == 1
    assert "and 4 more: Not sent" in errors
    assert Counter(call.json["model"] for call in backend.calls) == {"good": 15, "typo": 10}


def test_it_waits_when_told_to(earpiece, manifest, backend, gateway):
    busy = web.json_response(
        {"error": {"message": "Busy"}}, status=429, headers={"retry-after": "0"}
    )
    backend.answer = lambda call: busy if len(backend.calls) == 1 else adder(call)
    assert earpiece("eval", manifest(sums(1)), "--model=good", "--gateway", gateway.url)[0] == 0
    assert len(backend.calls) == 2


def test_hundreds_of_requests_are_in_flight_together(earpiece, manifest, backend, gateway):
    full = asyncio.Event()

    async def when_all_have_come(call):
        if len(backend.calls) == 300:
            full.set()
        await full.wait()
        return adder(call)

    backend.answer = when_all_have_come
    words = ["--model=good", "--repeats=2", "--concurrency=300", "--gateway", gateway.url]
    assert earpiece("eval", manifest(sums(200)), *words)[0] == 0
    assert (backend.most_in_flight, gateway.stats("set")["requests"]["ok"]) == (300, 400)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_and_counts_nothing_twice(earpiece, spawn, manifest, upstream, stop):
    released = []

    async def stalls_at_the_fourth(call):
        while len(upstream.calls) == 4 and not released:
            await asyncio.sleep(0.02)
        return adder(call)

    upstream.answer = stalls_at_the_fourth
    words = ["eval", manifest(sums(3)), "--model=good", "--repeats=2", "--concurrency=1"]
    words += ["--upstream", upstream.url, "--format=json"]
    process = spawn(*words)
    wait_for(lambda: len(upstream.calls) == 4, 120)
    servers = psutil.Process(process.pid).children(recursive=True)
    assert "Another 'earpiece eval' is writing" in earpiece(*words)[2]
    process.send_signal(stop)
    if stop == signal.SIGINT:
        next(line for line in process.stderr if line.startswith("Stopping"))
        released.append(True)
        assert process.wait() == 130
        assert "4 of 6 samples done" in process.stderr.readline()
    wait_for(lambda: not any(map(alive, servers)), 60, "its gateway to end")
    assert "Traceback" not in process.communicate()[1]
    with REPLIES.open("a") as file:
        file.write('{"model": "good", "ta')

    status, out, _ = earpiece(*words)
    stats = json.loads(out)
    assert (status, stats["requests"]["ok"], stats["warnings"]) == (0, 6, [])
    assert len(upstream.calls) == (6 if stop == signal.SIGINT else 7)
    assert by_model(stats)["good"]["count/exact_match"] == len(saved()) == 6


def test_a_run_outlives_its_gateway(earpiece, manifest, upstream, serve):
    def kills_at_the_third(call):
        if len(upstream.calls) == 3:
            gateway.kill()
        return adder(call)

    upstream.answer = kills_at_the_third
    gateway = serve(upstream=upstream.url)
    words = ["eval", manifest(sums(3)), "--model=good", "--concurrency=1", "--gateway", gateway.url]
    status, _, errors = earpiece(*words, "--wait=1")
    assert status == 2
    assert "failed" not in errors
    assert "Stopped with 2 of 3 samples done" in errors

    gateway.start()
    assert (earpiece(*words)[0], len(upstream.calls)) == (0, 4)
    assert by_model(gateway.stats("set"))["good"]["count/exact_match"] == 3


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_a_run_waits_for_a_gateway_that_restarts(earpiece, manifest, upstream, serve, stop):
    def restart():
        getattr(gateway, stop)()
        time.sleep(4)
        gateway.start()

    async def restarts_at_the_fifth(call):
        if len(upstream.calls) == 5:
            restarting.start()
        while restarting.is_alive() and gateway.process is first:
            await asyncio.sleep(0.02)
        return adder(call)

    upstream.answer, restarting = restarts_at_the_fifth, threading.Thread(target=restart)
    gateway = serve(upstream=upstream.url, drain_seconds=0.1)
    first = gateway.process
    words = ["eval", manifest(sums(30)), "--model=good", "--gateway", gateway.url, "--format=json"]
    status, out, errors = earpiece(*words)
    restarting.join()
    assert (status, errors.count("The gateway is away")) == (0, 1), errors
    assert by_model(json.loads(out))["good"]["count/exact_match"] == len(saved()) == 30


def test_a_gateway_that_comes_back_with_another_upstream_is_not_used(
    earpiece, manifest, upstream, make_upstream, serve
):
    def restarts_at_the_second(call):
        if len(upstream.calls) == 2:
            gateway.kill()
            gateway.flags += ["--upstream", other.url]
            restarting.start()
        return adder(call)

    upstream.answer, other = restarts_at_the_second, make_upstream()
    gateway = serve(upstream=upstream.url)
    restarting = threading.Thread(target=gateway.start)
    words = ["eval", manifest(sums(3)), "--model=good", "--concurrency=1", "--gateway", gateway.url]
    status, _, errors = earpiece(*words)
    restarting.join()
    assert (status, other.calls) == (2, [])
    assert "has come back with other settings" in errors


def test_it_refuses_to_mix_runs(earpiece, manifest, backend, gateway):
    backend.answer = adder

    def refusal_of(*words):
        status, _, errors = earpiece("eval", path, "--model=good", "--gateway", gateway.url, *words)
        assert len(backend.calls) == 2
        return errors if status == 2 else ""

    path = manifest(sums(2))
    assert not refusal_of()
    assert "change of: request parameters" in refusal_of("--temperature=1")
    assert "already has a run called 'set'" in refusal_of("--output=elsewhere")
    manifest(sums(3))
    assert "change of: manifest" in refusal_of()
    manifest(sums(2)[::-1])
    assert not refusal_of()
    gateway.http.delete("/runs/set").raise_for_status()
    assert "no record of them" in refusal_of()


def test_a_reply_whose_record_is_gone_is_asked_again(earpiece, manifest, backend, gateway):
    backend.answer = adder
    words = ["eval", manifest(sums(2)), "--model=good", "--gateway", gateway.url]
    assert earpiece(*words)[0] == 0
    REPLIES.write_text(REPLIES.read_text().replace(saved()[0]["request_id"], "req_lost"))
    status, _, errors = earpiece(*words)
    assert (status, len(backend.calls), len(saved())) == (0, 3, 2)
    assert "asked again: 1" in errors


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([f"--gateway=127.0.0.1:{free_port()}"], "Is it running?"),
        (["--gateway=ftp://127.0.0.1"], "must be an address"),
        (["--gateway=127.0.0.1:1", "--data-dir=d"], "--data-dir has no effect"),
        (["--score=judge"], "go together"),
        (["--seed=1", '--extra-body={"seed": 2}'], "different values for 'seed'"),
        (["--provider=vlmm"], "vllm"),
    ],
)
def test_bad_flags_name_their_cause(earpiece, manifest, words, said):
    status, _, errors = earpiece("eval", manifest(sums(1)), "--model=m", *words)
    assert status == 2
    assert said in errors


def test_the_gateways_options_are_passed_on(earpiece, manifest, upstream):
    upstream.answer = lambda call: completion("thank you " * 200)
    words = ["eval", manifest([{"text": "hello"}]), "--model=m", f"--upstream={upstream.url}"]
    words += ["--data-dir=my data", "--format=json"]

    _, out, errors = earpiece(*words, "--guard=flag", "--capture")
    assert json.loads(out)["requests"]["flags"] == {"loop": 1}
    assert any(path.is_file() for path in Path("my data").glob("capture*/**/*"))
    assert errors.splitlines()[-1] == "See the samples with: earpiece ui set --data-dir 'my data'"

    _, out, _ = earpiece(*words, "--guard=off", "--run=unguarded")
    assert not json.loads(out)["requests"].get("flags")
