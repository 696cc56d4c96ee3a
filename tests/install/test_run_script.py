"""run.py, in a checkout whose environment's Python only notes how it is called."""

import shutil
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

PYTHON = '#!/bin/sh\necho "$*" >> "$CALLS"\ncase "$*" in *"$FAIL"*) exit 7;; esac\n'


@pytest.fixture
def checkout(tmp_path):
    for name in ("run.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(PYTHON)
    python.chmod(0o755)
    return tmp_path


def run(checkout, *arguments, fail="nothing"):
    """With an empty PATH it finds no program, and no installer for one."""
    calls = checkout / "calls"
    calls.write_text("")
    variables = {"PATH": str(checkout / "empty"), "CALLS": str(calls), "FAIL": fail}
    command = [sys.executable, checkout / "run.py", *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    done.calls = calls.read_text().splitlines()
    done.installs = [call.split()[-1] for call in done.calls if "pip install" in call]
    return done


def test_it_installs_only_what_is_new(checkout):
    assert run(checkout, "demo").installs == [".[local]"]
    assert run(checkout, "demo", "talk.mp3").calls == ["-m earpiece demo talk.mp3"]
    assert run(checkout, "test").installs == [".[local,otel,dev]"]
    assert run(checkout, "demo").installs == []
    (checkout / "constraints.txt").write_text("av==1\n")
    assert run(checkout, "demo").installs == [".[local]"]


def test_a_failed_install_is_tried_again(checkout):
    failed = run(checkout, "demo", fail="pip install")
    assert failed.returncode == 1
    assert "pip failed" in failed.stderr
    assert run(checkout, "demo").installs == [".[local]"]


def test_pytest_gets_the_arguments_and_gives_the_status(checkout):
    done = run(checkout, "test", "-k", "redis", fail="-m pytest")
    assert (done.calls[-1], done.returncode) == ("-m pytest -k redis", 7)


def test_it_says_how_to_get_a_program_that_it_cannot(checkout):
    done = run(checkout, "test", fail="playwright")
    assert "brew install redis" in done.stderr
    assert "playwright install chromium" in done.stderr
    assert done.calls[-1] == "-m pytest"


def test_an_unknown_command_shows_the_usage_and_installs_nothing(checkout):
    done = run(checkout, "dmeo")
    assert (done.returncode, done.calls) == (2, [])
    assert "python3 run.py demo" in done.stdout
