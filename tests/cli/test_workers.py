"""How `earpiece serve` starts and stops as a set of processes."""

import asyncio
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.audio import speechlike
from tests.support.chat import with_audio
from tests.support.gateway import clean_environment, free_port, listens, wait_for
from tests.support.upstream import completion


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_workers_close_the_port_finish_and_end_with_their_supervisor(serve, upstream, how):
    released = []

    async def hold(call):
        while not released:
            await asyncio.sleep(0.02)
        return completion()

    upstream.answer = hold
    gateway = serve(upstream=upstream.url, workers=2)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(gateway.chat, with_audio(speechlike(40)))
        try:
            wait_for(lambda: len(upstream.calls) == 2)
            family = psutil.Process(gateway.process.pid).children(recursive=True)
            getattr(gateway.process, how)()
            wait_for(lambda: not listens(gateway.port), what="the port to close")
            assert not reply.done()
        finally:
            released.append(True)
    assert reply.result().status_code == 200
    assert gateway.process.wait(60) == (0 if how == "terminate" else -9)
    wait_for(lambda: all(map(has_ended, family)), what="the workers to end")
    assert "Traceback" not in gateway.log
    assert gateway.start().stats()["requests"]["ok"] == 1


def test_a_worker_that_dies_is_replaced(serve, upstream):
    gateway = serve(upstream=upstream.url, workers=2)

    def workers():
        children = psutil.Process(gateway.process.pid).children()
        with suppress(psutil.NoSuchProcess):
            return {child for child in children if "spawn_main" in " ".join(child.cmdline())}
        return set()

    first = workers()
    assert len(first) == 2
    for worker in first:
        worker.kill()
    wait_for(lambda: len(workers() - first) == 2, what="two new workers")
    assert httpx.get(f"{gateway.url}/healthz", timeout=60).is_success
    assert gateway.stop() == 0


STARTING_WORKER = """
import os, socket
from earpiece.cli.serve import serve_app
from earpiece.settings import Settings

listener = socket.create_server(("127.0.0.1", 0))
os.set_blocking(listener.fileno(), False)  # as a worker that serves already has made it

async def app(scope, receive, send):
    os._exit(7 if os.get_blocking(listener.fileno()) else 0)

serve_app(Settings(), app, listener)
"""


def test_a_worker_that_starts_does_not_make_the_others_block_in_accept():
    assert subprocess.run([sys.executable, "-c", STARTING_WORKER]).returncode == 0


def test_the_probes_answer_head(gateway):
    replies = [gateway.http.head(path) for path in ("/healthz", "/readyz")]
    assert [(reply.status_code, reply.content) for reply in replies] == [(200, b"")] * 2


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux shows another's limits")
def test_the_limit_on_open_files_is_raised_and_a_low_one_is_named(tmp_path):
    serve = [sys.executable, "-m", "earpiece", "serve", "--port", str(free_port())]
    command = ["sh", "-c", 'ulimit -Sn 256; ulimit -Hn 1024; exec "$@"', "sh", *serve]
    log = tmp_path / "log"
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=tmp_path, env=clean_environment(), stderr=file, stdout=file
        )
    try:
        wait_for(lambda: "/ui." in log.read_text(), 60)
        assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE) == (1024, 1024)
        assert "The limit on open files is 1024" in log.read_text()
    finally:
        process.kill()
        process.wait()
