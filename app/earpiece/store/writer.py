"""Group commit: all that arrives in one turn of the event loop goes in one transaction."""

import asyncio
import logging
import os
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from earpiece.records import Entry
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.gaps.losses import JOURNAL_FAILED, StatusFile, unshipped_losses
from earpiece.store.journal import Journal, Loss, by_run, json_array, storable

log = logging.getLogger(__name__)

MOST_KEPT = 200_000
_MOST_LOST_RUNS = 10_000
_MOST_INLINE = 500
_MOST_GROUPED = 5000
_RETRY_SECONDS = 0.25
_PIECE = 2000
_ABANDONED_AFTER_SECONDS = 3600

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
        # What callers were told is not written: the head of the queue, and what it had no room for.
        self._overdue = 0
        self._waiting, self._lost = Counter[str](), Counter[str]()
        self._loss_id = os.urandom(8).hex()
        self._removed: list[Loss] = []
        self._name = os.urandom(8).hex()
        self._blocking = Journal(folder)
        self._inline = Journal(folder, inline=True)
        self._status = StatusFile(folder, self._name)
        self._thread = ThreadPoolExecutor(1, "earpiece-writer")
        self._queue: deque[_Pending] = deque()
        self._bulks: set[asyncio.Task[bool]] = set()
        self._draining: asyncio.Task[None] | None = None

    async def write(self, entries: Sequence[Entry]) -> bool:
        """True once they are committed, False once that has failed. Cancelling does not undo it."""
        if len(entries) <= _MOST_GROUPED or self.error:
            return await self._enqueue(entries)
        return await self._shielded(self._write_bulk(entries))

    async def write_blocks(
        self, counts: Mapping[str, int], blocks: Iterable[Sequence[Entry]]
    ) -> bool:
        def write() -> bool:
            try:
                append_blocks(self._blocking.path.parent, counts, blocks)
            except JOURNAL_ERRORS as error:
                log.error("Cannot write a batch to the journal: %s", error)
                return False
            return True

        return not self.error and await self._shielded(asyncio.to_thread(write))

    async def _shielded(self, work: Coroutine[None, None, bool]) -> bool:
        task = asyncio.create_task(work)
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
        if self.unwritten >= MOST_KEPT:
            self._fail(OSError("the disk does not keep up"))
        if self.error:
            done.set_result(False)
        elif not self._queue:
            done.get_loop().call_soon(self._commit)
        if not self.error or self._has_room(entries):
            self._queue.append((entries, done))
            self.unwritten += len(entries)
        if self.error:
            self._note_overdue()
        return done

    def _note_overdue(self) -> None:
        """Counts all that is queued as overdue, before any of its callers can send a reply."""
        for index in range(self._overdue, len(self._queue)):
            entries, done = self._queue[index]
            self._waiting.update(storable(entry.run) for entry in entries)
            _settle(done, False)
        self._overdue = len(self._queue)
        self._publish()

    def _publish(self) -> None:
        self._status.write(self._waiting, self._lost, self._loss_id, self.error or "")

    async def close(self) -> None:
        await asyncio.gather(*self._bulks, self.write(()))
        if self._draining:
            await asyncio.wait([self._draining], timeout=4 * _RETRY_SECONDS)
        if self._draining:
            self._draining.cancel()
            lost = self.unwritten + self._lost.total()
            log.error("%d records and scores are lost, as the journal failed: %s", lost, self.error)
        self._thread.submit(self._inline.close)
        await asyncio.wrap_future(self._thread.submit(self._blocking.close))
        self._thread.shutdown()
        self._status.close(keep=bool(self._waiting or self._lost))

    def _has_room(self, entries: Sequence[Entry]) -> bool:
        count = len(entries)
        # Batches may fill only half the queue: their senders get a 503 and can post again.
        if self.unwritten + count <= (MOST_KEPT if count == 1 else MOST_KEPT // 2):
            return count > 0
        if count == 1 and not self._lost:
            log.error("Too many records wait for the journal. New ones are lost until it works.")
        if count == 1:
            run = storable(entries[0].run)
            if run in self._lost or len(self._lost) < _MOST_LOST_RUNS:
                self._lost[run] += 1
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
        except Exception:  # the thread gets the same error, and reports it
            return False
        return True

    async def _drain(self) -> None:
        while self._queue or self._lost:
            group, lost = self._next_group(), self._lost.copy()
            try:
                await asyncio.wrap_future(self._thread.submit(self._commit_blocking, group, lost))
            except Exception as error:  # of any kind, or the requests would wait for ever
                self._fail(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._finish(len(group))
                self._recover(lost)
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

    def _commit_blocking(self, group: list[Sequence[Entry]], lost: Counter[str]) -> None:
        if self._inline.was_replaced() and not self.error:
            log.warning("%s was removed or replaced while in use.", self._inline.path)
            with suppress(*JOURNAL_ERRORS):
                self._removed += unshipped_losses(self._inline.unshipped())
        self._blocking.follow()
        self._inline.follow()
        self._status.follow()
        losses = [
            Loss(self._loss_id, run, time.time(), n, JOURNAL_FAILED) for run, n in lost.items()
        ]
        self._blocking.add_losses(self._removed + losses)
        self._removed = []
        self._blocking.append(self._name, chain.from_iterable(group))

    def _finish(self, count: int) -> None:
        had_overdue = self._overdue
        for _ in range(count):
            entries, done = self._queue.popleft()
            self.unwritten -= len(entries)
            _settle(done, True)
            if self._overdue:
                self._overdue -= 1
                self._waiting.subtract(storable(entry.run) for entry in entries)
        if had_overdue:
            self._waiting = +self._waiting
            self._publish()

    def _fail(self, error: Exception) -> None:
        if self.error is None:
            self.error = str(error) or type(error).__name__
            log.error(
                "Cannot write the journal %s: %s. Is the disk full? Records wait in memory.",
                self._blocking.path,
                self.error,
            )
            self._note_overdue()

    def _recover(self, noted: Counter[str]) -> None:
        """Ends the failure, once the journal has a note of all that was lost in it."""
        if self.error and noted == self._lost:
            log.warning("The journal can be written again. Entries lost: %d.", noted.total())
            self.error, self._lost, self._loss_id = None, Counter(), os.urandom(8).hex()
            self._publish()


def _settle(done: asyncio.Future[bool], written: bool) -> None:
    if not done.done():
        done.set_result(written)


def append_bulk(folder: Path, entries: Sequence[Entry]) -> None:
    counts = Counter(entry.run for entry in entries)
    starts = range(0, len(entries), _PIECE)
    append_blocks(folder, counts, (entries[start : start + _PIECE] for start in starts))


def append_blocks(
    folder: Path, counts: Mapping[str, int], blocks: Iterable[Sequence[Entry]]
) -> None:
    """Writes a large batch, all or none, without holding the journal's lock for long.

    `counts` says how many entries each run has in all the blocks, which are read one by one. They
    go under the ids of lanes that do not exist yet, and one short transaction then makes the lanes.
    Until it does, the rows are marked for erasing in an hour, so nobody sees half a batch.
    """
    sizes, filled, now = Counter[str](), Counter[str](), time.time()
    for run, count in counts.items():
        sizes[storable(run)] += count
    with closing(Journal(folder)) as journal:
        lanes = _reserve(journal, +sizes, now + _ABANDONED_AFTER_SECONDS)
        try:
            for block in blocks:
                _fill(journal, lanes, filled, block, now)
            _publish(journal, lanes, filled, now)
        except sqlite3.Error:
            with suppress(sqlite3.Error), journal.writing() as sql:
                for lane in lanes.values():
                    sql.execute("UPDATE garbage SET due = 0 WHERE low = ?", (lane << 32 | 1,))
            raise


def _reserve(journal: Journal, sizes: Counter[str], due: float) -> dict[str, int]:
    lanes = {}
    with journal.writing() as sql:
        for run, size in sizes.items():
            # The id of a deleted row is never given out again.
            lanes[run] = lane = journal.new_lane(run, "")
            sql.execute("DELETE FROM lanes WHERE id = ?", (lane,))
            journal.discard(lane, 0, size, due)
    return lanes


def _fill(
    journal: Journal,
    lanes: dict[str, int],
    filled: Counter[str],
    block: Sequence[Entry],
    now: float,
) -> None:
    for run, entries in by_run(block).items():
        array = json_array(entries)
        began = time.monotonic()
        with journal.writing():
            journal.insert(lanes[run], filled[run], array, now)
        filled[run] += len(entries)
        # Other writers poll for the lock, so leave them a gap.
        time.sleep(min(time.monotonic() - began, 0.03))


def _publish(journal: Journal, lanes: dict[str, int], sizes: Counter[str], now: float) -> None:
    writer = os.urandom(8).hex()
    with journal.writing() as sql:
        for run, lane in lanes.items():
            if not sql.execute("DELETE FROM garbage WHERE low = ?", (lane << 32 | 1,)).rowcount:
                raise sqlite3.OperationalError("the batch took so long that it was given up")
            sql.execute(
                "INSERT INTO lanes (id, run, writer, last, updated) VALUES (?, ?, ?, ?, ?)",
                (lane, run, writer, sizes[run], now),
            )
