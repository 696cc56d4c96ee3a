"""Merges the turns of each rollout into the row of its first request."""

import numpy as np

from earpiece.reports.columns.fields import ERROR_COUNTS, SUITED_RATE
from earpiece.reports.columns.requests import RequestColumns
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks
from earpiece.stats.repeats import first_turns

_SUMMED = ("latency_s", "prompt_tokens", "completion_tokens", "total_tokens", "cost")
_LARGEST = ("audio_seconds", "chunks")  # each turn sends the conversation's audio again


class Turns:
    """Which requests carry on an earlier one, and each rollout's numbers."""

    def __init__(self, requests: RequestColumns, order: Ints, answered: Mask) -> None:
        self.rows: Ints = order[:0]  # the further turns, oldest first
        self.first: Ints = order[:0]  # for each of them, the row of its rollout's first request
        if requests.continues.used:
            digests = (requests.continues, requests.conversation, requests.reply_id)
            continues, conversation, reply_id = (column.values[order] for column in digests)
            seeds = requests.seed.values[order]
            first = order[first_turns(continues, conversation, reply_id, answered[order], seeds)]
            self.rows, self.first = order[first != order], first[first != order]
        self._count, self._answered = len(requests), answered[self.rows]

    def is_first(self, requests: RequestColumns) -> Mask:
        """For each row, whether it is neither a further turn nor another choice of one."""
        found: Mask = np.ones(self._count, bool)
        found[self.rows] = False
        if len(self.rows) and requests.choice.used:
            found = found[np.arange(self._count) - requests.choice.values.clip(min=0)]
        return found

    def last(self) -> Ints:
        """The newest request of each rollout that has several."""
        rollouts, which = ranks(self.first)
        return self.rows[last_of_each(which, len(rollouts))]

    def first_of(self, rows: Ints) -> Ints:
        """The first request of each row's rollout. NO_ROW stays as it is."""
        if not len(self.rows):
            return rows
        table = np.append(np.arange(self._count, dtype=np.int32), np.int32(-1))
        table[self.rows] = self.first
        return table.take(rows)

    def merged(self, name: str, values: Floats) -> Floats:
        """A column in which each first request's row holds the number for its whole rollout."""
        if not len(self.rows) or name == "ttft_s":
            return values
        known = self._answered & ~np.isnan(values[self.rows])
        first, later = self.first[known], values[self.rows[known]]
        values = values.astype(float if name in _SUMMED else values.dtype)
        if name in (*ERROR_COUNTS, SUITED_RATE):
            values[first] = later  # the last turn's reply is the answer
        elif name in _LARGEST:
            np.fmax.at(values, first, later)
        else:
            values[first] = np.nan_to_num(values[first])
            np.add.at(values, first, later)
        return values
