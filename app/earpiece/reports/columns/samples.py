"""From a run's requests and scores to its samples: one per model, task and repeat."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from earpiece.reports.columns.fields import MEASURES, USAGE
from earpiece.reports.columns.run import NO_ROW, RunColumns, Trait
from earpiece.stats import arrays
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks, stable_order
from earpiece.stats.repeats import NO_REPEAT, by_order, seeds_vary

RepeatsFrom = Literal["label", "seed", "order"]


@dataclass
class Samples:
    """One model's samples, sorted by repeat and then by task."""

    model: str
    task: Ints  # for each sample, its place in `task_numbers`
    task_numbers: Ints  # as `RunColumns.tasks` has them, in the order of their first samples
    repeat: Ints  # for each sample, its place in `repeat_labels`
    repeat_labels: Ints
    row: Ints  # the request that counts, or NO_ROW for a sample that has only scores
    scores: dict[str, Floats]
    numbers: dict[str, Floats]  # by request row; only those that the run has
    traits: Ints
    totals: dict[str, float]  # over all the model's requests
    failed_tasks: int  # tasks with requests and no sample
    replaced: int  # answers that gave way to a later one with the same labels
    unplaced_scores: int  # scores of failed requests that have no repeat

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def task_sizes(self) -> Ints:
        return np.bincount(self.task)

    @cached_property
    def by_task(self) -> Ints:
        """The samples' places, task by task."""
        return stable_order(self.task)

    @cached_property
    def repeat_sizes(self) -> Ints:
        return np.bincount(self.repeat)

    @property
    def fields(self) -> list[str]:
        with_references = ["wer"] if "reference_words" in self.numbers else []
        return [*self.scores, *with_references, *(n for n in MEASURES if n in self.numbers)]

    def values(self, field: str, which: Ints | slice = slice(None)) -> Floats:
        """A field's value for the chosen samples, with NaN where a sample has none."""
        if field in self.scores:
            return self.scores[field][which].astype(float)
        if field == "wer":
            words = self.measured("reference_words", which)
            return self.measured("word_errors", which) / np.where(words > 0, words, np.nan)
        return self.measured(field, which)

    def measured(self, name: str, which: Ints | slice = slice(None)) -> Floats:
        """A number from the chosen samples' records."""
        rows = self.row[which]
        if name not in self.numbers:
            return np.full(len(rows), np.nan)
        values = self.numbers[name].take(rows).astype(float, copy=False)
        values[rows == NO_ROW] = np.nan
        return values

    def count(self, trait: int) -> int:
        return int(np.count_nonzero(self.traits & trait))


@dataclass
class _Labelled:
    """Some rows of the columns, oldest first, each with its task and repeat."""

    rows: Ints
    task: Ints
    repeat: Ints

    def only(self, chosen: Mask) -> "_Labelled":
        if chosen.all():
            return self
        return _Labelled(self.rows[chosen], self.task[chosen], self.repeat[chosen])


class SampleBuilder:
    """Finds the run's rule for repeats, and then each model's samples."""

    def __init__(self, columns: RunColumns) -> None:
        self._columns, self._requests = columns, columns.requests
        columns.scores.link(columns.requests)
        # A request that was refused before it could be read belongs to no sample.
        readable = (self._requests.task.values >= 0) & (self._requests.model.values >= 0)
        order = self._requests.in_time_order()
        self._order = order[readable.take(order)]
        numbers = self._requests.numbers.items()
        self._numbers = {
            name: one.values for name, one in numbers if not np.isnan(one.values).all()
        }
        self.repeats_from = self._rule(readable)

    def _rule(self, readable: Mask) -> RepeatsFrom:
        requests = self._requests
        if not len(requests) or (requests.repeat.values != NO_REPEAT).any():
            return "label"
        if (requests.traits.values[readable] & Trait.SEEDED).all():
            models = requests.model.values[readable].astype(np.int64)
            pairs = models * len(self._columns.tasks) + requests.task.values[readable]
            if seeds_vary(pairs, requests.seed.values[readable]):
                return "seed"
        return "order"

    def samples(self, model: int) -> Samples:
        asked, answered = self._asked(model)
        scored = self._scored(model, asked)
        answers, placed = asked.only(answered), scored.only(scored.repeat != NO_REPEAT)
        # Order of arrival is the same from any store, so sums are too. It also keeps reads local.
        tasks, task = arrays.by_appearance(np.concatenate([answers.task, placed.task]))
        labels, repeat = ranks(np.concatenate([answers.repeat, placed.repeat]))
        keys, sample = ranks(repeat.astype(np.int64) * len(tasks) + task)
        latest = last_of_each(sample[: len(answers.rows)], len(keys))
        row = np.append(answers.rows, NO_ROW).astype(np.intp).take(latest)
        repeat, task = np.divmod(keys, max(len(tasks), 1))
        unanswered = np.unique(asked.task[~answered])
        return Samples(
            model=self._columns.models[model],
            task=task,
            task_numbers=tasks,
            repeat=repeat,
            repeat_labels=labels,
            row=row,
            scores=self._latest_scores(placed.rows, sample[len(answers.rows) :], len(keys)),
            numbers=self._numbers,
            traits=np.append(self._requests.traits.values, np.uint8(0)).take(row),
            totals=self._totals(asked.rows),
            failed_tasks=int(np.count_nonzero(~np.isin(unanswered, tasks))),
            replaced=len(answers.rows) - int(np.count_nonzero(latest >= 0)),
            unplaced_scores=len(scored.rows) - len(placed.rows),
        )

    def _asked(self, model: int) -> tuple[_Labelled, Mask]:
        """The model's requests, and which of them succeeded."""
        requests = self._requests
        rows = _of_model(self._order, requests.model.values, model)
        task, traits = requests.task.values[rows], requests.traits.values[rows]
        answered = traits & Trait.ANSWERED > 0
        if self.repeats_from == "label":
            repeat = requests.repeat.values[rows].clip(min=0)
        elif self.repeats_from == "seed":
            repeat = ranks(requests.seed.values[rows])[1]
        else:
            hung_up = traits & Trait.HUNG_UP > 0
            repeat = by_order(task, answered, hung_up, requests.client_retry.values[rows])
        return _Labelled(rows, task, repeat), answered

    def _scored(self, model: int, asked: _Labelled) -> _Labelled:
        """The model's scores. One that names a request takes that request's repeat."""
        scores = self._columns.scores
        rows = _of_model(scores.in_time_order(), scores.model.values, model)
        repeat, request = scores.repeat.values[rows], scores.request_row.values[rows]
        if (by_id := request != NO_ROW).any():
            by_row = np.full(len(self._requests), NO_REPEAT, asked.repeat.dtype)
            by_row[asked.rows] = asked.repeat
            repeat = np.where(by_id, by_row.take(request), repeat)
        return _Labelled(rows, scores.task.values[rows], repeat)

    def _latest_scores(self, rows: Ints, sample: Ints, count: int) -> dict[str, Floats]:
        """For each score name, each sample's newest value."""
        places = np.full(len(self._columns.scores), -1, np.int32)
        places[rows] = np.arange(len(rows))
        found = {}
        for name, (named_rows, values) in sorted(self._columns.scores.by_name.items()):
            place = places.take(named_rows.values)
            if len(ours := np.flatnonzero(place >= 0)):
                oldest_first = ours[stable_order(place[ours])]
                latest = last_of_each(sample.take(place[oldest_first]), count)
                found[name] = np.where(latest >= 0, values.values[oldest_first][latest], np.nan)
        return found

    def _totals(self, rows: Ints) -> dict[str, float]:
        totals = {}
        for name in (*USAGE, "cost"):
            values = self._requests.numbers[name].values.take(rows)
            if len(values := values[~np.isnan(values)]):
                totals[name] = float(values.sum(dtype=float))
        return totals


def _of_model(order: Ints, models: Ints, model: int) -> Ints:
    """The model's rows, in NumPy's index type so that indexing need not convert them."""
    return np.compress(models.take(order) == model, order).astype(np.intp)
