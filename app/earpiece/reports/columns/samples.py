"""One model's samples: one per task and repeat, and what became of those that it lacks."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earpiece.reports.columns.arrays import NO_NAME, Column
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.fields import (
    ERROR_COUNTS,
    ERROR_RATES,
    MEASURES,
    MIXED_RATE,
    RATES,
    SUITED_RATE,
    USAGE,
)
from earpiece.reports.columns.identity import LabelledRows, Settings, Tasks, settings_of, varies
from earpiece.reports.columns.requests import Profile, ProfileTest, RequestColumns
from earpiece.reports.columns.turns import Turns
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks, stable_order, starts
from earpiece.stats.corpus import RATIO
from earpiece.wire.request.sampling import DIGEST


class Absent(NamedTuple):
    """The samples that could not be run, or were never sent. They do not count as wrong."""

    task: Ints  # its id
    repeat: Ints
    subset: Ints
    failed: Mask  # or else it was never sent
    cause: NDArray[np.object_]  # of its latest failure, or None
    row: Ints  # its latest request that failed, or NO_ROW

    def only(self, chosen: Mask) -> "Absent":
        return Absent._make(part[chosen] for part in self)


@dataclass
class Samples:
    """One model's samples under one of its settings, sorted by repeat and then by task.

    A sample has an answer, a refusal or a score. Each choice of a reply is a repeat of its own.
    """

    model: str  # with the settings that set it apart, as in "m (temperature=0)"
    base_model: str
    task: Ints  # for each sample, its place in `task_ids`
    task_ids: Ints  # as `tasks` has them, in the order of their first samples
    repeat: Ints  # for each sample, its place in `repeat_labels`
    repeat_labels: Ints
    row: Ints  # the request that counts (a rollout's first), or NO_ROW if it has none
    replied: Mask  # that request was answered
    refused: Mask  # it was refused, or its rollout's last turn was
    group: Ints | None  # as `RunColumns.groups` has them, or NO_NAME; None if the run has none
    scores: dict[str, Floats]
    posted_counts: dict[str, Floats]  # a row for each count; NaN where a plain number was posted
    signatures: dict[str, list[str]]
    numbers: dict[str, Floats]  # by request row; only those that the run has
    columns: RequestColumns
    tasks: Tasks
    turns: Turns
    asked: LabelledRows  # the model's requests, failed ones too, without further turns
    absent: Absent
    planned_references: Ints  # by task id
    imported: bool  # a harness's rows say what the samples are
    unused_answers: Ints  # rows that a later one replaced or, if `imported`, that no row names
    unplaced_scores: int  # scores of requests that no imported row names
    # What refused samples count as where they have no score of their own. NaN for the others.
    wrong: dict[str, Floats] = attribute(default_factory=dict)
    wrong_counts: dict[str, Floats] = attribute(default_factory=dict)
    has_mixed_rate: bool = False

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def task_numbers(self) -> Ints:
        """Each task's name, as `RunColumns.tasks` has it. Several subsets may share one."""
        return self.tasks.names(self.task_ids)

    @property
    def task_subsets(self) -> Ints:
        """As `RunColumns.subsets` has them, or NO_NAME."""
        return self.tasks.subset[self.task_ids]

    @cached_property
    def task_steps(self) -> Ints:
        """NO_STEP for a task that has none."""
        return self.tasks.step[self.task_ids]

    @cached_property
    def steps(self) -> Ints:
        """The distinct `task_steps`, in rising order."""
        if not self.tasks.has_steps:
            return self.tasks.step[: min(len(self), 1)]
        return ranks(self.task_steps.astype(np.int64) + 1)[0] - 1

    def at_step(self, step: int) -> "Samples":
        absent = self.absent.only(self.tasks.step[self.absent.task] == step)
        requests = self.requests.only(self.tasks.step[self.requests.task] == step)
        part = self._part(np.flatnonzero((self.task_steps == step)[self.task]), requests, absent)
        part.unused_answers = self.unused_answers[np.isin(self.unused_answers, requests.rows)]
        return part

    @cached_property
    def subset(self) -> Ints | None:
        """Each sample's, or None if the run has no subsets."""
        return self.task_subsets.take(self.task) if self.tasks.has_subsets else None

    @property
    def task_audio(self) -> Ints:
        return self._task_digests(self.columns.audio_digest)

    @property
    def task_prompts(self) -> Ints:
        return self._task_digests(self.columns.prompt_digest)

    @property
    def task_reference(self) -> Ints:
        recorded = self._task_digests(self.columns.reference_digest)
        return np.where(recorded > 0, recorded, self.planned_references[self.task_ids])

    @property
    def task_variants(self) -> Ints:
        """What tells apart the tasks that share a subset and a name. It is the same in any run."""
        return self.tasks.variant[self.task_ids]

    @property
    def shares_label(self) -> Mask:
        """The samples whose label was also sent with another clip or reference."""
        return self.tasks.shares_label[self.task_ids].take(self.task)

    @property
    def reworded(self) -> Mask:
        """The samples of the tasks whose repeats do not all have the same prompt."""
        prompts = self.columns.prompt_digest
        if self.imported or not prompts.used or len(self.repeat_labels) < 2:
            return np.zeros(len(self), bool)
        return varies(self.task, np.where(self.row == NO_ROW, 0, prompts.values.take(self.row)))

    def _task_digests(self, column: Column) -> Ints:
        """0 for a task that has none. Of several the largest, which no order changes."""
        found = np.zeros(len(self.task_ids), np.uint32)
        if column.used:
            asked = self.row != NO_ROW
            np.maximum.at(found, self.task[asked], column.values[self.row[asked]])
        return found

    @cached_property
    def all_settings(self) -> list[Settings]:
        """The distinct settings of the answers. Further turns' are left out: max_tokens shrinks.

        So is a language, a channel, a perturbation or a schema that differs: it goes with the task.
        """
        generated = self.rows_where(lambda p: p.answered and not p.loglikelihood, self.row)
        found = settings_of(self.columns, self.row[generated])[0]
        of_tasks = {
            name
            for one in found
            for name, value in one.items()
            if name.endswith(("language", "channels", "perturb")) or DIGEST.fullmatch(str(value))
        }
        of_tasks = {name for name in of_tasks if len({one.get(name) for one in found}) > 1}
        return [{name: one[name] for name in one if name not in of_tasks} for one in found]

    @property
    def settings(self) -> Settings:
        """The sampling parameters, and the ablation, that all the answers share."""
        first, *others = self.all_settings or [{}]
        return {k: v for k, v in first.items() if all(one.get(k) == v for one in others)}

    @cached_property
    def task_sizes(self) -> Ints:
        return np.bincount(self.task)

    @cached_property
    def by_task(self) -> Ints:
        """The samples' places, task by task. This kind of sort only has to merge the repeats."""
        return np.argsort(self.task, kind="stable").astype(np.int32)

    def tasks_with(self, chosen: Mask) -> Mask:
        """For each task, whether any of its samples is chosen."""
        found = np.full(len(self.task_ids), is_every := chosen.all())
        if not is_every:
            found[self.task[chosen]] = True
        return found

    @cached_property
    def repeat_sizes(self) -> Ints:
        return np.diff(
            self.repeat.searchsorted(
                np.arange(len(self.repeat_labels) + 1, dtype=self.repeat.dtype)
            )
        )

    @cached_property
    def task_groups(self) -> Ints | None:
        """What makes several tasks one unit of an interval: a group, or being one task's steps.

        The steps of a task with no group get a number past those of `RunColumns.groups`.
        """
        groups = self.labelled_groups
        if len(self.steps) < 2:
            return groups
        distinct, task = ranks(self.tasks.unstepped(self.task_ids))
        if len(distinct) == len(task):
            return groups
        found = distinct + self.tasks.group_count
        if groups is not None:
            found[task[groups >= 0]] = groups[groups >= 0]
        return found[task]

    @cached_property
    def labelled_groups(self) -> Ints | None:
        """Each task's group, or NO_NAME. None if no task has one."""
        if self.group is None or not len(labelled := np.flatnonzero(self.group >= 0)):
            return None
        last = last_of_each(self.task[labelled], len(self.task_numbers))
        return np.where(last >= 0, self.group[labelled][last], NO_NAME)

    @cached_property
    def rates(self) -> list[str]:
        """The error rates that the gateway counted."""
        return [rate for rate, (_, length) in ERROR_RATES.items() if length in self.numbers]

    @cached_property
    def _suited(self) -> Ints:
        """Each sample's place in ERROR_RATES, or -1 if it has no counted reference."""
        if SUITED_RATE not in self.numbers:
            return np.full(len(self), -1, np.int8)
        places = self.numbers[SUITED_RATE].take(self.row, mode="clip")
        return np.where(np.isnan(places) | (self.row == NO_ROW), -1, places).astype(np.int8)

    @cached_property
    def suited_rates(self) -> list[str]:
        """The error rates that suit the samples' references."""
        return [rate for place, rate in enumerate(ERROR_RATES) if place in self._suited]

    def _mixed(self, of_rate: Callable[[str], Floats], which: Ints | slice = slice(None)) -> Floats:
        """Each sample's values or counts by its own rate. With none known, `wer` suits any."""
        found = of_rate("wer")
        for place, rate in enumerate(ERROR_RATES):
            if rate != "wer" and rate in self.suited_rates:
                found = np.where(self._suited[which] == place, of_rate(rate), found)
        return found

    @property
    def _own_rates(self) -> list[str]:
        return [*self.rates, MIXED_RATE] if self.has_mixed_rate else self.rates

    @property
    def fields(self) -> list[str]:
        measures = (name for name in MEASURES if name in self.numbers)
        return list(dict.fromkeys([*self.scores, *self._own_rates, *measures]))

    @property
    def corpus_fields(self) -> list[str]:
        """The fields that have `counts`, and so a corpus figure."""
        return list(dict.fromkeys([*self._own_rates, *self.posted_counts]))

    def highest(self, field: str) -> float | None:
        """The most that a field can be, if its formula says so."""
        if field in self.posted_counts:
            return math.inf if len(self.posted_counts[field]) == RATIO else 100
        return math.inf if field in (*RATES, *MEASURES) else None

    def values(self, field: str, which: Ints | slice = slice(None)) -> Floats:
        """A field's value for the chosen samples, with NaN where a sample has none."""
        if field == MIXED_RATE and self.has_mixed_rate:
            return self._mixed(lambda rate: self.values(rate, which), which)
        values, wrong = self._values(field, which), self.wrong.get(field)
        return values if wrong is None else np.where(np.isnan(values), wrong[which], values)

    def _values(self, field: str, which: Ints | slice) -> Floats:
        if field not in self.rates:
            posted = self.scores.get(field)
            return self.measured(field, which) if posted is None else posted[which].astype(float)
        errors, length = (self._recorded(name, which) for name in ERROR_RATES[field])
        with np.errstate(all="ignore"):
            ours: Floats = np.divide(errors, length, dtype=float)
        ours[length == 0] = np.nan
        if field in self.scores:
            return np.where(np.isnan(posted := self.scores[field][which]), ours, posted)
        return ours

    def counts(self, field: str) -> Floats:
        """A row for each count of a corpus field, such as errors and length. NaN where missing."""
        if field == MIXED_RATE and self.has_mixed_rate:
            return self._mixed(self.counts)
        counts, wrong = self._counts(field), self.wrong_counts.get(field)
        return counts if wrong is None else np.where(np.isnan(counts[0]), wrong, counts)

    def _counts(self, field: str) -> Floats:
        posted = self.posted_counts.get(field)
        if field not in self.rates or (posted is not None and len(posted) != 2):
            return self.posted_counts[field].astype(float)
        ours = np.array([self._recorded(name) for name in ERROR_RATES[field]], float)
        if field in self.scores:  # a posted rate wins, and is weighted by our reference length
            ours[0] = np.where(np.isnan(rate := self.scores[field]), ours[0], rate * ours[1])
        return ours if posted is None else np.where(np.isnan(posted), ours, posted)

    def measured(self, name: str, which: Ints | slice = slice(None)) -> Floats:
        """A number from the records of the chosen samples' answers."""
        return self._recorded(name, which).astype(float, copy=name in ERROR_COUNTS)

    def _recorded(self, name: str, which: Ints | slice = slice(None)) -> Floats:
        """As `measured`, in the column's own type. It must not be written to."""
        if name not in self.numbers:
            return np.full(len(self), np.nan)[which]
        if name in ERROR_COUNTS:
            return self._error_counts[name][which]
        return self._gathered(name, which)

    @property
    def counted_rows(self) -> Ints:
        """Each sample's request whose errors count, or NO_ROW. In a rollout it is the last turn."""
        errors = self.columns.numbers["word_errors"].values
        own = np.where(np.isnan(errors), np.nan, np.arange(len(errors)))
        rows = np.append(self.turns.merged("word_errors", own), np.nan)[self.row]
        return np.where(self.replied & ~np.isnan(rows), rows, NO_ROW).astype(np.intp)

    @cached_property
    def _error_counts(self) -> dict[str, Floats]:
        """Kept in the samples' order, because a summary reads each of them five times."""
        return {name: self._gathered(name) for name in ERROR_COUNTS if name in self.numbers}

    def _gathered(self, name: str, which: Ints | slice = slice(None)) -> Floats:
        values = self.numbers[name].take(self.row[which], mode="clip")
        if not (replied := self.replied[which]).all():
            values[~replied] = np.nan
        return values

    def sum_by_task(self, counts: Floats) -> tuple[Floats, Mask]:
        """Adds up `counts` over each task's repeats, and says which tasks have any."""
        present = ~np.isnan(counts[0])
        counts = counts if present.all() else np.where(present, counts, 0)
        if len(self.repeat_labels) > 1:
            counts = np.array([np.bincount(self.task, row) for row in counts], float)
        if len(self.absent.task) and len(self):
            counts = counts * self._task_weights
        return counts, self.tasks_with(present)

    @cached_property
    def _task_weights(self) -> Floats:
        """A task that lacks some repeats weighs as if it had them, so an outage gains nothing."""
        lacking = np.bincount(self.absent.task, minlength=len(self.tasks))[self.task_ids]
        planned = self.task_sizes + lacking
        weights: Floats = planned * len(self) / (self.task_sizes * planned.sum())
        return weights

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

    @property
    def profile_counts(self) -> list[tuple[Profile, int]]:
        """The profiles of the whole requests, with how many have each."""
        columns = self.columns
        rows = columns.once_each(self.requests.rows)
        whole = columns.reply_profile.values[rows]
        counts = np.bincount(np.where(whole >= 0, whole, columns.profile.values[rows])).tolist()
        return [(columns.profiles[number], count) for number, count in enumerate(counts) if count]

    def rows_where(self, test: ProfileTest, rows: Ints) -> Mask:
        """For some of the model's request rows, whether their profile passes the test."""
        passing = [number for number, profile in self.profiles.items() if test(profile)]
        if not passing:
            return np.zeros(len(rows), bool)
        passes = np.zeros(len(self.columns.profiles), bool)
        passes[passing] = True
        found: Mask = (rows != NO_ROW) & passes.take(self.columns.profile.values.take(rows))
        return found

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
        places[self.row[::-1]] = np.arange(len(self))[::-1]
        return places.take(self.turns.first_of(self.requests.rows))

    def totals(self) -> dict[str, float]:
        """Sums over all the model's requests, failed and replaced ones too."""
        totals, rows = {}, self.columns.once_each(self.requests.rows)
        for name in filter(self.numbers.__contains__, (*USAGE, "cost")):
            values = self.columns.numbers[name].values.take(rows)
            if np.isnan(values.sum()):
                values = values[~np.isnan(values)]
            if len(values):
                totals[name] = float(values.sum(dtype=float))
        return totals

    def fates(self) -> dict[str, Any]:
        """How many samples there should be, what became of them, and why some have no answer."""
        refused, failed = int(self.refused.sum()), int(self.absent.failed.sum())
        causes = Counter(self.absent.cause[self.absent.failed].tolist())
        rows = self.row[self.refused]
        profiles = Counter(self.columns.profile.values[rows[rows != NO_ROW]].tolist())
        for number, count in (*profiles.items(), (None, refused - profiles.total())):
            cause = None if number is None else self.columns.profiles[number].cause
            causes[cause or "refused"] += count
        return {
            "planned": len(self) + len(self.absent.task),
            "answered": len(self) - refused,
            "refused": refused,
            "failed": failed,
            "unsent": len(self.absent.task) - failed,
            "causes": dict(sorted((+causes).items())),
        }

    @property
    def answered(self) -> "Samples":
        """The samples as NeMo Gym sees them: a refused one counts only by a posted score."""
        return self._without_refusals if self.refused.any() else self

    @cached_property
    def _without_refusals(self) -> "Samples":
        kept = self.replied | ~self.refused
        for values in self.scores.values():
            kept |= ~np.isnan(values)
        return replace(self, wrong={}, wrong_counts={}).only(kept)

    def only(self, chosen: Mask) -> "Samples":
        """Some of the samples, with the absent ones of their tasks."""
        tasks = self.task_ids[self.task[chosen]]
        requests = self.requests.only(np.isin(self.requests.task, tasks))
        absent = self.absent.only(np.isin(self.absent.task, tasks))
        return self._part(np.flatnonzero(chosen), requests, absent)

    def by_subset(self) -> Iterator[tuple[int, "Samples"]]:
        """Each subset's number and samples. A subset may have only absent ones."""
        if self.subset is None:
            return
        requests = _places_by_label(self.tasks.subset[self.requests.task])
        present, absent = _places_by_label(self.subset), _places_by_label(self.absent.subset)
        for number in sorted({*present, *absent}):
            places, theirs, lacking = (
                by_label.get(number, self.row[:0]) for by_label in (present, requests, absent)
            )
            own = LabelledRows._make(part[theirs] for part in self.requests)
            yield number, self._part(places, own, Absent._make(p[lacking] for p in self.absent))

    def _part(self, places: Ints, requests: LabelledRows, absent: Absent) -> "Samples":
        def chosen(columns: dict[str, Floats]) -> dict[str, Floats]:
            return {name: column[..., places] for name, column in columns.items()}

        (tasks, task), (repeats, repeat) = ranks(self.task[places]), ranks(self.repeat[places])
        part = replace(
            self,
            task=task,
            task_ids=self.task_ids[tasks],
            repeat=repeat,
            repeat_labels=self.repeat_labels[repeats],
            row=self.row[places],
            replied=self.replied[places],
            refused=self.refused[places],
            group=None if self.group is None else self.group[places],
            scores=chosen(self.scores),
            posted_counts=chosen(self.posted_counts),
            wrong=chosen(self.wrong),
            wrong_counts=chosen(self.wrong_counts),
            absent=absent,
        )
        part.requests = requests
        return part


def _places_by_label(labels: Ints) -> dict[int, Ints]:
    distinct, rank = ranks(labels.astype(np.int64) + 1)
    places = np.split(stable_order(rank), np.cumsum(np.bincount(rank)))
    return {label - 1: own for label, own in zip(distinct.tolist(), places, strict=False) if label}
