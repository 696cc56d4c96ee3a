"""Real harnesses, each in an environment of its own. CONTRIBUTING.md says how to run these."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harnesses.namespace import is_inside
from tests.support.gateway import clean_environment
from tests.support.shared import ROOT

NEMO_SKILLS = os.environ.get(
    "EARPIECE_NEMO_SKILLS", "git+https://github.com/NVIDIA-NeMo/Skills@589294c"
)
# Each harness's Python, and the arguments of each install. NeMo-Skills and Trinity get only the
# dependencies that these recipes use, as the rest are several GB of GPU software.
ENVIRONMENTS = {
    "inspect": ("3.11", ["inspect-ai==0.3.298 openai"]),
    "lm-eval": ("3.11", ["lm-eval[api]==0.4.13"]),
    "nemo-gym": (">=3.13.14,<3.14", ["nemo-gym==0.7.0 jiwer whisper-normalizer"]),
    "nemo-skills": (
        "3.11",
        [
            f"--no-deps {NEMO_SKILLS}",
            "mcp<2 typer<0.16 leptonai<0.27 click<8.2 nemo-run nemo-evaluator-launcher<0.1.47"
            " litellm[caching]==1.83.0 hydra-core fire math-verify[antlr4_9_3] transformers"
            " datasets jiwer whisper-normalizer soundfile sacrebleu wandb editdistance"
            " iso639-lang langcodes langdetect contractions func-timeout bs4 scikit-learn",
        ],
    ),
    "agents": ("3.11", ["openai-agents[voice]==0.30.0"]),
    "livekit": ("3.11", ["livekit-plugins-openai==1.8.9"]),
    "pipecat": ("3.11", ["pipecat-ai[openai]==1.15.0"]),
    "trinity": (
        "3.11",
        [
            "--no-deps trinity-rft==0.6.0",
            "torch==2.13.0 ray omegaconf httpx pybase64 openai transformers datasets",
        ],
    ),
}
# Ray tries to reach an outside address when it starts, so these harnesses' tests are `isolated`.
WITH_RAY = ("nemo-gym", "trinity")
# Once installed, the harnesses have no reason to call anything but the gateway.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
}


def install(name):
    """Makes the harness's environment, unless an earlier run has, and returns its folder."""
    if not (root := os.environ.get("EARPIECE_HARNESSES")):
        pytest.skip("opt-in: set EARPIECE_HARNESSES to a folder for the harnesses' environments")
    folder, (python, installs) = Path(root).absolute() / name, ENVIRONMENTS[name]
    done = folder / "installed"
    if not (done.exists() and done.read_text() == repr(installs)):
        assert shutil.which("uv"), "these tests install with uv: pip install uv"
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", python, folder], check=True)
        for arguments in installs:
            command = ["uv", "pip", "install", "-q", "--python", folder, *arguments.split()]
            subprocess.run(command, check=True)
        done.write_text(repr(installs))
    return folder


class Recipe:
    """The code blocks under one heading of docs/clients.md, run as a user would in `folder`."""

    def __init__(self, heading, environment, gateway, folder):
        page = (ROOT / "docs/clients.md").read_text("utf-8")
        section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        section = section.replace("http://127.0.0.1:8080", gateway.url)
        self.blocks = re.findall(r"^```\w+\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
        self.environment, self.folder, self.started = environment, folder, []
        path = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.variables = clean_environment(PATH=path, GATEWAY_PYTHON=sys.executable, **OFFLINE)

    def start(self, code):
        """Returns the process, and the file that gets its output."""
        log = self.folder / f"output-{len(self.started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["bash", "-euc", f'earpiece() {{ "$GATEWAY_PYTHON" -m earpiece "$@"; }}\n{code}'],
                cwd=self.folder,
                env=self.variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.started.append(process)
        return process, log

    def run(self, code):
        process, log = self.start(code)
        assert process.wait() == 0, log.read_text()[-6000:]
        return log.read_text()

    def stop(self):
        for process in self.started:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)  # Gym then stops its servers
                process.wait(60)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def recipe(serve, upstream, tmp_path):
    """`recipe(heading, harness)` gives that recipe, and a gateway in front of `upstream`."""
    made = []

    def make(heading, harness):
        assert harness not in WITH_RAY or is_inside(), f"{harness} must run in a network namespace"
        environment = install(harness)
        (folder := tmp_path / "work").mkdir()
        gateway = serve(upstream=upstream.url, audio_root=folder)
        made.append(Recipe(heading, environment, gateway, folder))
        return made[-1], gateway

    yield make
    for one in made:
        one.stop()
