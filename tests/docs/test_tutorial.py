"""The tutorial works as written, with the real local models. Only its ports are changed."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.docs.pages import TUTORIAL, blocks
from tests.support.gateway import clean_environment, free_port, http_client, wait_for

SERVERS = ("earpiece local-model", "earpiece serve")
# The model's doubtful words differ between CPUs, and with them every figure and column width.
FIGURE = re.compile(r"[-+]?\d[\d.,e-]*%?")


def shape(text):
    return " ".join(FIGURE.sub("#", re.sub("[─━]", " ", text)).split())


def listens(http, port, server):
    assert server.poll() is None, f"{server.args[-1]} exited"
    with suppress(httpx.TransportError):
        return http.get(f"http://127.0.0.1:{port}/v1/models").is_success


def test_the_tutorial(tmp_path):
    ports = {port: str(free_port()) for port in ("8000", "8001", "8080")}
    env = clean_environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    options = {"cwd": tmp_path, "env": env, "text": True}
    starting, promised = {}, []
    with ExitStack() as servers, http_client(f"http://127.0.0.1:{ports['8080']}") as http:
        for language, code in blocks(TUTORIAL, "sh", "text"):
            code = re.sub(r"\b80(?:00|01|80)\b", lambda port: ports[port[0]], code)
            if code.startswith(SERVERS):
                command = ["bash", "-c", f"exec {code}"]
                server = servers.enter_context(subprocess.Popen(command, **options))
                servers.callback(server.terminate)
                starting[code.split()[-1]] = server
            elif language == "sh":
                if "127.0.0.1" in code and not code.startswith("cat"):
                    wait_for(
                        lambda: all(listens(http, *one) for one in starting.items()), 550, code
                    )
                command = ["bash", "-euo", "pipefail", "-c", code]
                result = subprocess.run(command, capture_output=True, **options)
                assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"
            else:  # what the tutorial says that the last command prints; "..." leaves text out
                promised += [(part, result.stdout) for part in code.split("...")]

        assert "<title>Earpiece</title>" in http.get("/ui").text
        table = http.get("/stats/table?run=story").json()
    assert [row["cells"][0]["value"] < 0.1 for row in table["rows"]] == [True, True]
    losses = {(one["model"], one["perturb"]): one for one in table["perturbations"]}
    assert [one["tasks"] for one in losses.values()] == [6] * 4
    assert losses["whisper-tiny", "noise:0"]["difference"] > 0
    for part, printed in promised:
        assert shape(part) in shape(printed), printed
