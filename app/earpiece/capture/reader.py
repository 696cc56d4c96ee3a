"""Reads captured content back. Synchronous."""

import sqlite3
import time
from pathlib import Path

import msgspec

from earpiece.capture.archive import Archive
from earpiece.capture.content import Capture, CapturedClip
from earpiece.errors import Unavailable
from earpiece.records import Record
from earpiece.settings import Settings

_WRITE_SECONDS = 2  # content is written after the reply, and is waited for this long


class CaptureReader:
    """A view of the capture folder, for any thread. It makes no files and needs no gateway."""

    def __init__(self, settings: Settings) -> None:
        self._archive = Archive(settings)

    def read(self, request_id: str, *, ended: float = 0) -> Capture | None:
        """Given the time at which the request `ended`, it waits for a write that is under way."""
        deadline = min(ended, time.time()) + _WRITE_SECONDS
        try:
            while not (stored := self._archive.read(request_id)) and time.time() < deadline:
                time.sleep(0.02)
            return msgspec.json.decode(stored, type=Capture) if stored else None
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            folder = self._archive.folder
            raise Unavailable(f"Cannot read the captured content in {folder}: {error}.") from None

    def audio_path(self, clip: CapturedClip) -> Path:
        """The file may be removed at any moment, by the size cap or with its run."""
        return self._archive.clip_path(clip.digest)

    def why_missing(self, record: Record) -> str:
        if not record.captured:
            return "This request did not ask for capture."
        return (
            "This request asked for capture, but its content is not here. Another replica may have "
            "it, capture_max_mb may have removed it, or the disk was too full or too slow."
        )
