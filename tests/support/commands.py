"""Fixtures that run `earpiece` commands."""

import json
import os
import signal
import subprocess
import sys

import pytest

from earpiece.cli import main
from tests.support.audio import speechlike
from tests.support.gateway import clean_environment


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The folder that commands run in, with none of the user's settings."""
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    (folder := tmp_path / "home").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def earpiece(home, capsys):
    """Runs a command in this process, and returns its status, output and errors."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def spawn(home):
    """Starts a command as a process of its own."""
    started = []

    def start(*words, **env):
        process = subprocess.Popen(
            [sys.executable, "-m", "earpiece", *map(str, words)],
            env=clean_environment(**env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test run in the background has Ctrl-C switched off, and would hand that down.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def manifest(home):
    """Writes rows to data/set.jsonl, each naming the clip beside it."""
    (home / "data").mkdir()
    (home / "data/clip.wav").write_bytes(speechlike(1))

    def write(rows):
        lines = (json.dumps({"audio_filepath": "clip.wav", **row}) + "\n" for row in rows)
        (home / "data/set.jsonl").write_text("".join(lines))
        return "data/set.jsonl"

    return write
