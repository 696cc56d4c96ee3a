"""Bodies that are too large or too slow, and the budget for bytes in flight."""

import asyncio
import gzip
import json
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.audio import tone
from tests.support.chat import user, with_audio
from tests.support.upstream import completion

URL = "/v1/chat/completions"
SMALL, LARGE = (json.dumps({"messages": user("x" * size)}).encode() for size in (500_000, 2 << 20))


@pytest.fixture(scope="module")
def tight(servers):
    return servers.gateway(upstream=servers.upstream().url, max_body_mb=1, body_timeout_seconds=1)


@pytest.mark.parametrize(
    ("pack", "headers"),
    [
        (bytes, {}),
        (lambda body: iter([body[:1000], body[1000:]]), {}),
        (gzip.compress, {"content-encoding": "gzip"}),
        (zlib.compress, {"content-encoding": "deflate"}),
    ],
)
def test_the_size_limit_holds_however_the_body_comes(tight, pack, headers):
    assert tight.http.post(URL, content=pack(SMALL), headers=headers).status_code == 200
    for path in (URL, "/scores"):
        reply = tight.http.post(path, content=pack(LARGE), headers=headers)
        assert reply.status_code == 413
        assert "max_body_mb" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("content", "encoding"),
    [(SMALL, "gzip"), (gzip.compress(SMALL)[:-9], "gzip"), (SMALL, "br")],
    ids=range(3),
)
def test_a_body_that_does_not_unpack_is_a_400(tight, content, encoding):
    reply = tight.http.post(URL, content=content, headers={"content-encoding": encoding})
    assert reply.status_code == 400


HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (HEAD, b"408"),
        (HEAD + b"content-length: 100\r\n\r\n{", b"408"),
        (HEAD + b"content-length: 99999999\r\n\r\n{", b"413"),
        (HEAD + b"x: " + b"a" * 262_144, b"413"),
    ],
    ids=["slow head", "slow body", "large body", "large head"],
)
def test_a_sender_that_stalls_is_told_so_and_cut_off(tight, sent, status):
    with socket.create_connection(("127.0.0.1", tight.port), timeout=30) as connection:
        connection.sendall(sent)
        reply = connection.makefile("rb").read()
    assert reply.split()[1] == status
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["error"]["message"]


def test_a_client_that_expects_100_continue_gets_it_and_then_its_answer(tight):
    head = HEAD + b"expect: 100-continue\r\ncontent-length: %d\r\n\r\n" % len(SMALL)
    with socket.create_connection(("127.0.0.1", tight.port), timeout=30) as connection:
        connection.sendall(head)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(SMALL)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_burst_of_large_clips_waits_its_turn(serve, upstream):
    upstream.answer = lambda call: asyncio.sleep(0.2, completion())
    gateway = serve(upstream=upstream.url, max_inflight_mb=2)
    clips = [with_audio(tone(20))] * 8  # 0.8 MiB each
    with ThreadPoolExecutor(8) as pool:
        assert {reply.status_code for reply in pool.map(gateway.chat, clips)} == {200}
    assert upstream.most_in_flight <= 2
