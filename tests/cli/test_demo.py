"""`earpiece demo`, with a real whisper-tiny."""

import re
import shlex
import signal
from contextlib import suppress

import httpx
import psutil
import pytest
from huggingface_hub.constants import HF_HOME

from earpiece.cli.demo import RECORDING
from earpiece.scoring.error_rates import count_errors
from tests.support.audio import seconds
from tests.support.gateway import free_port, wait_for

TINY = "--model=openai/whisper-tiny"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def processes_in(folder):
    found = psutil.process_iter(["cwd"])
    return [process for process in found if (process.info["cwd"] or "").startswith(str(folder))]


def test_the_recording_is_long_and_small():
    assert seconds(RECORDING.read_bytes()) > 60
    assert RECORDING.stat().st_size < 300_000


def test_it_transcribes_the_whole_recording_and_keeps_only_its_run(
    spawn, home, scratch, upstream, tmp_path_factory
):
    cache = tmp_path_factory.mktemp("cache")
    (cache / "earpiece/demo/earlier").mkdir(parents=True)
    kept = {"XDG_CACHE_HOME": str(cache), "HF_HOME": HF_HOME}
    (home / ".env").write_text("EARPIECE_MAX_AUDIO_SECONDS=1\n")
    theirs = {"EARPIECE_CONFIG": "absent.yaml", "OPENAI_BASE_URL": upstream.url}
    process = spawn("demo", TINY, TMPDIR=str(scratch), **theirs, **kept)
    out, errors = process.communicate()

    assert process.returncode == 0, errors
    transcript = " ".join(re.findall(r"^│ +(?:\d:\d\d)?(.*)│$", out, re.MULTILINE))
    counts = count_errors(RECORDING.with_suffix(".txt").read_text(), transcript)
    edits, words = counts.whisper_errors, counts.whisper_words
    assert edits / words < 0.05
    repeats = re.findall(r"^ +(\d) +(\S+%) ", out, re.MULTILINE)
    assert repeats == [(repeat, f"{edits / words:.1%}") for repeat in "012"]
    assert "Warning" not in out + errors
    steps = "  (Loading|Serving) openai/|. The (model|gateway) is at |Transcribing: "
    assert [line for line in errors.splitlines() if not re.match(steps, line)] == []
    assert [path.name for path in home.iterdir()] == [".env"]
    assert (list(scratch.iterdir()), processes_in(scratch), upstream.calls) == ([], [], [])

    words, port = shlex.split(out.splitlines()[-1]), free_port()
    assert words[-4:] == ["ui", "demo", "--data-dir", str(cache / "earpiece/demo")]
    assert not (cache / "earpiece/demo/earlier").exists()
    spawn(*words[-4:], f"--port={port}")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as page:

        def listed():
            with suppress(httpx.TransportError):
                return page.get("/samples?run=demo").json()["samples"]

        samples = wait_for(listed, 60)
        capture = page.get(f"/samples/{samples[0]['request_id']}").json()["capture"]
        assert (len(samples), len(capture["chunks"])) == (3, 3)
        assert page.get(capture["audio"][0]).is_success


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_leaves_nothing_when_stopped(spawn, scratch, stop):
    process = spawn("demo", TINY, TMPDIR=str(scratch))
    next(line for line in process.stderr if "openai/whisper-tiny" in line)
    assert processes_in(scratch)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, list(scratch.iterdir()), processes_in(scratch)) == (130, [], [])


@pytest.mark.parametrize(("name", "said"), [("absent.wav", "Cannot read"), ("page.wav", "audio")])
def test_a_bad_recording_is_refused_before_anything_starts(earpiece, home, name, said):
    (home / "page.wav").write_text("<html>")
    status, out, errors = earpiece("demo", name)
    assert (status, out) == (2, "")
    assert said in errors
