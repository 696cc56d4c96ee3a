"""How each gateway is installed and started: one worker, on loopback, with no outside call."""

import hashlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.support.mock import DELAYS
from tests.support.gateway import clean_environment, free_port

DIRECT, EARPIECE, LITELLM, ROUTER = "direct", "earpiece", "litellm", "vllm-router"
# Another checkout of Earpiece. Targets are set against one commit, whose source has this digest.
BASELINE, REFERENCE, _REFERENCE_DIGEST = "baseline", "4fa91f9", "fd27605aabd9"
# vllm-router plus one decoding by PyAV alone: to 16 kHz mono, or with its frames thrown away.
FLOOR, LOW_FLOOR = "floor", "floor without resampling"
OURS = (EARPIECE, BASELINE, REFERENCE)
PACKAGES = {LITELLM: "litellm[proxy]==1.108.22", ROUTER: "vllm-router==0.1.17"}
ENVIRONMENTS = Path(__file__).resolve().parents[2] / ".tools" / "peers"
KEY = f"sk-{secrets.token_hex(24)}"

# LiteLLM downloads each of these at start-up unless told to use its own copy.
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


def install(name):
    """Gives a peer an environment of its own."""
    folder, package = ENVIRONMENTS / name, PACKAGES[name]
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == package:
        return
    print(f"Installing {package} in {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "-qq", package], check=True)
    stamp.write_text(package)


@contextmanager
def running(name, upstream_port, folder):
    """Starts a gateway, and gives its process and port without waiting for it to answer."""
    port = free_port()
    command, variables = _COMMANDS[name](f"http://127.0.0.1:{upstream_port}", folder)
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env=clean_environment(**variables, PYTHONDONTWRITEBYTECODE=""),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process, port
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _earpiece(upstream, folder):
    # Records, metrics and a log line per request are on by default.
    backend = {"provider": "vllm", "base_url": upstream, "audio_format": "audio_url"}
    config = _save(folder, {"upstreams": {"mock": backend}, "api_keys": [KEY]})
    return [sys.executable, "-m", "earpiece", "serve", "--config", config], {}


def add_baseline(checkout):
    """Makes another checkout of Earpiece a contender, and returns its name.

    It runs on this environment's packages. It is known by its source, since a copy has no history.
    """
    if not (package := checkout / "app" / "earpiece").is_dir():
        raise SystemExit(f"{checkout} is not a checkout of Earpiece: it has no app/earpiece.")
    source = b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))
    is_reference = hashlib.sha256(source).hexdigest().startswith(_REFERENCE_DIGEST)
    name = REFERENCE if is_reference else BASELINE
    variables = {"PYTHONPATH": str(package.parent.resolve())}
    _COMMANDS[name] = lambda upstream, folder: (_earpiece(upstream, folder)[0], variables)
    return name


def _litellm(upstream, folder):
    backend = {"api_base": f"{upstream}/v1", "api_key": "none"}
    models = [
        {"model_name": name, "litellm_params": {"model": f"hosted_vllm/{name}", **backend}}
        for name in DELAYS
    ]
    program = ENVIRONMENTS / LITELLM / "bin" / "litellm"
    flags = ["--config", _save(folder, {"model_list": models}), "--num_workers", "1"]
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS}
    variables |= {"LITELLM_MASTER_KEY": KEY, "HF_HUB_OFFLINE": "1", "LITELLM_MODE": "PRODUCTION"}
    return [program, *flags, "--telemetry", "False"], variables


def _router(upstream, folder):
    program = ENVIRONMENTS / ROUTER / "bin" / "vllm-router"
    flags = ["--policy", "round_robin", "--worker-urls", upstream]
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    return [program, *flags, *metrics], {"TOKIO_WORKER_THREADS": "1"}


def _save(folder, settings):
    path = folder / "settings.yaml"
    path.write_text(json.dumps(settings))
    return path


_COMMANDS = {EARPIECE: _earpiece, LITELLM: _litellm, ROUTER: _router}
