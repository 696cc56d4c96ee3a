"""Several worker processes on one port, which stop as one process would."""

import multiprocessing
import os
import signal
import socket
import threading
from multiprocessing.process import BaseProcess

from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from earpiece.server import create_app
from earpiece.settings import Settings


class Supervisor(Multiprocess):
    """uvicorn's supervisor, which here closes the port as soon as it is told to stop."""

    def init_processes(self) -> None:
        # uvicorn would restart the workers on SIGHUP. They inherit an ignored signal as they start.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        super().init_processes()

    def terminate_all(self) -> None:
        # While any process holds the listener, the kernel accepts clients that nobody will serve.
        for listener in self.sockets:
            listener.close()
        for worker in self.processes:
            worker.process.terminate()  # `worker.terminate` would also break its health check

    def failed(self) -> bool:
        return any(worker.exitcode not in (0, -signal.SIGTERM) for worker in self.processes)


def create_worker_app(settings: Settings, listeners: list[socket.socket]) -> ASGIApp:
    """Runs in a worker. If the supervisor is killed, the worker drains and exits."""
    for listener in listeners:
        listener.set_inheritable(False)  # or its decoders would keep the port open
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=[supervisor], daemon=True).start()
    return create_app(settings)


def _stop_after(supervisor: BaseProcess) -> None:
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
