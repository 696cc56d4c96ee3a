"""The gateway's end of the pipes to its reports process."""

import asyncio
import itertools
import logging
import os
import pickle
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import Any

from earpiece.errors import Unavailable
from earpiece.reports.messages import LENGTHS, Reply, Step
from earpiece.settings import Settings

log = logging.getLogger(__name__)

_SLICE = 1 << 18
_STEP_SECONDS = 300  # a step takes well under a second, so this is a process that hangs


class _Lost(Exception):
    """The process ended, and its jobs with it."""


class ReportsProcess:
    """Starts on first use, and again after it has died."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._job_numbers = itertools.count()
        self._jobs: set[int] = set()  # those that the present child holds
        self._abandoned: list[int] = []

    async def ask(
        self, query: str, *arguments: Any, body: Sequence[bytes] = ()
    ) -> AsyncGenerator[bytes, None]:
        """The pieces of the answer from a method of `Queries`. Raises what that raises."""
        answered = False
        for last_try in (False, True):
            job = next(self._job_numbers)
            try:
                reply, piece = await self._step(job, (query, arguments), body)
                while not reply.done:
                    if piece:
                        answered = True
                        yield piece
                    reply, piece = await self._step(job, None, ())
            except _Lost:
                if answered or last_try:
                    message = "The reports process ended, perhaps for want of memory. Try again."
                    raise Unavailable(message, retry_after=1) from None
                continue
            finally:
                self._abandoned.append(job)
            if reply.error:
                raise reply.error
            return

    async def close(self) -> None:
        child, self._child = self._child, None
        self._jobs.clear()
        if child:
            with suppress(ProcessLookupError):
                child.kill()  # it only reads, so nothing is lost
            await child.wait()

    async def _step(
        self, job: int, query: tuple[str, tuple[Any, ...]] | None, body: Sequence[bytes]
    ) -> tuple[Reply, bytes]:
        # An exchange that has begun must end even if its client leaves, or the pipes lose step.
        await self._turn.acquire()
        exchange = asyncio.ensure_future(self._exchange(job, query, body))
        exchange.add_done_callback(lambda _: self._turn.release())
        if (answer := await asyncio.shield(exchange)) is None:
            raise _Lost
        return answer

    async def _exchange(
        self, job: int, query: tuple[str, tuple[Any, ...]] | None, body: Sequence[bytes]
    ) -> tuple[Reply, bytes] | None:
        if query is None and job not in self._jobs:
            return None
        step = Step(job, query, self._abandoned)
        self._abandoned = []
        self._jobs.difference_update(step.abandoned)
        self._jobs.add(job)
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                child = self._child or await self._start()
                await _send(child, step, body)
                return await _receive(child)
        except (OSError, EOFError, RuntimeError) as fault:  # uvloop: RuntimeError, if it is closed
            log.warning("the reports process was lost: %r", fault)
            await self.close()
            return None

    async def _start(self) -> asyncio.subprocess.Process:
        self._child = await asyncio.create_subprocess_exec(
            sys.executable,
            *("-P", "-m", "earpiece.reports.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        await _send(self._child, self._settings, ())
        return self._child


async def _send(child: asyncio.subprocess.Process, content: object, body: Sequence[bytes]) -> None:
    assert child.stdin
    message = pickle.dumps(content)
    child.stdin.write(LENGTHS.pack(len(message), sum(map(len, body))) + message)
    for part in body:
        for start in range(0, len(part), _SLICE):
            child.stdin.write(part[start : start + _SLICE])
            await child.stdin.drain()
    await child.stdin.drain()


async def _receive(child: asyncio.subprocess.Process) -> tuple[Reply, bytes]:
    assert child.stdout
    message_size, piece_size = LENGTHS.unpack(await child.stdout.readexactly(LENGTHS.size))
    reply = pickle.loads(await child.stdout.readexactly(message_size))
    return reply, await child.stdout.readexactly(piece_size)
