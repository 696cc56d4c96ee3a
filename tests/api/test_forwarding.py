"""`forward_paths`, `forward_headers` and `/health`."""

import asyncio
import gzip
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web

from earpiece.errors import UsageError
from earpiece.server import create_app
from earpiece.settings import Settings, load_settings
from tests.support.audio import speechlike
from tests.support.chat import with_audio
from tests.support.gateway import free_port, wait_for
from tests.support.upstream import completion, event, stream

KEY = "key-of-the-server-123"


def done(call):
    return completion() if "/chat/" in call.path else {"done": True}


@pytest.fixture(scope="module")
def _rig(servers):
    one, left, right = (servers.upstream() for _ in range(3))
    upstreams = {
        "one": {
            "base_url": one.url,
            "api_key": KEY,
            "forward_paths": ["/sleep", "/v1/load_lora_adapter", "/both", "/café", "/health"],
            "forward_headers": ["X-Data-Parallel-Rank"],
            "max_concurrency": 1,
        },
        "pair": {"base_urls": [left.url, right.url], "forward_paths": ["/pause", "/both"]},
        "behind": {
            "base_url": one.url.replace("/v1", "/team/v1?tenant=hush-hush"),
            "forward_paths": ["/deep"],
        },
    }
    keys = [
        {"key": "trainer-key", "name": "trainer", "can": ["send", "read", "control"]},
        {"key": "slow-key", "can": ["control"], "requests_per_minute": 1},
        "usual-key",
    ]
    gateway = servers.gateway(
        upstreams=upstreams,
        default_upstream="one",
        models={"reader": {"upstream": "pair", "transcriber": "one:whisper"}},
        api_keys=keys,
        cors_origins=["*"],
        max_body_mb=1,
        max_reply_mb=1,
    )
    gateway.http.headers["authorization"] = "Bearer trainer-key"
    return SimpleNamespace(gateway=gateway, http=gateway.http, servers=(one, left, right))


@pytest.fixture
def rig(_rig):
    _rig.one, _rig.left, _rig.right = _rig.servers
    for server in _rig.servers:
        server.as_new(done)
    return _rig


def counts(rig):
    return [len(server.calls) for server in rig.servers]


def status_of(rig, target):
    """Sends the path letter for letter, where httpx would tidy it."""
    connection = http.client.HTTPConnection("127.0.0.1", rig.gateway.port)
    connection.request("POST", target, headers={"authorization": "Bearer trainer-key"})
    status = connection.getresponse().status
    connection.close()
    return status


def test_nothing_is_forwarded_by_default(gateway, backend):
    assert (gateway.http.post("/sleep").status_code, backend.calls) == (404, [])


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
def test_a_call_and_its_reply_are_relayed_as_they_are(rig, method):
    headers = {"content-type": "application/x-own", "x-version": "7", "set-cookie": "a=b"}
    rig.one.answer = lambda call: web.Response(status=207, body=b"\xff\x00", headers=headers)
    query = "level=1&tags=a%20b&tags=k%2Fv+c&flag"
    sent = {"content-type": "application/x-weights", "cookie": "mine=1"}
    reply = rig.http.request(method, f"/sleep?{query}", content=b"\x00\xfe", headers=sent)
    [call] = rig.one.calls
    assert (call.request.method, call.request.raw_path) == (method, f"/sleep?{query}")
    assert (call.raw, call.headers["content-type"]) == (b"\x00\xfe", "application/x-weights")
    assert (call.headers["authorization"], call.headers.get("cookie")) == (f"Bearer {KEY}", None)
    assert (reply.status_code, reply.content) == (207, b"\xff\x00")
    assert [reply.headers.get(name) for name in headers] == ["application/x-own", "7", None]


def test_a_post_with_no_body_stays_one(rig):
    assert rig.http.post("/sleep").json() == {"done": True}
    [call] = rig.one.calls
    assert (call.request.method, call.request.raw_path, call.raw) == ("POST", "/sleep", b"")
    assert "content-type" not in call.headers


def test_a_compressed_reply_is_read_whole(rig):
    packed = gzip.compress(f"Key {KEY}".encode())
    rig.one.answer = lambda call: web.Response(body=packed, headers={"content-encoding": "gzip"})
    assert rig.http.get("/sleep").text == "Key [key]"


@pytest.mark.parametrize(
    ("target", "path"),
    [
        ("/sle%65p", "/sleep"),
        ("/caf%C3%A9", "/café"),
        ("/run/a%2Fb/sleep", "/sleep"),
        ("/run/a/repeat/2/with/step=3/v1/load_lora_adapter", "/v1/load_lora_adapter"),
        ("/deep", "/team/deep"),
    ],
)
def test_a_path_is_matched_after_decoding_and_behind_a_prefix(rig, target, path):
    assert status_of(rig, target) == 200
    assert [call.path for call in rig.one.calls] == [path]


def test_no_other_spelling_is_forwarded(rig):
    others = ["/sleep/", "//sleep", "/Sleep", "/sleep/x", "/sleep/../wake_up", "/x/../sleep"]
    others += [
        "/v1/sleep",
        "/load_lora_adapter",
        "/sleep%3Fa",
        "/sle%2565p",
        "/sleep%0A",
        "/sleep;a",
    ]
    assert {status_of(rig, target) for target in others} == {404}
    assert counts(rig) == [0, 0, 0]


@pytest.mark.parametrize("prefix", ["", "/run/a"])
def test_a_call_needs_the_right_control(rig, prefix):
    for key, status in [("usual-key", 403), ("wrong-key", 401)]:
        for method in ("GET", "POST"):
            reply = rig.http.request(
                method, f"{prefix}/sleep", headers={"authorization": f"Bearer {key}"}
            )
            assert reply.status_code == status
            assert status == 401 or "'control'" in reply.json()["error"]["message"]
    assert counts(rig) == [0, 0, 0]


def test_a_browser_is_refused_even_from_an_allowed_site(rig):
    signs = [{"origin": "https://lab.example"}, {"origin": rig.gateway.url}]
    signs += [{"sec-fetch-site": "none"}, {"user-agent": "Mozilla/5.0"}]
    assert {rig.http.get("/sleep", headers=sign).status_code for sign in signs} == {403}
    assert counts(rig) == [0, 0, 0]


def test_the_usual_limits_hold(rig):
    assert rig.http.put("/sleep", content=bytes(2 << 20)).status_code == 413
    assert rig.http.request("TRACE", "/sleep").status_code == 405
    assert counts(rig) == [0, 0, 0]
    slow = {"authorization": "Bearer slow-key"}
    assert [rig.http.post("/sleep", headers=slow).status_code for _ in "ab"] == [200, 429]
    rig.one.answer = lambda call: web.Response(body=bytes(2 << 20))
    assert rig.http.get("/sleep").json()["error"]["code"] == "reply_too_large"


def test_a_call_does_not_wait_behind_a_full_queue(rig):
    awake = threading.Event()

    async def answer(call):
        while "/chat/" in call.path and not awake.is_set():
            await asyncio.sleep(0.01)
        awake.set()
        return done(call)

    rig.one.answer = answer
    with ThreadPoolExecutor() as pool:
        held = pool.submit(rig.gateway.chat, earpiece={"run": "held"})
        wait_for(lambda: rig.one.calls)
        assert rig.http.post("/sleep", timeout=30).is_success
    assert held.result().is_success


@pytest.mark.parametrize("status", [200, 302, 500])
def test_no_key_is_given_away(rig, status):
    def quote(call):
        said = call.headers["authorization"]
        return web.Response(status=status, text=said, headers={"location": f"/?{said}"})

    rig.one.answer = quote
    reply = rig.http.post("/sleep")
    assert (reply.status_code, reply.text) == (status, "Bearer [key]")
    assert reply.headers["location"] == "/?Bearer [key]"
    assert reply.headers["x-earpiece-changes"] == "redacted:key"
    assert counts(rig) == [1, 0, 0]


def test_the_urls_own_query_is_sent_and_kept_out_of_an_error(rig):
    rig.one.answer = lambda call: web.Response(status=400, text=call.request.query_string)
    assert rig.http.post("/deep?a=1").text == "a=1&tenant=[key]"


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE"])
def test_a_call_is_never_repeated(rig, method):
    rig.one.answer = lambda call: web.Response(status=503, text="Loading")
    reply = rig.http.request(method, "/sleep")
    assert (reply.status_code, reply.text) == (503, "Loading")
    assert reply.headers["x-should-retry"] == "false"
    rig.one.answer = lambda call: call.request.transport.abort() or {}
    reply = rig.http.request(method, "/sleep")
    assert (reply.status_code, reply.headers["x-should-retry"]) == (502, "false")
    assert counts(rig) == [2, 0, 0]


def test_events_are_streamed_and_a_broken_stream_does_not_look_whole(rig):
    seen = threading.Event()

    def answer(call):
        async def hold_then_break():
            await asyncio.to_thread(seen.wait, 30)
            call.request.transport.abort()

        return stream(call, [{"n": 1}, hold_then_break])

    rig.one.answer = answer
    with rig.http.stream("GET", "/sleep") as reply:
        pieces = reply.iter_bytes()
        assert next(pieces) == event({"n": 1})
        seen.set()
        with pytest.raises(httpx.RemoteProtocolError):
            next(pieces)
    rig.one.answer = lambda call: stream(call, [{"text": KEY}])
    assert rig.http.get("/sleep").content == event({"text": "[key]"})


def test_a_call_goes_to_each_replica(rig):
    reply = rig.http.post("/pause", json={"a": 1})
    assert (reply.json(), reply.headers.get("x-earpiece-flags")) == ({"done": True}, None)
    assert [call.json for call in rig.left.calls + rig.right.calls] == [{"a": 1}] * 2
    assert "authorization" not in rig.left.calls[0].headers
    rig.right.answer = lambda call: {"done": False}
    assert rig.http.post("/pause").headers["x-earpiece-flags"] == "replies_differ"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda call: web.json_response({"error": "No room"}, status=400), "400 (No room)"),
        (lambda call: call.request.transport.abort() or {}, "gave no answer"),
    ],
)
def test_a_failure_on_one_replica_is_named(rig, answer, said):
    rig.right.answer = answer
    reply = rig.http.post("/pause")
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (502, "replica_failed")
    assert rig.right.url in error["message"]
    assert said in error["message"]
    assert rig.left.url not in error["message"]
    assert counts(rig) == [0, 1, 1]


def test_an_error_that_all_replicas_give_is_relayed(rig):
    rig.left.answer = rig.right.answer = lambda call: web.Response(status=404, text="No adapter")
    reply = rig.http.post("/pause")
    assert (reply.status_code, reply.text) == (404, "No adapter")


def test_a_path_of_several_upstreams_goes_to_each_unless_one_is_named(rig):
    assert rig.http.post("/both").headers["x-earpiece-upstream"] == "one,pair"
    assert counts(rig) == [1, 1, 1]
    assert rig.http.post("/both", headers={"x-earpiece-upstream": "pair"}).is_success
    refused = rig.http.post("/both", headers={"x-earpiece-upstream": "behind"})
    assert (refused.status_code, counts(rig)) == (400, [1, 2, 2])


def test_a_call_is_logged_and_counted_but_not_recorded(rig):
    request_id = rig.http.post("/run/quiet/sleep").headers["x-earpiece-request-id"]
    assert rig.gateway.records("quiet") == rig.gateway.records("default") == []
    assert f"{request_id}, POST /sleep from 'trainer', ended with 200" in rig.gateway.log
    assert 'route="control",status="200",upstream="one"' in rig.http.get("/metrics").text


def test_a_listed_header_reaches_only_the_upstream_that_lists_it(rig):
    sent = {"x-data-parallel-rank": "3", "x-other": "1"}
    rig.http.post("/both", headers=sent)
    for model in ("one:m", "pair:m"):
        assert rig.gateway.chat(model=model, headers=sent, earpiece={"run": "ranks"}).is_success
    assert [[c.headers.get(name) for name in sent] for c in rig.one.calls] == [["3", None]] * 2
    others = rig.left.calls + rig.right.calls
    assert [[c.headers.get(name) for name in sent] for c in others] == [[None, None]] * 3


def test_a_listed_header_reaches_a_transcriber(rig):
    rig.one.answer = lambda call: {"text": "Hi."} if call.file else completion()
    fields = {"model": "reader", "earpiece": {"run": "ranks"}}
    reply = rig.gateway.chat(
        with_audio(speechlike(1)), headers={"x-data-parallel-rank": "3"}, **fields
    )
    assert reply.is_success
    assert [call.headers.get("x-data-parallel-rank") for call in rig.one.calls] == ["3"]


@pytest.mark.parametrize("path", ["/health", "/run/a/health"])
def test_health_needs_no_key_and_follows_every_replica(rig, path):
    for theirs, ours in [(200, 200), (503, 503), (500, 503), (404, 200)]:
        rig.right.health = theirs
        reply = httpx.get(rig.gateway.url + path, trust_env=False)
        assert reply.status_code == ours
        assert reply.text == "" if ours == 200 else "'pair'" in reply.text


def test_health_waits_for_a_server_that_loads_and_asks_no_hosted_one(serve, make_upstream):
    loading, hosted = make_upstream(start=False), f"http://127.0.0.1:{free_port()}/v1"
    upstreams = {"a": {"base_url": loading.url}, "b": {"provider": "openai", "base_url": hosted}}
    gateway = serve(upstreams=upstreams)
    assert gateway.http.get("/health").status_code == 503
    loading.start()
    assert gateway.http.head("/health").status_code == 200
    loading.stop()
    assert gateway.http.get("/health").status_code == 503


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/tokenize", "/v1/realtime", "/metrics", "/scores", "/ui/a"]
)
def test_a_route_of_the_gateways_own_cannot_be_listed(path):
    with pytest.raises(UsageError, match=f"upstreams.a.forward_paths: the gateway serves {path}"):
        create_app(Settings(upstreams={"a": {"forward_paths": [path]}}))


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *(("forward_paths", path) for path in ("sleep", "/", "/v1/*", "/a?b=1", "/a/../b", "//a")),
        *(("forward_headers", name) for name in ("Authorization", "api-key", "Host", "x-*", "a b")),
    ],
)
def test_a_path_or_header_that_cannot_be_forwarded_is_refused(setting, value):
    with pytest.raises(UsageError, match=f"upstreams.a.{setting}"):
        load_settings(None, {"upstreams": {"a": {setting: [value]}}})
