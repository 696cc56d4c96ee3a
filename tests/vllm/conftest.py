"""A gateway in front of a real vLLM on the CPU. CONTRIBUTING.md says how to run these tests."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.gateway import Gateway, clean_environment, free_port, wait_for
from tests.support.training import policy_settings

KEY = "key-of-vllm"
LOAD_SECONDS = 1500
VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # for /sleep and /wake_up
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",  # on a busy machine, more threads only wait for each other
}


@pytest.fixture(scope="session")
def vllm_python():
    if not (python := os.environ.get("EARPIECE_VLLM_PYTHON")):
        pytest.skip("opt-in: set EARPIECE_VLLM_PYTHON to a Python that has vLLM")
    return python


@contextmanager
def vllm(python, folder, flags):
    """Starts vLLM, and gives a client for it and a function that waits until it has loaded."""
    port, log = free_port(), folder / "vllm.log"
    command = [python, "-m", "vllm.entrypoints.openai.api_server", *flags, "--api-key", KEY]
    command += ["--host", "127.0.0.1", "--port", str(port), "--enforce-eager", "--dtype", "float32"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=clean_environment(**VARIABLES),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"authorization": f"Bearer {KEY}"},
        timeout=300,
        trust_env=False,
    )

    def loaded():
        assert process.poll() is None, f"vLLM exited:\n{log.read_text()[-4000:]}"
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    try:
        yield client, lambda: wait_for(loaded, LOAD_SECONDS, "vLLM to load")
    finally:
        client.close()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def sidecar(folder, direct, **settings):
    """A gateway, whose `direct` is the client that goes past it."""
    upstream = policy_settings() | {"base_url": str(direct.base_url), "api_key": KEY}
    upstream["startup_wait_seconds"] = LOAD_SECONDS
    with Gateway(folder, upstreams={"local": upstream}, **settings) as gateway:
        gateway.direct = direct
        yield gateway


@pytest.fixture(scope="module")
def chat(vllm_python, tmp_path_factory):
    """Its `early` holds the status of /readyz while vLLM loaded, and a request sent then."""
    folder = tmp_path_factory.mktemp("chat")
    flags = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--served-model-name", "m"]
    flags += ["--max-model-len", "2048", "--enable-auto-tool-choice", "--tool-call-parser=hermes"]
    flags.append("--enable-tokenizer-info-endpoint")
    with (
        ThreadPoolExecutor() as pool,
        vllm(vllm_python, folder, flags) as (direct, wait),
        sidecar(folder, direct) as gateway,
    ):
        body = {"model": "m", "prompt": "One, two,", "max_tokens": 4}
        request = pool.submit(gateway.http.post, "/v1/completions", json=body, timeout=LOAD_SECONDS)
        gateway.early = gateway.http.get("/readyz").status_code, request
        wait()
        yield gateway


@pytest.fixture(scope="module")
def whisper(vllm_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    flags = ["--model", "openai/whisper-tiny", "--max-num-seqs", "4"]
    models = {"whisper": {"name": "openai/whisper-tiny", "audio_via": "transcriptions"}}
    with (
        vllm(vllm_python, folder, flags) as (direct, wait),
        sidecar(folder, direct, models=models) as gateway,
    ):
        wait()
        yield gateway


@pytest.fixture(scope="module")
def audio_chat(vllm_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio-chat")
    maker = Path(__file__).with_name("random_model.py")
    subprocess.run([vllm_python, maker, folder / "model"], check=True)
    flags = ["--model", folder / "model", "--served-model-name", "m"]
    flags += ["--max-model-len", "4096", "--max-num-seqs", "4"]
    models = {"transcriber": {"name": "m", "uploads_via": "chat"}}
    with (
        vllm(vllm_python, folder, flags) as (direct, wait),
        sidecar(folder, direct, models=models) as gateway,
    ):
        wait()
        yield gateway
