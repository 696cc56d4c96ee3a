"""Takes captures from the requests, and stores them from a thread of its own."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing

from earpiece.capture.archive import Archive, QueuedCapture, Room
from earpiece.capture.content import Draft
from earpiece.errors import BadRequest, Overloaded
from earpiece.processes.turns import Shares
from earpiece.settings import Settings
from earpiece.settings.load import variable
from earpiece.store.journal import Journal, storable
from earpiece.wire.secrets import Redactor, spellings

log = logging.getLogger(__name__)

QUEUE_BYTES = 128 << 20  # shared out between the workers
_ITEM_BYTES = 1024  # what a queued capture takes beside its content
_BATCH_SECONDS = 0.05
_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 10
_WAIT_SECONDS = 10  # the longest that a request waits for the disk
_WARN_SECONDS = 60
_NAMED_RUNS = 5
_REASONS = {
    "queue_full": "the disk does not keep up",
    "disk_full": "the disk is nearly full, and the rest is kept for the journal",
    "too_large": "one request is larger than capture_max_mb",
    "folder_full": "what requests asked to keep fills capture_max_mb",
    "error": "it cannot be written",
}


class CaptureWriter:
    """A worker's bounded queue in front of the archive.

    A request that asks for capture is promised its room before the model is called, or is refused.
    Its thread also removes the content of the runs that the journal shows to be deleted.
    """

    def __init__(
        self, settings: Settings, on_drop: Callable[[str], None], keys: Iterable[bytes] = ()
    ) -> None:
        """`on_drop` is told why a capture is not kept. `keys` are the upstreams' `spellings`."""
        self._settings, self._on_drop = settings, on_drop
        self._keys: set[bytes] = set()
        self.hide_keys(settings, keys)
        self._archive = Archive(settings)
        self._queue: list[tuple[QueuedCapture, str, int]] = []  # each with its key and its bytes
        self._held = Shares(QUEUE_BYTES / settings.workers)  # with the batch that is being written
        self._promised: dict[str, int] = {}  # by request, the bytes that it is expected to need
        self._promised_bytes = 0
        self._room, self._rounds = Room(0, 0), 0  # the thread measures the room in each round
        self._lock = threading.Lock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="earpiece-capture", daemon=True)
        self._warned: dict[str, float] = {}
        self._removals_since = 0.0

    def hide_keys(self, settings: Settings, keys: Iterable[bytes]) -> None:
        """Adds to the keys that are never kept. One that a reload has revoked stays among them."""
        clients = (
            one.key.get_secret_value().strip() if one.key else variable(one.key_env or "")
            for one in settings.api_keys
        )
        self._keys |= {*keys, *spellings(filter(None, clients))}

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
        return bool(option) or self._settings.capture in ("always", "text")

    async def promise_room(self, request_id: str, key: str | None, size: int) -> None:
        """For a request of `size` bytes that asks for capture. `add` must follow."""
        if size > (most := self._settings.capture_max_mb) * 2**20:
            raise _no_room(
                f"It needs {size / 2**20:.1f} MiB, so raise capture_max_mb, which is {most:g}"
            )
        deadline, fresh = time.monotonic() + _WAIT_SECONDS, self._rounds + 2
        # Before a refusal the thread makes a whole round, since a run may just have been deleted.
        while not self._held.fits(key or "", 0) or (self._shortage(size) and self._rounds < fresh):
            if time.monotonic() > deadline:
                message = "The disk does not keep up with your captures. Send fewer at once."
                raise Overloaded(message, param="capture", retry_after=_WAIT_SECONDS)
            self._wake.set()
            await asyncio.sleep(_BATCH_SECONDS)
        if remedy := self._shortage(size):
            runs = await asyncio.to_thread(self._archive.oldest_runs, _NAMED_RUNS)
            named = ", ".join(f"'{run}' ({count:,} captured)" for run, count in runs)
            advice = f", or delete a run with DELETE /runs/NAME. The oldest are {named}"
            raise _no_room(remedy + advice if runs else remedy)
        self._promised[request_id] = size
        self._promised_bytes += size

    def _shortage(self, size: int) -> str | None:
        """What to do if there is no room for that many more bytes."""
        with self._lock:
            wanted, room = size + self._promised_bytes + self._held.used, self._room
        if wanted > room.in_folder:
            return f"Raise capture_max_mb, which is {self._settings.capture_max_mb:g}"
        return "Free some space on the disk of capture_dir" if wanted > room.on_disk else None

    def add(
        self, request_id: str, run: str, make_draft: Callable[[], Draft], key: str | None = None
    ) -> None:
        """Never raises. Call it before the record is written, so that a deletion takes both."""
        is_asked, key = request_id in self._promised, key or ""
        self._promised_bytes -= self._promised.pop(request_id, 0)
        try:
            draft = make_draft()
        except Exception as error:
            self._drop("error", error)
            return
        if self._settings.capture == "text" and not is_asked:
            draft = draft._replace(clips={})
        keys = sorted({*self._keys, *spellings([key])}, key=len, reverse=True)
        draft = draft._replace(json=Redactor(tuple(keys)).redact(draft.json))
        size = _memory_of(draft)
        with self._lock:
            # An empty queue takes a request of any size.
            if fits := is_asked or not self._held.used or self._held.fits(key, size):
                item = QueuedCapture(request_id, storable(run), time.time(), draft, is_asked)
                self._queue.append((item, key, size))
                self._held.add(key, size)
        if fits:
            self._wake.set()
        else:
            self._drop("queue_full")

    async def wait_while_overfull(self) -> None:
        """Call it after the reply. The request's share of memory then covers what does not fit."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._held.used > self._held.limit and time.monotonic() < deadline:
            await asyncio.sleep(_BATCH_SECONDS)

    def _run(self) -> None:
        self._store_queue()
        self._maintain(lambda: self._archive.tidy(self._store_queue))
        while True:
            is_last_round = self._stopping.is_set()
            self._wake.clear()
            self._store_queue()
            self._maintain(self._follow_deletions)
            self._rounds += 1
            if is_last_round:
                return
            self._stopping.wait(_BATCH_SECONDS)  # lets captures gather, as each commit is synced
            self._wake.wait(0 if self._stopping.is_set() else _POLL_SECONDS)

    def _store_queue(self) -> None:
        with self._lock:
            queued, self._queue = self._queue, []
        if queued:
            self._store([item for item, _, _ in queued])
        try:
            room = self._archive.room()
        except Exception:  # writing will fail as well, and reports it
            room = Room(math.inf, math.inf)
        with self._lock:
            self._room = room
            for _, key, size in queued:
                self._held.add(key, -size)

    def _store(self, batch: list[QueuedCapture]) -> None:
        # A run may have been deleted while its captures were queued.
        self._removals_since = min(self._removals_since, batch[0].time)
        try:
            for reason in self._archive.add(batch):
                self._drop(reason)
        except Exception as error:
            for _ in batch:
                self._drop("error", error)

    def _follow_deletions(self) -> None:
        # A deletion is timed before it commits, so the next look goes back a little.
        since, self._removals_since = self._removals_since, time.time() - _CLOSE_SECONDS
        try:
            with closing(Journal(self._settings.data_dir, reading=True)) as journal:
                removals = journal.removals(since)
            self._archive.delete(removals, self._store_queue)
        except Exception:
            self._removals_since = min(self._removals_since, since)
            raise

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


def _no_room(remedy: str) -> BadRequest:
    return BadRequest(
        f"There is no room to capture this request. {remedy}. "
        "Without the option capture it would be served.",
        param="capture",
        code="capture_full",
    )
