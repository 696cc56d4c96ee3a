"""A run's records as columns."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import starmap
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

import numpy as np

from earpiece.records import Outcome
from earpiece.reports.columns.arrays import NO_NAME, Column, NameIndex, digests, whole_numbers
from earpiece.reports.columns.entries import EntryColumns, RunLabels
from earpiece.reports.columns.fields import ERROR_COUNTS, MEASURES
from earpiece.reports.columns.stored import StoredRecord
from earpiece.stats.arrays import Floats, Ints, Mask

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
    prompts: int | None
    captured: bool
    # The rest are not fields of `Record`.
    measured_audio: bool
    chunked: bool
    seeded: bool
    has_reference: bool

    @property
    def answered(self) -> bool:
        return self.outcome == "ok"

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
_DERIVED = 4  # the last fields of a profile
_stored_part = attrgetter(*Profile._fields[:-_DERIVED])


class RequestColumns(EntryColumns):
    """One row per request."""

    def __init__(self, labels: RunLabels) -> None:
        super().__init__(labels)
        self.profile = Column(np.int16)  # a place in `profiles`
        self.profiles: list[Profile] = []
        self.profile_counts: Counter[int] = Counter()
        self._profile_numbers: dict[Profile, int] = {}
        self.sampling, self.samplings = Column(np.int16, NO_NAME), NameIndex()  # as JSON
        self.seed, self.client_retry = Column(np.int16), Column(np.int8)
        self.reply_id = Column(np.uint64)
        self.conversation, self.continues = Column(np.uint64), Column(np.uint64)
        self.numbers = {name: Column(np.float32, np.nan) for name in _NUMBERS}

    def add(self, records: list[StoredRecord]) -> None:
        self._extend(records)
        packed = np.frombuffer(b"".join(starmap(_pack, map(_numbers_of, records))))
        numbers = dict(zip(_NUMBERS, packed.reshape(len(records), -1).T.copy(), strict=True))
        for name, column in self.numbers.items():
            column.extend(numbers[name])
        seeds = [record.seed for record in records]
        self._add_profiles(records, numbers, seeds)
        self.seed.extend(whole_numbers([seed or 0 for seed in seeds]))
        self.client_retry.extend(whole_numbers([record.client_retry for record in records]))
        self.reply_id.extend(digests([record.reply_id for record in records]))
        self.conversation.extend(digests([record.conversation for record in records]))
        self.continues.extend(digests([record.continues for record in records]))
        sampling = [record.sampling for record in records]
        sampling = sampling[:1] if sampling.count(sampling[0]) == len(records) else sampling
        texts = [str(raw, "utf-8", "replace") or None for raw in sampling]
        self.sampling.extend(np.broadcast_to(self.samplings.add(texts), len(records)))

    def _add_profiles(
        self, records: list[StoredRecord], numbers: Mapping[str, Floats], seeds: list[int | None]
    ) -> None:
        derived = [
            ~(np.isnan(numbers["audio_seconds"]) & np.isnan(numbers["chunks"])),
            numbers["chunks"] > 1,
            np.array([seed is not None for seed in seeds]),
            ~np.isnan(numbers["reference_words"]),
        ]
        # One record stands for all those that agree with it, so that few profiles are built.
        seen: dict[object, int] = {}
        alike = map(seen.setdefault, map(_stored_part, records), range(len(records)))
        keys: Ints = np.fromiter(alike, np.int64, len(records))
        for column in derived:
            keys = 2 * keys + column
        _, examples, which = np.unique(keys, return_index=True, return_inverse=True)
        profiles = [
            Profile._make([*_stored_part(records[row]), *(bool(column[row]) for column in derived)])
            for row in examples.tolist()
        ]
        places = list(map(self._place_of, profiles))
        self.profile.extend(np.array(places)[which])
        self.profile_counts.update(dict(zip(places, np.bincount(which).tolist(), strict=True)))
        self.model.extend(self._labels.models.add([profile.model for profile in profiles])[which])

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
