"""What stands between the socket and uvicorn: the cap on connections, upgrades and pipelining."""

import asyncio
import json
import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.audio import tone
from tests.support.chat import clips_in, user, with_audio
from tests.support.gateway import wait_for
from tests.support.upstream import completion

URL = "/v1/chat/completions"
H2C = "connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
WEBSOCKET = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n"
KEY = "sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
CAP = 3


def post(content="Hello", extra="", is_chunked=False):
    body = json.dumps({"model": "m", "messages": user(content)}).encode()
    framing = "transfer-encoding: chunked" if is_chunked else f"content-length: {len(body)}"
    head = f"POST {URL} HTTP/1.1\r\nhost: localhost\r\n{extra}{framing}\r\n\r\n".encode()
    return head + (b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if is_chunked else body)


def get(path, extra=""):
    return f"GET {path} HTTP/1.1\r\nhost: localhost\r\n{extra}\r\n".encode()


def open_socket(gateway):
    connection = socket.create_connection(("127.0.0.1", gateway.port), 30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def ask(connection, *pieces):
    for piece in pieces:
        connection.sendall(piece)
    with HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


@pytest.fixture(scope="module")
def capped(servers):
    gateway = servers.gateway(upstream=servers.upstream().url, max_connections=CAP)
    gateway.http.close()
    yield gateway
    assert "error" not in {json.loads(line)["level"] for line in gateway.log.splitlines()}


def fill(gateway, sockets):
    """Takes every place, which shows that no earlier connection has kept one."""

    def take_place():
        connection = sockets.enter_context(open_socket(gateway))
        return ask(connection, post())[0] == 200 and connection

    return [wait_for(take_place) for _ in range(CAP)]


def test_past_the_cap_requests_are_refused_and_probes_are_answered(capped):
    with ExitStack() as sockets:
        first, *_ = fill(capped, sockets)
        for content in ("Hello", "x" * 5_000_000):
            reply = httpx.post(capped.url + URL, json={"model": "m", "messages": user(content)})
            assert (reply.status_code, reply.headers["connection"]) == (429, "close")
            assert "max_connections" in reply.json()["error"]["message"]
        for path in ("/healthz", "/readyz", "/metrics"):
            reply = httpx.get(capped.url + path)
            assert (reply.status_code, reply.headers["connection"]) == (200, "close")
        assert 'status="429"' in reply.text
        assert ask(first, post())[0] == 200
        first.close()
        assert wait_for(lambda: httpx.get(f"{capped.url}/v1/models").is_success)


def test_a_silent_connection_past_the_cap_is_told_so_and_closed(capped):
    with ExitStack() as sockets:
        fill(capped, sockets)
        silent = sockets.enter_context(open_socket(capped))
        status, body = ask(silent)
        assert (status, body["error"]["code"], silent.recv(1)) == (429, "too_many_connections", b"")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (get("/v1/other", WEBSOCKET + KEY), b"404"),
        (get("/v1/realtime", WEBSOCKET), b"400"),
        (post(extra=WEBSOCKET + KEY), b"400"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"400"),
        (b"\x16\x03\x01\x02\x00\x01", b"400"),
    ],
    ids=["websocket", "no key", "posted websocket", "connect", "tls"],
)
def test_what_is_no_plain_request_is_answered_and_gives_its_place_back(capped, sent, status):
    with open_socket(capped) as connection, connection.makefile("rb") as reply:
        connection.sendall(sent)
        assert reply.read().split()[1] == status
    with ExitStack() as sockets:
        assert len(fill(capped, sockets)) == CAP


def test_requests_arrive_whole_however_they_are_framed_and_split(gateway, backend):
    kinds = st.tuples(st.sampled_from(["", H2C]), st.booleans(), st.sampled_from([0.1, 3, 25]))

    @settings(max_examples=15, derandomize=True, deadline=None)
    @given(st.lists(kinds, min_size=1, max_size=3), st.lists(st.integers(1, 300), max_size=3))
    def check(requests, cuts):
        with open_socket(gateway) as connection:
            for extra, is_chunked, seconds in requests:
                sent, edges = post(with_audio(tone(seconds)), extra, is_chunked), sorted(cuts)
                pieces = [sent[a:b] for a, b in zip([0, *edges], [*edges, None], strict=True)]
                assert ask(connection, *pieces)[0] == 200
                assert clips_in(backend.calls[-1]) == [tone(seconds)]

    check()


def test_pipelined_requests_are_answered_in_order(gateway):
    with open_socket(gateway) as connection, connection.makefile("rb") as replies:
        head = b"HEAD /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
        connection.sendall(post(extra=H2C) + head + get("/nowhere", "connection: close\r\n"))
        statuses = [reply[:3] for reply in replies.read().split(b"HTTP/1.1 ")[1:]]
    assert statuses == [b"200", b"200", b"404"]


@pytest.mark.parametrize(
    ("size", "behind"), [(5, b""), (1_000_000, b""), (5, get("/healthz"))], ids=range(3)
)
def test_a_hang_up_is_noticed_while_the_model_works(gateway, backend, size, behind):
    backend.answer = lambda call: asyncio.sleep(600, completion())
    with open_socket(gateway) as connection:
        connection.sendall(post("x" * size, f"x-earpiece-run: {gateway.run}\r\n") + behind)
        wait_for(lambda: backend.calls)
    assert [record["outcome"] for record in wait_for(gateway.records)] == ["hung_up"]


@pytest.mark.parametrize(("size", "status"), [(250_000, 200), (263_000, 413)])
def test_the_limit_on_headers_holds_for_a_head_that_comes_whole(gateway, size, status):
    with open_socket(gateway) as connection:
        assert ask(connection, get("/healthz", f"x: {'a' * size}\r\n"))[0] == status
