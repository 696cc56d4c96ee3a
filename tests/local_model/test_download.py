"""What the demo and the local model say of a download, from a stand-in for the Hub."""

import asyncio
import hashlib
import os
import pty
import subprocess
import sys
from contextlib import contextmanager

import pytest
from aiohttp import web

from tests.support.gateway import clean_environment
from tests.support.upstream import stream

COMMIT = "c0ffee" * 6 + "0000"
FILES = {"tokenizer_config.json": b"{}", "model.safetensors": bytes(24_000_000)}
COMMANDS = [["demo"], ["local-model", "--port=0"]]


def hub_reply(call, stalls=False):
    if "/tree/" in call.path:
        files = [{"type": "file", "path": n, "size": len(d), "oid": "0"} for n, d in FILES.items()]
        return web.json_response(files)
    if call.path.startswith("/api/"):
        return {"id": "zoo/owl", "sha": COMMIT, "siblings": [{"rfilename": n} for n in FILES]}
    data = FILES[call.path.rpartition("/")[2]]
    if stalls and call.request.method == "GET" and call.path.endswith("safetensors"):
        return stream(call, [data[:-1], asyncio.Event().wait])
    etag = f'"{hashlib.sha256(data).hexdigest()}"'
    return web.Response(body=data, headers={"x-repo-commit": COMMIT, "etag": etag})


@contextmanager
def started(words, hub, folder, ends):
    """Runs the command with an empty cache. `ends` is the pipe or terminal that it writes to."""
    env = {k: v for k, v in clean_environment().items() if not k.startswith(("HF_", "TTY_"))}
    env |= {"HF_HOME": str(folder), "HF_ENDPOINT": hub.url.removesuffix("/v1"), "TERM": "xterm"}
    command = [sys.executable, "-m", "earpiece", *words, "--model=zoo/owl"]
    with (
        open(ends[0], encoding="utf-8") as output,
        subprocess.Popen(command, env=env, stdout=ends[1], stderr=ends[1]) as process,
    ):
        os.close(ends[1])
        try:
            yield output
        finally:
            process.terminate()


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
def test_a_log_gets_no_download_lines(words, make_upstream, tmp_path):
    with started(words, make_upstream(hub_reply), tmp_path, os.pipe()) as output:
        for line in output:
            assert "download" not in line.lower()
            assert "%" not in line
            if "Loading zoo/owl" in line:
                break
    [weights] = tmp_path.rglob("model.safetensors")
    assert weights.stat().st_size == 24_000_000


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
def test_a_terminal_shows_how_far_the_download_is(words, make_upstream, tmp_path):
    hub = make_upstream(lambda call: hub_reply(call, stalls=True))
    with started(words, hub, tmp_path, pty.openpty()) as output:
        assert any("Downloading zoo/owl: 21 of 24 MB" in line for line in output)
