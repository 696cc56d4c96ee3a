"""Runs several workers on one port, and replaces any that dies or hangs."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from ctypes import c_int

log = logging.getLogger(__name__)

CANNOT_START = 3  # a worker's exit status, as uvicorn has it; its replacement would fail too

_SPAWN = multiprocessing.get_context("spawn")
_CHECK_SECONDS, _HUNG_SECONDS = 0.25, 60

Serve = Callable[[socket.socket], object]


class _Worker:
    def __init__(self, serve: Serve, listener: socket.socket) -> None:
        self._missed_checks = _SPAWN.RawValue(c_int)  # the worker keeps setting it back to 0
        self.process = _SPAWN.Process(target=_work, args=(serve, listener, self._missed_checks))
        self.process.start()

    def check(self) -> int | None:
        """Kills it if it hangs. Returns its exit status, or None while it runs."""
        self._missed_checks.value += 1
        if self._missed_checks.value * _CHECK_SECONDS > _HUNG_SECONDS:
            self.process.kill()
        return self.process.exitcode


def supervise(serve: Serve, listener: socket.socket, count: int) -> int:
    """Calls `serve` in `count` processes until SIGINT or SIGTERM, and returns the exit status."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    workers = [_Worker(serve, listener) for _ in range(count)]
    try:
        while not signals and _replace_dead(workers, serve, listener):
            time.sleep(_CHECK_SECONDS)
    finally:
        # While any process holds the listener, the kernel accepts clients that nobody will serve.
        listener.close()
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join()
    return int(any(worker.process.exitcode not in (0, -signal.SIGTERM) for worker in workers))


def _replace_dead(workers: list[_Worker], serve: Serve, listener: socket.socket) -> bool:
    """Returns False if a worker could not start."""
    for index, worker in enumerate(workers):
        if (status := worker.check()) == CANNOT_START:
            log.error("Worker %s could not start, so the gateway stops.", worker.process.pid)
            return False
        if status is not None:
            log.warning(
                "Worker %s ended with status %d, and is replaced.", worker.process.pid, status
            )
            workers[index] = _Worker(serve, listener)
    return True


def _work(serve: Serve, listener: socket.socket, missed_checks: c_int) -> None:
    listener.set_inheritable(False)  # or the worker's decoders would keep the port open
    threading.Thread(target=_report_to_supervisor, args=[missed_checks], daemon=True).start()
    serve(listener)


def _report_to_supervisor(missed_checks: c_int) -> None:
    """If the supervisor is killed, the worker drains and exits."""
    supervisor = multiprocessing.parent_process()
    while supervisor and supervisor.is_alive():
        missed_checks.value = 0
        supervisor.join(1)
    os.kill(os.getpid(), signal.SIGTERM)
