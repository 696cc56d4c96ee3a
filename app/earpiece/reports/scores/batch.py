"""Checks a POST /scores body, and packs its rows for the store."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice

import msgspec

from earpiece.errors import BadRequest, TooLarge
from earpiece.records import DEFAULT_RUN, Score
from earpiece.reports.cache import RunCache
from earpiece.reports.columns.arrays import label_key
from earpiece.reports.columns.fields import ERROR_RATES
from earpiece.reports.queries import ScoreBlock
from earpiece.reports.scores.request_ids import RequestFinder, scored_twice
from earpiece.reports.scores.rows import ScoreRow, ScoreValues, bad_row, summary_cell
from earpiece.tables.rows import Row, iter_rows

MOST_ROWS = 2_000_000
MOST_NAMES = 256  # of scores and ignored columns together
_MOST_LEFT_OUT = 1000
_BLOCK = 2000


def read_batch(runs: RunCache, run: str | None, body: bytes) -> Iterator[bytes]:
    """Yields the rows as `ScoreBlock`s."""
    longest = runs.settings.max_label_length
    if run and len(run) > longest:
        raise BadRequest(f"run is longer than max_label_length ({longest}).", param="run")
    _check_size(_rows_at_a_glance(body))
    batch, finder = _ScoreBatch(runs, run), RequestFinder(runs)
    rows, may_be_empty = iter_rows(body), b"[" in body
    del body  # the rows are read from a decoded copy
    while block := list(islice(rows, _BLOCK)):
        placed = []
        for row in block:
            summary = summary_cell(row)
            if summary and not (yield from finder.has_label(batch.run_of(row), *summary)):
                batch.leave_out(row, summary[1])
            elif score := batch.read(row):
                placed.append((row.place, score))
        if by_id := [pair for pair in placed if pair[1].request_id]:
            yield from finder.set_runs(by_id)
        yield from finder.check_labels([pair for pair in placed if not pair[1].request_id])
        scores = [score for _, score in placed]
        packed = zlib.compress(msgspec.json.encode(scores), 1)
        per_run = Counter(score.run for score in scores)
        ignored = list(batch.values.ignored)
        yield msgspec.msgpack.encode(ScoreBlock(packed, per_run, ignored, batch.left_out))
    if not (batch.rows or may_be_empty):
        raise BadRequest("There are no rows. Send a JSON list, JSON Lines, or CSV with a header.")
    if batch.rows and not batch.has_any:
        raise BadRequest("No row has a score. Add a column of numbers, such as 'reward'.")


class _ScoreBatch:
    """What is known of a batch from the rows read so far."""

    def __init__(self, runs: RunCache, run: str | None) -> None:
        self._runs, self._run, self._time = runs, run, 0.0
        self.values, self.rows = ScoreValues(), 0
        self.names: set[str] = set()
        self.has_any = False  # row to store
        self._has_counts: dict[str, bool] = {}
        self.left_out: list[str] = []
        self._unnumbered: set[int] = set()
        self._spellings: dict[str, str] = {}

    def run_of(self, row: Row) -> str:
        return self._run or str(row.fields.get("run") or DEFAULT_RUN)

    def leave_out(self, row: Row, label: str) -> None:
        self.rows += 1
        if len(self.left_out) == _MOST_LEFT_OUT:
            cause = f"over {_MOST_LEFT_OUT} rows are totals, such as {label!r}. Remove them."
            raise bad_row(row.place, cause, "task")
        self.left_out.append(f"{row.place}: {label}")

    def read(self, row: Row) -> Score | None:
        """Returns None for a row of an export that was given no score."""
        self.rows += 1
        _check_size(self.rows)
        # The store keeps no order, so a later row must have a later time in order to win.
        self._time = max(time.time(), math.nextafter(self._time, math.inf))
        score = ScoreRow(row, self._runs.settings.max_label_length, self.values).score(self._time)
        if score:
            self.has_any = True
            self.names.update(score.scores, score.counts, score.remove)
            self._refuse_mixed_forms(row.place, score)
        if len(self.names) + len(self.values.ignored) > MOST_NAMES:
            raise bad_row(row.place, f"a batch may have {MOST_NAMES} columns or scores.", "scores")
        if score is None:
            return None
        score.run = self._stored_name(self._run or score.run)
        if not score.request_id:
            score.run = score.run or DEFAULT_RUN
            if score.repeat is None:
                self._refuse_second_of_task(row.place, score)
                score.repeat = 0
        elif score.choice is None and self._is_second(score.request_id, score):
            raise scored_twice(row.place, score)
        return score

    def _stored_name(self, run: str) -> str:
        """The run's name in the Unicode form in which it is already known."""
        if run.isascii():
            return run
        if not self._spellings:
            known = [info.run for info in self._runs.reader.runs().runs]
            self._spellings = {label_key(name): name for name in known} | {n: n for n in known}
        return self._spellings.get(run) or self._spellings.setdefault(label_key(run), run)

    def _refuse_mixed_forms(self, place: str, score: Score) -> None:
        """A corpus figure would leave out the plain numbers. Our own rates have their lengths."""
        for name in (*score.scores, *score.counts):
            has_counts = name in score.counts
            if (
                self._has_counts.setdefault(name, has_counts) != has_counts
                and name not in ERROR_RATES
            ):
                cause = f"'{name}' has counts in some rows, and is a plain number in others."
                raise bad_row(place, f"{cause} Give it in one form.", "scores")

    def _refuse_second_of_task(self, place: str, score: Score) -> None:
        labels = (label_key(label or "") for label in (score.model, score.subset, score.task))
        if self._is_second((score.run, *labels, score.step, score.choice), score):
            cause = f"the task {score.task!r} is scored twice, with no 'repeat'."
            raise bad_row(place, f"{cause} Number them from 0, or name the tasks apart.", "repeat")

    def _is_second(self, sample: Hashable, score: Score) -> bool:
        """Two rows that no number tells apart would silently replace each other."""
        keys = {hash((sample, name)) for name in (*score.scores, *score.counts)}
        is_second = not keys.isdisjoint(self._unnumbered)
        self._unnumbered |= keys
        return is_second


def _rows_at_a_glance(body: bytes) -> int:
    """An estimate that lets a batch far past the limit be refused before it is read."""
    if b"{" not in body[:1000]:
        return body.count(b"\n") // 2  # a table's rows may have blank lines between them
    return max(body.count(b'"task"'), body.count(b'"request_id"'))


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        raise TooLarge(f"A batch may have {MOST_ROWS:,} rows. Post the scores in several batches.")
