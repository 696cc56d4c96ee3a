"""Takes captures from the requests, and stores them from a thread of its own."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from earpiece.capture.archive import Archive, QueuedCapture
from earpiece.capture.content import Draft
from earpiece.errors import BadRequest
from earpiece.settings import Settings
from earpiece.store.journal import Journal, storable

log = logging.getLogger(__name__)

QUEUE_BYTES = 128 << 20  # shared out between the workers
_ITEM_BYTES = 1024  # what a queued capture takes beside its content
_BATCH_SECONDS = 0.05
_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 10
_WARN_SECONDS = 60
_REASONS = {
    "queue_full": "the disk does not keep up",
    "disk_full": "the disk is nearly full, and the rest is kept for the journal",
    "too_large": "one request is larger than capture_max_mb",
    "error": "it cannot be written",
}


class CaptureWriter:
    """A worker's bounded queue in front of the archive. No request ever waits for it.

    Its thread also removes the content of the runs that the journal shows to be deleted.
    """

    def __init__(self, settings: Settings, on_drop: Callable[[str], None]) -> None:
        """`on_drop` is told the reason whenever a capture is not kept."""
        self._settings, self._on_drop = settings, on_drop
        self._archive = Archive(settings)
        self._queue: list[QueuedCapture] = []
        self._held_bytes = 0  # of the queue, and of the batch that is being written
        self._lock = threading.Lock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="earpiece-capture", daemon=True)
        self._warned: dict[str, float] = {}
        self._removals_since = 0.0

    def start(self) -> None:
        self._thread.start()

    async def close(self) -> None:
        """Stores what is queued, within a bounded time."""
        self._stopping.set()
        self._wake.set()
        await asyncio.to_thread(self._thread.join, _CLOSE_SECONDS)
        if self._thread.is_alive():
            log.warning("Some captured content is not kept, since the disk does not keep up.")

    def wanted(self, option: bool | None) -> bool:
        """Whether to capture a request that has this `capture` option."""
        if option and self._settings.capture == "never":
            raise BadRequest(
                "This gateway keeps no content, since its setting capture is 'never'. "
                "Leave out the option capture, or change that setting.",
                param="capture",
                code="capture_disabled",
            )
        return bool(option) or self._settings.capture == "always"

    def add(self, request_id: str, run: str, make_draft: Callable[[], Draft]) -> None:
        """Never raises. Call it before the record is written, so that a deletion takes both."""
        try:
            draft = make_draft()
        except Exception as error:
            self._drop("error", error)
            return
        size = _memory_of(draft)
        with self._lock:
            # An empty queue takes a request of any size.
            fits = (
                not self._held_bytes
                or self._held_bytes + size <= QUEUE_BYTES / self._settings.workers
            )
            if fits:
                self._queue.append(QueuedCapture(request_id, storable(run), time.time(), draft))
                self._held_bytes += size
        if fits:
            self._wake.set()
        else:
            self._drop("queue_full")

    def _run(self) -> None:
        self._maintain(self._archive.tidy)
        while True:
            last_turn = self._stopping.is_set()
            self._wake.clear()
            self._store_queue()
            self._maintain(self._follow_deletions)
            if last_turn:
                return
            self._stopping.wait(_BATCH_SECONDS)  # lets captures gather, as each commit is synced
            self._wake.wait(0 if self._stopping.is_set() else _POLL_SECONDS)

    def _store_queue(self) -> None:
        with self._lock:
            batch, self._queue, size = self._queue, [], self._held_bytes
        if not batch:
            return
        # A run may have been deleted while its captures were queued.
        self._removals_since = min(self._removals_since, batch[0].time)
        try:
            for reason in self._archive.add(batch):
                self._drop(reason)
        except Exception as error:
            for _ in batch:
                self._drop("error", error)
        with self._lock:
            self._held_bytes -= size

    def _follow_deletions(self) -> None:
        began = time.time()
        with closing(Journal(self._settings.data_dir, reading=True)) as journal:
            removals = journal.removals(self._removals_since)
        if removals:
            self._archive.delete(removals)
        self._removals_since = began - _CLOSE_SECONDS  # a deletion is timed before it commits

    def _maintain(self, step: Callable[[], None]) -> None:
        try:
            if self._archive.exists():
                step()
        except Exception as error:
            self._warn("maintenance", f"Cannot remove old captured content yet: {error}.")

    def _drop(self, reason: str, error: Exception | None = None) -> None:
        self._on_drop(reason)
        cause = f"{_REASONS[reason]} ({error})" if error else _REASONS[reason]
        self._warn(reason, f"Content is not captured in {self._archive.folder}: {cause}.")

    def _warn(self, topic: str, message: str) -> None:
        if (now := time.monotonic()) >= self._warned.get(topic, 0):
            self._warned[topic] = now + _WARN_SECONDS
            log.warning(message)


def _memory_of(draft: Draft) -> int:
    """Base64 is a view of the request's body, and keeps all of that body alive."""
    buffers = [memoryview(clip.data).obj for clip in draft.clips.values()]
    audio = {id(buffer): memoryview(buffer).nbytes for buffer in buffers}
    return _ITEM_BYTES + len(draft.json) + sum(audio.values())
