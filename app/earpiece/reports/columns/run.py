"""One run's records and scores as columns, in the order in which they were read."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

import msgspec
import numpy as np

from earpiece.records import Entry, Record, Score, decode_entry
from earpiece.reports.columns.arrays import NO_NAME, Column, NameIndex, digests
from earpiece.reports.columns.fields import MEASURES
from earpiece.stats.arrays import Ints, find
from earpiece.stats.repeats import NO_REPEAT

_NUMBERS = (*MEASURES, "cost", "word_errors", "reference_words")
NO_ROW = -1


class Trait:
    """The bits of a request's `traits`. They are plain numbers because an enum is slower."""

    ANSWERED = 1
    HUNG_UP = 2
    EMPTY = 4
    LENGTH_CUT = 8
    WITH_AUDIO = 16
    CHUNKED = 32
    JOINED_BLINDLY = 64  # chunks were joined, and the task may not be a transcription
    SEEDED = 128


class _EntryColumns:
    """The columns that records and scores share."""

    def __init__(self) -> None:
        self.time = Column(np.float64)
        self.request_id = Column(np.uint64)
        self.model = Column(np.int32)
        self.task = Column(np.int32)
        self.repeat = Column(np.int16)
        self._order: Ints = np.empty(0, np.int32)

    def __len__(self) -> int:
        return len(self.time.values)

    def in_time_order(self) -> Ints:
        """Row numbers. Ids break ties, so the order does not depend on the store."""
        if (known := len(self._order)) < len(self):
            time = self.time.values
            settled = bisect_left(self._order, time[known:].min(), key=time.__getitem__)
            rows = np.append(self._order[settled:], np.arange(known, len(self), dtype=np.int32))
            rows = rows[np.lexsort((self.request_id.values[rows], time[rows]))]
            self._order = np.append(self._order[:settled], rows)
        return self._order

    def _extend(self, entries: Sequence[Entry], models: NameIndex, tasks: NameIndex) -> None:
        self.time.extend(np.array([entry.time for entry in entries]))
        self.request_id.extend(digests(entry.request_id or "" for entry in entries))
        self.model.extend(models.add([entry.model for entry in entries]))
        self.task.extend(tasks.add([entry.task for entry in entries]))
        self.repeat.extend(_int64([NO_REPEAT if e.repeat is None else e.repeat for e in entries]))


class RequestColumns(_EntryColumns):
    """One row per request."""

    def __init__(self) -> None:
        super().__init__()
        self.traits = Column(np.uint8)
        self.seed = Column(np.int16)
        self.client_retry = Column(np.int8)
        self.numbers = {name: Column(np.float32) for name in _NUMBERS}
        self.changes: dict[str | None, Counter[str]] = defaultdict(Counter)  # by model

    def add(self, records: list[Record], models: NameIndex, tasks: NameIndex) -> None:
        self._extend(records, models, tasks)
        self.traits.extend(np.array([_traits(record) for record in records], np.uint8))
        self.seed.extend(_int64([record.seed or 0 for record in records]))
        self.client_retry.extend(_int64([record.client_retry for record in records]))
        for name, column in self.numbers.items():
            column.extend(np.array(list(map(attrgetter(name), records)), float))
        for (model, changes), count in Counter((r.model, r.changes) for r in records).items():
            self.changes[model].update(dict.fromkeys(changes, count))


class ScoreColumns(_EntryColumns):
    """One row per posted row of scores."""

    def __init__(self) -> None:
        super().__init__()
        self.request_row = Column(np.int32)  # of the request that the score names, once read
        self.by_name: dict[str, tuple[Column, Column]] = {}  # rows, and their values

    def add(self, scores: list[Score], models: NameIndex, tasks: NameIndex) -> None:
        found: dict[str, dict[int, float]] = defaultdict(dict)
        for row, score in enumerate(scores, len(self)):
            for name, value in score.scores.items():
                found[name][row] = value
        for name, added in found.items():
            rows, values = self.by_name.setdefault(name, (Column(np.int32), Column(np.float32)))
            rows.extend(np.array(list(added)))
            values.extend(np.array(list(added.values()), float))
        self._extend(scores, models, tasks)
        self.request_row.extend(np.full(len(scores), NO_ROW))

    def link(self, requests: RequestColumns) -> None:
        """Gives each score that names a request that request's row, model and task."""
        open_rows = np.flatnonzero((self.task.values < 0) & (self.request_row.values == NO_ROW))
        if not len(open_rows):
            return
        found = find(self.request_id.values[open_rows], requests.request_id.values)
        rows, found = open_rows[found >= 0], found[found >= 0]
        self.request_row.values[rows] = found
        self.task.values[rows] = tasks = requests.task.values[found]
        self.model.values[rows] = np.where(tasks >= 0, requests.model.values[found], NO_NAME)


class RunColumns:
    """Everything stored for one run."""

    def __init__(self) -> None:
        self.models, self.tasks = NameIndex(), NameIndex()
        self.requests, self.scores = RequestColumns(), ScoreColumns()
        self.unreadable = 0

    def __len__(self) -> int:
        return len(self.requests) + len(self.scores) + self.unreadable

    @property
    def size_bytes(self) -> int:
        """An upper estimate."""
        score_values = sum(len(rows.values) for rows, _ in self.scores.by_name.values())
        rows = 120 * len(self.requests) + 36 * len(self.scores) + 12 * score_values
        return rows + self.tasks.size_bytes + self.models.size_bytes

    def model_numbers(self) -> dict[str, int]:
        """In the order of their names."""
        return dict(sorted((self.models[number], number) for number in range(len(self.models))))

    def add(self, encoded: list[bytes]) -> None:
        entries = []
        for data in encoded:
            try:
                entries.append(decode_entry(data))
            except (msgspec.DecodeError, UnicodeDecodeError):
                self.unreadable += 1
        if records := [entry for entry in entries if isinstance(entry, Record)]:
            self.requests.add(records, self.models, self.tasks)
        if scores := [entry for entry in entries if isinstance(entry, Score)]:
            self.scores.add(scores, self.models, self.tasks)


def _traits(record: Record) -> int:
    answered = record.outcome == "ok"
    audio = record.audio_seconds is not None or "unchecked:audio_url" in record.changes
    described = record.task_type is not None or record.reference_words is not None
    return (
        answered * Trait.ANSWERED
        | (record.outcome == "hung_up") * Trait.HUNG_UP
        | (answered and record.empty) * Trait.EMPTY
        | (answered and record.finish_reason == "length") * Trait.LENGTH_CUT
        | (audio or record.chunks is not None) * Trait.WITH_AUDIO
        | ((record.chunks or 0) > 1) * Trait.CHUNKED
        | (record.joined and not described) * Trait.JOINED_BLINDLY
        | (record.seed is not None) * Trait.SEEDED
    )


def _int64(numbers: list[int]) -> Ints:
    """Larger numbers wrap around, which keeps unsigned 64-bit seeds apart."""
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        return np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64)
