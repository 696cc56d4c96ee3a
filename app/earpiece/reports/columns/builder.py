"""From a run's requests, scores and plan to its samples."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME
from earpiece.reports.columns.entries import NO_ROW, NO_STEP
from earpiece.reports.columns.fates import Plan, count_refusals_as_wrong
from earpiece.reports.columns.fields import MIXED_RATE, SUITED_RATE, Directions
from earpiece.reports.columns.identity import (
    LabelledRows,
    Tasks,
    joined,
    sample_keys,
    split_by_settings,
)
from earpiece.reports.columns.measures import suited_rates
from earpiece.reports.columns.placing import NewestScores, PlacedScores, ScorePlacer
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.samples import Samples
from earpiece.reports.columns.turns import Turns
from earpiece.stats.arrays import Floats, Ints, by_appearance, last_of_each, ranks
from earpiece.stats.repeats import NO_REPEAT, by_order, open_repeats, seeds_vary

RepeatsFrom = Literal["label", "seed", "order"]


class RunSamples(NamedTuple):
    """The samples of a whole run."""

    by_model: dict[str, Samples]  # in the order of their names
    repeats_from: RepeatsFrom
    tasks: Tasks
    lost_scores: int  # rows whose request_id matches no request


def build_samples(columns: RunColumns, stated: Directions | None = None) -> RunSamples:
    builder, by_model = _Builder(columns), dict[str, Samples]()
    for name, number in columns.model_numbers().items():
        if name not in by_model:  # scores may name an entry, such as "m (temperature=0)"
            by_model |= {samples.model: samples for samples in builder.entries(number)}
    count_refusals_as_wrong(list(by_model.values()), stated or {})
    if len({rate for samples in by_model.values() for rate in samples.suited_rates}) > 1:
        for samples in by_model.values():
            samples.has_mixed_rate = MIXED_RATE not in samples.scores
    lost = int(np.sum(builder.score_model < 0))
    return RunSamples(dict(sorted(by_model.items())), builder.repeats_from, builder.tasks, lost)


class _Asked(NamedTuple):
    """The requests of one entry in the reports: a model, under one of its settings."""

    name: str
    requests: LabelledRows  # each of them once
    tries: LabelledRows  # those that have a repeat. A failure may stand for several.


class _Builder:
    """What the models of a run share: its rollouts, its scores' requests, its rule for repeats."""

    def __init__(self, columns: RunColumns) -> None:
        self._columns, self._requests, self._scores = columns, columns.requests, columns.scores
        requests, scores = self._requests, self._scores
        scores.link(requests)
        self._answered = requests.where(lambda profile: profile.answered)
        self._refused = requests.where(lambda profile: profile.is_refusal)
        self._hung_up = requests.where(lambda profile: profile.outcome == "hung_up")
        # A request that was refused before it could be read belongs to no sample.
        self._model = np.where(requests.task.values >= 0, requests.model.values, NO_NAME)
        self._turns = Turns(requests, requests.in_time_order(), self._answered)
        self._score_request = self._turns.first_of(scores.request_row.values)
        self.tasks = Tasks(columns, self._score_request, self._turns.is_first(requests))
        self._task = self._request_tasks()
        self._follow_imports()
        self._model[self._turns.rows] = NO_NAME
        self.score_model = scores.model.values.astype(np.int32)
        by_id = np.flatnonzero((scores.task.values < 0) & (self._score_request != NO_ROW))
        named = self._score_request.take(by_id).astype(np.intp)
        self.score_model[by_id] = self._model.take(named).astype(np.int32)
        # A failure that the client gave a score is a sample, whatever came after it.
        self._counts = self._answered.copy()
        self._counts[named] = True
        last = self._turns.last()
        self._ends_refused = self._turns.first_of(last[self._refused[last]])
        self._numbers = {name: self._turns.merged(name, one) for name, one in self._shares()}
        self._requests_of = _by_model(requests.in_time_order(), self._model)
        self._scores_of = _by_model(scores.in_time_order(), self.score_model)
        self.repeats_from = self._rule()
        in_order = self.repeats_from == "order"
        self._placer = ScorePlacer(columns, self.tasks, self._score_request, in_order)

    def _follow_imports(self) -> None:
        """A request that an imported row names is that row's model's, with all its choices."""
        requests, scores = self._requests, self._scores
        named = scores.imported.values & (self._score_request != NO_ROW)
        rows = requests.first_choice(self._score_request[named]).astype(np.intp)
        self._model = self._model.astype(np.result_type(self._model, scores.model.values))
        self._model[rows] = scores.model.values[named]
        if requests.choice.used:
            further = np.flatnonzero(requests.choice.values > 0)
            self._model[further] = self._model[further - requests.choice.values[further]]

    def _request_tasks(self) -> Ints:
        """The other choices of a further turn are more samples of its rollout's task."""
        task, choice = self.tasks.of_requests, self._requests.choice
        if choice.used and len(self._turns.rows):
            rows, task = np.flatnonzero(choice.values > 0), task.copy()
            task[rows] = task[self._turns.first_of(rows - choice.values[rows])]
        return task

    def _shares(self) -> Iterator[tuple[str, Floats]]:
        """The records' numbers. The choices of a reply share its completion tokens evenly."""
        numbers, choices = self._requests.numbers, self._requests.choices
        for name, column in numbers.items():
            if column.used and choices.used and name in ("completion_tokens", "total_tokens"):
                written = np.nan_to_num(numbers["completion_tokens"].values).astype(float)
                yield name, column.values - written + written / choices.values
            elif column.used:
                yield name, column.values
        if numbers["reference_words"].used:
            yield SUITED_RATE, suited_rates(self._requests)

    def _rule(self) -> RepeatsFrom:
        requests, counted = self._requests, self._model >= 0
        if not len(requests) or requests.repeat.used:
            return "label"
        if self._scores.imported.used:
            is_imported = np.zeros(len(self._columns.models) + 1, bool)
            is_imported[self.score_model[self._scores.imported.values].astype(np.intp)] = True
            counted &= ~is_imported.take(self._model)
            if not counted.any():
                return "label"
        if requests.seed.used and requests.where(lambda profile: profile.seeded)[counted].all():
            pairs = self._model[counted].astype(np.int64) * len(self.tasks) + self._task[counted]
            if seeds_vary(pairs, requests.seed.values[counted]):
                return "seed"
        return "order"

    def entries(self, model: int) -> Iterator[Samples]:
        """The model's samples, for each of its settings."""
        requests, name = self._requests, self._columns.models[model]
        rows, score_rows = self._requests_of(model), self._scores_of(model)
        plan = Plan(self._columns, self.tasks, model, rows[self._answered.take(rows)])
        if self._scores.imported.values[score_rows].any():
            entry = self._named_by_imports(name, rows, score_rows)
            scored = self._placer.place(score_rows, entry.requests, 1)
            yield self._samples(name, entry, scored, plan, True)
            return
        generated = requests.where(lambda p: p.answered and not p.loglikelihood).take(rows)
        by_suffix = split_by_settings(requests, rows, self._task, generated)
        # Choice c of repeat r is the repeat r * width + c.
        width = int(requests.choices.values[rows].max(initial=1))
        width = max(width, int(self._scores.choice.values[score_rows].max(initial=0)) + 1)
        plan.number_repeats(width)
        entries = [
            _Asked(name + suffix, *self._labelled(own, self._task, plan, width))
            for suffix, own in by_suffix.items()
        ]
        asked = joined(*(one.requests for one in entries))
        scored = self._placer.place(score_rows, asked, width)
        scored = self._placer.resolve(
            scored,
            asked,
            self._task,
            has_settings=len(entries) > 1,
            pooled=lambda tasks: self._labelled(rows, tasks, plan, width)[0],
        )
        if len(entries) == 1:
            yield self._samples(name, entries[0], scored, plan, False)
            return
        owner = np.zeros(len(requests) + 1, np.int8)
        for number, entry in enumerate(entries):
            owner[entry.requests.rows] = number
        owner[NO_ROW] = owner[rows[-1]]  # what fits no request goes to the entry that ran last
        for number, entry in enumerate(entries):
            own = scored.only(owner[scored.named] == number)
            if (alias := self._columns.models.number_of(entry.name)) not in (model, NO_NAME):
                more = self._scores_of(alias)
                own = self._placer.merged(own, self._placer.place(more, entry.requests, width))
            others = [other.tries for other in entries if other is not entry]
            own_plan = plan.without(joined(*others) if number == owner[NO_ROW] else plan.samples)
            yield self._samples(name, entry, own, own_plan, False)

    def _labelled(
        self, rows: Ints, tasks: Ints, plan: Plan, width: int
    ) -> tuple[LabelledRows, LabelledRows]:
        """The requests with their tasks and repeats, and the tries that they make."""
        requests, task, answered = self._requests, tasks.take(rows), self._answered.take(rows)
        if self.repeats_from != "order":
            seeded = self.repeats_from == "seed"
            repeat = (requests.seed if seeded else requests.repeat).values[rows]
            repeat = _ranks_by_step(repeat, self.tasks.step[task]) if seeded else repeat.clip(min=0)
            if width == 1:
                return LabelledRows(rows, task, repeat), LabelledRows(rows, task, repeat)
            repeat = repeat.astype(np.int64) * width + requests.choice.values[rows].clip(min=0)
            asked = LabelledRows(rows, task, repeat)
            return asked, asked.for_each_choice(np.where(answered, 1, plan.choices))
        counts, retries = self._counts.take(rows), requests.client_retry.values.take(rows)
        repeat = by_order(task, counts, self._hung_up.take(rows), retries)
        asked = LabelledRows(rows, task, repeat)
        if counts.all():
            return asked, asked
        planned = np.bincount(plan.samples.task, minlength=len(self.tasks))
        refused = self._refused.take(rows)
        places, repeats = open_repeats(task, counts, refused, retries, planned, plan.choices)
        tries = joined(asked.only(counts), LabelledRows(rows[places], task[places], repeats))
        repeat[places[::-1]] = repeats[::-1]
        return asked, tries

    def _named_by_imports(self, name: str, rows: Ints, score_rows: Ints) -> _Asked:
        """The requests under the harness's labels, and those of them that answer its samples."""
        scores = self._scores
        imports = score_rows[scores.imported.values[score_rows]]
        named = LabelledRows(imports, self.tasks.of_scores[imports], scores.repeat.values[imports])
        (keys,) = sample_keys(named)
        newest = last_of_each(keys, int(keys.max()) + 1)[keys] == np.arange(len(keys))
        named = named._replace(rows=self._score_request[imports].astype(np.intp))
        named = named.only(newest & (named.rows != NO_ROW))
        task, repeat = self._task.copy(), np.full(len(self._task), NO_REPEAT, np.int32)
        task[named.rows], repeat[named.rows] = named.task, named.repeat.astype(np.int32)
        requests = LabelledRows(rows, task[rows], repeat[rows])
        return _Asked(name, requests, named.only(self._answered[named.rows]))

    def _samples(
        self, model: str, asked: _Asked, scored: PlacedScores, plan: Plan, imported: bool
    ) -> Samples:
        tries, placed = asked.tries, scored.only(scored.repeat != NO_REPEAT)
        answers = tries.only(self._answered.take(tries.rows))
        # Later rows win, so an answer beats any refusal.
        declined = plan.refusals()
        results = joined(
            declined._replace(rows=np.full(len(declined.rows), NO_ROW)),
            tries.only(self._refused.take(tries.rows)),
            answers,
        )
        grid = _grid(results, placed.labelled)
        latest = last_of_each(grid.sample[: len(results.rows)], len(grid.task))
        row = np.append(results.rows, NO_ROW).astype(np.intp, copy=False).take(latest)
        score_rows, sample = placed.rows, grid.sample[len(results.rows) :]
        if not imported and len(score_rows) and len(tries.rows) > np.count_nonzero(row >= 0):
            current = self._placer.current(placed, row[sample], tries)
            score_rows, sample = score_rows[current], sample[current]
        posted = NewestScores(self._columns, score_rows, sample, len(row))
        replied = latest >= len(results.rows) - len(answers.rows)
        unused = asked.requests.rows[self._answered.take(asked.requests.rows)]
        unused = self._unused(unused, row[replied], imported)
        return Samples(
            model=asked.name,
            base_model=model,
            task=grid.task,
            task_ids=grid.task_ids,
            repeat=grid.repeat,
            repeat_labels=grid.repeat_labels,
            row=row,
            replied=replied,
            refused=((latest >= 0) & ~replied) | np.isin(row, self._ends_refused),
            group=plan.groups(
                posted.group(self._scores.group, self._requests.group, row), grid.samples
            ),
            scores=posted.values,
            posted_counts=posted.counts,
            signatures=posted.signatures,
            numbers=self._numbers,
            columns=self._requests,
            tasks=self.tasks,
            turns=self._turns,
            asked=asked.requests,
            absent=plan.absent(grid.samples, tries.only(~self._answered.take(tries.rows))),
            planned_references=plan.references(),
            imported=imported,
            unused_answers=unused,
            unplaced_scores=len(scored.rows) - len(placed.rows),
        )

    def _unused(self, answered: Ints, used: Ints, imported: bool) -> Ints:
        """The answers that are no sample. An imported row may name a reply, and not its choice."""
        if not imported and len(answered) == len(used):
            return answered[:0]
        if imported:
            answered = self._requests.once_each(answered)
            used = self._requests.first_choice(used)
        is_unused = np.ones(len(self._requests), bool)
        is_unused[used] = False
        return answered[is_unused.take(answered)]


class _Grid(NamedTuple):
    """The distinct pairs of task and repeat, as `Samples` has them."""

    task: Ints
    task_ids: Ints
    repeat: Ints
    repeat_labels: Ints
    sample: Ints  # for each result and then each score, the place of its pair

    def samples(self) -> LabelledRows:
        places = np.arange(len(self.task))
        return LabelledRows(places, self.task_ids[self.task], self.repeat_labels[self.repeat])


def _grid(results: LabelledRows, scores: LabelledRows) -> _Grid:
    # Order of arrival is the same from any store, so sums are too. It also keeps reads local.
    tasks, task = by_appearance(np.concatenate([results.task, scores.task]))
    labels, repeat = ranks(np.concatenate([results.repeat, scores.repeat]))
    keys, sample = ranks(repeat.astype(np.int64) * len(tasks) + task)
    repeat, task = np.divmod(keys, max(len(tasks), 1))
    return _Grid(task, tasks, repeat.astype(np.min_scalar_type(-len(labels) - 1)), labels, sample)


def _ranks_by_step(seeds: Ints, steps: Ints) -> Ints:
    """Each seed's place among those of its step, since a trainer may draw new ones for each."""
    distinct, rank = ranks(seeds)
    if steps.max(initial=NO_STEP) == NO_STEP:
        return rank
    first = (steps.astype(np.int64) + 1) * len(distinct)
    pairs, place = ranks(first + rank)
    return place - pairs.searchsorted(first)


def _by_model(order: Ints, models: Ints) -> Callable[[int], Ints]:
    """Gives a model's rows, in NumPy's index type so that indexing need not convert them."""
    in_order = models.take(order)
    return lambda model: np.compress(in_order == model, order).astype(np.intp)
