"""A child process's end of the pipes."""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

import msgspec

from earpiece.processes.messages import LENGTHS
from earpiece.wire.body import Buffer

RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")


class Parent(Generic[RequestT, ReplyT]):
    """The gateway, as its child process sees it."""

    def __init__(self) -> None:
        self._replies = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(2, 1)  # a stray print must not land among the replies

    def receive(self) -> tuple[RequestT, bytes]:
        """Waits for the next request, and returns it with its payload."""
        value_size, payload_size = LENGTHS.unpack(_read(LENGTHS.size))
        return pickle.loads(_read(value_size)), _read(payload_size)

    def send(self, reply: ReplyT, payload: Buffer = b"") -> None:
        value = msgspec.msgpack.encode(reply)
        self._replies.writelines([LENGTHS.pack(len(value), len(payload)), value, payload])
        self._replies.flush()


def serve(main: Callable[[Parent[RequestT, ReplyT]], object]) -> NoReturn:
    """Runs a child process's `main` until the gateway closes the pipes or dies."""
    # A service manager signals every process, while the gateway still has requests to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.nice(5)  # proxied requests come first
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    parent = Parent[RequestT, ReplyT]()
    with suppress(EOFError, BrokenPipeError):
        main(parent)
    os._exit(0)  # a normal exit would flush to a pipe that nobody reads, and complain


def _read(size: int) -> bytes:
    if len(data := sys.stdin.buffer.read(size)) < size:
        raise EOFError
    return data


def _exit_with(parent_id: int) -> None:
    """Ends a busy child whose parent has died. An idle one notices its closed pipe."""
    while os.getppid() == parent_id:
        time.sleep(0.5)
    os._exit(0)
