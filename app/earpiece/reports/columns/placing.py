"""Finds the sample and the answer that each score is about, and each sample's newest scores."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME, Column
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.identity import LabelledRows, Tasks, newest_before, sample_keys
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.scores import ScoreForm
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each
from earpiece.stats.corpus import RATIO, corpus_figure


class PlacedScores(NamedTuple):
    """Some rows of scores, oldest first."""

    rows: Ints
    task: Ints
    repeat: Ints
    named: Ints  # the request that it is about, or NO_ROW where its labels say enough

    @property
    def labelled(self) -> LabelledRows:
        return LabelledRows(self.rows, self.task, self.repeat)

    def only(self, chosen: Mask) -> "PlacedScores":
        return self if chosen.all() else PlacedScores._make(part[chosen] for part in self)


class ScorePlacer:
    """`request` is the one that each score names. `by_order` is the run's rule for repeats."""

    def __init__(self, columns: RunColumns, tasks: Tasks, request: Ints, by_order: bool) -> None:
        self._requests, self._scores = columns.requests, columns.scores
        self._tasks, self._request, self._by_order = tasks, request, by_order

    def place(self, rows: Ints, asked: LabelledRows, width: int) -> PlacedScores:
        """A score with no labels of its own takes those of its request."""
        task, repeat = self._tasks.of_scores[rows], self._scores.repeat.values[rows]
        if width > 1:
            choice = self._scores.choice.values[rows]
            flat = repeat.astype(np.int64) * width + choice.clip(min=0)
            # By order, each choice is a repeat already.
            repeat = np.where((choice < 0) & self._by_order, repeat, flat)
        scores = PlacedScores(rows, task, repeat, self._request[rows])
        return self._as_requests(scores, task < 0, asked)

    def _as_requests(self, scores: PlacedScores, chosen: Mask, asked: LabelledRows) -> PlacedScores:
        if not chosen.any():
            return scores
        places = np.zeros(len(self._requests), np.int32)
        places[asked.rows] = np.arange(len(asked.rows), dtype=np.int32)
        place = places.take(scores.named)
        return scores._replace(
            task=np.where(chosen, asked.task.take(place), scores.task),
            repeat=np.where(chosen, asked.repeat.take(place), scores.repeat),
        )

    def resolve(
        self,
        scores: PlacedScores,
        asked: LabelledRows,
        tasks: Ints,
        has_settings: bool,
        pooled: Callable[[Ints], LabelledRows],
    ) -> PlacedScores:
        """Labels that fit several tasks or settings mean the newest answer before the score.

        `tasks` has each request's. `pooled` numbers the repeats through all settings, for a client
        that counted so.
        """
        known, unnamed = self._tasks, scores.named == NO_ROW
        if not (len(asked.rows) and unnamed.any()):
            return scores
        lacks_subset, has_step = known.lacks_subset[scores.task], known.step[scores.task] >= 0
        lacks_step = known.lacks_step[scores.task] & ~lacks_subset
        fits_several = (known.shares_label[scores.task] | has_settings) & ~lacks_subset
        cases = [
            (unnamed & lacks_subset & ~has_step, known.names),
            (unnamed & lacks_subset & has_step, known.in_any_subset),
            (unnamed & lacks_step, known.unstepped),
            (unnamed & fits_several & ~lacks_step, known.labels),
        ]
        if not (cases := [(vague, alike) for vague, alike in cases if vague.any()]):
            return scores
        named = scores.named.copy()
        is_result = self._requests.where(lambda profile: profile.answered or profile.is_refusal)
        for vague, alike in cases:
            wanted, task = scores.only(vague).labelled, alike(tasks)
            wanted = wanted._replace(task=alike(wanted.task))
            tries = pooled(task) if wanted.repeat.max(initial=0) > asked.repeat.max() else asked
            tries, posted = tries._replace(task=task[tries.rows]), self._scores.time.values
            for candidates in (tries, tries.only(is_result[tries.rows])):
                keys, sought = sample_keys(candidates, wanted)
                times = self._requests.time.values[candidates.rows]
                place = newest_before(keys, times, sought, posted[wanted.rows])
                named[np.flatnonzero(vague)[place >= 0]] = candidates.rows[place[place >= 0]]
        return self._as_requests(scores._replace(named=named), named != scores.named, asked)

    def merged(self, *parts: PlacedScores) -> PlacedScores:
        whole = PlacedScores._make(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(self._scores.time.values[whole.rows], kind="stable")
        return PlacedScores._make(part[order] for part in whole)

    def current(self, scores: PlacedScores, row: Ints, tries: LabelledRows) -> Mask:
        """Which scores are about the `row` that counts, and not about a try that it replaced."""
        keys, own = sample_keys(tries, scores.labelled)
        time, posted = self._requests.time.values, self._scores.time.values[scores.rows]
        first_try = np.full(len(keys) + len(own), np.inf)
        np.minimum.at(first_try, keys, time[tries.rows])
        is_older = (first_try[own] < posted) & (posted < time[row])
        fits = np.where(scores.named == NO_ROW, ~is_older, scores.named == row)
        current: Mask = (row == NO_ROW) | fits
        return current


class NewestScores:
    """Each sample's newest value of each score, from rows that are given oldest first."""

    def __init__(self, columns: RunColumns, rows: Ints, sample: Ints, count: int) -> None:
        self._rows, self._sample, self._count = rows, sample, count
        self.values: dict[str, Floats] = {}
        self.counts: dict[str, Floats] = {}
        self.signatures: dict[str, list[str]] = defaultdict(list)
        # Each row's place in `rows`, or -1 if it is another model's.
        places = np.full(len(columns.scores), -1, np.int32)
        places[rows] = np.arange(len(rows), dtype=np.int32)
        for _, forms in groupby(sorted(columns.scores.by_form.items()), lambda one: one[0].name):
            newest, given = np.full(count, -1, np.int32), []
            for form, (its_rows, *numbers) in forms:
                place = places.take(its_rows.values)
                place = place.take(ours := np.flatnonzero(place >= 0))
                np.maximum.at(newest, samples := sample.take(place).astype(np.intp), place)
                given.append((form, numbers, ours, place, samples))
            for form, numbers, ours, place, samples in given:
                if numbers and (is_newest := newest.take(samples) == place).any():
                    ours = ours[is_newest]
                    self._add(form, samples[is_newest], [n.values.take(ours) for n in numbers])

    def _add(self, form: ScoreForm, samples: Ints, numbers: list[Floats]) -> None:
        values, counts = numbers[0], np.array(numbers[1:])
        if form.counts == RATIO:
            values = corpus_figure(counts.astype(float))
        self.values[form.name] = self._filled(self.values.get(form.name), samples, values)
        earlier = self.counts.get(form.name)
        if form.counts and (earlier is None or len(earlier) == form.counts):
            self.counts[form.name] = self._filled(earlier, samples, counts)
        if form.signature:
            self.signatures[form.name].append(form.signature)

    def _filled(self, earlier: Floats | None, samples: Ints, added: Floats) -> Floats:
        if earlier is None:
            earlier = np.full((*added.shape[:-1], self._count), np.nan, added.dtype)
        filled = earlier.astype(np.result_type(earlier, added), copy=False)
        for row, own in zip(np.atleast_2d(filled), np.atleast_2d(added), strict=True):
            row[samples] = own
        return filled

    def group(self, of_scores: Column, of_requests: Column, row: Ints) -> Ints | None:
        """Each sample's group: the newest that a score gives, or else its request's."""
        if not (of_scores.used or of_requests.used):
            return None
        labels = np.append(of_requests.values, NO_NAME).astype(np.int32).take(row)
        given = of_scores.values[self._rows]
        latest = last_of_each(self._sample[given >= 0], self._count)
        labels[latest >= 0] = given[given >= 0][latest[latest >= 0]]
        return labels
