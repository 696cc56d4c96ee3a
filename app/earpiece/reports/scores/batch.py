"""Checks a POST /scores body, and gives each row its run."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from earpiece.errors import BadRequest, GatewayError, Unavailable
from earpiece.records import DEFAULT_RUN, Score, request_id_prefix
from earpiece.reports.cache import RunCache
from earpiece.reports.columns.arrays import digests
from earpiece.reports.query import Query
from earpiece.reports.scores.rows import ScoreRow, bad_row
from earpiece.stats.arrays import find
from earpiece.tables.numerals import Numerals
from earpiece.tables.rows import Row, iter_rows

# The gateway decodes one block at a time in its event loop, so a block must be quick.
_BLOCK = 2000
_PREFIX_LENGTH = len(request_id_prefix(""))


@dataclass
class ScoresQuery(Query):
    """Yields the body's rows as JSON lists of `Score`. A later row may still refuse them all."""

    run: str | None
    _time: float = 0.0
    _numerals: Numerals = field(default_factory=Numerals)
    _without_repeat: set[int] = field(default_factory=set)

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        longest = runs.settings.max_label_length
        if self.run and len(self.run) > longest:
            raise BadRequest(f"run is longer than max_label_length ({longest}).", param="run")
        rows = iter_rows(self.body)
        while block := list(islice(rows, _BLOCK)):
            placed = [(row.place, self._score(row, longest)) for row in block]
            yield from _find_requests(runs, [pair for pair in placed if pair[1].request_id])
            yield msgspec.json.encode([score for _, score in placed])
        if not self._time and b"[" not in self.body:
            raise BadRequest(
                "There are no rows. Send a JSON list, JSON Lines, or CSV with a header."
            )

    def _score(self, row: Row, longest_label: int) -> Score:
        # The store keeps no order, so a later row must have a later time in order to win.
        self._time = max(time.time(), math.nextafter(self._time, math.inf))
        score = ScoreRow(row, longest_label, self._numerals).score(self._time)
        score.run = self.run or score.run
        if not score.request_id:
            score.run = score.run or DEFAULT_RUN
            if score.repeat is None:
                self._refuse_duplicate(row.place, score)
                score.repeat = 0
        return score

    def _refuse_duplicate(self, place: str, score: Score) -> None:
        """Two rows for one task with no `repeat` would silently replace each other."""
        keys = {hash((score.run, score.model, score.task, name)) for name in score.scores}
        if keys & self._without_repeat:
            cause = (
                f"the task {score.task!r} is scored twice, with no 'repeat'. Number them from 0."
            )
            raise bad_row(place, cause, "repeat")
        self._without_repeat |= keys


def _find_requests(runs: RunCache, placed: list[tuple[str, Score]]) -> Iterator[bytes]:
    """Sets the run of each score to that of the request which it names."""
    if not placed:
        return
    known = runs.reader.runs()
    by_prefix: dict[str, list[int]] = defaultdict(list)
    for number, (_, score) in enumerate(placed):
        by_prefix[str(score.request_id)[:_PREFIX_LENGTH]].append(number)
    found: dict[int, tuple[str, bool]] = {}  # the run, and whether the request has a sample
    for name in (info.run for info in known.runs):
        if numbers := by_prefix.get(request_id_prefix(name)):
            requests = (yield from runs.load(name)).columns.requests
            wanted = digests(str(placed[number][1].request_id) for number in numbers)
            rows = find(wanted, requests.request_id.values).tolist()
            for number, row in zip(numbers, rows, strict=True):
                if row >= 0:
                    labels = requests.model.values[row], requests.task.values[row]
                    found[number] = name, min(labels) >= 0
    for number, (place, score) in enumerate(placed):
        if number not in found:
            raise _unknown(place, str(score.request_id), known.partial)
        score.run = _run_of(place, score, *found[number])


def _unknown(place: str, request_id: str, partial: bool) -> GatewayError:
    if partial:
        message = f"{place}: Redis is down, so {request_id[:80]!r} cannot be found. Try again."
        return Unavailable(message, param="request_id", retry_after=5)
    cause = f"no request has the id {request_id[:80]!r}. Use a reply's x-earpiece-request-id."
    return bad_row(place, cause, "request_id", "unknown_request_id")


def _run_of(place: str, score: Score, run: str, labelled: bool) -> str:
    if not labelled:
        cause = f"the request {score.request_id!r} was refused before it had a model and task."
        raise bad_row(place, cause, "request_id")
    if score.run not in ("", run):
        cause = f"the request {score.request_id!r} is in the run {run!r}, not {score.run!r}."
        raise bad_row(place, cause, "run")
    return run
