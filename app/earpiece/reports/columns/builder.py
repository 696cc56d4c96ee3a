"""From a run's requests and scores to its samples."""

from typing import Literal, NamedTuple

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME, Column
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.posted import NewestScores
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.samples import LabelledRows, Samples
from earpiece.reports.columns.turns import Turns
from earpiece.stats.arrays import Ints, by_appearance, last_of_each, ranks
from earpiece.stats.repeats import NO_REPEAT, by_order, seeds_vary

RepeatsFrom = Literal["label", "seed", "order"]


class RunSamples(NamedTuple):
    """The samples of a whole run."""

    by_model: dict[str, Samples]  # in the order of their names
    repeats_from: RepeatsFrom
    lost_scores: int  # rows whose request_id matches no request


def build_samples(columns: RunColumns) -> RunSamples:
    builder = _Builder(columns)
    by_model = {name: builder.samples(number) for name, number in columns.model_numbers().items()}
    return RunSamples(by_model, builder.repeats_from, int(np.sum(builder.score_model < 0)))


class _Builder:
    """What the models of a run share: its rollouts, its scores' requests, its rule for repeats."""

    def __init__(self, columns: RunColumns) -> None:
        self._columns, self._requests, self._scores = columns, columns.requests, columns.scores
        requests, scores = self._requests, self._scores
        scores.link(requests)
        self._answered = requests.where(lambda profile: profile.answered)
        self._hung_up = requests.where(lambda profile: profile.outcome == "hung_up")
        # A request that was refused before it could be read belongs to no sample.
        self._model = np.where(requests.task.values >= 0, requests.model.values, NO_NAME)
        self._turns = Turns(requests, requests.in_time_order(), self._answered)
        self._score_request = self._turns.first_of(scores.request_row.values)
        joined = scores.imported.values & (self._score_request != NO_ROW)
        self._model = self._model.astype(np.result_type(self._model, scores.model.values))
        self._model[self._score_request[joined]] = scores.model.values[joined]
        self._model[self._turns.rows] = NO_NAME
        self.score_model = scores.model.values.astype(np.int32)
        by_id = np.flatnonzero((scores.task.values < 0) & (self._score_request != NO_ROW))
        self.score_model[by_id] = self._model.take(self._score_request.take(by_id))
        used = ((name, column) for name, column in requests.numbers.items() if column.used)
        self._numbers = {name: self._turns.merged(name, column.values) for name, column in used}
        self.repeats_from = self._rule()

    def _rule(self) -> RepeatsFrom:
        requests, counted = self._requests, self._model >= 0
        if not len(requests) or requests.repeat.used:
            return "label"
        if self._scores.imported.used:
            counted &= ~np.isin(self._model, self.score_model[self._scores.imported.values])
            if not counted.any():
                return "label"
        if requests.seed.used and requests.where(lambda profile: profile.seeded)[counted].all():
            models = self._model[counted].astype(np.int64)
            pairs = models * len(self._columns.tasks) + requests.task.values[counted]
            if seeds_vary(pairs, requests.seed.values[counted]):
                return "seed"
        return "order"

    def samples(self, model: int) -> Samples:
        rows = _of_model(self._requests.in_time_order(), self._model, model)
        score_rows = _of_model(self._scores.in_time_order(), self.score_model, model)
        answered = self._answered.take(rows)
        if imported := bool(self._scores.imported.values[score_rows].any()):
            asked, answers = self._named_by_imports(rows, score_rows)
        else:
            asked = LabelledRows(rows, *self._task_and_repeat(rows))
            answers = asked.only(answered)
        placed = self._scored(score_rows, asked)
        placed = placed.only(placed.repeat != NO_REPEAT)
        grid = _grid(answers, placed)
        latest = last_of_each(grid.sample[: len(answers.rows)], len(grid.task))
        row = np.append(answers.rows, NO_ROW).astype(np.intp, copy=False).take(latest)
        posted = NewestScores(
            self._columns, placed.rows, grid.sample[len(answers.rows) :], len(row)
        )
        unanswered = np.unique(asked.task[~answered & (not imported)])
        used = len(ranks(answers.rows)[0]) if imported else int(np.count_nonzero(latest >= 0))
        return Samples(
            model=self._columns.models[model],
            task=grid.task,
            task_numbers=grid.task_numbers,
            repeat=grid.repeat,
            repeat_labels=grid.repeat_labels,
            row=row,
            subset=posted.label(self._scores.subset, self._requests.subset, row),
            group=posted.label(self._scores.group, self._requests.group, row),
            scores=posted.values,
            posted_counts=posted.counts,
            signatures=posted.signatures,
            numbers=self._numbers,
            columns=self._requests,
            turns=self._turns,
            asked=asked,
            imported=imported,
            failed_tasks=int(np.count_nonzero(~np.isin(unanswered, grid.task_numbers))),
            unused_answers=int(np.count_nonzero(answered)) - used,
            unplaced_scores=len(score_rows) - len(placed.rows),
            tasks_in_two_subsets=max(
                _with_two_labels(asked, self._requests.subset),
                _with_two_labels(placed, self._scores.subset),
            ),
        )

    def _task_and_repeat(self, rows: Ints) -> tuple[Ints, Ints]:
        requests = self._requests
        task = requests.task.values.take(rows)
        if self.repeats_from == "label":
            return task, requests.repeat.values[rows].clip(min=0)
        if self.repeats_from == "seed":
            return task, ranks(requests.seed.values[rows])[1]
        hung_up = self._hung_up.take(rows)
        retries = requests.client_retry.values.take(rows)
        return task, by_order(task, self._answered.take(rows), hung_up, retries)

    def _named_by_imports(self, rows: Ints, score_rows: Ints) -> tuple[LabelledRows, LabelledRows]:
        """The requests under the harness's labels, and those of them that answer its samples."""
        scores = self._scores
        imports = score_rows[scores.imported.values[score_rows]]
        imports = imports[
            _newest_of_each(scores.task.values[imports], scores.repeat.values[imports])
        ]
        imports = imports[self._score_request[imports] != NO_ROW]
        labels = scores.task.values[imports], scores.repeat.values[imports]
        named = LabelledRows(self._score_request[imports], *labels)
        task = self._requests.task.values.copy()
        repeat = np.full(len(task), NO_REPEAT, np.int32)
        task[named.rows], repeat[named.rows] = labels
        return LabelledRows(rows, task[rows], repeat[rows]), named.only(self._answered[named.rows])

    def _scored(self, rows: Ints, asked: LabelledRows) -> LabelledRows:
        """The model's scores. One with no labels of its own takes those of its request."""
        task, repeat = self._scores.task.values[rows], self._scores.repeat.values[rows]
        if (by_id := task < 0).any():
            places = np.zeros(len(self._requests), np.int32)
            places[asked.rows] = np.arange(len(asked.rows))
            place = places.take(self._score_request.take(rows))
            task = np.where(by_id, asked.task.take(place), task)
            repeat = np.where(by_id, asked.repeat.take(place), repeat)
        return LabelledRows(rows, task, repeat)


class _Grid(NamedTuple):
    """The distinct pairs of task and repeat, as `Samples` has them."""

    task: Ints
    task_numbers: Ints
    repeat: Ints
    repeat_labels: Ints
    sample: Ints  # for each answer and then each score, the place of its pair


def _grid(answers: LabelledRows, scores: LabelledRows) -> _Grid:
    # Order of arrival is the same from any store, so sums are too. It also keeps reads local.
    tasks, task = by_appearance(np.concatenate([answers.task, scores.task]))
    labels, repeat = ranks(np.concatenate([answers.repeat, scores.repeat]))
    keys, sample = ranks(repeat.astype(np.int64) * len(tasks) + task)
    repeat, task = np.divmod(keys, max(len(tasks), 1))
    return _Grid(task, tasks, repeat.astype(np.min_scalar_type(-len(labels) - 1)), labels, sample)


def _of_model(order: Ints, models: Ints, model: int) -> Ints:
    """The model's rows, in NumPy's index type so that indexing need not convert them."""
    return np.compress(models.take(order) == model, order).astype(np.intp)


def _with_two_labels(entries: LabelledRows, column: Column) -> int:
    """How many tasks have entries with different labels in the column."""
    if not column.used:
        return 0
    labels = column.values.take(entries.rows)
    tasks, task = ranks(entries.task[labels >= 0])
    labels = labels[labels >= 0]
    return len(np.unique(task[labels != labels[last_of_each(task, len(tasks))][task]]))


def _newest_of_each(task: Ints, repeat: Ints) -> Ints:
    labels, rank = ranks(repeat)
    keys, sample = ranks(task.astype(np.int64) * len(labels) + rank)
    return np.sort(last_of_each(sample, len(keys)))
