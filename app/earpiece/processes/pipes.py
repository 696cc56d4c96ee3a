"""The pipes between the gateway and a child process: the messages, and both ends.

A message is two lengths, a typed value, and a payload of raw bytes. Requests are pickled. Replies
are MessagePack, checked against their type: a child may have read a hostile file, so the gateway
must not unpickle what it sends.
"""

import asyncio
import os
import pickle
import signal
import struct
import sys
import threading
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, NoReturn, Self, TypeVar

import msgspec

from earpiece import errors
from earpiece.wire.body import Buffer

LENGTHS = struct.Struct("<IQ")  # of the encoded value, and of the payload
BLOCK_BYTES = 1 << 18  # the most that is moved in one step, so that the event loop stays free

RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")


class Failure(msgspec.Struct, tag=True):
    """A reply that carries a `GatewayError` from the child to the gateway."""

    kind: str
    message: str
    param: str | None
    code: str | int | None
    retry_after: float | None

    @classmethod
    def of(cls, error: errors.GatewayError) -> "Failure":
        return cls(type(error).__name__, error.message, error.param, error.code, error.retry_after)

    def error(self) -> errors.GatewayError:
        kinds = errors.BadRequest.__subclasses__() + errors.GatewayError.__subclasses__()
        kind = next((one for one in kinds if one.__name__ == self.kind), errors.GatewayError)
        error = kind(self.message, param=self.param, retry_after=self.retry_after)
        error.code = self.code
        return error


class ChildProcess(Generic[RequestT, ReplyT]):
    """The gateway's end of the pipes. Its methods raise ChildProcessError once the child has died.

    A `send` or `receive` that is cancelled leaves half a message in the pipe, so call `stop`.
    """

    def __init__(self, process: Process, reply_type: Any) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._requests, self._replies = process, process.stdin, process.stdout
        self._decode = msgspec.msgpack.Decoder(reply_type).decode

    @classmethod
    async def start(cls, module: str, reply_type: Any, env: Mapping[str, str] = os.environ) -> Self:
        """Runs `python -m module`, which calls `serve`. Raises OSError if it cannot."""
        # Not multiprocessing, which would import the program's __main__ again in each child.
        command, env = (sys.executable, "-P", "-m", module), {**env, "OPENBLAS_NUM_THREADS": "1"}
        # In a session of its own, no signal from the terminal can end it while it starts.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, env=env, limit=BLOCK_BYTES, start_new_session=True
        )
        return cls(process, reply_type)

    async def send(self, request: RequestT, *payload: Buffer) -> None:
        """The child receives the parts of `payload` joined."""
        await self.send_stream(request, sum(map(len, payload)), payload)

    async def send_stream(self, request: RequestT, size: int, payload: Iterable[Buffer]) -> None:
        """Like `send`, for parts that are made as they are needed. They total `size` bytes."""
        value = pickle.dumps(request)
        pending: list[Buffer] = [LENGTHS.pack(len(value), size) + value]
        for part in payload:
            for start in range(0, len(part), BLOCK_BYTES):
                if len(pending) > 1:  # a small message is one write, and wakes the child once
                    await self._write(pending)
                    await asyncio.sleep(0)  # drain() does not yield while the child keeps up
                    pending = [b""]
                pending.append(memoryview(part)[start : start + BLOCK_BYTES])
        await self._write(pending)

    async def receive(self) -> tuple[ReplyT, bytes]:
        """The next reply and its payload."""
        read = self._replies.readexactly
        try:
            value_size, payload_size = LENGTHS.unpack(await read(LENGTHS.size))
            return self._decode(await read(value_size)), await read(payload_size)
        except (OSError, EOFError, msgspec.DecodeError) as error:
            raise ChildProcessError(repr(error)) from None

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        self._requests.close()
        # wait() blocks until all output is read. RuntimeError: another task is already reading it.
        with suppress(OSError, RuntimeError):
            await self._replies.read()
        await self._process.wait()

    async def _write(self, blocks: list[Buffer]) -> None:
        try:
            self._requests.write(b"".join(blocks))
            await self._requests.drain()
        except (OSError, RuntimeError) as error:  # uvloop raises RuntimeError on a closed pipe
            raise ChildProcessError(repr(error)) from None


class Parent(Generic[RequestT, ReplyT]):
    """A child process's end of the pipes."""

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
