"""A run's kept texts, joined to its samples: to show, to search, and to tell failures apart."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from earpiece.capture.content import NOTE, Note
from earpiece.capture.reader import Texts
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.arrays import NO_NAME, digests
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.samples import Samples
from earpiece.reports.listing.rows import FATES, ListRows
from earpiece.stats.arrays import Ints, Mask, find
from earpiece.wire.body import text_of

_SHOWN_CHARACTERS = 200
# Shorter texts, such as "cafe" or "007", would turn up in some random id.
_PART_OF_ID = re.compile(r"req_[0-9a-f]+|[0-9a-f]{8,}")
_DOTTED_I = "İ".casefold()
_SPAN = re.compile(r" \(in the audio from [\d.]+ s to [\d.]+ s\)")


def answers(
    runs: RunCache, run: CachedRun, samples: Samples
) -> Iterator[list[tuple[int, str, str, str | None]]]:
    """Blocks of (place in `samples`, reference, reply, language), where the texts were kept."""
    columns, rows = samples.columns, samples.counted_rows
    places, rows = np.flatnonzero(rows != NO_ROW), rows[rows != NO_ROW]
    order = np.argsort(ids := columns.request_id.values[rows])
    ids, places, choices = ids[order], places[order], columns.choice.values[rows[order]].clip(min=0)
    for block in runs.captures.texts(run.name):
        keys, found = digests(list(block)), []
        spans = ids.searchsorted(keys).tolist(), ids.searchsorted(keys, "right").tolist()
        for texts, start, end in zip(block.values(), *spans, strict=True):
            replies = _replies(texts)
            for place, choice in zip(places[start:end], choices[start:end], strict=True):
                if texts.reference is not None and choice < len(replies):
                    found.append((int(place), texts.reference, replies[choice], texts.language))
        yield found


def _replies(texts: Texts) -> Sequence[str]:
    return texts.choices or (() if texts.reply is None else (texts.reply,))


def add_texts(runs: RunCache, entries: list[dict[str, Any]], labels: list[Note]) -> None:
    """Gives each entry of the list the start of each of its texts."""
    for entry, kept in zip(entries, runs.captures.of_samples(entries, labels), strict=True):
        capture = kept.merged(entry.get("choice", 0))
        asked = (message for message in capture.messages[::-1] if message.get("role") == "user")
        texts = {
            "question": text_of(next(asked, {}).get("content")) or None,
            "reference": capture.reference,
            "reply": capture.reply,
            "message": capture.error,
        }
        entry |= {name: _start(text) for name, text in texts.items() if text is not None}


def _start(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"


def _folded(text: str) -> str:
    """Without case or Unicode form. Turkish has two i's, whose capitals other languages mix up."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text.casefold())
    return text.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i").replace(_DOTTED_I, "i")


class Search:
    """The samples whose task, reference or reply holds a text. An empty one finds them all."""

    def __init__(self, text: str) -> None:
        self._text = _folded(text.strip())
        self._requests: dict[int | None, list[str]] = defaultdict(list)  # by choice, or for all
        self._tasks: list[Texts] = []

    def read(self, runs: RunCache, run: str) -> Iterator[bytes]:
        text, is_id = self._text, _PART_OF_ID.fullmatch(self._text)
        whole = self._requests[None]
        whole += [text] if is_id else []
        for block in runs.captures.texts(run) if text else ():
            for key, texts in block.items():
                if texts.reference and text in _folded(texts.reference):
                    if texts.task:
                        self._tasks.append(Texts(task=texts.task, subset=texts.subset))
                    else:
                        whole.append(key)
                elif is_id and text in key:
                    whole.append(key)
                elif texts.choices:
                    for choice, reply in enumerate(texts.choices):
                        if text in _folded(reply):
                            self._requests[choice].append(key)
                elif texts.reply and text in _folded(texts.reply):
                    self._requests[0].append(key)
            yield b""

    def found(self, rows: ListRows) -> Mask:
        if not self._text:
            return np.ones(len(rows), bool)
        columns = rows.run.columns
        named = np.array([*(self._text in _folded(name) for name in columns.tasks.every()), False])
        requests = np.zeros(len(columns.requests) + 1, bool)  # the last is for NO_ROW
        for choice, keys in self._requests.items():
            hit = np.isin(columns.requests.request_id.values, digests(keys))
            if choice is not None:
                hit &= columns.requests.choice.values.clip(min=0) == choice
            requests[:-1] |= hit
        noted = np.isin(_task_keys(rows.task, rows.subset), _noted_tasks(rows, self._tasks))
        found: Mask = named[rows.task] | requests[rows.request] | (noted & (rows.task != NO_NAME))
        return found


def _task_keys(task: Ints, subset: Ints) -> Ints:
    keys: Ints = task.astype(np.int64) << 32 | subset.astype(np.uint32)
    return keys


def _noted_tasks(rows: ListRows, notes: list[Texts]) -> Ints:
    columns = rows.run.columns
    tasks = columns.tasks.numbers_of([note.task for note in notes])
    return _task_keys(tasks, columns.subsets.numbers_of([note.subset for note in notes]))


class Failure(NamedTuple):
    """What some samples with no answer have in common."""

    fate: str
    cause: str | None
    message: str | None  # where it was kept

    @property
    def id(self) -> str:
        return xxhash.xxh3_64_hexdigest(ascii(tuple(self)).encode())


class Messages:
    """The kept messages of a run's failures, without the place in the clip at which each arose."""

    def __init__(self) -> None:
        self._distinct: dict[str, str] = {}
        self._by_request: dict[str, str] = {}
        self._notes: list[Texts] = []

    def read(self, runs: RunCache, run: str) -> Iterator[bytes]:
        for block in runs.captures.texts(run, only_errors=True):
            for key, texts in block.items():
                if texts.error:
                    message = _SPAN.sub("", texts.error)
                    texts.error = message = self._distinct.setdefault(message, message)
                    if key.startswith(NOTE):
                        self._notes.append(texts)
                    else:
                        self._by_request[key] = message
            yield b""

    def groups(self, rows: ListRows, chosen: Mask | None = None) -> dict[Failure, list[int]]:
        """A row for each sample with no answer, by its failure."""
        failed = rows.failures if chosen is None else rows.failures[chosen[rows.failures]]
        columns, request = rows.run.columns, rows.request[failed]
        ids = np.zeros(len(failed), np.uint64)
        ids[request != NO_ROW] = columns.requests.request_id.values[request[request != NO_ROW]]
        places = find(ids, digests(list(self._by_request))).tolist()
        captured = [*self._by_request.values(), None]
        models = columns.models.numbers_of([note.model for note in self._notes]).tolist()
        tasks = _noted_tasks(rows, self._notes).tolist()
        noted = {
            (task, model, note.repeat): note.error
            for task, model, note in zip(tasks, models, self._notes, strict=True)
        }
        labels = _task_keys(rows.task, rows.subset), rows.model, rows.repeat
        samples = zip(*(column[failed].tolist() for column in labels), strict=True)
        fates, found = rows.fate[failed].tolist(), defaultdict(list)
        for row, place, sample, fate, cause in zip(
            failed.tolist(), places, samples, fates, rows.causes(failed), strict=True
        ):
            found[FATES[fate], cause, captured[place] or noted.get(sample)].append(row)
        return {Failure(*kind): own for kind, own in found.items()}
