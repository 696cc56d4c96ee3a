"""Picks each sample's newest scores."""

from collections import defaultdict

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME, Column
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.scores import ScoreForm
from earpiece.stats.arrays import Floats, Ints, last_of_each
from earpiece.stats.corpus import RATIO, corpus_figure


class NewestScores:
    """Each sample's newest value of each score, from rows that are given oldest first."""

    def __init__(self, columns: RunColumns, rows: Ints, sample: Ints, count: int) -> None:
        self._rows, self._sample, self._count = rows, sample, count
        self.values: dict[str, Floats] = {}
        self.counts: dict[str, Floats] = {}
        self.signatures: dict[str, list[str]] = defaultdict(list)
        # Each row's place in `rows`, or -1 if it is another model's.
        places = np.full(len(columns.scores), -1, np.int32)
        places[rows] = np.arange(len(rows))
        by_name: dict[str, list[tuple[ScoreForm, Ints, list[Column]]]] = defaultdict(list)
        for form, (its_rows, *numbers) in sorted(columns.scores.by_form.items()):
            by_name[form.name].append((form, places.take(its_rows.values), numbers))
        for forms in by_name.values():
            newest = np.full(count, -1, np.int32)
            for _, place, _ in forms:
                np.maximum.at(newest, sample.take(place[place >= 0]), place[place >= 0])
            is_newest = np.zeros(len(rows) + 1, bool)
            is_newest[newest], is_newest[-1] = True, False
            for form, place, numbers in forms:
                if len(chosen := np.flatnonzero(is_newest.take(place))):
                    self._add(form, sample.take(place[chosen]), [n.values[chosen] for n in numbers])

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
        filled[..., samples] = added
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
