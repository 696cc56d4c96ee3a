"""Reports, as the gateway's routes see them."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Literal, NamedTuple

from earpiece.errors import BadRequest, Overloaded, Unavailable
from earpiece.processes.pipes import ChildProcess, Failure
from earpiece.processes.turns import Shares, Turns, client_key
from earpiece.reports.queries import (
    ForgetQuery,
    Query,
    RecordsQuery,
    ScoreBlock,
    ScoresQuery,
    decode_block,
)
from earpiece.settings import Settings
from earpiece.store.store import Store

log = logging.getLogger(__name__)

_WORKER = "earpiece.reports.worker"

Pieces = AsyncGenerator[bytes, None]
Progress = Literal["more", "done"] | Failure

_FEWEST_WAITING = 64  # the page asks several questions at once, whatever `max_waiting` is
_STEP_SECONDS = 300  # a step takes well under a second, so this is a process that hangs
# A summary makes many short-lived arrays. Left alone, glibc would fetch new pages for each one.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(192 << 20)}
# Another replica's record takes up to 2 s to arrive, and its score may be quicker.
_REPLICA_WAITS = (0.1, 0.4, 1.5)
_MOST_DOWNLOADS = 64  # each holds a page of records for as long as its client takes to read


class NextPiece(NamedTuple):
    """Asks the child for the next piece of a job's answer."""

    job: int
    query: Query | None  # only in a job's first message
    settings: Settings
    finished: list[int]  # jobs that have ended or lost their client, for the child to drop


class ReportsProcess:
    """The child process that answers queries. It starts on first use, and again after it dies."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: ChildProcess[NextPiece, Progress] | None = None
        self._turn = Turns(max(settings.max_waiting, _FEWEST_WAITING), _too_many)
        self._last_job = 0
        self._jobs: set[int] = set()  # those that the present child holds
        self._finished: list[int] = []

    async def ask(self, query: Query, body: Sequence[bytes] = ()) -> Pieces:
        """Yields the answer's pieces. If the child dies before the first, a new one is asked."""
        answered = False
        for _ in range(2):
            job = self._last_job = self._last_job + 1
            try:
                reply = await self._step(job, query, body)
                while reply:
                    progress, piece = reply
                    if isinstance(progress, Failure):
                        raise progress.error()
                    if progress == "done":
                        return
                    if piece:
                        answered = True
                        yield piece
                    reply = await self._step(job, None, ())
            finally:
                self._finished.append(job)
            if answered:
                break
        message = "The reports process ended, perhaps for want of memory. Try again."
        raise Unavailable(message, retry_after=1)

    async def ask_in_background(self, query: Query) -> None:
        """Leaves no process behind, unless a client has used it."""
        was_running, own_job = self._child is not None, self._last_job + 1
        async for _ in self.ask(query):
            pass
        if not was_running and self._last_job == own_job:
            await self.close()

    async def close(self) -> None:
        child, self._child = self._child, None
        self._jobs.clear()
        if child:
            await child.stop()  # it writes only a cache, so nothing is lost

    async def _step(
        self, job: int, query: Query | None, body: Sequence[bytes]
    ) -> tuple[Progress, bytes] | None:
        await self._turn.acquire(client_key.get(), refusable=query is not None)
        # Shielded: if a client's leaving cancelled it, half a message would stay in the pipe.
        exchange = asyncio.ensure_future(self._exchange(job, query, body))
        exchange.add_done_callback(lambda _: self._turn.release())
        return await asyncio.shield(exchange)

    async def _exchange(
        self, job: int, query: Query | None, body: Sequence[bytes]
    ) -> tuple[Progress, bytes] | None:
        """Returns None if the child that held the job has died."""
        if query is None and job not in self._jobs:
            return None
        finished, self._finished = self._finished, []
        self._jobs = self._jobs.difference(finished) | {job}
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                if not self._child:
                    env = os.environ | _MALLOC
                    self._child = await ChildProcess.start(_WORKER, Progress, env)
                await self._child.send(NextPiece(job, query, self._settings, finished), *body)
                return await self._child.receive()
        except OSError as fault:
            log.warning("the reports process was lost: %r", fault)
            await self.close()
            return None


def _too_many() -> Overloaded:
    return Overloaded("Too many reports are waiting. Ask for fewer at once, or raise max_waiting.")


class Reports(ReportsProcess):
    """The reports process, plus the two operations that also write to the store."""

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__(settings)
        self._store = store
        self._downloads = Shares(_MOST_DOWNLOADS)

    def ask(self, query: Query, body: Sequence[bytes] = ()) -> Pieces:
        pieces = super().ask(query, body)
        return self._download(pieces) if isinstance(query, RecordsQuery) else pieces

    async def _download(self, pieces: Pieces) -> Pieces:
        with self._downloads.holding_one("downloads of records"):
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece

    async def add_scores(self, run: str | None, body: Sequence[bytes]) -> dict[str, Any]:
        """Stores every row of the body, or none. Returns the reply to POST /scores."""
        blocks = await self._read_scores(ScoresQuery(run), body)
        per_run: Counter[str] = Counter()
        for block in blocks:
            per_run.update(block.per_run)
        if len(blocks) > 1:
            stored = await self._store.append_blocks(per_run, map(ScoreBlock.scores, blocks))
        else:
            stored = not per_run or await self._store.append(*blocks[0].scores())
        if not stored:
            message = "The journal cannot be written, so the scores are not safe. Post them again."
            raise Unavailable(message, retry_after=5)
        reply = {"stored": per_run.total(), "ignored": blocks[-1].ignored if blocks else []}
        return reply | ({"left_out": blocks[-1].left_out} if blocks and blocks[-1].left_out else {})

    async def delete(self, run: str) -> None:
        async for _ in self.ask(ForgetQuery(run)):
            pass
        await self._store.delete_run(run)

    async def _read_scores(self, query: ScoresQuery, body: Sequence[bytes]) -> list[ScoreBlock]:
        waits = list(_REPLICA_WAITS) if self._settings.redis_url else []
        while True:
            try:
                return [decode_block(piece) async for piece in self.ask(query, body)]
            except BadRequest as error:
                if error.code != "unknown_request_id" or not waits:
                    raise
            await asyncio.sleep(waits.pop(0))
