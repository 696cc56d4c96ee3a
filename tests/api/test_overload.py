"""No client or upstream stalls the others. Each case has a real gateway, at small limits."""

import asyncio
import gzip
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from aiohttp import web

from tests.support.audio import speechlike, tone
from tests.support.chat import events, user, with_audio
from tests.support.gateway import wait_for
from tests.support.upstream import chunk, completion, polite, stream

MIB = 1 << 20
URL = "/v1/chat/completions"
KEY = {"authorization": "Bearer first-key"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sockets and glibc")


@pytest.fixture(scope="module")
def _small(servers):
    upstream = servers.upstream()
    keyed_url = f"{upstream.url}?api-version=preview-1&code=pass%2Fword-123"
    gateway = servers.gateway(
        upstreams={
            "u": {"base_url": upstream.url},
            "two": {"base_url": upstream.url, "max_concurrency": 2},
            "keyed": {"base_url": keyed_url},
        },
        default_upstream="u",
        api_keys=["first-key", "second-key"],
        max_inflight_mb=8,
        max_waiting=20,
        max_reply_mb=1,
        max_json_values=50_000,
        send_timeout_seconds=1,
    )
    gateway.http.headers.update(KEY)
    return gateway, upstream


@pytest.fixture
def upstream(_small):
    return _small[1].as_new(slow_if_asked)


@pytest.fixture
def small(_small, upstream):
    """Whatever a test has done, the gateway ends up holding nothing."""
    gateway = _small[0].in_new_run()
    yield gateway
    wait_for(lambda: gauge(gateway, "requests_in_flight") == gauge(gateway, "inflight_bytes") == 0)
    assert "Traceback" not in gateway.log


@pytest.fixture
def connect(small):
    """Sends a request on a socket of its own, and reads nothing. `stated` overstates its length."""

    def connect(body, line=f"POST {URL}", stated=None, key="first-key", extra=""):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"{line} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {stated or len(data)}\r\n"
        head += f"x-earpiece-run: {small.run}\r\napi-key: {key}\r\n{extra}\r\n"
        connection = sockets.enter_context(socket.create_connection(("127.0.0.1", small.port), 30))
        connection.sendall(head.encode() + data)
        return connection

    with ExitStack() as sockets:
        yield connect


async def slow_if_asked(call):
    if call.json["model"] == "slow":
        await asyncio.sleep(600)
    return await polite(call)


def gauge(gateway, name):
    lines = gateway.http.get("/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"earpiece_{name}"))


def waiting(gateway):
    return gauge(gateway, 'requests_waiting{resource="memory"}')


def chat(content, model="m", **fields):
    return {"model": model, "messages": user(content), **fields}


def test_a_slow_request_does_not_stop_a_burst_of_long_clips(small, upstream, connect):
    connect(chat(with_audio(tone(5)), "slow"))
    wait_for(lambda: upstream.calls)
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(small.chat, [with_audio(speechlike(70))] * 12))
    assert {(reply.status_code, reply.headers["x-earpiece-chunks"]) for reply in replies} == {
        (200, "3")
    }


@pytest.mark.parametrize(
    ("line", "key"),
    [("GET /healthz", ""), ("POST /nowhere", "first-key"), (f"POST {URL}", "first-key")],
)
def test_a_body_that_has_not_arrived_holds_no_memory(small, connect, line, key):
    for _ in range(4):
        connect(b" " * 100_000, line, stated=200 * MIB, key=key)
    assert small.chat(with_audio(tone(25))).status_code == 200
    assert gauge(small, "inflight_bytes") <= 4 * 100_000 * (URL in line)


def test_a_short_clip_does_not_wait_behind_long_ones(small, upstream, connect):
    connect(chat("x" * 7 * MIB, "slow"))
    wait_for(lambda: upstream.calls)
    for _ in range(10):
        connect(b" " * 100_000, stated=6 * MIB)
    wait_for(lambda: waiting(small) == 10)
    assert small.chat(with_audio(tone(5))).status_code == 200
    assert waiting(small) == 10


@on_linux
def test_waiters_are_bounded_and_one_that_hangs_up_is_let_go(small, upstream, connect):
    connect(chat("x" * 7 * MIB, "slow"))
    wait_for(lambda: upstream.calls)
    process = psutil.Process(small.process.pid)
    handles = process.num_fds()
    waiters = [connect(b" " * 100_000, stated=6 * MIB) for _ in range(20)]
    wait_for(lambda: waiting(small) == 20)
    with connect(b" " * 100_000, stated=6 * MIB) as refused:
        assert refused.recv(4096).startswith(b"HTTP/1.1 429")
    for waiter in waiters:
        waiter.close()
    wait_for(lambda: waiting(small) == 0 and process.num_fds() <= handles)
    statuses = wait_for(lambda: len(found := small.records()) == 21 and found)
    assert sorted(record["status"] for record in statuses) == [429] + [499] * 20


def test_a_body_of_too_many_values_is_refused_before_it_is_parsed(small, upstream):
    bomb = gzip.compress(b'{"x": [' + b"{}," * 1_000_000 + b"{}]}")
    many = json.dumps([0] * 50_001)
    for reply in (
        small.http.post(URL, content=bomb, headers={"content-encoding": "gzip"}),
        small.chat(extra_body=many),
        small.http.post(
            "/v1/audio/transcriptions", files={"file": tone(1)}, data={"earpiece": many}
        ),
    ):
        assert reply.status_code == 413
        assert "max_json_values" in reply.json()["error"]["message"]
    assert small.chat("[{,}]" * 100_000, allowed_token_ids=[0] * 49_000).status_code == 200


@pytest.mark.parametrize("reference", ["a " * 100_001, "a" * 1_000_001], ids=["words", "one word"])
def test_a_reference_has_a_limit(small, upstream, reference):
    reply = small.chat(earpiece={"reference": reference})
    assert (reply.json()["error"]["code"], upstream.calls) == ("reference_too_long", [])


async def endless(call, content_type, piece, status=200):
    reply = web.StreamResponse(status=status, headers={"content-type": content_type})
    await reply.prepare(call.request)
    while True:
        await reply.write(piece)
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    "answer",
    [
        lambda call: completion("x" * 2 * MIB),
        lambda call: endless(call, "application/json", b" " * 65536),
        lambda call: endless(call, "text/event-stream", b"x" * 65536),
        lambda call: endless(call, "text/event-stream", b": comment\n\n" * 5000),
    ],
    ids=["large", "endless", "endless event", "endless comments"],
)
@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_past_its_limit_is_a_502_and_is_not_retried(small, upstream, answer, streams):
    upstream.answer = answer
    reply = small.chat(stream=streams)
    assert (reply.status_code, len(upstream.calls)) == (502, 1)
    assert "max_reply_mb" in reply.json()["error"]["message"]


def test_a_stream_may_be_longer_than_the_limit_on_one_event(small, upstream):
    pieces = [chunk({"content": "x" * 100_000})] * 30
    upstream.answer = lambda call: stream(call, [*pieces, chunk(None, "stop"), b"data: [DONE]\n\n"])
    assert events(small.chat(stream=True))[-1] == "[DONE]"


def test_an_error_is_read_only_so_far(small, upstream):
    upstream.answer = lambda call: endless(call, "text/plain", b"No. " * 16384, status=400)
    assert small.chat().json()["error"]["message"].startswith("No. No.")
    message = f"Bad input {'QUJD' * 300_000} is no audio"
    upstream.answer = lambda call: web.json_response({"error": {"message": message}}, status=400)
    assert small.chat().json()["error"]["message"] == "Bad input [base64] is no audio"


def test_a_key_in_the_base_urls_query_stays_out_of_errors(small, upstream):
    def quotes_the_url(call):
        said = f"{call.request.raw_path} and {call.request.query['code']}"
        return web.json_response({"error": {"message": said}}, status=400)

    upstream.answer = quotes_the_url
    message = small.chat(model="keyed:m").json()["error"]["message"]
    assert message == "/v1/chat/completions and [key]"


def test_clients_that_stop_reading_are_dropped(small, upstream, connect):
    piece = b"data: %s\n\n" % json.dumps(chunk({"content": "x" * 60_000})).encode()
    upstream.answer = lambda call: endless(call, "text/event-stream", piece)
    for _ in range(2):
        connect(chat("Hello", "two:m", stream=True))
    wait_for(lambda: len(upstream.calls) == 2)
    upstream.answer = polite
    assert small.chat(model="two:m").status_code == 200
    wait_for(lambda: len(small.records()) == 3)
    assert sorted(record["outcome"] for record in small.records()) == ["hung_up", "hung_up", "ok"]


@on_linux
def test_a_client_that_reads_slowly_is_kept(small, upstream, connect):
    piece = b"data: %s\n\n" % json.dumps(chunk({"content": "x" * 60_000})).encode()
    upstream.answer = lambda call: endless(call, "text/event-stream", piece)
    reader = connect(chat("Hello", stream=True)).makefile("rb")
    for _ in range(25):
        assert len(reader.read(65536)) == 65536
        time.sleep(0.1)
    assert small.records() == []
    reader.close()


@pytest.mark.parametrize("is_split", [False, True])
def test_an_offer_to_upgrade_to_http2_is_ignored(small, connect, is_split):
    offer = "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
    body = json.dumps(chat("Hello")).encode()
    connection = connect(b"" if is_split else body, stated=len(body), extra=offer)
    time.sleep(0.05)
    connection.sendall(body * is_split)
    assert connection.recv(4096).startswith(b"HTTP/1.1 200")
    assert len(small.records()) == 1


@on_linux
def test_memory_goes_back_to_the_system_after_a_burst(serve, make_upstream):
    gateway = serve(upstream=make_upstream(lambda call: asyncio.sleep(0.5, completion())).url)
    process = psutil.Process(gateway.process.pid)
    gateway.chat(with_audio(tone(1)))
    before, clip = process.memory_info().rss, with_audio(tone(30))
    with ThreadPoolExecutor(100) as pool:
        assert {reply.status_code for reply in pool.map(gateway.chat, [clip] * 100)} == {200}
    wait_for(lambda: process.memory_info().rss < before + 15 * MIB, what="the memory to shrink")


@on_linux
def test_a_lack_of_file_handles_is_not_blamed_on_the_upstream(serve, make_upstream):
    gateway = serve(upstreams={"u": {"base_url": make_upstream().url, "retries": 0}})
    process = psutil.Process(gateway.process.pid)
    process.rlimit(psutil.RLIMIT_NOFILE, (3, process.rlimit(psutil.RLIMIT_NOFILE)[1]))
    reply = gateway.chat()  # on the connection that is already open
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "too_many_open_files")


def test_empty_options_in_a_form_are_accepted(gateway):
    form = {"files": {"file": tone(1)}, "data": {"earpiece": "{}"}}
    assert gateway.http.post("/v1/audio/transcriptions", **form).status_code == 200
