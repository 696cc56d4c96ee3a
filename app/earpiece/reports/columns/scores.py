"""A run's posted and imported scores as columns."""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from earpiece.reports.columns.arrays import Column, NameIndex, column, names, whole_numbers
from earpiece.reports.columns.entries import NO_CHOICE, NO_ROW, EntryColumns, RunLabels, StoredScore
from earpiece.reports.columns.requests import RequestColumns
from earpiece.stats.arrays import Floats, Ints, find
from earpiece.stats.corpus import BLEU, CHRF, RATIO

_LINKED_AT_ONCE = 250_000  # which bounds the memory that linking takes


class ScoreForm(NamedTuple):
    """One way in which a score was given. A name can have several, such as a number and a ratio."""

    name: str
    counts: int  # how many; 0 for a plain number, and -1 for rows that remove the score
    signature: str


class ScoreColumns(EntryColumns):
    """One row per posted or imported row of scores."""

    imported: Column = column(np.bool_)
    choice: Column = column(np.int16, NO_CHOICE)
    request_row: Column = column(np.int32)  # of the choice that the score names, once read
    # The rows that have the score, their values, and each of their counts.
    by_form: dict[ScoreForm, list[Column]] = msgspec.field(default_factory=dict)
    _names: NameIndex = names()

    def add(self, scores: list[StoredScore], labels: RunLabels) -> None:
        rows, plain = np.arange(len(scores)) + len(self), [score.scores for score in scores]
        values = {
            name: np.array([given.get(name, np.nan) for given in plain])
            for name in dict.fromkeys(chain.from_iterable(plain))
        }
        with_counts: dict[tuple[str, int, str], dict[int, tuple[float, ...]]] = defaultdict(dict)
        removed: dict[str, list[int]] = defaultdict(list)
        for place, score in enumerate(scores):
            for name in score.remove:
                removed[name].append(place)
            for name, counts in score.counts.items() if score.counts else ():
                signature = score.signatures.get(name, "") if score.signatures else ""
                with_counts[name, len(counts), signature][place] = counts
        for (name, width, signature), found in with_counts.items():
            if width in (RATIO, BLEU, CHRF):  # a later release may know more formulas
                places = np.array(list(found))
                own = values.setdefault(name, np.full(len(scores), np.nan))
                numbers = np.fromiter(chain.from_iterable(found.values()), float).reshape(-1, width)
                self._add_form(name, signature, rows[places], own[places], *numbers.T)
                own[places] = np.nan
        for name, own in values.items():
            if (given := ~np.isnan(own)).any():
                self._add_form(name, "", rows[given], own[given])
        for name, removing in removed.items():
            self._add_form(name, "", rows[removing])
        self._extend(scores, labels)
        self.model.extend(labels.models.add([score.model for score in scores]))
        self.imported.extend(np.array([score.imported is not None for score in scores]))
        self.choice.extend(whole_numbers([score.choice for score in scores]))
        self.request_row.extend(np.full(len(scores), NO_ROW))

    def _add_form(self, name: str, signature: str, rows: Ints, *numbers: Floats) -> None:
        form = ScoreForm(self._names[self._names.add([name])[0]], len(numbers) - 1, signature)
        if form not in self.by_form:
            self.by_form[form] = [Column(np.int32), *(Column(np.float32, np.nan) for _ in numbers)]
        for kept, values in zip(self.by_form[form], (rows, *numbers), strict=True):
            kept.extend(values)

    def link(self, requests: RequestColumns) -> None:
        """Finds the request that each score names, by the gateway's id or by the reply's own."""
        for ids in (requests.request_id, requests.reply_id):
            rows = np.flatnonzero(
                (self.request_row.values == NO_ROW) & (self.request_id.values > 0)
            )
            if len(rows) and ids.used:
                # A reply's id was unique when its score was posted, so the oldest request is meant.
                newest_first = requests.in_time_order()[::-1]
                known = ids.values[newest_first]
                for block in np.array_split(rows, len(rows) // _LINKED_AT_ONCE + 1):
                    found = find(self.request_id.values[block], known)
                    block, found = block[found >= 0], newest_first[found[found >= 0]]
                    choice = self.choice.values[block].clip(min=0)
                    self.request_row.values[block] = requests.row_of_choice(found, choice)
