"""The rows of a run's list of samples, as columns."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.capture.content import Note
from earpiece.errors import BadRequest, did_you_mean
from earpiece.records import request_id_prefix
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.arrays import NO_NAME, digests
from earpiece.reports.columns.entries import NO_CHOICE, NO_ROW, NO_STEP
from earpiece.reports.columns.fields import CORPUS, MEASURES
from earpiece.reports.columns.requests import ProfileTest
from earpiece.reports.columns.samples import Samples
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, occurrence
from earpiece.stats.repeats import NO_REPEAT

FATES = ("answered", "refused", "failed", "unsent")
_LABELLED = re.compile(r"req_[0-9a-f]+-([0-9a-f]{16})")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _ModelRows(NamedTuple):
    """The rows that count for one model, and for each one its place among `samples`."""

    samples: Samples
    rows: Ints
    places: Ints
    absent_rows: Ints  # for each of `samples.absent`


class ListRows:
    """One row for each request or choice, and then one for each sample with no request of its own.

    Such a sample has only scores, shares a request, or was not sent. Labels and scores are those
    that /stats uses. A column is worked out only when a filter or the order needs it.
    """

    def __init__(self, run: CachedRun) -> None:
        self.run, self._requests = run, run.columns.requests
        self._tasks = run.samples().tasks
        self._models: list[_ModelRows] = []
        self._length = len(self._requests)
        parts: list[Ints] = [np.arange(self._length)]
        for samples in run.samples().by_model.values():
            counts = samples.request_sample >= 0
            rows, places = samples.requests.rows[counts], samples.request_sample[counts]
            unlisted = np.ones(len(samples), bool)
            unlisted[places] = False
            if len(extra := np.flatnonzero(unlisted)):
                rows = np.append(rows, self._length + np.arange(len(extra)))
                places = np.append(places, extra)
                parts.append(samples.row[extra])
                self._length += len(extra)
            absent = samples.absent.row.copy()
            unlisted = np.ones(len(absent), bool)
            unlisted[np.unique(absent, return_index=True)[1]] = False
            extra = np.flatnonzero(unlisted | (absent == NO_ROW))
            parts.append(absent[extra])
            absent[extra] = self._length + np.arange(len(extra))
            self._length += len(extra)
            self._models.append(_ModelRows(samples, rows, places, absent))
        self.request = np.concatenate(parts)  # each row's place in the run's requests, or NO_ROW

    def __len__(self) -> int:
        return self._length

    def in_time_order(self) -> Ints:
        return np.append(self._requests.in_time_order(), np.arange(len(self._requests), len(self)))

    @cached_property
    def entry(self) -> Ints:
        """Each row's place among the run's `Samples`, or -1."""
        column = np.full(len(self), -1, np.int32)
        for number, (samples, rows, _, absent) in enumerate(self._models):
            column[samples.requests.rows] = column[rows] = column[absent] = number
        return column

    def of_model(self, name: str) -> Mask:
        """The rows of an entry, or of all the entries of a model."""
        names = {samples.model for samples in self.run.entries(name)}
        ours = [n for n, one in enumerate(self._models) if one.samples.model in names]
        number = self.run.columns.models.number_of(name)
        unread: Mask = (self.entry < 0) & (self.model == number) & (number != NO_NAME)
        return np.isin(self.entry, ours) | unread

    @cached_property
    def model(self) -> Ints:
        numbers = [
            self.run.columns.models.number_of(one.samples.base_model) for one in self._models
        ]
        own = self._of_requests(self._requests.model.values, NO_NAME)
        return np.where(self.entry >= 0, np.array([*numbers, NO_NAME])[self.entry], own)

    @cached_property
    def _task_id(self) -> Ints:
        column = np.full(len(self), NO_NAME, np.int32)
        for samples, _, _, absent in self._models:
            column[samples.requests.rows] = samples.requests.task
            column[absent] = samples.absent.task
        return self._with_samples(column, lambda samples: samples.task_ids.take(samples.task))

    @cached_property
    def task(self) -> Ints:
        own = self._of_requests(self._requests.task.values, NO_NAME)
        return np.where(self._task_id >= 0, self._tasks.names(self._task_id), own)

    @cached_property
    def repeat(self) -> Ints:
        column = self._of_requests(self._requests.repeat.values.astype(np.int64), NO_REPEAT)
        for samples, _, _, absent in self._models:
            column[samples.requests.rows] = samples.requests.repeat
            column[absent] = samples.absent.repeat
        return self._with_samples(column, lambda one: one.repeat_labels.take(one.repeat))

    @cached_property
    def subset(self) -> Ints:
        own = self._of_requests(self._requests.subset.values, NO_NAME)
        return np.where(self._task_id >= 0, self._tasks.subset[self._task_id], own)

    @cached_property
    def step(self) -> Ints:
        own = self._of_requests(self._requests.step.values, NO_STEP)
        return np.where(self._task_id >= 0, self._tasks.step[self._task_id], own)

    def id_of(self, row: int, request_id: str | None) -> str:
        """A request's id, with any choice after a dot. A further row is named by its labels."""
        if row >= len(self._requests):
            key = self._keys(np.array([row]))[0]
            return f"{request_id_prefix(self.run.name)}-{key:016x}"
        choice = self._requests.choice.values[row]
        return f"{request_id}" if choice == NO_CHOICE else f"{request_id}.{choice}"

    def row_of(self, id_: str) -> int:
        """NO_ROW if no row has that id. A request's id alone stands for its first choice."""
        if labelled := _LABELLED.fullmatch(id_):
            further = np.arange(len(self._requests), len(self))
            found = further[self._keys(further) == np.uint64(int(labelled[1], 16))]
        else:
            request_id, dot, choice = id_.partition(".")
            found = np.flatnonzero(self._requests.request_id.values == digests([request_id])[0])
            if dot:
                found = found[[str(n) == choice for n in range(len(found))]]
        return int(found[0]) if len(found) else NO_ROW

    def _keys(self, rows: Ints) -> Ints:
        """A digest of each row's labels, which is the same on every replica."""
        columns = self.run.columns
        models = digests([one.samples.model for one in self._models])
        keys = models[self.entry[rows]] + self._tasks.variant[self._task_id[rows]]
        for part in (
            columns.tasks.digests_of(self.task[rows]),
            columns.subsets.digests_of(self.subset[rows]),
            self.step[rows],
            self.repeat[rows],
        ):
            keys = keys * _MIXER + part.astype(np.uint64)
        return keys

    @cached_property
    def failures(self) -> Ints:
        """One row for each sample that has no answer."""
        found: list[Ints] = [np.empty(0, np.intp)]
        for samples, rows, places, absent in self._models:
            found += [rows[last_of_each(places, len(samples))[samples.refused]], absent]
        return np.concatenate(found)

    def causes(self, rows: Ints) -> list[str | None]:
        """Why each of some `failures` has no answer, as /stats counts it."""
        requests = self._requests
        causes = np.array([*(profile.cause for profile in requests.profiles), "refused"], object)
        refusals = causes[self._of_requests(requests.profile.values, -1)[rows]]
        return list(np.where(self.counted[rows], refusals, self._causes[rows]))

    @cached_property
    def fate(self) -> Ints:
        """A place in FATES, or -1 for a request that a later one took the place of."""
        column = np.full(len(self), -1, np.int8)
        for samples, _, _, absent in self._models:
            column[absent] = np.where(
                samples.absent.failed, *map(FATES.index, ("failed", "unsent"))
            )
        return self._with_samples(
            column, lambda one: np.where(one.refused, FATES.index("refused"), 0)
        )

    @cached_property
    def _causes(self) -> NDArray[np.object_]:
        column = np.full(len(self), None, object)
        for samples, _, _, absent in self._models:
            column[absent] = samples.absent.cause
        return column

    @property
    def unused(self) -> Mask:
        """The answers that are no sample."""
        column = np.zeros(len(self), bool)
        for one in self._models:
            column[one.samples.unused_answers] = True
        return column

    @cached_property
    def counted(self) -> Mask:
        """Whether the row is in the figures: answered or refused, and not replaced."""
        return self.where_sample(lambda samples: np.ones(len(samples), bool))

    @cached_property
    def score_names(self) -> list[str]:
        names = (name for one in self._models for name in one.samples.fields)
        return [name for name in dict.fromkeys(names) if name not in MEASURES]

    def where(self, test: ProfileTest) -> Mask:
        return self._of_requests(self._requests.where(test), False)

    def where_sample(self, test: Callable[[Samples], Mask]) -> Mask:
        return self._with_samples(np.zeros(len(self), bool), test)

    def values(self, field: str, param: str) -> Floats:
        """A score or a number from the record, with NaN where a row has none."""
        if field not in self.score_names and field.removeprefix(CORPUS) in self.score_names:
            field = field.removeprefix(CORPUS)
        requests = self._requests
        if field in self.score_names:
            return self._with_samples(np.full(len(self), np.nan), lambda one: one.values(field))
        if field == "repeat":
            return np.where(self.repeat == NO_REPEAT, np.nan, self.repeat)
        if field == "step":
            return np.where(self.step == NO_STEP, np.nan, self.step)
        if field == "status":
            statuses = np.array([profile.status for profile in requests.profiles], float)
            return self._of_requests(statuses.take(requests.profile.values), np.nan)
        numbers = {"time": requests.time, **requests.numbers}
        if field not in numbers:
            hint = did_you_mean(field, [*self.score_names, *numbers, "repeat", "step", "status"])
            raise BadRequest(f"The run has no field {field!r}.{hint}", param=param)
        return self._of_requests(numbers[field].values.astype(float), np.nan)

    def labels(self, row: int) -> dict[str, str | int]:
        columns = self.run.columns
        named = {
            "model": (columns.models, self.model[row]),
            "task": (columns.tasks, self.task[row]),
            "subset": (columns.subsets, self.subset[row]),
        }
        repeat = {} if self.repeat[row] == NO_REPEAT else {"repeat": int(self.repeat[row])}
        found = {key: names[n] for key, (names, n) in named.items() if n != NO_NAME}
        if self.entry[row] >= 0:
            found["model"] = self._models[self.entry[row]].samples.model
        step = {} if self.step[row] == NO_STEP else {"step": int(self.step[row])}
        if self.fate[row] >= 0:
            found["fate"] = FATES[self.fate[row]]
        if not self.counted[row] and (cause := self._causes[row]):
            found["cause"] = cause
        return {**found, **step, **repeat}

    def note(self, entry: dict[str, Any]) -> Note:
        """The labels under which a note about an entry's failure is kept."""
        samples = self.run.samples().by_model.get(entry.get("model", ""))
        return Note(
            entry.get("task", ""),
            entry.get("subset", ""),
            model=samples.base_model if samples else "",
            repeat=entry.get("repeat", 0),
        )

    def scores(self, chosen: Ints) -> list[dict[str, float]]:
        """The chosen rows' posted scores and error rates."""
        found: list[dict[str, float]] = [{} for _ in chosen]
        position = np.full(len(self), -1, np.int32)
        position[chosen] = np.arange(len(chosen))
        for samples, rows, places, _ in self._models:
            ours = np.flatnonzero(position.take(rows) >= 0)
            for name in filter(samples.fields.__contains__, self.score_names):
                values = samples.values(name, places[ours])
                for at, value in zip(position[rows[ours]].tolist(), values.tolist(), strict=True):
                    if np.isfinite(value):
                        found[at][name] = value
        return found

    def turns(self, requests: Ints) -> dict[int, int]:
        """For those of the requests that are in a rollout, the number of their turn, from 1."""
        if not self._models:
            return {}
        turns = self._models[0].samples.turns  # the models share them
        ours = np.isin(turns.first, turns.first_of(requests))
        rows, first = turns.rows[ours], turns.first[ours]
        later = zip(rows.tolist(), (occurrence(first) + 2).tolist(), strict=True)
        return dict.fromkeys(first.tolist(), 1) | dict(later)

    def _of_requests(self, column: NDArray[Any], blank: float) -> NDArray[Any]:
        extra = self.request[len(column) :]
        shared = np.full(len(extra), blank, column.dtype)
        shared[extra != NO_ROW] = column[extra[extra != NO_ROW]]
        return np.concatenate([column, shared])

    def _with_samples(
        self, column: NDArray[Any], of: Callable[[Samples], NDArray[Any] | None]
    ) -> NDArray[Any]:
        """Overwrites the rows that count with their samples' values."""
        for samples, rows, places, _ in self._models:
            if len(samples) and (values := of(samples)) is not None:
                column[rows] = values.take(places)
        return column
