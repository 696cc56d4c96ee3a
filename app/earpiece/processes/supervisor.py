"""Runs several workers on one port, sends them new settings, and replaces a dead or hung one."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int
from multiprocessing.connection import Connection
from typing import Protocol

from earpiece.settings import Settings

log = logging.getLogger(__name__)

CANNOT_START = 3  # a worker's exit status, as uvicorn has it; its replacement would fail too

_SPAWN = multiprocessing.get_context("spawn")
_CHECK_SECONDS, _HUNG_SECONDS = 0.25, 60


class Reloads(Protocol):
    """Where a process gets new settings from."""

    def is_due(self) -> bool: ...

    def take(self) -> Settings | None:
        """May block. None if the old settings stay."""

    def confirm(self) -> None:
        """Says that the settings last taken are in force."""


Serve = Callable[[Settings, socket.socket, Reloads], object]


class _FromSupervisor:
    """A worker's `Reloads`."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.confirmed = _SPAWN.RawValue(c_int)

    def is_due(self) -> bool:
        return not self._pipe.closed and self._pipe.poll()

    def take(self) -> Settings | None:
        try:
            settings: Settings = self._pipe.recv()
        except (EOFError, OSError):  # the supervisor was killed
            self._pipe.close()
            return None
        return settings

    def confirm(self) -> None:
        self.confirmed.value += 1


class _Worker:
    def __init__(self, serve: Serve, settings: Settings, listener: socket.socket) -> None:
        self._missed_checks = _SPAWN.RawValue(c_int)  # the worker keeps setting it back to 0
        theirs, self._pipe = _SPAWN.Pipe(duplex=False)
        self._reloads, self._sent = _FromSupervisor(theirs), 0
        self._sender = ThreadPoolExecutor(1)  # a frozen worker must not hold the supervisor up
        arguments = (serve, settings, listener, self._reloads, self._missed_checks)
        self.process = _SPAWN.Process(target=_work, args=arguments)
        # A closed terminal sends SIGHUP to every process. The worker inherits this mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        self.process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        theirs.close()

    def send(self, settings: Settings) -> None:
        self._sent += 1
        self._sender.submit(self._pipe.send, settings)

    def is_up_to_date(self) -> bool:
        return self._reloads.confirmed.value == self._sent

    def check(self) -> int | None:
        """Kills it if it hangs. Returns its exit status, or None while it runs."""
        self._missed_checks.value += 1
        if self._missed_checks.value * _CHECK_SECONDS > _HUNG_SECONDS:
            self.process.kill()
        return self.process.exitcode


def supervise(serve: Serve, settings: Settings, listener: socket.socket, reloads: Reloads) -> int:
    """Calls `serve` in each worker until SIGINT or SIGTERM, and returns the exit status."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    workers = [_Worker(serve, settings, listener) for _ in range(settings.workers)]
    is_reloading = False
    try:
        while not signals and _replace_dead(workers, serve, settings, listener):
            if is_reloading and all(worker.is_up_to_date() for worker in workers):
                reloads.confirm()
                is_reloading = False
            if reloads.is_due() and (new := reloads.take()):
                settings, is_reloading = new, True
                for worker in workers:
                    worker.send(settings)
            time.sleep(_CHECK_SECONDS)
    finally:
        # While any process holds the listener, the kernel accepts clients that nobody will serve.
        listener.close()
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join()
    return int(any(worker.process.exitcode not in (0, -signal.SIGTERM) for worker in workers))


def _replace_dead(
    workers: list[_Worker], serve: Serve, settings: Settings, listener: socket.socket
) -> bool:
    """Returns False if a worker could not start."""
    for index, worker in enumerate(workers):
        if (status := worker.check()) == CANNOT_START:
            log.error("Worker %s could not start, so the gateway stops.", worker.process.pid)
            return False
        if status is not None:
            log.warning(
                "Worker %s ended with status %d, and is replaced.", worker.process.pid, status
            )
            workers[index] = _Worker(serve, settings, listener)
    return True


def _work(
    serve: Serve,
    settings: Settings,
    listener: socket.socket,
    reloads: Reloads,
    missed_checks: c_int,
) -> None:
    listener.set_inheritable(False)  # or the worker's decoders would keep the port open
    threading.Thread(target=_report_to_supervisor, args=[missed_checks], daemon=True).start()
    serve(settings, listener, reloads)


def _report_to_supervisor(missed_checks: c_int) -> None:
    """If the supervisor is killed, the worker drains and exits."""
    supervisor = multiprocessing.parent_process()
    while supervisor and supervisor.is_alive():
        missed_checks.value = 0
        supervisor.join(1)
    os.kill(os.getpid(), signal.SIGTERM)
