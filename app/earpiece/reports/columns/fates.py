"""The samples that have no answer: those that were refused, could not be run, or were not sent."""

from collections.abc import Callable
from copy import copy

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.fields import ERROR_RATES, Directions, lower_by_name
from earpiece.reports.columns.identity import LabelledRows, Tasks, joined, sample_keys
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.samples import Absent, Samples
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks
from earpiece.stats.corpus import BLEU, RATIO, corpus_figure

# The samples that a model has. They are listed only if something may be missing from them.
Present = Callable[[], LabelledRows]


class Plan:
    """The samples that a client means one model to have."""

    def __init__(self, columns: RunColumns, tasks: Tasks, model: int, answers: Ints) -> None:
        self._columns, self._tasks = columns, tasks
        plan, sizes = columns.plan, columns.requests.choices
        # A request with no answer stands for as many choices as the model's replies have.
        self.choices = int(np.median(sizes.values[answers])) if sizes.used and len(answers) else 1
        rows = plan.in_time_order()
        rows = rows[plan.model.values[rows] == model]
        self._since = plan.time.values[rows[plan.replaces.values[rows]]].max(initial=-np.inf)
        self._ever = rows = rows[plan.task.values[rows] >= 0]
        rows = rows[plan.time.values[rows] >= self._since]
        self._posted = LabelledRows(rows, tasks.of_plan[rows], plan.repeat.values[rows])

    @property
    def samples(self) -> LabelledRows:
        """Each once, though it may have been posted again with its fate."""
        (keys,) = sample_keys(self._posted)
        return self._posted.only(last_of_each(keys, len(keys))[keys] == np.arange(len(keys)))

    def number_repeats(self, width: int) -> None:
        """Makes each choice a repeat, as the builder does for requests."""
        posted = self._posted._replace(repeat=self._posted.repeat.astype(np.int64) * width)
        self._posted = posted.for_each_choice(np.full(len(posted.rows), self.choices))

    def without(self, others: LabelledRows) -> "Plan":
        plan, (ours, theirs) = copy(self), sample_keys(self._posted, others)
        plan._posted = self._posted.only(~np.isin(ours, theirs))
        return plan

    def refusals(self) -> LabelledRows:
        return self._posted.only(self._columns.plan.refused.values[self._posted.rows])

    def references(self) -> Ints:
        """By task id, the digest of its right answer, or 0."""
        return self._by_task(self._columns.plan.reference_digest.values, 0)

    def groups(self, known: Ints | None, present: Present) -> Ints | None:
        """The samples' groups, with the plan's where they have none."""
        if not self._columns.plan.group.used:
            return known
        planned = self._by_task(self._columns.plan.group.values, NO_NAME)[present().task]
        return planned if known is None else np.where(known >= 0, known, planned)

    def _by_task(self, column: Ints, blank: int) -> Ints:
        if not len(given := self._ever[column[self._ever] != blank]):
            return np.broadcast_to(np.array(blank, column.dtype), len(self._tasks))
        found = np.full(len(self._tasks), blank, column.dtype)
        found[self._tasks.of_plan[given]] = column[given]
        return found

    def absent(self, present: Present, failures: LabelledRows) -> Absent:
        """The planned or tried samples that are not there, each with its latest failure."""
        plan, requests, posted = self._columns.plan, self._columns.requests, self._posted
        both = joined(posted, failures)
        had = present() if len(both.rows) else both
        planned, tried, kept = sample_keys(posted, failures, had)
        keys, tried_at = np.append(planned, tried), requests.time.values[failures.rows]
        failed = np.append(plan.failed.values[posted.rows], np.ones(len(tried), bool))
        # A failure ends with the plan that it was part of.
        is_due = np.isin(keys, planned)
        is_due[len(planned) :] |= tried_at >= self._since
        order = np.lexsort((np.append(plan.time.values[posted.rows], tried_at), failed))
        order = order[(is_due & ~np.isin(keys, kept))[order]]
        distinct, sample = ranks(keys[order])
        latest = order[last_of_each(sample, len(distinct))]
        causes = [profile.cause for profile in requests.profiles]
        causes += [*map(plan.causes.__getitem__, range(len(plan.causes))), None]
        posted_cause = plan.cause.values[posted.rows].astype(np.int32)
        posted_cause[posted_cause >= 0] += len(requests.profiles)
        cause = np.append(posted_cause, requests.profile.values[failures.rows])[latest]
        # A client may report a failure again in its plan. The request still shows what went wrong.
        of_request = order >= len(planned)
        request = last_of_each(sample[of_request], len(distinct))
        return Absent(
            task=both.task[latest],
            repeat=both.repeat[latest],
            subset=self._tasks.subset[both.task[latest]],
            failed=failed[latest],
            cause=np.array(causes, object)[cause],
            row=np.append(both.rows[order[of_request]], NO_ROW)[request],
        )


def count_refusals_as_wrong(models: list[Samples], stated: Directions) -> None:
    """Gives each refused sample what an empty reply gets, in each score that its task has."""
    if not (refusing := [samples for samples in models if samples.refused.any()]):
        return
    answered = _tasks_with(models, lambda samples: ~samples.refused)
    found = []
    for field in dict.fromkeys(name for one in models for name in (*one.scores, *one.rates)):
        if field != "unparsed":  # it is about replies, and a refusal is none
            score = _Score(field, models, answered, stated.get(field, lower_by_name(field)))
            found += [(samples, field, *score.of_refusals(samples)) for samples in refusing]
    for samples, field, values, counts in found:
        if np.isnan(values).all() and (counts is None or np.isnan(counts).all()):
            continue
        samples.wrong[field] = values
        if field not in samples.rates:
            samples.scores.setdefault(field, np.full(len(samples), np.nan))
        if counts is not None:
            samples.wrong_counts[field] = counts
            if field not in samples.rates:
                samples.posted_counts.setdefault(field, np.full_like(counts, np.nan))


def _tasks_with(models: list[Samples], chosen: Callable[[Samples], Mask]) -> Mask:
    found = np.zeros(len(models[0].tasks), bool)
    for samples in models:
        found[samples.task_ids[samples.task[chosen(samples)]]] = True
    return found


class _Score:
    """What a run's other samples show of one score: who has it, its worst value, its references."""

    def __init__(
        self, field: str, models: list[Samples], answered: Mask, lower_is_better: bool | None
    ) -> None:
        self._field, tasks = field, models[0].tasks
        having = [one for one in models if field in one.fields]
        self._has = _tasks_with(having, lambda samples: ~np.isnan(samples.values(field)))
        # A refusal is no better than any answer. With no direction, any value might reward it.
        self._worst = np.nan
        if lower_is_better:
            self._worst = max(np.fmax.reduce(one.values(field), initial=1) for one in having)
        elif lower_is_better is not None:
            self._worst = min(np.fmin.reduce(one.values(field), initial=0) for one in having)
        self._counts: Floats | None = None  # by task; NaN where no sample has any
        for samples in (one for one in having if field in one.corpus_fields):
            counts = samples.counts(field)
            if self._counts is None:
                self._counts = np.full((len(counts), len(tasks)), np.nan)
            if len(counts) == len(self._counts):
                known = ~np.isnan(counts[0])
                ids = samples.task_ids[samples.task[known]]
                self._counts[:, ids], self._has[ids] = counts[:, known], True
        # A task that nobody answered is taken to be like the others of its subset.
        subsets = tasks.subset[: len(tasks)]
        self._likely = ~answered & np.isin(subsets, subsets[self._has])

    def of_refusals(self, samples: Samples) -> tuple[Floats, Floats | None]:
        """The samples' values and counts, with NaN for all but the refused ones."""
        places = np.flatnonzero(samples.refused)
        task, rows = samples.task_ids[samples.task[places]], samples.row[places]
        values, likely = np.full(len(samples), np.nan), self._likely[task]
        if self._counts is None:
            values[places[self._has[task] | likely]] = self._worst
            return values, None
        known = self._counts[:, task]
        if self._field in samples.rates and len(known) == RATIO:
            lengths = np.append(samples.numbers[ERROR_RATES[self._field][1]], np.nan)[rows]
            known = np.where(np.isnan(lengths), known, lengths)
            # A record that says that it was refused would have counts if it had a reference.
            likely &= ~samples.rows_where(lambda profile: profile.refused, rows)
        if not np.isnan(self._counts).all():
            usual = np.nanmean(self._counts, axis=1, keepdims=True)
            known = np.where(np.isnan(known) & (self._has[task] | likely), usual, known)
        own = samples.posted_counts.get(self._field, known)
        if len(own) != len(known):  # the name means something else for this model
            return values, None
        counts = np.full((len(known), len(samples)), np.nan)
        counts[:, places] = _of_empty_reply(known)
        values[places] = np.where(np.isnan(known[0]), np.nan, corpus_figure(counts[:, places]))
        return values, counts


def _of_empty_reply(counts: Floats) -> Floats:
    """The counts that an empty reply would get for the same references."""
    if len(counts) == RATIO:
        return counts[[1, 1]]
    of_reference = slice(1, 2) if len(counts) == BLEU else slice(1, None, 3)
    empty = np.where(np.isnan(counts), np.nan, 0)
    empty[of_reference] = counts[of_reference]
    return empty
