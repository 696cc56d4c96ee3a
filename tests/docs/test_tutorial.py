"""The tutorial works as written, with the real local model. Only its two ports are changed."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.docs.pages import TUTORIAL, blocks
from tests.support.gateway import clean_environment, free_port, wait_for

SERVERS = ("earpiece local-model", "earpiece serve")
# The model's doubtful words differ between CPUs, and with them every figure and column width.
FIGURE = re.compile(r"[-+]?\d[\d.,e-]*%?")


def shape(text):
    return " ".join(FIGURE.sub("#", re.sub("[─━]", " ", text)).split())


def listens(port, server):
    assert server.poll() is None, f"{server.args[-1]} exited"
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/v1/models", trust_env=False).is_success


def test_the_tutorial(tmp_path):
    ports = {"8000": str(free_port()), "8080": str(free_port())}
    env = clean_environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    options = {"cwd": tmp_path, "env": env, "text": True}
    with ExitStack() as servers:
        for language, code in blocks(TUTORIAL, "sh", "python", "text"):
            code = re.sub(r"\b80[08]0\b", lambda port: ports[port[0]], code)
            if language == "python":
                (tmp_path / "make_clips.py").write_text(code)
            elif code.startswith(SERVERS):
                command = ["bash", "-c", f"exec {code}"]
                server = servers.enter_context(subprocess.Popen(command, **options))
                servers.callback(server.terminate)
                wait_for(lambda: listens(code.split()[-1], server), 550, code)  # noqa: B023
            elif language == "sh":
                command = ["bash", "-euo", "pipefail", "-c", code]
                result = subprocess.run(command, capture_output=True, **options)
                assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"
            else:  # what the tutorial says that the last command prints; "..." leaves text out
                for part in code.split("..."):
                    assert shape(part) in shape(result.stdout), result.stdout

        with httpx.Client(base_url=f"http://127.0.0.1:{ports['8080']}", trust_env=False) as http:
            assert "<title>Earpiece</title>" in http.get("/ui").text
            sides = "/stats/compare?run=noisy&other_run=clean"
            assert http.get(sides).json()["error"]["code"] == "different_audio"
            found = http.get(f"{sides}&different_audio=true").json()
    assert (found["tasks"], found["caveats"]) == (6, [])
    assert found["other_mean"] < 0.1 < found["mean"]
