"""Retries, replicas, fallbacks, queues, and an upstream that is still loading."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from aiohttp import web

from earpiece.errors import UsageError
from earpiece.proxy.routing import Router
from earpiece.settings import Settings
from tests.support.audio import encode, tone
from tests.support.chat import changes, user, with_audio
from tests.support.gateway import wait_for
from tests.support.upstream import completion, polite


def failure(status, headers=None, **error):
    return web.json_response(
        {"error": {"message": "Busy", **error}}, status=status, headers=headers
    )


def in_turn(*answers):
    left = list(answers)
    return lambda call: left.pop(0) if left else polite(call)


class Hold:
    """An answer that waits to be let go."""

    is_open = False

    async def __call__(self, call):
        while not self.is_open:
            await asyncio.sleep(0.01)
        return await polite(call)


@pytest.mark.parametrize("stream", [False, True])
def test_a_transient_failure_is_retried_and_counted_once(gateway, backend, stream):
    backend.answer = in_turn(failure(503), failure(429, {"retry-after-ms": "10"}))
    assert gateway.chat(model="retrying:m", stream=stream).status_code == 200
    assert [(record["outcome"], record["tries"]) for record in gateway.records()] == [("ok", 3)]


def test_retry_after_is_honoured(gateway, backend):
    backend.answer, started = in_turn(failure(429, {"retry-after": "1"})), time.monotonic()
    assert gateway.chat(model="retrying:m").status_code == 200
    assert time.monotonic() - started >= 1


def test_retries_do_not_multiply_with_the_sdks(gateway, backend):
    backend.answer = lambda call: failure(500, {"retry-after-ms": "1"})
    with pytest.raises(openai.InternalServerError):
        gateway.sdk(max_retries=2).chat.completions.create(model="retrying:m", messages=user())
    assert len(backend.calls) == 3


@pytest.mark.parametrize(
    "answer",
    [
        lambda: failure(400),
        lambda: failure(429, code="insufficient_quota"),
        lambda: failure(500, {"x-should-retry": "false"}),
        lambda: failure(429, {"retry-after": "3600"}),
    ],
)
def test_a_hopeless_failure_is_not_retried(gateway, backend, answer):
    refusal = answer()
    backend.answer = in_turn(refusal)
    reply = gateway.chat(model="retrying:m")
    assert (reply.status_code, len(backend.calls)) == (refusal.status, 1)
    assert reply.headers.get("retry-after", "1") == refusal.headers.get("retry-after", "1")


@pytest.mark.parametrize(
    "answer",
    [
        lambda: failure(429, {"x-should-retry": "true"}, type="insufficient_quota"),
        lambda: failure(200, code="insufficient_quota"),
        lambda: failure(429, details=[{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]),
    ],
)
def test_an_exhausted_quota_is_retried_by_nobody(gateway, backend, answer):
    backend.answer = lambda call: answer()
    with pytest.raises(openai.RateLimitError):
        gateway.sdk(max_retries=2).chat.completions.create(model="retrying:m", messages=user())
    assert len(backend.calls) == 1


def test_a_silent_upstream_is_a_504(serve, upstream):
    upstream.answer = Hold()
    gateway = serve(upstreams={"u": {"base_url": upstream.url, "timeout_seconds": 0.3}})
    for content in ("Hello", with_audio(tone(5))):
        reply = gateway.chat(content)
        assert (reply.status_code, reply.headers["x-should-retry"]) == (504, "false")
    assert len(upstream.calls) == 2


def test_workers_that_would_exceed_max_concurrency_are_refused():
    upstreams = {"gpu": {"provider": "vllm", "max_concurrency": 2}}
    assert list(Router(Settings(workers=2, upstreams=upstreams)).upstreams) == ["gpu"]
    with pytest.raises(UsageError, match=r"upstreams\.gpu\.max_concurrency is 2.* 3 workers"):
        Router(Settings(workers=3, upstreams=upstreams))


def test_nvidias_202_is_polled(gateway, backend):
    pending = [web.Response(status=202, headers={"NVCF-REQID": "job-1"}) for _ in range(2)]
    backend.answer = in_turn(*pending, completion("Done"))
    assert gateway.chat(model="nvidia:m").json() == completion("Done")
    assert [call.path for call in backend.calls[1:]] == ["/v2/nvcf/pexec/status/job-1"] * 2
    assert backend.calls[2].headers["authorization"] == "Bearer nvidia-secret-key"


def test_a_redirect_is_not_followed(gateway, backend, make_upstream):
    other = make_upstream()
    backend.answer = lambda call: web.Response(status=307, headers={"location": other.url})
    assert (gateway.chat().status_code, other.calls) == (502, [])


def test_replicas_are_balanced_by_fewest_in_flight(serve, make_upstream):
    slow, quick = make_upstream(Hold()), make_upstream()
    gateway = serve(upstreams={"u": {"base_urls": [slow.url, quick.url]}})
    with ThreadPoolExecutor() as pool:
        held = pool.submit(gateway.chat)
        wait_for(lambda: slow.calls)
        assert [gateway.chat().status_code for _ in range(5)] == [200] * 5
        slow.answer.is_open = True
    assert (held.result().status_code, len(slow.calls), len(quick.calls)) == (200, 1, 5)


def test_a_dead_replica_is_set_aside_and_tried_again(serve, make_upstream):
    dead, alive = make_upstream(start=False), make_upstream()
    gateway = serve(upstreams={"u": {"base_urls": [dead.url, alive.url], "retries": 0}})
    assert [gateway.chat().status_code for _ in range(20)] == [200] * 20
    assert sum(record["tries"] for record in gateway.records()) < 27
    dead.start()
    wait_for(lambda: gateway.chat().raise_for_status() and dead.calls)


def test_a_fallback_is_adapted_afresh_and_recorded_under_its_own_name(serve, make_upstream):
    first, second = make_upstream(lambda call: failure(503)), make_upstream()
    upstreams = {
        "local": {"base_url": first.url, "retries": 0, "api_key": "local-key"},
        "deaf": {"provider": "anthropic", "base_url": second.url},
        "cloud": {"provider": "openai", "base_url": second.url, "api_key": "cloud-key"},
    }
    models = {"main": {"upstream": "local", "fallbacks": ["deaf:c", "cloud:gpt-audio"]}}
    gateway = serve(upstreams=upstreams, models=models)
    reply = gateway.chat(with_audio(encode(tone(1), "flac")), model="main", top_k=5)
    (call,) = second.calls
    assert changes(reply) == ["fallback:cloud:gpt-audio", "converted:flac>wav", "dropped:top_k"]
    assert call.json["messages"][0]["content"][0]["input_audio"]["format"] == "wav"
    assert call.headers["authorization"] == "Bearer cloud-key"
    (record,) = gateway.records()
    assert (record["model"], record["fallback_from"]) == ("cloud:gpt-audio", "main")

    second.answer = lambda call: failure(401)
    assert gateway.chat(model="main").status_code == 503
    first.answer, second.calls = lambda call: failure(400), []
    assert (gateway.chat(model="main").status_code, second.calls) == (400, [])
    assert [r["model"] for r in gateway.records() if r["outcome"] == "failed"] == ["main"] * 2


def test_the_queue_is_bounded(serve, upstream):
    upstream.answer = Hold()
    gateway = serve(
        upstreams={"u": {"base_url": upstream.url, "max_concurrency": 2, "max_queue": 3}}
    )
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(gateway.chat) for _ in range(8)]
        wait_for(lambda: sum(reply.done() for reply in replies) == 3 and upstream.in_flight == 2)
        upstream.answer.is_open = True
    assert sorted(reply.result().status_code for reply in replies) == [200] * 5 + [429] * 3
    assert all(r.result().headers["retry-after"] for r in replies if r.result().is_error)
    assert upstream.most_in_flight == 2


def test_a_fallback_keeps_to_its_upstreams_queue(serve, make_upstream):
    down, spare = make_upstream(lambda call: failure(503)), make_upstream(Hold())
    upstreams = {
        "down": {"base_url": down.url, "retries": 0},
        "spare": {"base_url": spare.url, "max_concurrency": 1, "max_queue": 1},
    }
    gateway = serve(upstreams=upstreams, models={"m": {"upstream": "down", "fallbacks": "spare:m"}})
    with ThreadPoolExecutor(5) as pool:
        replies = [pool.submit(gateway.chat) for _ in range(5)]
        try:
            wait_for(lambda: sum(reply.done() for reply in replies) == 3)
        finally:
            spare.answer.is_open = True
    assert sorted(reply.result().status_code for reply in replies) == [200] * 2 + [503] * 3


@pytest.mark.parametrize("status", [200, 400, 429])
@pytest.mark.parametrize(("seconds", "stream"), [(1, False), (1, True), (40, False)])
def test_an_error_keeps_the_upstreams_request_id_and_rate_limits(
    gateway, backend, status, seconds, stream
):
    headers = {"x-request-id": "theirs-1", "x-ratelimit-remaining-requests": "0"}
    backend.answer = lambda call: failure(status, headers)
    reply = gateway.chat(with_audio(tone(seconds)), stream=stream)
    assert reply.is_error
    assert {name: reply.headers.get(name) for name in headers} == headers


def test_requests_per_minute_spaces_the_calls(serve, upstream):
    gateway = serve(upstreams={"u": {"base_url": upstream.url, "requests_per_minute": 300}})
    started = time.monotonic()
    with ThreadPoolExecutor() as pool:
        assert {reply.status_code for reply in pool.map(gateway.chat, "abcdef")} == {200}
    assert time.monotonic() - started >= 0.99


@pytest.mark.parametrize("how", ["closed port", "503"])
def test_requests_wait_while_the_upstream_loads(serve, make_upstream, how):
    loading = make_upstream(lambda call: failure(503, message="Loading model"), start=how == "503")
    gateway = serve(upstreams={"u": {"base_url": loading.url, "retries": 0}})
    if how == "closed port":
        assert gateway.http.get("/readyz").status_code == 503
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.chat)
        time.sleep(1)
        assert not waiting.done()
        loading.answer = polite
        if not loading.loop:
            loading.start()
    assert (waiting.result().status_code, gateway.http.get("/readyz").status_code) == (200, 200)
    loading.stop()
    assert gateway.chat().status_code == 502  # it has answered once, so nothing waits for it now


def test_the_wait_for_a_start_has_an_end(serve, make_upstream):
    never = {"base_url": make_upstream(start=False).url, "startup_wait_seconds": 0.6, "retries": 0}
    assert serve(upstreams={"u": never}).chat().status_code == 502
