"""The package as users get it, installed away from the checkout."""

import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.shared import ROOT, missing

OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files as they are now, less those that git would ignore."""
    if not shutil.which("git"):
        missing("no git")
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "app", folder / "app", ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file() and path.name not in (".git", ".env"):
            shutil.copy(path, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, source, tmp_path_factory):
    """The bin and package folders of a new environment, which borrows only the dependencies."""
    folder = tmp_path_factory.mktemp(request.param)
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip = [folder / "bin" / "python", "-m", "pip"]
    if request.param == "wheel":
        run(*pip, "wheel", *OFFLINE, "--wheel-dir", folder, source)
        [package] = folder.glob("*.whl")
    else:
        package = f"git+{source.as_uri()}"
    run(*pip, "install", *OFFLINE, "--ignore-installed", "--no-compile", package)
    return folder / "bin", packages / "earpiece"


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def test_it_carries_every_file(installed, source):
    programs, package = installed
    assert files_in(package) == files_in(source / "app" / "earpiece")
    assert {"recordings/demo.ogg", "recordings/check.wav", "py.typed"} <= files_in(package)
    assert run(programs / "earpiece", "--version").startswith("earpiece ")


def test_it_serves(installed, serve, upstream, monkeypatch):
    programs, package = installed
    monkeypatch.delenv("PYTHONPATH", raising=False)
    where = run(programs / "python", "-c", "import earpiece; print(*earpiece.__path__)")
    assert Path(where.strip()) == package
    monkeypatch.setattr(sys, "executable", str(programs / "python"))
    gateway = serve(upstream=upstream.url, audio_root=package / "recordings")
    clip = {"type": "audio_url", "audio_url": {"url": "demo.ogg"}}
    reply = gateway.chat([clip]).raise_for_status()
    assert int(reply.headers["x-earpiece-chunks"]) == len(upstream.calls) > 1
    assert gateway.stats()["requests"]["chunked"] == 1
    assert "<html" in gateway.http.get("/ui").text
