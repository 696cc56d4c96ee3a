"""Both transports against a server that writes scripted bytes. A proxy makes it aiohttp's turn."""

import asyncio
import functools
import gzip
import random
import shutil
import ssl
import subprocess
import threading
import zlib
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import uvloop
from yarl import URL

from earpiece.errors import BadReply, ReplyTooLarge, TimedOut, Unreachable
from earpiece.settings import Settings
from earpiece.upstream import direct
from earpiece.upstream.address import resolve_addresses
from earpiece.upstream.http import Connections, NotConnected
from earpiece.wire.body import dumps
from earpiece.wire.secrets import Redactor
from tests.support.gateway import free_port
from tests.support.shared import missing
from tests.support.upstream import completion

CLOSE = object()
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
GZIP = b"content-encoding: gzip\r\n"
BAD = BadReply, Unreachable
both = pytest.mark.parametrize("proxied", [False, True], ids=["direct", "aiohttp"])


def whole(body, *headers):
    return OK + b"".join(headers) + b"content-length: %d\r\n\r\n%s" % (len(body), body)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def on_uvloop(test):
    """The gateway's own loop."""
    return functools.wraps(test)(lambda **fixtures: uvloop.run(test(**fixtures)))


class Rig:
    """Each request gets the next script: bytes to write, seconds to wait, or `CLOSE`."""

    def __init__(self, scripts, reads_body):
        self.scripts, self.reads_body = list(scripts), reads_body
        self.requests, self.opened, self.written = [], 0, 0
        self.closed = asyncio.Event()

    async def serve(self, reader, writer):
        self.opened += 1
        with suppress(OSError, asyncio.IncompleteReadError), closing(writer):
            while await self.answer(reader, writer):
                pass
        self.closed.set()

    async def answer(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        size = head.lower().partition(b"content-length: ")[2].partition(b"\r")[0] or 0
        self.requests.append((head, await reader.readexactly(int(size) if self.reads_body else 0)))
        for step in self.scripts.pop(0):
            if step is CLOSE:
                return False
            if isinstance(step, bytes):
                writer.write(step)
                await writer.drain()
                self.written += len(step)
            await asyncio.sleep(0.001 if isinstance(step, bytes) else step)
        return True

    async def send(self, body=(b"{}",), headers=None, relayed=None):
        return await self.connections.send(self.url, headers or {}, body, relayed)

    async def ask(self, *arguments, **options):
        with closing(await self.send(*arguments, **options)) as reply:
            return await reply.read()


@functools.cache
def usual_address():
    return resolve_addresses(Settings(max_reply_mb=40))[0]["default"]


@asynccontextmanager
async def rigged(*scripts, proxied=False, timeout=30, host="127.0.0.1", reads_body=True):
    rig, address = Rig(scripts, reads_body), usual_address()
    server = await asyncio.start_server(rig.serve, "127.0.0.1", 0)
    origin = f"http://{host}:{server.sockets[0].getsockname()[1]}"
    settings = address.settings.model_copy(update={"timeout_seconds": timeout})
    rig.url = URL(f"{origin}/v1/chat%20x?a=b%26c", encoded=True)
    rig.connections = Connections(
        replace(address, settings=settings, proxy=origin if proxied else None)
    )
    try:
        yield rig
    finally:
        await rig.connections.close()
        server.close()


FORMS = {
    "stated length": [whole(b"Hello there")],
    "chunks": [CHUNKED, chunk(b"Hello"), chunk(b" there"), chunk(b"")],
    "trailers": [CHUNKED + b"b;x=1\r\nHello there\r\n0\r\nx-note: late\r\n\r\n"],
    "until the close": [OK + b"\r\nHello", b" there", CLOSE],
    "HTTP/1.0": [b"HTTP/1.0 200 OK\r\n\r\nHello there", CLOSE],
    "hints first": [b"HTTP/1.1 103 Early\r\nx-note: early\r\n\r\n", whole(b"Hello there")],
    "an empty header": [whole(b"Hello there", b"x-empty:\r\n")],
    "bare line feeds": [b"HTTP/1.1 200 OK\ncontent-length: 11\n\nHello there"],
    "spaces after a size": [CHUNKED + b"b  \r\nHello there\r\n0\r\n\r\n"],
    "odd headers": [whole(b"Hello there", b"x-a: \x01\r\nx-b: one\r\n two\r\n")],
    "a charset as its encoding": [whole(b"Hello there", b"content-encoding: UTF-8\r\n")],
    "not really encoded": [OK + b"transfer-encoding: identity\r\n\r\nHello there", CLOSE],
    "gzip twice": [whole(gzip.compress(b"Hello") + gzip.compress(b" there"), GZIP)],
    "gzip": [whole(gzip.compress(b"Hello there"), b"Content-Encoding: gzip\r\n")],
    "deflate": [whole(zlib.compress(b"Hello there"), b"content-encoding: deflate\r\n")],
}


@both
@pytest.mark.parametrize("form", FORMS)
@on_uvloop
async def test_each_form_of_reply_is_read_however_the_network_cuts_it(proxied, form):
    data = b"".join(step for step in FORMS[form] if step is not CLOSE)
    end, rng = [step for step in FORMS[form] if step is CLOSE], random.Random(form)
    scripts = [FORMS[form]]
    for _ in range(8):
        cuts = [0, *sorted(rng.sample(range(1, len(data)), 4)), None]
        scripts.append([data[cuts[n] : cuts[n + 1]] for n in range(5)] + end)
    async with rigged(*scripts, proxied=proxied) as rig:
        for _ in scripts:
            with closing(await rig.send()) as reply:
                assert (reply.status, await reply.read()) == (200, b"Hello there")
                assert "x-note" not in reply.headers
                assert all(name.islower() for name in reply.headers)
        assert rig.opened == (len(scripts) if end else 1)


@both
@on_uvloop
async def test_a_request_arrives_as_it_was_given(proxied):
    pieces = [b"{", memoryview(random.Random(0).randbytes(5 << 20)), bytearray(b"}")]
    async with rigged([whole(b"")], [whole(b"")], proxied=proxied, host="localhost") as rig:
        await rig.ask(pieces, {"x-title": "Zoë", "user-agent": "mine"})
        await rig.ask(())
    (head, body), (second, _) = rig.requests
    assert body == b"".join(pieces)
    assert head.split()[0::2][:2] == [b"POST", b"HTTP/1.1"]
    assert head.split()[1].endswith(b"/v1/chat%20x?a=b%26c")
    assert f"host: {rig.url.authority}\r\n".encode() in head.lower()
    assert "x-title: Zoë\r\n".encode() in head
    assert (head.lower().count(b"user-agent"), b": mine\r\n" in head) == (1, True)
    assert (second.split()[0], b"content-length" in second.lower()) == (b"GET", False)


@both
@pytest.mark.parametrize("value", ["a\r\nx-more: b", "a\nb", "a\rb"])
@on_uvloop
async def test_a_header_cannot_add_another(proxied, value):
    async with rigged(proxied=proxied) as rig:
        with pytest.raises(ValueError, match=r"(?i)line break|newline|control character"):
            await rig.ask(headers={"x-title": value})
    assert rig.requests == []


@both
@pytest.mark.parametrize(
    ("script", "error"),
    [
        ([CLOSE], Unreachable),
        ([b"SSH-2.0-OpenSSH\r\n"], Unreachable),
        ([OK + b"x-long: ", *[b"x" * 100_000] * 4], Unreachable),
        ([whole(b"Hello")[:-1], CLOSE], BadReply),
        ([CHUNKED + chunk(b"Hello"), CLOSE], BadReply),
        ([whole(zlib.compress(b"Hello")[:-6], b"content-encoding: deflate\r\n")], BAD),
        ([whole(b"not gzip", GZIP)], BAD),
        ([whole(b"\xff" * 20, b"content-encoding: br\r\n")], BAD),
        ([whole(gzip.compress(bytes(41 << 20)), GZIP)], ReplyTooLarge),
        ([OK + b"content-length: 999999999\r\n\r\n"], ReplyTooLarge),
    ],
    ids=lambda value: "",
)
@on_uvloop
async def test_a_bad_reply_is_an_error_and_the_next_call_starts_afresh(proxied, script, error):
    async with rigged(script, [whole(b"Next")], proxied=proxied) as rig:
        with pytest.raises(error):
            await rig.ask()
        assert await rig.ask() == b"Next"


@on_uvloop
async def test_a_bad_chunk_and_endless_trailers_are_errors():
    scripts = [CHUNKED, b"zz\r\n"], [CHUNKED + b"0\r\nx: ", *[b"x" * 100_000] * 4]
    async with rigged(*scripts) as rig:
        for _ in scripts:
            with pytest.raises(BadReply):
                await rig.ask()


@pytest.mark.parametrize("gap", [[], [0.02]], ids=["at once", "later"])
@on_uvloop
async def test_a_reply_that_nobody_asked_for_reaches_nobody(gap):
    twice = [whole(b"Mine"), *gap, whole(b"Stray")] if gap else [whole(b"Mine") + whole(b"Stray")]
    async with rigged(twice, [whole(b"Yours")]) as rig:
        assert await rig.ask() == b"Mine"
        await rig.closed.wait()
        assert await rig.ask() == b"Yours"


@both
@on_uvloop
async def test_a_call_that_is_given_up_closes_its_connection(proxied):
    async with rigged([CHUNKED, chunk(b"Mine")], [], [whole(b"Yours")], proxied=proxied) as rig:
        with closing(await rig.send()) as reply:
            assert await reply.next_bytes() == b"Mine"
        await rig.closed.wait()
        rig.closed.clear()
        unanswered = asyncio.create_task(rig.send())
        while len(rig.requests) < 2:
            await asyncio.sleep(0.001)
        unanswered.cancel()
        await rig.closed.wait()
        assert (await rig.ask(), rig.opened) == (b"Yours", 3)


@both
@on_uvloop
async def test_a_refusal_before_the_bodys_end_is_read_and_its_connection_dropped(proxied):
    refusal = b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nNo"
    async with rigged([refusal, 5], [whole(b"Yes"), 5], proxied=proxied, reads_body=False) as rig:
        assert await rig.ask([b"{", bytes(30 << 20)]) == b"No"
        assert (await rig.ask(), rig.opened) == (b"Yes", 2)


@both
@on_uvloop
async def test_only_a_get_of_the_gateways_own_is_repeated_on_a_closed_connection(proxied):
    first, again = [whole(b"First")], [whole(b"Again")]
    scripts = first, [CLOSE], again, [CLOSE], first, [CLOSE]
    async with rigged(*scripts, proxied=proxied) as rig:
        assert [await rig.ask(()), await rig.ask(())] == [b"First", b"Again"]
        with pytest.raises(Unreachable):
            await rig.ask((), relayed="GET")
        await rig.ask()
        with pytest.raises(Unreachable):
            await rig.ask()
    assert len(rig.requests) == len(scripts)


@both
@on_uvloop
async def test_a_head_request_waits_for_no_body(proxied):
    async with rigged([whole(b"Hello")[:-5]], [whole(b"Next")], proxied=proxied) as rig:
        assert [await rig.ask((), relayed="HEAD"), await rig.ask()] == [b"", b"Next"]


@both
@on_uvloop
async def test_the_timeout_is_for_silence_and_not_for_a_long_reply(proxied):
    steady = [CHUNKED, *[chunk(b"x"), 0.05] * 30, chunk(b"")]
    async with rigged(steady, [], [CHUNKED, chunk(b"x")], proxied=proxied, timeout=1) as rig:
        assert await rig.ask() == b"x" * 30
        silent = await asyncio.gather(rig.ask(), rig.ask(), return_exceptions=True)
    assert list(map(type, silent)) == [TimedOut, TimedOut]


@both
@on_uvloop
async def test_a_reply_that_is_not_read_is_not_buffered_and_does_not_time_out(proxied):
    flood = [CHUNKED, *[chunk(bytes(1 << 20))] * 39, chunk(b"")]
    async with rigged(flood, [whole(b"Next")], proxied=proxied, timeout=1) as rig:
        with closing(await rig.send()) as reply:
            await asyncio.sleep(1.3)
            assert rig.written < 20 << 20  # the kernel holds some
            assert await reply.read() == bytes(39 << 20)
        assert (await rig.ask(), rig.opened) == (b"Next", 1)


@both
@on_uvloop
async def test_a_timeout_runs_only_while_a_reply_is_waited_for(proxied):
    late = [CHUNKED + chunk(b"La"), 1.2, chunk(b"te") + chunk(b"")]
    async with rigged([whole(bytes(600_000))], late, proxied=proxied, timeout=1) as rig:
        assert len(await rig.ask()) == 600_000
        await asyncio.sleep(1.1)
        with closing(await rig.send()) as reply:
            await asyncio.sleep(1.3)
            assert await reply.read() == b"Late"


@both
@on_uvloop
async def test_the_first_of_a_repeated_header_counts(proxied):
    async with rigged([whole(b"", b"X-Kind: one\r\nx-kind: two\r\n")], proxied=proxied) as rig:
        with closing(await rig.send()) as reply:
            assert reply.headers["x-kind"] == "one"


def test_a_burst_shares_one_lookup_and_a_failed_one_is_tried_again():
    class Loop(uvloop.Loop):
        lookups = 0

        async def getaddrinfo(self, host, *arguments, **options):
            Loop.lookups += host == "localhost"
            if Loop.lookups == 1:
                raise OSError(-3, "Try again")
            return await super().getaddrinfo(host, *arguments, **options)

    async def burst():
        async with rigged(*[[0.05, whole(b"Hi")]] * 50, host="localhost") as rig:
            with pytest.raises(NotConnected, match="Try again"):
                await rig.ask()
            await asyncio.sleep(0.01)
            assert await asyncio.gather(*(rig.ask() for _ in range(50))) == [b"Hi"] * 50

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(burst())
    assert Loop.lookups == 2


@on_uvloop
async def test_an_idle_connection_is_closed_before_the_server_would(monkeypatch):
    assert direct.IDLE_SECONDS < 5
    monkeypatch.setattr(direct, "IDLE_SECONDS", 0.1)
    async with rigged([0.25, whole(b"Slow")], [whole(b"Next")]) as rig:
        assert await rig.ask() == b"Slow"
        await rig.closed.wait()
        assert (await rig.ask(), rig.opened) == (b"Next", 2)


@both
@on_uvloop
async def test_a_closed_port_is_told_apart_and_its_url_not_quoted(proxied):
    origin = f"http://127.0.0.1:{free_port()}"
    connections = Connections(replace(usual_address(), proxy=origin if proxied else None))
    with pytest.raises(NotConnected, match=f"at {origin}: Conn") as caught:
        await connections.send(URL(f"{origin}/v1?key=hush"), {}, ())
    await connections.close()
    assert "hush" not in caught.value.message


@both
@on_uvloop
async def test_a_last_event_with_no_blank_line_is_given_once_when_keys_are_hidden(proxied):
    events = b'data: {"text": "Hi"}\n\ndata: [DONE]'
    async with rigged(
        [whole(events, b"content-type: text/event-stream\r\n")], proxied=proxied
    ) as rig:
        with closing(await rig.send()) as reply:
            reply.hide_keys(Redactor((b"sk-0123456789ab",)))
            assert b"".join([await reply.next_bytes() for _ in range(5)]) == events


def test_an_upstream_on_tls_is_called_only_if_its_certificate_is_trusted(serve, tmp_path):
    openssl = shutil.which("openssl") or missing("no openssl on PATH to make a certificate with")
    pem = tmp_path / "server.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *request.split(), "-out", pem, "-keyout", pem], check=True)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(whole(dumps(completion("Safe")), b"connection: close\r\n"))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        usual = {"retries": 0, "startup_wait_seconds": 0}
        upstreams = {
            name: {"base_url": f"https://{host}:{server.server_port}/v1", **usual}
            for name, host in {"right": "127.0.0.1", "misnamed": "localhost"}.items()
        }
        gateway = serve(upstreams=upstreams, env={"SSL_CERT_FILE": str(pem)})
        right, misnamed = gateway.chat(model="right:m"), gateway.chat(model="misnamed:m")
        server.shutdown()
    assert right.json() == completion("Safe")
    assert misnamed.status_code == 502
    assert "certificate" in misnamed.json()["error"]["message"].lower()
