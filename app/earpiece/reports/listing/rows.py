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


class _ModelRows(NamedTuple):
    """The rows that count for one model, and for each one its place among `samples`."""

    samples: Samples
    rows: Ints
    places: Ints


class ListRows:
    """One row for each request, and after them one for each sample with no request of its own.

    Such a sample has only scores, or shares a batched request. Labels and scores are those that
    /stats uses. A column is worked out only when a filter or the order needs it.
    """

    def __init__(self, run: CachedRun) -> None:
        self.run, self._requests = run, run.columns.requests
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
            self._models.append(_ModelRows(samples, rows, places))
        self.request = np.concatenate(parts)  # each row's place in the run's requests, or NO_ROW

    def __len__(self) -> int:
        return self._length

    def in_time_order(self) -> Ints:
        return np.append(self._requests.in_time_order(), np.arange(len(self._requests), len(self)))

    @cached_property
    def model(self) -> Ints:
        def number(samples: Samples) -> int:
            return self.run.columns.models.number_of(samples.model)

        column = self._of_requests(self._requests.model.values, NO_NAME)
        return self._with_samples(column, lambda samples: np.full(len(samples), number(samples)))

    @cached_property
    def task(self) -> Ints:
        column = self._of_requests(self._requests.task.values, NO_NAME)
        for samples, _, _ in self._models:
            column[samples.requests.rows] = samples.requests.task
        return self._with_samples(column, lambda samples: samples.task_numbers.take(samples.task))

    @cached_property
    def repeat(self) -> Ints:
        column = self._of_requests(self._requests.repeat.values.astype(np.int64), NO_REPEAT)
        for samples, _, _ in self._models:
            column[samples.requests.rows] = samples.requests.repeat
        return self._with_samples(column, lambda one: one.repeat_labels.take(one.repeat))

    @cached_property
    def subset(self) -> Ints:
        column = self._of_requests(self._requests.subset.values.astype(np.int32), NO_NAME)
        return self._with_samples(column, lambda samples: samples.subset)

    @cached_property
    def counted(self) -> Mask:
        """Whether the row is in the figures: not failed, and not replaced by a later answer."""
        return self.where_sample(lambda samples: np.ones(len(samples), bool))

    @cached_property
    def score_names(self) -> list[str]:
        names = (name for samples, _, _ in self._models for name in samples.fields)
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
        return {**{key: names[n] for key, (names, n) in named.items() if n != NO_NAME}, **repeat}

    def scores(self, chosen: Ints) -> list[dict[str, float]]:
        """The chosen rows' posted scores and error rates."""
        found: list[dict[str, float]] = [{} for _ in chosen]
        position = np.full(len(self), -1, np.int32)
        position[chosen] = np.arange(len(chosen))
        for samples, rows, places in self._models:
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
        for samples, rows, places in self._models:
            if len(samples) and (values := of(samples)) is not None:
                column[rows] = values.take(places)
        return column
