"""A run's records as columns."""

from collections.abc import Callable, Mapping
from itertools import chain, starmap
from math import nan
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from earpiece.errors import GatewayError, UpstreamError
from earpiece.records import Intent, Outcome, Writing
from earpiece.reports.columns.arrays import (
    NO_NAME,
    Column,
    NameIndex,
    column,
    digests,
    names,
    short_digests,
    whole_numbers,
)
from earpiece.reports.columns.entries import (
    NO_CHOICE,
    NO_ROW,
    NO_SPLIT,
    EntryColumns,
    RunLabels,
    StoredRecord,
)
from earpiece.reports.columns.fields import ERROR_COUNTS, MEASURES, SPLIT_PARTS, SPLITS
from earpiece.stats.arrays import Floats, Ints, Mask, ranks, starts
from earpiece.wire.reply.refusals import is_refusal

# Besides OpenAI's own, the names that other servers give to an ordinary end.
_USUAL_ENDS = {"stop", "length", "tool_calls", "function_call", "completed", "eos", "eos_token"}
_USUAL_ENDS |= {"stop_sequence", "end_turn", "tool_use"}


class Profile(NamedTuple):
    """How a request went. Most requests share theirs, so each distinct one is kept once."""

    model: str | None
    route: str
    status: int
    outcome: Outcome
    error: str | None
    finish_reason: str | None
    empty: bool
    joined: bool
    loglikelihood: bool
    task_type: str | None
    upstream: str | None
    upstream_route: str | None
    fallback_from: str | None
    changes: tuple[str, ...]
    flags: tuple[str, ...]
    ablate: str | None
    perturb: str | None
    channels: str | None
    prompts: int | None
    captured: bool
    language: str | None
    writing: Writing | None
    intent: Intent | None
    refused: bool | None
    unscored: bool
    # The rest are not fields of `Record`.
    measured_audio: bool
    chunked: bool
    seeded: bool
    has_reference: bool
    sent: bool

    @property
    def answered(self) -> bool:
        return self.outcome == "ok"

    @property
    def audio_settings(self) -> tuple[tuple[str, str], ...]:
        """The options that changed what the model heard, with their values."""
        given = (("ablate", self.ablate), ("perturb", self.perturb), ("channels", self.channels))
        return tuple((name, value) for name, value in given if value is not None)

    @property
    def is_refusal(self) -> bool:
        """A record without `refused` is judged by its status and its error's code."""
        if self.refused is not None or self.outcome != "failed":
            return bool(self.refused)
        error = (UpstreamError if self.sent else GatewayError)("", code=self.error)
        error.status = self.status
        return is_refusal(error)

    @property
    def with_audio(self) -> bool:
        return self.measured_audio or "unchecked:audio_url" in self.changes

    @property
    def empty_reply(self) -> bool:
        return self.answered and self.empty and not self.loglikelihood

    @property
    def length_cut(self) -> bool:
        return self.answered and self.finish_reason == "length" and not self.loglikelihood

    @property
    def stopped(self) -> bool:
        """The upstream ended the reply, or one chunk's, for a reason such as a content filter."""
        return self.answered and (self.finish_reason or "stop").lower() not in _USUAL_ENDS

    @property
    def cause(self) -> str | None:
        """Why the request failed, such as "429 rate_limit_exceeded"."""
        return None if self.answered else f"{self.status} {self.error or self.outcome}"


ProfileTest = Callable[[Profile], object]

_NUMBERS = (*MEASURES, "cost", *ERROR_COUNTS)
_numbers_of, _pack = attrgetter(*_NUMBERS), Struct(f"{len(_NUMBERS)}d").pack
_pack_split = Struct(f"{len(SPLIT_PARTS)}q").pack
_choices_of = attrgetter("choices")
_DERIVED = 5  # the last fields of a profile
_stored_part = attrgetter(*Profile._fields[:-_DERIVED])


class RequestColumns(EntryColumns):
    """One row per request, or for a reply with several choices, consecutive rows for them."""

    address: Column = column(np.int64)  # of its record, as `Addresses` numbers them
    profile: Column = column(np.int16)  # a place in `profiles`
    profiles: list[Profile] = msgspec.field(default_factory=list)
    profile_counts: dict[int, int] = msgspec.field(default_factory=dict)  # of whole requests
    _profile_numbers: dict[Profile, int] = msgspec.field(default_factory=dict)
    sampling: Column = column(np.int16, NO_NAME)
    samplings: NameIndex = names()  # as JSON
    seed: Column = column(np.int16)
    client_retry: Column = column(np.int8)
    reply_id: Column = column(np.uint64)
    conversation: Column = column(np.uint64)
    continues: Column = column(np.uint64)
    audio_digest: Column = column(np.uint32)
    prompt_digest: Column = column(np.uint32)
    reference_digest: Column = column(np.uint32)
    choice: Column = column(np.int16, NO_CHOICE)
    choices: Column = column(np.int16, 1)
    reply_profile: Column = column(np.int16, NO_NAME)  # the whole reply's, in a choice's row
    numbers: dict[str, Column] = msgspec.field(
        default_factory=lambda: {name: Column(np.float32, np.nan) for name in _NUMBERS}
    )
    # By rate, a column for each of SPLIT_PARTS. A record with no split has zeros.
    splits: dict[str, list[Column]] = msgspec.field(
        default_factory=lambda: {rate: [Column(np.int16) for _ in SPLIT_PARTS] for rate in SPLITS}
    )

    def add(self, records: list[StoredRecord], addresses: Ints, labels: RunLabels) -> None:
        numbers = _numbers(records)
        profiles = whole = self._profiles_of(records, numbers)
        places, counts = np.unique(whole, return_counts=True)
        for place, count in zip(places.tolist(), counts.tolist(), strict=True):
            self.profile_counts[place] = self.profile_counts.get(place, 0) + count
        sizes: Ints = np.ones(len(records), np.int64)
        if any(map(_choices_of, records)):
            sizes = np.array([len(record.choices) or 1 for record in records])
            records = list(chain.from_iterable(map(_by_choice, records)))
            profiles = self._profiles_of(records, numbers := _numbers(records))
        several = sizes.repeat(sizes) > 1
        choice = np.arange(len(records)) - starts(sizes).repeat(sizes)
        self.choice.extend(np.where(several, choice, NO_CHOICE))
        self.address.extend(addresses.repeat(sizes))
        self.choices.extend(sizes.repeat(sizes))
        self.reply_profile.extend(np.where(several, whole.repeat(sizes), NO_NAME))
        self.profile.extend(profiles)
        places, which = ranks(profiles)
        self.model.extend(labels.models.add([self.profiles[p].model for p in places])[which])
        self._extend(records, labels)
        for name, values in numbers.items():
            self.numbers[name].extend(values)
        for rate, name in SPLITS.items():
            for part, counts in zip(self.splits[rate], _splits(records, name), strict=True):
                part.extend(counts)
        self.seed.extend(whole_numbers([record.seed or 0 for record in records]))
        self.audio_digest.extend(short_digests([record.audio_digest for record in records]))
        self.prompt_digest.extend(short_digests([record.prompt_digest for record in records]))
        self.reference_digest.extend(short_digests([one.reference_digest for one in records]))
        self.client_retry.extend(whole_numbers([record.client_retry for record in records]))
        self.reply_id.extend(digests([record.reply_id for record in records]))
        self.conversation.extend(digests([record.conversation for record in records]))
        self.continues.extend(digests([record.continues for record in records]))
        sampling = [record.sampling for record in records]
        sampling = sampling[:1] if sampling.count(sampling[0]) == len(records) else sampling
        texts = [str(raw, "utf-8", "replace") or None for raw in sampling]
        self.sampling.extend(np.broadcast_to(self.samplings.add(texts), len(records)))

    def _profiles_of(self, records: list[StoredRecord], numbers: Mapping[str, Floats]) -> Ints:
        derived = [
            ~(np.isnan(numbers["audio_seconds"]) & np.isnan(numbers["chunks"])),
            numbers["chunks"] > 1,
            np.array([record.seed is not None for record in records]),
            ~np.isnan(numbers["reference_words"]),
            np.array([record.tries > 0 for record in records]),
        ]
        # A profile is built only for the first of the records that share it.
        seen: dict[object, int] = {}
        alike = map(seen.setdefault, map(_stored_part, records), range(len(records)))
        keys: Ints = np.fromiter(alike, np.int64, len(records))
        for flags in derived:
            keys = 2 * keys + flags
        _, examples, which = np.unique(keys, return_index=True, return_inverse=True)
        profiles = [
            Profile._make([*_stored_part(records[row]), *(bool(flags[row]) for flags in derived)])
            for row in examples.tolist()
        ]
        return np.array(list(map(self._place_of, profiles))).take(which)

    def _place_of(self, profile: Profile) -> int:
        if profile not in self._profile_numbers:
            self._profile_numbers[profile] = len(self.profiles)
            self.profiles.append(profile)
        return self._profile_numbers[profile]

    def where(self, test: ProfileTest) -> Mask:
        """For each row, whether its profile passes the test."""
        passes = np.array([bool(test(profile)) for profile in self.profiles], bool)
        if passes.all() or not passes.any():
            return np.full(len(self), passes.any())
        return passes.take(self.profile.values)

    def first_choice(self, rows: Ints) -> Ints:
        """The first row of each row's reply."""
        return rows - self.choice.values[rows].clip(min=0) if self.choice.used else rows

    def row_of_choice(self, rows: Ints, choice: Ints) -> Ints:
        """The row of that choice of each row's reply, or NO_ROW if it has no such choice."""
        found = self.first_choice(rows) + choice
        return np.where(choice < self.choices.values[rows], found, NO_ROW)

    def once_each(self, rows: Ints) -> Ints:
        """The rows without further choices, so that each request stands once."""
        return rows[self.choice.values.take(rows) <= 0] if self.choice.used else rows


def _numbers(records: list[StoredRecord]) -> dict[str, Floats]:
    packed = np.frombuffer(b"".join(starmap(_pack, map(_numbers_of, records))))
    return dict(zip(_NUMBERS, packed.reshape(len(records), -1).T.copy(), strict=True))


def _splits(records: list[StoredRecord], name: str) -> Ints:
    """A row for each of SPLIT_PARTS."""
    splits = list(map(attrgetter(name), records))
    if splits.count(NO_SPLIT) == len(splits):
        return np.zeros((len(SPLIT_PARTS), len(splits)), np.int64)
    packed = np.frombuffer(b"".join(starmap(_pack_split, splits)), np.int64)
    return packed.reshape(len(splits), -1).T


def _by_choice(record: StoredRecord) -> list[StoredRecord]:
    """The record as each of its choices sees it. Only the first carries on an earlier turn."""
    return [
        replace(
            record,
            finish_reason=choice.finish_reason,
            empty=choice.empty,
            conversation=choice.conversation or "",
            continues="" if number else record.continues,
            word_errors=nan if choice.word_errors is None else choice.word_errors,
            whisper_errors=nan if choice.whisper_errors is None else choice.whisper_errors,
            char_errors=nan if choice.char_errors is None else choice.char_errors,
            word_split=choice.word_split or NO_SPLIT,
            whisper_split=choice.whisper_split or NO_SPLIT,
            char_split=choice.char_split or NO_SPLIT,
        )
        for number, choice in enumerate(record.choices)
    ] or [record]
