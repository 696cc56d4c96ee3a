"""The columns that all stored entries share, and those of a plan."""

from bisect import bisect_left
from collections.abc import Sequence
from math import nan

import msgspec
import numpy as np

from earpiece.records import (
    Choice,
    Fate,
    Intent,
    Outcome,
    Split,
    Writing,
    decode_entry,
    encode_entry,
)
from earpiece.reports.columns.arrays import (
    NO_NAME,
    Column,
    NameIndex,
    Table,
    array,
    column,
    digests,
    names,
    short_digests,
    whole_numbers,
)
from earpiece.stats.arrays import Ints
from earpiece.stats.repeats import NO_REPEAT

NO_ROW = -1
NO_CHOICE = -1
NO_STEP = -1
NO_SPLIT: Split = (0, 0, 0, 0, 0)


class StoredEntry(msgspec.Struct, tag_field="kind", kw_only=True, gc=False):
    """The fields that reports read of any entry, in the form that is quickest for arrays.

    An absent number is NaN and an absent id is empty, so that no column needs a loop in Python.
    """

    time: float
    request_id: str = ""
    model: str | None = None
    task: str | None = None
    subset: str | None = None
    group: str | None = None
    repeat: int = -1
    step: int = -1


class StoredRecord(StoredEntry, tag="request", kw_only=True):
    """A `Record`, as reports read it."""

    route: str
    status: int
    outcome: Outcome
    error: str | None = None
    finish_reason: str | None = None
    empty: bool = False
    joined: bool = False
    loglikelihood: bool = False
    captured: bool = False
    task_type: str | None = None
    upstream: str | None = None
    upstream_route: str | None = None
    fallback_from: str | None = None
    changes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    ablate: str | None = None
    perturb: str | None = None
    channels: str | None = None
    prompts: int | None = None
    language: str | None = None
    writing: Writing | None = None
    intent: Intent | None = None
    refused: bool | None = None
    unscored: bool = False
    choices: tuple[Choice, ...] = ()
    tries: int = 0
    seed: int | None = None
    client_retry: int = 0
    sampling: msgspec.Raw = msgspec.Raw(b"")
    reply_id: str = ""
    conversation: str = ""
    continues: str = ""
    audio_digest: str = ""
    prompt_digest: str = ""
    reference_digest: str = ""
    latency_s: float = nan
    ttft_s: float = nan
    prompt_tokens: float = nan
    completion_tokens: float = nan
    total_tokens: float = nan
    audio_seconds: float = nan
    chunks: float = nan
    cost: float = nan
    word_errors: float = nan
    reference_words: float = nan
    whisper_errors: float = nan
    whisper_words: float = nan
    char_errors: float = nan
    reference_chars: float = nan
    word_split: Split = NO_SPLIT
    whisper_split: Split = NO_SPLIT
    char_split: Split = NO_SPLIT


class StoredScore(StoredEntry, tag="score", kw_only=True):
    """A `Score`, as reports read it."""

    scores: dict[str, float]
    counts: dict[str, tuple[float, ...]] | None = None
    signatures: dict[str, str] | None = None
    imported: str | None = None
    choice: int = -1
    remove: tuple[str, ...] = ()


class StoredPlan(StoredEntry, tag="plan", kw_only=True):
    """A `Planned`, as reports read it."""

    repeat: int = 0
    fate: Fate = "unsent"
    cause: str | None = None
    reference_digest: str = ""
    replaces: bool = False


_decoder = msgspec.json.Decoder(StoredRecord | StoredScore | StoredPlan)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


def decode_entries(encoded: list[bytes]) -> list[StoredEntry | None]:
    """None stands for one that cannot be read."""
    try:
        return list(map(_decoder.decode, encoded))
    except _UNREADABLE:
        return list(map(_decode_without_nulls, encoded))


def _decode_without_nulls(data: bytes) -> StoredEntry | None:
    try:
        entry: StoredEntry = _decoder.decode(encode_entry(decode_entry(data)))
    except _UNREADABLE:
        return None
    return entry


class RunLabels(Table):
    """The names that one run uses. Its columns hold their numbers."""

    models: NameIndex = names()
    tasks: NameIndex = names()
    subsets: NameIndex = names()
    groups: NameIndex = names()


class EntryColumns(Table):
    """One row per stored entry, in the order in which they were read."""

    time: Column = column(np.float64)
    request_id: Column = column(np.uint64)  # its digest
    model: Column = column(np.int16, NO_NAME)
    task: Column = column(np.int32, NO_NAME)
    subset: Column = column(np.int16, NO_NAME)
    group: Column = column(np.int16, NO_NAME)
    repeat: Column = column(np.int16, NO_REPEAT)
    step: Column = column(np.int16, NO_STEP)
    _order: Ints = array(np.int32)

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

    def _extend(self, entries: Sequence[StoredEntry], labels: RunLabels) -> None:
        self.time.extend(np.array([entry.time for entry in entries]))
        self.request_id.extend(digests([entry.request_id for entry in entries]))
        self.task.extend(labels.tasks.add([entry.task for entry in entries]))
        self.subset.extend(labels.subsets.add([entry.subset for entry in entries]))
        self.group.extend(labels.groups.add([entry.group for entry in entries]))
        self.repeat.extend(whole_numbers([entry.repeat for entry in entries]))
        self.step.extend(whole_numbers([entry.step for entry in entries]))


class PlanColumns(EntryColumns):
    """One row per posted row of a plan."""

    failed: Column = column(np.bool_)
    refused: Column = column(np.bool_)
    replaces: Column = column(np.bool_)
    cause: Column = column(np.int16, NO_NAME)
    causes: NameIndex = names()
    reference_digest: Column = column(np.uint32)

    def add(self, rows: list[StoredPlan], labels: RunLabels) -> None:
        self._extend(rows, labels)
        self.model.extend(labels.models.add([row.model for row in rows]))
        self.failed.extend(np.array([row.fate == "failed" for row in rows]))
        self.refused.extend(np.array([row.fate == "refused" for row in rows]))
        self.replaces.extend(np.array([row.replaces for row in rows]))
        causes = [None if row.fate == "unsent" else row.cause or row.fate for row in rows]
        self.cause.extend(self.causes.add(causes))
        self.reference_digest.extend(short_digests([row.reference_digest for row in rows]))
