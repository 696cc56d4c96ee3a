"""Reads captures and notes back. URLs lose their secrets here too: version 1 kept them whole."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from earpiece.capture.archive import Archive
from earpiece.capture.content import Capture, CapturedClip, LocalNote, Note, hide_url_secrets
from earpiece.errors import Unavailable
from earpiece.settings import Settings
from earpiece.store.journal import storable
from earpiece.wire.body import Json

T = TypeVar("T")

_WRITE_SECONDS = 2  # content is written after the reply, so a reader waits this long for it


class Texts(msgspec.Struct, gc=False):
    """The fields of a `Capture` or a `Note` that are read of a whole run."""

    reference: str | None = None
    reply: str | None = None
    error: str | None = None
    language: str | None = None
    choices: tuple[str, ...] = ()
    task: str = ""  # only a note has labels
    subset: str = ""
    model: str = ""
    repeat: int = 0


_decode_texts = msgspec.json.Decoder(list[Texts]).decode


def _texts(stored: Iterable[bytes]) -> list[Texts]:
    found = _decode_texts(b"[%s]" % b",".join(stored))
    for place, one in enumerate(found):  # looking for one character is ten times as quick
        if "/" in (one.reference or "") or "/" in (one.reply or "") or one.error:
            found[place] = _decoded(msgspec.json.encode(one), Texts) or one
    return found


def _decoded(stored: bytes | None, kind: type[T]) -> T | None:
    return msgspec.json.decode(hide_url_secrets(stored), type=kind) if stored else None


class Kept(NamedTuple):
    """All that is kept of one sample."""

    capture: Capture | None
    task: LocalNote | None
    error: str | None  # from a note

    def merged(self, choice: int) -> Capture:
        """The content of one choice, with what only the notes have."""
        task = self.task or LocalNote("")
        found = self.capture or Capture()
        if not found.messages and task.question is not None:
            clips = [{"type": "audio", "clip": number} for number in range(len(task.files))]
            parts = [*clips, {"type": "text", "text": task.question}]
            found = replace(found, messages=[{"role": "user", "content": parts}])
        further = found.choices[choice] if choice < len(found.choices) else None
        return replace(
            found,
            reply=further if choice else found.reply,
            reference=task.reference if found.reference is None else found.reference,
            error=found.error or self.error,
            choices=[],
        )


class CaptureReader:
    """Reads captures back, in any thread. It blocks, makes no files and needs no gateway."""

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
        with self._faults_explained(), self._archive.looking_up() as look_up:
            return _decoded(look_up(request_id), Capture)

    def audio_path(self, clip: CapturedClip) -> Path:
        """The file may be removed at any moment, by the size cap or with its run."""
        return self._archive.clip_path(clip.digest)

    def of_samples(self, entries: Sequence[Json], labels: Sequence[Note]) -> Iterator[Kept]:
        """For entries of /samples, each with the labels of any note about its failure."""
        with self._faults_explained(), self._archive.looking_up() as look_up:
            for entry, note in zip(entries, labels, strict=True):
                failure = None
                if entry.get("fate") in ("failed", "unsent"):
                    failure = _decoded(look_up(note.key(entry["run"])), LocalNote)
                yield Kept(
                    _decoded(look_up(entry.get("request_id", "")), Capture),
                    _decoded(look_up(note.of_task().key(entry["run"])), LocalNote),
                    failure.error if failure else None,
                )

    def texts(self, run: str, only_errors: bool = False) -> Iterator[dict[str, Texts]]:
        """All of a run's captures and notes by key, in blocks."""
        with self._faults_explained():
            for block in self._archive.scan(storable(run), b'"error":"' if only_errors else None):
                yield dict(zip(block, _texts(block.values()), strict=True))

    @contextmanager
    def _faults_explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            folder = self._archive.folder
            raise Unavailable(f"Cannot read the captured content in {folder}: {error}.") from None
