"""From a run's requests and scores to its samples: one per model, task and repeat."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from earpiece.reports.table import MEASURES, NO_ROW, USAGE, Flag, Table
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks
from earpiece.stats.repeats import NO_REPEAT, by_order, seeds_vary

RepeatsFrom = Literal["label", "seed", "order"]


@dataclass
class Samples:
    """One model's samples, sorted by task and then by repeat."""

    model: str
    task: Ints  # for each sample, its place in `task_numbers` and `task_digests`
    task_numbers: Ints  # as `Table.tasks` has them
    task_digests: Ints  # in rising order
    repeat: Ints  # for each sample, its place in `repeat_labels`
    repeat_labels: Ints
    row: Ints  # the request that counts, or NO_ROW for a sample that has only scores
    scores: dict[str, Floats]
    numbers: dict[str, Floats]  # by request row; only those that the run has
    flags: Ints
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

    def count(self, flag: Flag) -> int:
        return int(np.count_nonzero(self.flags & flag.value))


@dataclass
class _Labelled:
    """Some of a table's rows, oldest first, each with its task and repeat."""

    rows: Ints
    task: Ints
    repeat: Ints

    def only(self, chosen: Mask) -> "_Labelled":
        return _Labelled(self.rows[chosen], self.task[chosen], self.repeat[chosen])


class Sampler:
    """Finds the run's rule for repeats, and then each model's samples."""

    def __init__(self, table: Table) -> None:
        self._table, self._requests = table, table.requests
        table.scores.link(table.requests)
        # A request that was refused before it could be read belongs to no sample.
        readable = (self._requests.task.values >= 0) & (self._requests.model.values >= 0)
        order = self._requests.in_time_order()
        self._order = order[readable[order]]
        self._score_order = np.argsort(table.scores.time.values, kind="stable").astype(np.int32)
        # Tasks go in the order of their digests, so that sums do not depend on the store's order.
        self._task_places = np.empty(len(table.tasks), np.int32)
        self._task_places[table.tasks.numbers] = np.arange(len(table.tasks))
        self.repeats_from = self._rule(readable)

    def _rule(self, readable: Mask) -> RepeatsFrom:
        requests = self._requests
        if not len(requests) or (requests.repeat.values != NO_REPEAT).any():
            return "label"
        if (requests.flags.values[readable] & Flag.SEEDED.value).all():
            models = requests.model.values[readable].astype(np.int64)
            pairs = models * len(self._task_places) + requests.task.values[readable]
            if seeds_vary(pairs, requests.seed.values[readable]):
                return "seed"
        return "order"

    def samples(self, model: int) -> Samples:
        asked, answered = self._asked(model)
        scored = self._scored(model, asked)
        answers, placed = asked.only(answered), scored.only(scored.repeat != NO_REPEAT)
        tasks, task = ranks(np.concatenate([answers.task, placed.task]))
        labels, repeat = ranks(np.concatenate([answers.repeat, placed.repeat]))
        keys, sample = ranks(task.astype(np.int64) * len(labels) + repeat)
        latest = last_of_each(sample[: len(answers.rows)], len(keys))
        row = np.append(answers.rows, np.int32(NO_ROW))[latest]
        columns = {name: column.values for name, column in self._requests.numbers.items()}
        task, repeat = np.divmod(keys, max(len(labels), 1))
        return Samples(
            model=self._table.models[model],
            task=task,
            task_numbers=self._table.tasks.numbers[tasks],
            task_digests=self._table.tasks.digests[tasks],
            repeat=repeat,
            repeat_labels=labels,
            row=row,
            scores=self._latest_scores(placed.rows, sample[len(answers.rows) :], len(keys)),
            numbers={name: all_ for name, all_ in columns.items() if not np.isnan(all_).all()},
            flags=np.append(self._requests.flags.values, np.uint8(0))[row],
            totals=self._totals(asked.rows),
            failed_tasks=len(np.unique(asked.task[~np.isin(asked.task, tasks, kind="table")])),
            replaced=len(answers.rows) - int(np.count_nonzero(latest >= 0)),
            unplaced_scores=len(scored.rows) - len(placed.rows),
        )

    def _asked(self, model: int) -> tuple[_Labelled, Mask]:
        """The model's requests, and which of them succeeded."""
        requests = self._requests
        rows = self._order[requests.model.values[self._order] == model]
        task, flags = self._task_places[requests.task.values[rows]], requests.flags.values[rows]
        answered = flags & Flag.ANSWERED.value > 0
        if self.repeats_from == "label":
            repeat = requests.repeat.values[rows].clip(min=0)
        elif self.repeats_from == "seed":
            repeat = ranks(requests.seed.values[rows])[1]
        else:
            hung_up = flags & Flag.HUNG_UP.value > 0
            repeat = by_order(task, answered, hung_up, requests.client_retry.values[rows])
        return _Labelled(rows, task, repeat), answered

    def _scored(self, model: int, asked: _Labelled) -> _Labelled:
        """The model's scores. One that names a request takes that request's repeat."""
        scores = self._table.scores
        rows = self._score_order[scores.model.values[self._score_order] == model]
        rows = rows[scores.task.values[rows] >= 0]
        task = self._task_places[scores.task.values[rows]]
        scored = _Labelled(rows, task, scores.repeat.values[rows].astype(np.int64))
        if len(by_id := np.flatnonzero(scores.request_row.values[rows] != NO_ROW)):
            places = np.empty(len(self._requests), np.int32)
            places[asked.rows] = np.arange(len(asked.rows))
            scored.repeat[by_id] = asked.repeat[places[scores.request_row.values[rows[by_id]]]]
        return scored

    def _latest_scores(self, rows: Ints, sample: Ints, count: int) -> dict[str, Floats]:
        """For each score name, each sample's newest value."""
        places = np.full(len(self._table.scores), -1, np.int32)
        places[rows] = np.arange(len(rows))
        found = {}
        for name, (named_rows, values) in sorted(self._table.scores.by_name.items()):
            place = places[named_rows.values]
            if (ours := place >= 0).any():
                by_place = np.full(len(rows), np.nan, values.values.dtype)
                by_place[place[ours]] = values.values[ours]
                present = ~np.isnan(by_place)
                found[name] = np.append(by_place[present], by_place.dtype.type(np.nan))[
                    last_of_each(sample[present], count)
                ]
        return found

    def _totals(self, rows: Ints) -> dict[str, float]:
        totals = {}
        for name in (*USAGE, "cost"):
            values = self._requests.numbers[name].values.take(rows)
            if len(values := values[~np.isnan(values)]):
                totals[name] = float(values.sum(dtype=float))
        return totals
