"""Group commit: all that arrives in one turn of the event loop goes in one transaction."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from earpiece.records import Entry
from earpiece.store.bulk import append_bulk
from earpiece.store.journal import Journal

log = logging.getLogger(__name__)

MOST_KEPT = 200_000
_MOST_INLINE = 500
_MOST_GROUPED = 5000
_RETRY_SECONDS = 0.25

# The entries of one `append`, and the future that its caller awaits.
_Pending = tuple[Sequence[Entry], asyncio.Future[bool]]


class JournalWriter:
    """The queue in front of the journal. It commits in the event loop if that needs no waiting.

    A large group, a lock held by somebody else or any error sends the work to a thread. If that
    fails too, the entries stay in the queue and are retried.
    """

    def __init__(self, folder: Path) -> None:
        self.error: str | None = None
        self.unwritten = 0
        self._lost = 0
        self._name = os.urandom(8).hex()
        self._blocking = Journal(folder)
        self._inline = Journal(folder, inline=True)
        self._thread = ThreadPoolExecutor(1, "earpiece-writer")
        self._queue: deque[_Pending] = deque()
        self._bulks: set[asyncio.Task[bool]] = set()
        self._draining: asyncio.Task[None] | None = None

    async def write(self, entries: Sequence[Entry]) -> bool:
        """True once they are committed, False once that has failed. Cancelling does not undo it."""
        if len(entries) <= _MOST_GROUPED or self.error:
            return await self._enqueue(entries)
        task = asyncio.create_task(self._write_bulk(entries))
        self._bulks.add(task)
        task.add_done_callback(self._bulks.discard)
        return await asyncio.shield(task)

    async def _write_bulk(self, entries: Sequence[Entry]) -> bool:
        try:
            await asyncio.to_thread(append_bulk, self._blocking.path.parent, entries)
        except Exception:
            return await self._enqueue(entries)
        return True

    def _enqueue(self, entries: Sequence[Entry]) -> asyncio.Future[bool]:
        done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        if self.error:
            done.set_result(False)
        elif not self._queue:
            done.get_loop().call_soon(self._commit)
        if not self.error or self._has_room(len(entries)):
            self._queue.append((entries, done))
            self.unwritten += len(entries)
        return done

    async def close(self) -> None:
        await asyncio.gather(*self._bulks, self.write(()))
        if self._draining:
            await asyncio.wait([self._draining], timeout=4 * _RETRY_SECONDS)
        if self._draining:
            self._draining.cancel()
            lost = self.unwritten + self._lost
            log.error("%d records and scores are lost, as the journal failed: %s", lost, self.error)
        self._thread.submit(self._inline.close)
        await asyncio.wrap_future(self._thread.submit(self._blocking.close))
        self._thread.shutdown()

    def _has_room(self, count: int) -> bool:
        # Batches may fill only half the queue: their senders get a 503 and can post again.
        if self.unwritten + count <= (MOST_KEPT if count == 1 else MOST_KEPT // 2):
            return count > 0
        if count and not self._lost:
            log.error("Too many records wait for the journal. New ones are lost until it works.")
        self._lost += count
        return False

    def _commit(self) -> None:
        if self.unwritten <= _MOST_INLINE and self._commit_inline():
            self._finish(len(self._queue))
        else:
            self._draining = asyncio.create_task(self._drain())

    def _commit_inline(self) -> bool:
        try:
            if self._inline.was_replaced():
                return False
            self._inline.append(self._name, chain.from_iterable(p[0] for p in self._queue))
        except Exception:  # the thread meets it again, and reports it
            return False
        return True

    async def _drain(self) -> None:
        while self._queue:
            group = self._next_group()
            try:
                await asyncio.wrap_future(self._thread.submit(self._commit_blocking, group))
            except Exception as error:  # of any kind, or the requests would wait for ever
                self._fail(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._finish(len(group))
                self._recover()
                if 0 < self.unwritten <= _MOST_INLINE and self._commit_inline():
                    self._finish(len(self._queue))
        self._draining = None

    def _next_group(self) -> list[Sequence[Entry]]:
        group, size = [], 0
        for entries, _ in self._queue:
            group.append(entries)
            if (size := size + len(entries)) >= _MOST_GROUPED:
                break
        return group

    def _commit_blocking(self, group: list[Sequence[Entry]]) -> None:
        if self._inline.was_replaced() and not self.error:
            log.warning("%s was removed or replaced while in use.", self._inline.path)
        self._blocking.follow()
        self._inline.follow()
        self._blocking.append(self._name, chain.from_iterable(group))

    def _finish(self, count: int) -> None:
        for _ in range(count):
            entries, done = self._queue.popleft()
            self.unwritten -= len(entries)
            _settle(done, True)

    def _fail(self, error: Exception) -> None:
        if self.error is None:
            self.error = str(error) or type(error).__name__
            log.error(
                "Cannot write the journal %s: %s. Is the disk full? Records wait in memory.",
                self._blocking.path,
                self.error,
            )
            for _, done in self._queue:
                _settle(done, False)

    def _recover(self) -> None:
        if self.error:
            log.warning("The journal can be written again. Entries lost: %d.", self._lost)
            self.error, self._lost = None, 0


def _settle(done: asyncio.Future[bool], written: bool) -> None:
    if not done.done():
        done.set_result(written)
