"""The gateway's end of the pipes: starts a child process, talks to it, and stops it."""

import asyncio
import os
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import msgspec

from earpiece.processes.messages import BLOCK_BYTES, LENGTHS
from earpiece.wire.body import Buffer

RequestT = TypeVar("RequestT")
ReplyT = TypeVar("ReplyT")


class ChildProcess(Generic[RequestT, ReplyT]):
    """A running child. Its methods raise ChildProcessError once it has died.

    A `send` or `receive` that is cancelled leaves half a message in the pipe, so call `stop`.
    """

    def __init__(self, process: Process, reply_type: Any) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._requests, self._replies = process, process.stdin, process.stdout
        self._decode = msgspec.msgpack.Decoder(reply_type).decode

    @classmethod
    async def start(cls, module: str, reply_type: Any, env: Mapping[str, str] = os.environ) -> Self:
        """Runs `python -m module`, which calls `parent.serve`. Raises OSError if it cannot."""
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
