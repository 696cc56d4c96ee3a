"""The manual's training loop, to be run in front of a mock or a real server."""

import subprocess
import sys

import yaml

from tests.docs.pages import CLIENTS, blocks
from tests.support.gateway import clean_environment


def policy_settings():
    """The manual's settings for the upstream."""
    [(_, text)] = blocks(CLIENTS, "yaml", under="Training")
    return yaml.safe_load(text)["upstreams"]["policy"]


def train(gateway):
    """Returns the curve that the loop prints: each step, its mean reward and its best of 8."""
    [(_, code)] = blocks(CLIENTS, "py", under="Training")
    command = [sys.executable, "-c", code.replace("http://127.0.0.1:8080", gateway.url)]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    points = gateway.stats("capitals", by="step")["step_level_metrics"]
    assert [(one["task_count"], one["sample_count"]) for one in points] == [(4, 32)] * 3
    assert [record["route"] for record in gateway.records("capitals")] == ["chat"] * 12
    return [tuple(map(float, line.split())) for line in done.stdout.splitlines()]
