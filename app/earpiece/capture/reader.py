"""Reads captured content back. Synchronous."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from earpiece.capture.archive import Archive
from earpiece.capture.content import Capture, CapturedClip, hide_url_secrets
from earpiece.errors import Unavailable
from earpiece.records import Record
from earpiece.settings import Settings

_WRITE_SECONDS = 2  # content is written after the reply, and is waited for this long


class CaptureReader:
    """A view of the capture folder, for any thread. It makes no files and needs no gateway."""

    def __init__(self, settings: Settings) -> None:
        self._archive = Archive(settings)

    def size(self, request_id: str, *, ended: float = 0) -> int:
        """The bytes of a capture's text, or 0 if it is not here.

        Given the time at which the request `ended`, it waits for a write that is under way.
        """
        deadline = min(ended, time.time()) + _WRITE_SECONDS
        with self._faults_explained():
            while not (size := self._archive.size(request_id)) and time.time() < deadline:
                time.sleep(0.02)
        return size

    def read(self, request_id: str) -> Capture | None:
        with self._faults_explained():
            stored = self._archive.read(request_id)
            if not stored or stored.startswith(b"\0"):  # it is being erased
                return None
            # An index of version 1 may hold URLs whole.
            return msgspec.json.decode(hide_url_secrets(stored), type=Capture)

    def audio_path(self, clip: CapturedClip) -> Path:
        """The file may be removed at any moment, by the size cap or with its run."""
        return self._archive.clip_path(clip.digest)

    def why_missing(self, record: Record) -> str:
        if not record.captured:
            return "This request did not ask for capture."
        return (
            "This request was to be captured, but its content is not here. Another replica may "
            "have it, or the disk failed. Under `capture: always`, newer content may have its room."
        )

    @contextmanager
    def _faults_explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            folder = self._archive.folder
            raise Unavailable(f"Cannot read the captured content in {folder}: {error}.") from None
