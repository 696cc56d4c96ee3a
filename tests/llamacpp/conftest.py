"""A gateway in front of a real llama.cpp server. CONTRIBUTING.md says how to run these tests."""

import os
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.gateway import Gateway, clean_environment, free_port, wait_for


@contextmanager
def sidecar(folder, *, hears):
    """Gives a gateway, whose `direct` is a client of the server behind it."""
    if not (program := os.environ.get("EARPIECE_LLAMA_SERVER")):
        pytest.skip("opt-in: set EARPIECE_LLAMA_SERVER to llama.cpp's llama-server")
    from tests.llamacpp.models import write_models  # it needs the package gguf

    # A clip is 750 tokens or more, and its answer is noise anyway, so one layer will do.
    model, encoder = write_models(folder, layers=1 if hears else None)
    port, log = free_port(), folder / "llama.log"
    command = [program, "--model", model, *(["--mmproj", encoder] if hears else [])]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--ctx-size", "8192"]
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=clean_environment(), stdout=output, stderr=output)
    url = f"http://127.0.0.1:{port}"
    models = {"transcriber": {"uploads_via": "chat"}}
    gateway = Gateway(folder / "gateway", upstream=url, provider="llamacpp", models=models)
    gateway.direct = httpx.Client(base_url=url, timeout=300, trust_env=False)

    def loaded():
        assert process.poll() is None, f"llama-server exited:\n{log.read_text()[-4000:]}"
        with suppress(httpx.TransportError):
            return gateway.direct.get("/health").is_success

    try:
        gateway.start()
        wait_for(loaded, 300, "llama.cpp to load")
        yield gateway
    finally:
        process.kill()
        process.wait()
        gateway.kill()
        gateway.http.close()
        gateway.direct.close()


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    with sidecar(tmp_path_factory.mktemp("chat"), hears=False) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def audio_chat(tmp_path_factory):
    with sidecar(tmp_path_factory.mktemp("audio-chat"), hears=True) as gateway:
        yield gateway
