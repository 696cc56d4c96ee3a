"""One model's samples: one per task and repeat."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.fields import ERROR_COUNTS, ERROR_RATES, MEASURES, USAGE
from earpiece.reports.columns.requests import Profile, ProfileTest, RequestColumns
from earpiece.reports.columns.turns import Turns
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks, stable_order, starts


class LabelledRows(NamedTuple):
    """Some rows of the columns, oldest first, each with its task's number and its repeat."""

    rows: Ints
    task: Ints
    repeat: Ints

    def only(self, chosen: Mask) -> "LabelledRows":
        return self if chosen.all() else LabelledRows(*(part[chosen] for part in self))


@dataclass
class Samples:
    """One model's samples, sorted by repeat and then by task."""

    model: str
    task: Ints  # for each sample, its place in `task_numbers`
    task_numbers: Ints  # as `RunColumns.tasks` has them, in the order of their first samples
    repeat: Ints  # for each sample, its place in `repeat_labels`
    repeat_labels: Ints
    row: Ints  # the request that counts (a rollout's first), or NO_ROW if there are only scores
    subset: Ints | None  # as `RunColumns.subsets` has them, or NO_NAME; None if the run has none
    group: Ints | None
    scores: dict[str, Floats]
    posted_counts: dict[str, Floats]  # a row for each count; NaN where a plain number was posted
    signatures: dict[str, list[str]]
    numbers: dict[str, Floats]  # by request row; only those that the run has
    columns: RequestColumns
    turns: Turns
    asked: LabelledRows  # the model's requests, failed ones too, without further turns
    imported: bool  # a harness's rows say what the samples are
    failed_tasks: int  # tasks with requests and no sample
    unused_answers: int  # replaced by a later one or, if `imported`, named by no row
    unplaced_scores: int  # scores of requests that have no repeat
    tasks_in_two_subsets: int

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def task_sizes(self) -> Ints:
        return np.bincount(self.task)

    @cached_property
    def by_task(self) -> Ints:
        """The samples' places, task by task."""
        return stable_order(self.task).astype(np.int32)

    @cached_property
    def repeat_sizes(self) -> Ints:
        return np.diff(
            self.repeat.searchsorted(
                np.arange(len(self.repeat_labels) + 1, dtype=self.repeat.dtype)
            )
        )

    @cached_property
    def task_groups(self) -> Ints | None:
        """Each task's group, or NO_NAME. None if no task has one."""
        if self.group is None or not len(labelled := np.flatnonzero(self.group >= 0)):
            return None
        last = last_of_each(self.task[labelled], len(self.task_numbers))
        return np.where(last >= 0, self.group[labelled][last], NO_NAME)

    @cached_property
    def without_request(self) -> int:
        return int(np.count_nonzero(self.row == NO_ROW))

    @cached_property
    def rates(self) -> list[str]:
        """The error rates that the gateway counted."""
        return [rate for rate, (_, length) in ERROR_RATES.items() if length in self.numbers]

    @property
    def fields(self) -> list[str]:
        measures = (name for name in MEASURES if name in self.numbers)
        return list(dict.fromkeys([*self.scores, *self.rates, *measures]))

    @property
    def corpus_fields(self) -> list[str]:
        """The fields that have `counts`, and so a corpus figure."""
        return list(dict.fromkeys([*self.rates, *self.posted_counts]))

    def values(self, field: str, which: Ints | slice = slice(None)) -> Floats:
        """A field's value for the chosen samples, with NaN where a sample has none."""
        if field not in self.rates:
            posted = self.scores.get(field)
            return self.measured(field, which) if posted is None else posted[which].astype(float)
        ours, length = (self.measured(name, which) for name in ERROR_RATES[field])
        length[length == 0] = np.nan
        ours /= length
        if field in self.scores:
            return np.where(np.isnan(posted := self.scores[field][which]), ours, posted)
        return ours

    def counts(self, field: str) -> Floats:
        """A row for each count of a corpus field, such as errors and length. NaN where missing."""
        posted = self.posted_counts.get(field)
        if field not in self.rates or (posted is not None and len(posted) != 2):
            return self.posted_counts[field].astype(float)
        ours = np.array([self.measured(name) for name in ERROR_RATES[field]])
        if field in self.scores:  # a posted rate wins, and is weighted by our reference length
            ours[0] = np.where(np.isnan(rate := self.scores[field]), ours[0], rate * ours[1])
        return ours if posted is None else np.where(np.isnan(posted), ours, posted)

    def measured(self, name: str, which: Ints | slice = slice(None)) -> Floats:
        """A number from the chosen samples' records."""
        if name not in self.numbers:
            return np.full(len(self), np.nan)[which]
        if name in ERROR_COUNTS:
            return self._error_counts[name][which].astype(float)
        return self._gathered(name, self.row[which]).astype(float, copy=False)

    @cached_property
    def _error_counts(self) -> dict[str, Floats]:
        """Kept in the samples' order, because a summary reads each of them five times."""
        return {
            name: self._gathered(name, self.row) for name in ERROR_COUNTS if name in self.numbers
        }

    def _gathered(self, name: str, rows: Ints) -> Floats:
        values = self.numbers[name].take(rows, mode="clip")
        if self.without_request:
            values[rows == NO_ROW] = np.nan
        return values

    def sum_by_task(self, counts: Floats) -> tuple[Floats, Mask]:
        """Adds up `counts` over each task's repeats, and says which tasks have any."""
        has = present = ~np.isnan(counts[0])
        if not present.all():
            counts, has = np.where(present, counts, 0), np.bincount(self.task, present) > 0
        if len(self.repeat_labels) == 1:
            return counts, has
        sums = np.array([np.bincount(self.task, row) for row in counts], float)
        return sums, has[: len(self.task_numbers)]

    def sum_by_repeat(self, counts: Floats) -> Floats:
        present = ~np.isnan(counts[0])
        counts = counts if present.all() else np.where(present, counts, 0)
        sums = np.add.reduceat(counts, first := starts(self.repeat_sizes), axis=1)
        return np.where(np.logical_or.reduceat(present, first), sums, np.nan)

    @cached_property
    def profiles(self) -> dict[int, Profile]:
        """Those that the model's requests have, by their number."""
        numbers = np.flatnonzero(np.bincount(self.columns.profile.values.take(self.requests.rows)))
        return {number: self.columns.profiles[number] for number in numbers.tolist()}

    def rows_where(self, test: ProfileTest, rows: Ints) -> Mask:
        """For some of the model's request rows, whether their profile passes the test."""
        passing = [number for number, profile in self.profiles.items() if test(profile)]
        if not passing:
            return np.zeros(len(rows), bool)
        passes = np.zeros(len(self.columns.profiles), bool)
        passes[passing] = True
        return np.where(rows == NO_ROW, False, passes.take(self.columns.profile.values.take(rows)))

    def where(self, test: ProfileTest) -> Mask:
        """For each sample, whether the profile of its request, or of any turn, passes the test."""
        found, by_turn = self.rows_where(test, self.row), self.rows_where(test, self.turns.rows)
        return found | np.isin(self.row, self.turns.first[by_turn]) if by_turn.any() else found

    @cached_property
    def requests(self) -> LabelledRows:
        """All the model's requests. A further turn has its rollout's task and repeat."""
        if not len(self.turns.rows):
            return self.asked
        places = np.full(len(self.columns), -1)
        places[self.asked.rows] = np.arange(len(self.asked.rows))
        ours = (place := places[self.turns.first]) >= 0
        rows, task, repeat = self.asked
        later = self.turns.rows[ours], task[place[ours]], repeat[place[ours]]
        return LabelledRows(*map(np.append, (rows, task, repeat), later))

    @cached_property
    def request_sample(self) -> Ints:
        """For each of `requests`, the sample that it is the answer or a turn of, or -1."""
        places = np.full(len(self.columns) + 1, -1, np.int32)
        places[self.row] = np.arange(len(self))
        return places.take(self.turns.first_of(self.requests.rows))

    def totals(self) -> dict[str, float]:
        """Sums over all the model's requests, failed and replaced ones too."""
        totals = {}
        for name in filter(self.numbers.__contains__, (*USAGE, "cost")):
            values = self.columns.numbers[name].values.take(self.requests.rows)
            if np.isnan(values.sum()):
                values = values[~np.isnan(values)]
            if len(values):
                totals[name] = float(values.sum(dtype=float))
        return totals

    def by_subset(self) -> Iterator[tuple[int, "Samples"]]:
        """Each subset's number and samples. Samples with no subset are left out."""
        if self.subset is None:
            return
        rows, sample = self.requests.rows, self.request_sample
        own = self.columns.subset.values[rows]
        requests = _places_by_label(np.where(sample >= 0, np.append(self.subset, 0)[sample], own))
        for number, places in _places_by_label(self.subset).items():
            theirs = requests.get(number, places[:0])
            yield number, self._part(places, LabelledRows(*(a[theirs] for a in self.requests)))

    def _part(self, places: Ints, requests: LabelledRows) -> "Samples":
        (tasks, task), (repeats, repeat) = ranks(self.task[places]), ranks(self.repeat[places])
        part = replace(
            self,
            task=task,
            task_numbers=self.task_numbers[tasks],
            repeat=repeat,
            repeat_labels=self.repeat_labels[repeats],
            row=self.row[places],
            subset=None,
            group=None if self.group is None else self.group[places],
            scores={name: values[places] for name, values in self.scores.items()},
            posted_counts={name: rows[:, places] for name, rows in self.posted_counts.items()},
        )
        part.requests = requests
        return part


def _places_by_label(labels: Ints) -> dict[int, Ints]:
    distinct, rank = ranks(labels.astype(np.int64) + 1)
    places = np.split(stable_order(rank), np.cumsum(np.bincount(rank)))
    return {label - 1: own for label, own in zip(distinct.tolist(), places, strict=False) if label}
