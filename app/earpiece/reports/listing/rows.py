"""The rows of a run's list of samples, as columns."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.arrays import NO_NAME
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.fields import CORPUS, MEASURES
from earpiece.reports.columns.requests import ProfileTest
from earpiece.reports.columns.samples import Samples
from earpiece.stats.arrays import Floats, Ints, Mask, occurrence
from earpiece.stats.repeats import NO_REPEAT

FATES = ("answered", "refused", "failed", "unsent")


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
        if field == "status":
            statuses = np.array([profile.status for profile in requests.profiles], float)
            return self._of_requests(statuses.take(requests.profile.values), np.nan)
        numbers = {"time": requests.time, **requests.numbers}
        if field not in numbers:
            hint = did_you_mean(field, [*self.score_names, *numbers, "repeat", "status"])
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
        if self.fate[row] >= 0:
            found["fate"] = FATES[self.fate[row]]
        if not self.counted[row] and (cause := self._causes[row]):
            found["cause"] = cause
        return {**found, **repeat}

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
