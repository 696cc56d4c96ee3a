"""The routes of a real gateway, with its reports process and a real Redis."""

import asyncio
import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from tests.reports.desk import scored, strict_json
from tests.support.audio import speechlike
from tests.support.gateway import wait_for
from tests.support.upstream import say

RAGGED = (Path(__file__).parents[1] / "data" / "stats" / "ragged.input.jsonl").read_bytes()


def post(gateway, run, rows):
    return gateway.http.post("/scores", params={"run": run}, json=rows)


def reports_processes(gateway):
    children = psutil.Process(gateway.process.pid).children(recursive=True)
    return [child for child in children if "earpiece.reports.worker" in child.cmdline()]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_unchanged_harness_gets_repeats_and_can_score_by_id(gateway, backend):
    client = gateway.sdk(path="/run/asr/v1", default_headers={})
    create = client.chat.completions.with_raw_response.create
    rows = []
    for repeat in range(3):
        for prompt, reference in {"one": "Hi there!", "two": "Hi you"}.items():
            messages = [{"role": "user", "content": prompt}]
            extra = {"earpiece": {"reference": reference}}
            reply = create(model="m", messages=messages, extra_body=extra)
            rows.append({"request_id": reply.headers["x-earpiece-request-id"], "reward": repeat})
    assert gateway.http.post("/scores", json=rows).json() == {"stored": 6, "ignored": []}
    stats = gateway.stats("asr")
    assert (stats["repeats_from"], stats["warnings"]) == ("order", [])
    repeats = [(r["mean/reward"], r["corpus_wer"]) for r in stats["repeat_level_metrics"]]
    assert repeats == [(0, 0.25), (1, 0.25), (2, 0.25)]
    assert stats["agent_metrics"][0]["total/total_tokens"] == 60
    assert {r["request_id"] for r in gateway.records("asr")} == {r["request_id"] for r in rows}


def test_the_sdks_retry_after_its_time_out_is_one_sample(gateway, backend):
    async def hang_once(call):
        await asyncio.sleep(60 if len(backend.calls) == 1 else 0)
        return await say(call)

    backend.answer = hang_once
    client = gateway.sdk(timeout=1.5, max_retries=5)
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
    stats = wait_for(lambda: (found := gateway.stats())["requests"]["failed"] and found)
    assert stats["agent_metrics"][0]["sample_count"] == 1


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded", "application/json"])
def test_scores_take_any_content_type(gateway, kind):
    body = "model;task;reward\r\nm;t;0,5\r\n".encode("utf-16")
    headers = {"content-type": kind} if kind else {}
    reply = gateway.http.post(f"/scores?run=kind-{kind}", content=body, headers=headers)
    assert reply.json() == {"stored": 1, "ignored": []}
    assert gateway.stats(f"kind-{kind}")["agent_metrics"][0]["mean/reward"] == 0.5
    assert gateway.http.get(f"/records?run=kind-{kind}").raise_for_status().content == b""


def test_a_bad_row_late_in_a_large_batch_stores_nothing(gateway):
    reply = post(gateway, "refused", [scored(f"t{n}", a=1) for n in range(5000)] + [scored()])
    assert reply.status_code == 400
    assert reply.json()["error"]["message"].startswith("row 5001 (line 1): there are no scores")
    assert gateway.http.get("/stats?run=refused").status_code == 404


@pytest.mark.parametrize("run", ["team/asr/v2", "ü ?#%2F", "/edges/", "line\n"])
def test_a_deleted_run_is_gone_and_its_name_is_free(gateway, run):
    post(gateway, run, [scored("old", a=1)])
    assert gateway.stats(run)["run"] == gateway.http.get("/runs").json()["runs"][0]["run"] == run
    assert gateway.http.delete(f"/runs/{quote(run)}").json() == {"run": run, "deleted": True}
    assert gateway.http.delete(f"/runs/{quote(run)}").status_code == 404
    assert gateway.http.get("/stats", params={"run": run}).status_code == 404
    post(gateway, run, [scored("new", a=1)])
    assert [g["task"] for g in gateway.stats(run, tasks=True)["group_level_metrics"]] == ["new"]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/stats?run=nope", 404, "The newest runs are 'known'"),
        ("/records?run=nope", 404, "The newest runs are 'known'"),
        ("/stats/compare?run=known&other_run=nope", 404, "no run called 'nope'"),
        ("/stats/compare?run=known&other_model=x", 404, "no model 'x'"),
        ("/stats/compare?run=known", 400, "other_run or other_step"),
        ("/stats?run=known&tasks=perhaps", 400, "tasks"),
    ],
)
def test_errors(gateway, path, status, words):
    post(gateway, "known", [scored(a=1)])
    reply = gateway.http.get(path)
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]


def test_long_answers_side_by_side_and_clients_that_leave(gateway):
    post(gateway, "long", [scored(f"t{n}", a=n, b=1, c=2) for n in range(12_000)])
    for _ in range(3):
        with socket.create_connection(("127.0.0.1", gateway.port)) as client:
            client.sendall(b"GET /stats?run=long&tasks=true HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.1 200"
    with ThreadPoolExecutor() as pool:
        (answer,) = set(pool.map(lambda _: gateway.http.get("/stats?run=long&tasks=1").text, "abc"))
    tasks = strict_json(answer)["group_level_metrics"]
    assert {entry["task"]: entry["mean/a"] for entry in tasks} == {
        f"t{n}": n for n in range(12_000)
    }


def test_the_reports_process_starts_late_restarts_and_ends_with_its_parent(serve):
    gateway = serve()
    assert reports_processes(gateway) == []
    post(gateway, "r", [scored(a=1)])
    before = gateway.stats("r")
    (first,) = reports_processes(gateway)
    first.kill()
    assert gateway.stats("r") == before
    (second,) = reports_processes(gateway)
    gateway.process.kill()
    wait_for(lambda: has_ended(second), what="the reports process to end")


def test_redis_gives_the_same_answers_and_says_when_it_is_down(gateway, serve, redis_server):
    writer, replica = serve(redis_url=redis_server.url), serve(redis_url=redis_server.url)
    for one in (gateway, writer):
        one.http.post("/scores?run=same", content=RAGGED).raise_for_status()
    compare = "/stats/compare?run=same&model=model-a&other_model=model-b"
    for path in ("/stats?run=same&tasks=true", compare):
        expected = gateway.http.get(path).raise_for_status().content
        wait_for(lambda path=path, expected=expected: replica.http.get(path).content == expected)

    redis_server.stop()
    for path in ("/stats?run=same", compare):
        assert writer.http.get(path).json()["warnings"][0].startswith("partial view")
    assert writer.http.get("/runs").json()["partial"]
    assert writer.http.get("/records?run=same").headers["x-earpiece-partial"] == "true"
    assert post(writer, "", [{"request_id": "elsewhere", "a": 1}]).status_code == 503
    redis_server.start()
    wait_for(lambda: writer.stats("same") == gateway.stats("same"))


def test_a_replica_takes_the_score_of_a_request_that_another_just_answered(
    serve, upstream, redis_server
):
    first, second = (serve(upstream=upstream.url, redis_url=redis_server.url) for _ in range(2))
    second.http.get("/runs")
    row = {"request_id": first.chat().headers["x-earpiece-request-id"], "scores": {"a": 1}}
    assert second.http.post("/scores", content=json.dumps(row)).json() == {
        "stored": 1,
        "ignored": [],
    }


def test_a_large_batch_for_several_runs(gateway):
    rows = [scored(f"t{n}", a=n) | {"run": f"half-{n % 2}"} for n in range(7000)]
    assert post(gateway, "", rows).json() == {"stored": 7000, "ignored": []}
    assert [gateway.stats(f"half-{n}")["agent_metrics"][0]["mean/a"] for n in (0, 1)] == [
        3499,
        3500,
    ]
    lines = gateway.http.get("/records?run=half-0&scores=true").text.splitlines()
    assert [json.loads(line)["kind"] for line in lines] == ["score"] * 3500


@pytest.mark.parametrize("stream", [False, True])
def test_one_filtered_chunk_makes_a_long_clip_a_refused_sample(gateway, backend, stream):
    async def filter_the_second(call):
        is_second = len(backend.calls) > 1 and call is backend.calls[1]
        return await (say(call, "", "content_filter") if is_second else say(call))

    backend.answer = filter_the_second
    audio = {"data": base64.b64encode(speechlike(70)).decode(), "format": "wav"}
    content = [{"type": "input_audio", "input_audio": audio}]
    reply = gateway.chat(content, stream=stream, earpiece={"reference": "red fox"})
    assert '"code":"content_filter"' in reply.text  # in a stream that has begun, as its last event
    found = gateway.stats()
    assert (found["warning_codes"], found["agent_metrics"][0]["corpus_wer"]) == (["refused"], 1)
