"""Each live recipe of docs/clients.md, run by the real client, with a real Whisper."""

import re
import subprocess
import sys
from importlib.resources import files

import pytest
from aiohttp import web

from earpiece.audio.decode import Resampler, decode
from earpiece.scoring.error_rates import word_errors
from tests.harnesses.conftest import OFFLINE, install
from tests.support.gateway import Gateway, clean_environment
from tests.support.shared import ROOT
from tests.support.upstream import Upstream

RECORDINGS = files("earpiece") / "recordings"


@pytest.fixture(scope="module")
def whisper_gateway(local_model, tmp_path_factory):
    voice = Upstream(lambda call: web.Response(body=bytes(4800), content_type="audio/pcm")).start()
    gateway = Gateway(
        tmp_path_factory.mktemp("live"),
        upstreams={"local": {"base_url": local_model.url}, "voice": {"base_url": voice.url}},
        models={
            "whisper": {"upstream": "local", "name": local_model.model},
            "speaker": {"upstream": "voice"},
        },
    )
    yield gateway.start()
    gateway.kill()
    voice.stop()


@pytest.mark.parametrize(
    ("heading", "environment"),
    [
        ("OpenAI SDK, live", None),
        ("Agents SDK", "agents"),
        ("LiveKit", "livekit"),
        ("Pipecat", "pipecat"),
    ],
)
def test_the_client_gets_a_right_transcript(heading, environment, whisper_gateway, tmp_path):
    python = install(environment) / "bin/python" if environment else sys.executable
    section = (ROOT / "docs/clients.md").read_text("utf-8").split(f"\n### {heading}\n")[1]
    code, run = re.search(r"^```py\n(.*?)^```$", section, re.M | re.S)[1], environment or "sdk"
    assert code.count("127.0.0.1:8080") == 1
    code = code.replace("127.0.0.1:8080", f"127.0.0.1:{whisper_gateway.port}/run/{run}")
    pcm = b"".join(block.tobytes() for block in decode((RECORDINGS / "check.wav").read_bytes()))
    resampler = Resampler(16000, 24000)
    (tmp_path / "clip.pcm").write_bytes(resampler.feed(pcm) + resampler.finish())

    env = clean_environment(**OFFLINE)
    result = subprocess.run(
        [python, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=180
    )

    assert result.returncode == 0, result.stderr[-6000:]
    errors, words = word_errors((RECORDINGS / "check.txt").read_text(), result.stdout)
    assert (errors, words) == (0, 8), result.stdout
    records = whisper_gateway.records(run)
    assert {(one["outcome"], one["model"]) for one in records if one["route"] == "realtime"} == {
        ("ok", "whisper")
    }
