"""Sets up a checkout and runs it. Needs only Python 3.11 or newer.

python3 run.py demo [AUDIO]       transcribe a recording with a local Whisper, through a gateway
python3 run.py test [ARGUMENTS]   run the tests; the arguments go to pytest

Python packages go into .venv/, and programs that the tests need into .tools/ where possible.
"""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV, TOOLS = ROOT / ".venv", ROOT / ".tools"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PIP_INSTALL = (PYTHON, "-m", "pip", "install", "-qq")


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 (nothing has checked requires-python yet)
        sys.exit(f"Earpiece needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    command, rest = arguments[:1], arguments[1:]
    if command == ["demo"]:
        install_packages("local", megabytes=120)
        return hand_over("earpiece", "demo", *rest)
    if command == ["test"]:
        install_packages("local", "otel", "data", "vad", "dev", megabytes=450)
        install_programs()
        os.chdir(ROOT)
        return hand_over("pytest", *rest)
    print(__doc__)
    return 0 if command in (["-h"], ["--help"]) else 2


def hand_over(module, *arguments):
    """Replaces this process, so that Ctrl-C and other signals reach the module itself."""
    command = [str(PYTHON), "-m", module, *arguments]
    if os.name == "nt":
        return subprocess.call(command)
    return os.execv(PYTHON, command)


def say(message):
    print(f"run.py: {message}", file=sys.stderr, flush=True)


def works(*command, quiet=False, **options):
    output = subprocess.DEVNULL if quiet else sys.stderr
    try:
        return not subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    except OSError:
        return False


def install_packages(*extras, megabytes):
    """Installs again only if the pins, the dependencies or the checkout's place have changed."""
    pins = ROOT / "constraints.txt"
    inputs = bytes(ROOT) + pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wanted = {f"{extra}:{hashlib.sha256(inputs).hexdigest()}" for extra in extras}
    stamp = VENV / "installed"
    if PYTHON.exists() and stamp.exists() and wanted <= set(stamp.read_text().split()):
        return
    make_environment()
    say(f"installing Python packages in {VENV}; the first time takes a few minutes")
    if sys.stderr.isatty():
        say(f"downloads: up to {megabytes} MB of packages, 200 MB for torch and 295 MB for Whisper")
    if sys.platform == "linux":  # elsewhere, torch's default build is the CPU one
        install_cpu_torch(pins)
    package = f".[{','.join(extras)}]"
    if not works(*PIP_INSTALL, "-c", pins, "-e", package, cwd=ROOT):
        sys.exit("run.py: pip failed, for the reason above. Run this command again to go on.")
    stamp.write_text("\n".join(sorted(wanted)))


def install_cpu_torch(pins):
    """Tries pip's own sources, then uv, which knows where PyTorch publishes its CPU builds."""
    pin = re.search(r"^torch==(\S+)", pins.read_text(), re.MULTILINE)
    if not pin:
        return
    has_it = (
        f"import importlib.metadata as m; assert m.version('torch').split('+')[0] == '{pin[1]}'"
    )
    wheel = ("--no-deps", f"{pin[0]}+cpu")
    if works(PYTHON, "-c", has_it, quiet=True) or works(*PIP_INSTALL, *wheel, quiet=True):
        return
    with_uv = (PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON, "--torch-backend=cpu")
    if not (works(*PIP_INSTALL, "uv>=0.8", quiet=True) and works(*with_uv, *wheel, quiet=True)):
        say(
            "found no CPU build of torch, so pip will download the CUDA one: about 3 GB more. To "
            "avoid that, press Ctrl-C and set PIP_FIND_LINKS to a folder that holds the CPU wheel."
        )


def make_environment():
    if works(PYTHON, "-m", "pip", "--version", quiet=True):
        return
    if works(PYTHON, "-m", "ensurepip", quiet=True):  # an environment that uv made has no pip
        return
    create = (sys.executable, "-m", "venv", "--clear", VENV)
    if not (works(*create) or (from_apt("python3-venv") and works(*create))):
        sys.exit(f"run.py: cannot make {VENV}. On Debian and Ubuntu, install python3-venv.")


def install_programs():
    """Finds or fetches what the tests run. Tests that lack a program skip, or fail in CI."""
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(TOOLS / "bin")])
    if not (found("redis-server") or from_conda("redis-server") or from_apt("redis-server")):
        lacking("redis-server", "apt install redis-server, or brew install redis")
    if not (found(*BROWSERS) or from_apt("chromium") or playwright_browser()):
        lacking("Chromium", f"apt install chromium, or {BIN / 'playwright'} install chromium")
    if not (found("pdflatex") or from_apt("texlive-latex-recommended")):
        lacking("pdflatex", "apt install texlive-latex-recommended")
    if not (found("promtool") or unpack_promtool()):
        lacking("promtool", "it comes with Prometheus")
    compose = found("docker-compose") or works("docker", "compose", "version", quiet=True)
    if not (compose or from_conda("docker-compose")):
        lacking("Docker Compose", "it comes with Docker; no engine has to run")
    for name in ("kustomize", "actionlint"):
        if not (found(name) or from_conda(name)):
            lacking(name, f"brew install {name}, or install micromamba and run this again")


def lacking(name, how):
    say(f"found no {name} and could not get it. To run the tests that need it: {how}.")


def found(*names):
    return any(map(shutil.which, names))


def link(program):
    """Puts one program of an unpacked package on the PATH, without the rest."""
    if program.exists():
        shortcut = TOOLS / "bin" / program.name
        shortcut.parent.mkdir(exist_ok=True)
        shortcut.unlink(missing_ok=True)
        shortcut.symlink_to(program)
    return found(program.name)


def from_conda(name):
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda:
        say(f"installing {name} from conda-forge in {TOOLS}")
        channel = ("--override-channels", "-c", "conda-forge")
        works(conda, "create", "-y", "-q", "-p", TOOLS / name, *channel, name)
    return link(TOOLS / name / "bin" / name)


@functools.cache
def apt():
    """Updates apt's lists and returns the apt-get command, or None if that needs a password."""
    if not shutil.which("apt-get"):
        return None
    sudo = () if os.geteuid() == 0 else ("sudo", "-n")
    if not works(*sudo, "true", quiet=True):
        return None
    command = (*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq")
    works(*command, "update")  # ignore failure: one broken source does not stop the others
    return command


def from_apt(package):
    if not apt():
        return False
    say(f"installing {package} with apt-get")
    return works(*apt(), "install", "-y", "--no-install-recommends", package)


def unpack_promtool():
    """Unpacks the package, since installing it on older Debians would start Prometheus."""
    if not shutil.which("apt-get"):
        return False
    apt()  # for fresh lists, where that is allowed; a download needs no root
    folder = TOOLS / "promtool"
    folder.mkdir(parents=True, exist_ok=True)
    say(f"unpacking promtool from the system's packages in {TOOLS}")
    for package in ("promtool", "prometheus"):
        if works("apt-get", "download", package, cwd=folder, quiet=True):
            break
    for archive in folder.glob("*.deb"):
        works("dpkg-deb", "--extract", archive, folder)
        archive.unlink()
    return link(folder / "usr" / "bin" / "promtool")


def playwright_browser():
    libraries = ("--with-deps",) if apt() else ()
    return works(PYTHON, "-m", "playwright", "install", *libraries, "chromium")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
