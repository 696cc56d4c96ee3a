"""Finds the sample, and the answer, that each posted score is about."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.identity import LabelledRows, Tasks, sample_keys
from earpiece.reports.columns.run import RunColumns
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, stable_order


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
        places[asked.rows] = np.arange(len(asked.rows))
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
        """Labels that fit several subsets or settings mean the newest answer before the score.

        `tasks` has each request's. `pooled` numbers the repeats through all settings, for a client
        that counted so.
        """
        lacks_subset = (scores.named == NO_ROW) & self._tasks.lacks_subset[scores.task]
        lacks_settings = (scores.named == NO_ROW) & ~lacks_subset & has_settings
        if not (len(asked.rows) and (lacks_subset | lacks_settings).any()):
            return scores
        named = scores.named.copy()
        is_result = self._requests.where(lambda profile: profile.answered or profile.is_refusal)
        for vague, task in ((lacks_subset, self._tasks.names(tasks)), (lacks_settings, tasks)):
            wanted = scores.only(vague).labelled
            tries = pooled(task) if wanted.repeat.max(initial=0) > asked.repeat.max() else asked
            tries, posted = tries._replace(task=task[tries.rows]), self._scores.time.values
            for candidates in (tries, tries.only(is_result[tries.rows])):
                keys, sought = sample_keys(candidates, wanted)
                times = self._requests.time.values[candidates.rows]
                place = _newest_before(keys, times, sought, posted[wanted.rows])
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


def _newest_before(keys: Ints, times: Floats, wanted: Ints, before: Floats) -> Ints:
    """For each wanted key, the place of its newest row before that time, else its oldest, or -1."""
    order = np.argsort(np.append(times, before), kind="stable")
    order = order[stable_order(np.append(keys, wanted)[order])]
    here = np.arange(len(order))
    latest = np.maximum.accumulate(np.where(order < len(keys), here, 0))
    found = np.empty(len(order), np.int64)
    found[order] = order[latest]
    found = found[len(keys) :]
    is_earlier = np.append(keys, np.full(len(wanted), -1))[found] == wanted
    by_age = np.argsort(times, kind="stable")[::-1]
    oldest = last_of_each(keys[by_age], int(np.append(keys, wanted).max(initial=0)) + 1)
    return np.where(is_earlier, found, np.append(by_age, -1)[oldest[wanted]])
