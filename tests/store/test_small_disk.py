"""Deleting runs on a real disk that is nearly full."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from earpiece.store.journal import Journal
from tests.store.entries import records
from tests.support.audio import tone
from tests.support.chat import with_audio
from tests.support.gateway import wait_for

MIB = 1 << 20


@pytest.fixture
def on_small_disk(serve, upstream, tmp_path, monkeypatch):
    """Starts a gateway whose data_dir is a copy of `seed`, on a tmpfs that only it has mounted.

    Returns the gateway, and a path that leads to that disk.
    """
    disk, seed, python = tmp_path / "disk", tmp_path / "seed", tmp_path / "python"
    disk.mkdir()
    seed.mkdir()
    mount = f"mount -t tmpfs -o size=48m tmpfs {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "sh", "-c", mount]):
        pytest.skip("this system lets no process mount a disk of its own")
    copy = shlex.join(["cp", "-r", f"{seed}/.", str(disk)])
    script = shlex.quote(f'{mount} && {copy} && exec "$0" "$@"')
    python.write_text(f'#!/bin/sh\nexec unshare -rm sh -c {script} "{sys.executable}" "$@"\n')
    python.chmod(0o755)

    def start():
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(python))
            gateway = serve(upstream=upstream.url, data_dir=disk)
        return gateway, Path(f"/proc/{gateway.process.pid}/root{disk}")

    return start


def leave_free(disk, size):
    with (disk / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - size)


def test_captures_larger_than_the_free_space_are_deleted(on_small_disk):
    gateway, disk = on_small_disk()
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


def test_records_larger_than_the_free_space_are_deleted(on_small_disk, tmp_path):
    with closing(Journal(tmp_path / "seed")) as journal:
        journal.append("writer", records(12_000, "old"))
        journal.append("writer", kept := records(6000, "kept"))  # their pages must be moved
    gateway, disk = on_small_disk()
    before = (disk / "journal.sqlite3").stat().st_size
    leave_free(disk, MIB // 2)
    gateway.http.delete("/runs/old").raise_for_status()

    def has_shrunk():
        assert gateway.http.get("/readyz").is_success
        return (disk / "journal.sqlite3").stat().st_size < 0.4 * before

    wait_for(has_shrunk, what="the journal to shrink")
    assert (len(gateway.records("kept")), "full" in gateway.log) == (len(kept), False)
