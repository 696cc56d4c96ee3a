"""run.py, in a checkout whose environment's Python only notes how it is called."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

PYTHON = '#!/bin/bash\necho "$*" >> "$CALLS"\nif [[ "$*" =~ $FAIL ]]; then exit 7; fi\n'


@pytest.fixture
def checkout(tmp_path):
    for name in ("run.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(PYTHON)
    python.chmod(0o755)
    return tmp_path


def run(checkout, *arguments, fail="nothing", stderr=subprocess.PIPE):
    """With an empty PATH it finds no program, and no installer for one."""
    calls = checkout / "calls"
    calls.write_text("")
    variables = {"PATH": str(checkout / "empty"), "CALLS": str(calls), "FAIL": fail}
    command = [sys.executable, checkout / "run.py", *arguments]
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=stderr, text=True)
    done.calls = calls.read_text().splitlines()
    done.installs = [call.split()[-1] for call in done.calls if "pip install" in call]
    return done


def test_it_installs_only_what_is_new(checkout):
    assert run(checkout, "demo").installs == [".[local]"]
    assert run(checkout, "demo", "talk.mp3").calls == ["-m earpiece demo talk.mp3"]
    assert run(checkout, "test").installs == [".[local,otel,data,vad,dev]"]
    assert run(checkout, "demo").installs == []
    (checkout / "constraints.txt").write_text("av==1\n")
    assert run(checkout, "demo").installs == [".[local]"]


def test_only_a_terminal_is_told_of_the_downloads(checkout):
    assert "download" not in run(checkout, "demo").stderr
    (checkout / ".venv/installed").unlink()
    screen, terminal = pty.openpty()
    run(checkout, "demo", stderr=terminal)
    os.close(terminal)
    with open(screen) as lines:
        assert any("200 MB for torch" in line for line in lines)


def test_a_failed_install_is_tried_again(checkout):
    failed = run(checkout, "demo", fail="pip install")
    assert failed.returncode == 1
    assert "pip failed" in failed.stderr
    assert run(checkout, "demo").installs == [".[local]"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch's default is the CPU build")
@pytest.mark.parametrize(
    ("fail", "tried", "takes_cuda"),
    [
        ("nothing", [], False),
        ("metadata", ["pip"], False),
        ("metadata|-qq --no-deps", ["pip", "uv"], False),
        ("metadata|--no-deps", ["pip", "uv"], True),
    ],
)
def test_it_takes_the_cpu_build_of_torch_if_it_can(checkout, fail, tried, takes_cuda):
    done = run(checkout, "demo", fail=fail)
    assert [call.split()[1] for call in done.calls if call.endswith("+cpu")] == tried
    assert ("3 GB" in done.stderr) == takes_cuda
    assert (done.installs[-1], done.returncode) == (".[local]", 0)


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
