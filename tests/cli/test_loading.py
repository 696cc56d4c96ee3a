"""What a process loads before it is of use. `benchmarks.peers --load start` gives the time."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.shared import ROOT

HEAVY = {"aiohttp", "av", "chardet", "fastapi", "httpx", "numpy", "redis", "rich", "websockets"}
LIST_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}
STALLS_THEN_FAILS = """
import os, sys
open({pipe!r}).read()
sys.path.remove(os.path.dirname(__file__))  # the next import finds the real one
raise OSError(24, "Too many open files")
"""


def imported(log):
    return set(re.findall(r"(?m)^import time:.*\| +(\w+)", log))


def test_answers_probes_and_scrapes_need_no_heavy_library(serve, backend):
    gateway = serve(upstream=backend.url, env=LIST_IMPORTS)
    assert gateway.chat().is_success
    assert gateway.chat(stream=True).text.endswith("data: [DONE]\n\n")
    for path in ("/health", "/healthz", "/readyz", "/metrics"):
        assert gateway.http.get(path).is_success
    assert imported(gateway.log) & HEAVY == set()

    with ThreadPoolExecutor(8) as pool:  # all of them arrive while FastAPI loads
        assert {reply.status_code for reply in pool.map(gateway.http.get, ["/ui"] * 8)} == {200}
    assert imported(gateway.log) & HEAVY == {"fastapi"}


def test_requests_are_answered_while_the_other_routes_load_and_a_failed_load_is_retried(
    serve, backend, tmp_path
):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "fastapi.py").write_text(STALLS_THEN_FAILS.format(pipe=str(pipe)))
    gateway = serve(upstream=backend.url, env={"PYTHONPATH": f"{tmp_path}:{ROOT / 'app'}"})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.http.get, "/runs")
        with pipe.open("w"):  # it opens once the import has begun, and holds that until it closes
            assert gateway.chat().is_success
            assert gateway.http.get("/healthz").is_success
            assert not waiting.done()
    assert waiting.result().status_code == 500
    assert "Its log has the cause" in waiting.result().json()["error"]["message"]
    assert "Too many open files" in gateway.log
    assert gateway.stats()["requests"]["ok"] == 1


@pytest.mark.parametrize(
    ("modules", "needed"),
    [
        ("cli.stats cli.table cli.compare cli.errors cli.export cli.delete", "httpx numpy rich"),
        ("cli.import", "httpx numpy rich"),
        ("reports.worker reports.summary", "numpy"),
    ],
)
def test_other_processes_load_only_the_heavy_libraries_that_they_use(modules, needed):
    code = "; ".join(f"__import__('earpiece.{name}')" for name in modules.split())
    command = [sys.executable, "-X", "importtime", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert imported(done.stderr) & HEAVY == set(needed.split())
