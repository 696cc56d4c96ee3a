"""Servers that a command starts for its own use, and that end with it however it ends."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import httpx

from earpiece.cli import main
from earpiece.errors import UsageError

STOP_SECONDS = 20
GATEWAY_SETTINGS = {"EARPIECE_LOG_LEVEL": "warning", "EARPIECE_DRAIN_SECONDS": "2"}
_FAULT = "earpiece: "  # the prefix of a command's error message


class Child:
    """A server that runs as a child process."""

    def __init__(self, name: str, url: str, process: subprocess.Popen[bytes], log: IO[bytes]):
        self.name, self.url, self._process, self._log = name, url, process, log

    def wait_until_up(self, path: str, show: Callable[[str], None] | None = None) -> None:
        """Polls `path` until it answers, and meanwhile passes the latest log line to `show`."""
        with httpx.Client(base_url=self.url, trust_env=False, verify=False) as client:
            while self._process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(path).is_success:
                        return
                if show and (lines := self._last_lines()) and _FAULT not in lines[-1]:
                    show(lines[-1])
                time.sleep(0.05)
        said = "\n".join(self._last_lines()).rpartition(_FAULT)[2]
        raise UsageError(f"The {self.name} did not start. {said}")

    def _last_lines(self) -> list[str]:
        handle = self._log.fileno()
        tail = os.pread(handle, 4096, max(0, os.fstat(handle).st_size - 4096))
        return tail.decode(errors="replace").splitlines()[-20:]


@contextmanager
def start(
    name: str,
    words: Sequence[str],
    env: Mapping[str, str],
    folder: Path | None = None,
    stop_seconds: float = STOP_SECONDS,
) -> Iterator[Child]:
    """Runs `earpiece WORDS` on a free loopback port, with `env` added to this environment."""
    port = _free_port()
    command = [sys.executable, "-P", "-m", __name__, *words, "--host=127.0.0.1", f"--port={port}"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=folder,
            env={**os.environ, **env},
            start_new_session=True,  # Ctrl-C must not stop it while its parent still needs it
        ) as process,
    ):
        try:
            yield Child(name, f"http://127.0.0.1:{port}", process, log)
        finally:
            _stop(process, stop_seconds)


def exit_cleanly_on_signals() -> None:
    """Makes `kill` and a closed terminal unwind the command, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)


def _stop(process: subprocess.Popen[bytes], seconds: float) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _end_with_parent() -> None:
    """Waits for standard input to close, as it does when the parent ends or is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    raise SystemExit(main())
