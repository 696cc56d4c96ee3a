"""The decoding processes: started on first use, reused, and retired when idle."""

import asyncio
import json
import logging
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from earpiece.audio.messages import HELLO, PIECE, PREFIX, Fields, opening
from earpiece.errors import Unavailable

log = logging.getLogger(__name__)

IDLE_SECONDS = 60.0
_START_SECONDS = 60
# A process that reads strangers' files gets no variable that could hold a key.
_VARIABLES = ("PATH", "PYTHON", "HOME", "LD_", "DYLD_", "SYSTEMROOT", "APPDATA")

Listener = Callable[[Fields, bytes], Awaitable[None]]


def _failed(what: str) -> Unavailable:
    return Unavailable(f"The audio decoder {what}", code="decoder_failed")


class _Worker:
    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        self.process, self._requests, self._replies = process, process.stdin, process.stdout

    async def answers(self, seconds: float) -> bool:
        with suppress(OSError, EOFError):
            async with asyncio.timeout(seconds):
                await self._send(HELLO)
                return await self._replies.readexactly(len(HELLO)) == HELLO
        return False

    async def run(self, job: Fields, data: memoryview, listen: Listener, patience: float) -> Fields:
        try:
            async with asyncio.timeout(patience):
                await self._send(opening(job, len(data)))
                for at in range(0, len(data), PIECE):
                    await self._send(data[at : at + PIECE])
            while True:
                async with asyncio.timeout(patience):
                    fields, payload = await self._receive()
                if fields["kind"] in ("done", "refused"):
                    return fields
                await listen(fields, payload)
        except TimeoutError:
            log.warning("A decoding process made no progress for %g s, and was killed", patience)
            raise _failed(
                f"made no progress for {patience:g} s. The file may be damaged; if the machine is "
                "only busy, raise `decode_timeout_seconds`."
            ) from None
        except (OSError, EOFError):
            log.warning("A decoding process died")
            raise _failed(
                "died on this clip. The file may be damaged, or the machine out of memory."
            ) from None

    async def _send(self, data: bytes | memoryview) -> None:
        if self._requests.is_closing():  # uvloop would raise RuntimeError
            raise BrokenPipeError
        self._requests.write(data)
        await self._requests.drain()
        await asyncio.sleep(0)  # drain() does not yield while the process keeps up

    async def _receive(self) -> tuple[Fields, bytes]:
        read = self._replies.readexactly
        fields_bytes, payload_bytes = PREFIX.unpack(await read(PREFIX.size))
        return json.loads(await read(fields_bytes)), await read(payload_bytes)

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        self._requests.close()
        # wait() never returns while output lies unread. A job that is still running reads it.
        with suppress(OSError, RuntimeError):
            await self._replies.read()
        await self.process.wait()


class Pool:
    def __init__(self, size: int, patience: float) -> None:
        self._patience = patience
        self._places = asyncio.Semaphore(size)
        # One place stays for short clips, however many long ones are queued.
        self._long_places = asyncio.Semaphore(max(1, size - 1))
        self._workers: set[_Worker] = set()
        self._idle: dict[_Worker, asyncio.TimerHandle] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._closed = False

    async def run(self, job: Fields, data: memoryview, listen: Listener, *, long: bool) -> Fields:
        """Returns the job's last message, and gives `listen` those before it."""
        async with self._long_places if long else nullcontext(), self._places:
            worker = await self._take()
            try:
                last = await worker.run(job, data, listen, self._patience)
            except BaseException:
                self._retire(worker)
                raise
            loop = asyncio.get_running_loop()
            self._idle[worker] = loop.call_later(IDLE_SECONDS, self._retire, worker)
            return last

    async def close(self) -> None:
        self._closed = True
        for worker in list(self._workers):
            self._retire(worker)
        await asyncio.gather(*self._stopping)

    async def _take(self) -> _Worker:
        """A process that is known to be alive, so that an earlier death costs no request."""
        # Two starts, since a signal to the group kills a process that cannot ignore it yet.
        for _ in range(len(self._idle) + 2):
            if self._idle:
                (worker, timer), seconds = self._idle.popitem(), self._patience
                timer.cancel()
            else:
                worker, seconds = await self._start(), _START_SECONDS
            alive = False
            try:
                alive = await worker.answers(seconds)
            finally:
                if not alive:
                    self._retire(worker)
            if alive:
                return worker
        raise _failed("did not start. The gateway's log has the cause.")

    async def _start(self) -> _Worker:
        if self._closed:
            raise _failed("has shut down.")
        env = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
        env["OPENBLAS_NUM_THREADS"] = "1"
        # Not multiprocessing, which would import the program's __main__ again in each process.
        command = (sys.executable, "-P", "-m", "earpiece.audio.worker")
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, env=env, limit=PIECE
            )
        except OSError as error:
            raise _failed(f"did not start: {error.strerror}.") from None
        worker = _Worker(process)
        self._workers.add(worker)
        return worker

    def _retire(self, worker: _Worker) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        if worker in self._workers:
            self._workers.remove(worker)
            task = asyncio.create_task(worker.stop())
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)
