import shutil
import subprocess

import pytest

from tests.support.gateway import clean_environment
from tests.support.shared import ROOT, missing


@pytest.fixture(scope="session")
def tool():
    """Runs a program in the checkout, expects success, and returns what it printed."""

    def run(name, *arguments, **variables):
        command = [*_locate(name), *arguments]
        environment = clean_environment(**variables)
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def _locate(name):
    if path := shutil.which(name) or shutil.which(name, path=ROOT / ".tools" / "bin"):
        return [path]
    if name == "docker-compose" and shutil.which("docker"):
        plugin = ["docker", "compose"]
        if subprocess.run([*plugin, "version"], capture_output=True).returncode == 0:
            return plugin
    return missing(f"no {name}; `python3 run.py test` fetches it, or says how")
