"""Deleting runs on a real disk that is nearly full."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.audio import tone
from tests.support.chat import with_audio
from tests.support.gateway import wait_for

MIB = 1 << 20


@pytest.fixture
def on_small_disk(serve, upstream, tmp_path, monkeypatch):
    """A gateway whose data_dir is a tmpfs that only it has mounted, and a path that leads there."""
    disk, python = tmp_path / "disk", tmp_path / "python"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=48m tmpfs {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "sh", "-c", mount]):
        pytest.skip("this system lets no process mount a disk of its own")
    script = shlex.quote(f'{mount} && exec "$0" "$@"')
    python.write_text(f'#!/bin/sh\nexec unshare -rm sh -c {script} "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        gateway = serve(upstream=upstream.url, data_dir=disk)
    return gateway, Path(f"/proc/{gateway.process.pid}/root{disk}")


def leave_free(disk, size):
    with (disk / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - size)


def test_captures_larger_than_the_free_space_are_deleted(on_small_disk):
    gateway, disk = on_small_disk
    index = disk / "capture" / "index.sqlite3"

    def capture(run, content):
        reply = gateway.chat(content, earpiece={"run": run, "capture": True}).raise_for_status()
        return f"/samples/{reply.headers['x-earpiece-request-id']}"

    capture("clip", with_audio(tone(1)))
    capture("huge", "private " * MIB)
    for _ in range(100):
        capture("many", "private " * 8000)
    kept = capture("kept", "public " * 100_000)
    assert "capture" in gateway.http.get(kept).json()
    leave_free(disk, 2 * MIB)

    for run in ("huge", "many", "clip"):
        gateway.http.delete(f"/runs/{run}").raise_for_status()

    def is_gone():
        assert gateway.chat().is_success
        assert gateway.http.get("/readyz").is_success
        return index.stat().st_size < MIB and not list(disk.glob("capture/audio/*/*"))

    wait_for(is_gone, what="the content to go")
    assert b"private" not in index.read_bytes()
    assert gateway.http.get(kept).json()["capture"]["messages"][0]["content"] == "public " * 100_000
    assert "full" not in gateway.log


def test_records_larger_than_the_free_space_are_deleted(on_small_disk):
    gateway, disk = on_small_disk
    # The pages of the later run must be moved, for the file to shrink.
    for run, count in (("old", 15_000), ("kept", 5000)):
        rows = [{"model": "m", "task": task, "scores": {"reward": 1}} for task in range(count)]
        gateway.http.post("/scores", params={"run": run}, json=rows).raise_for_status()
    wait_for(lambda: (disk / "journal.sqlite3-wal").stat().st_size <= MIB / 4, 20)
    before = (disk / "journal.sqlite3").stat().st_size
    leave_free(disk, MIB // 2)
    gateway.http.delete("/runs/old").raise_for_status()

    def has_shrunk():
        assert gateway.http.get("/readyz").is_success
        return (disk / "journal.sqlite3").stat().st_size < 0.4 * before

    wait_for(has_shrunk, what="the journal to shrink")
    kept = gateway.http.get("/records?run=kept&scores=true").text.splitlines()
    assert (len(kept), "full" in gateway.log) == (5000, False)
