"""Finds the request, and so the run, that a row's `request_id` names."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from earpiece.errors import GatewayError, Unavailable
from earpiece.records import Score, request_id_prefix
from earpiece.reports.cache import RunCache
from earpiece.reports.columns.arrays import digests
from earpiece.reports.scores.rows import bad_row
from earpiece.stats.arrays import Ints, Mask
from earpiece.store.gaps.causes import REDIS_DOWN

_PREFIX_LENGTH = len(request_id_prefix(""))
_RUNS_SEARCHED = 10  # a reply's own id does not say which run it is in


class _IdIndex(NamedTuple):
    """A run's request ids and reply ids."""

    ids: Ints  # their digests, in rising order
    labelled: Mask  # whether that request has a model and a task


class RequestFinder:
    """The look-up of one batch's ids. It reads each run once."""

    def __init__(self, runs: RunCache) -> None:
        self._runs, self._known = runs, runs.reader.runs()
        self._by_prefix = defaultdict(list)
        for info in self._known.runs:
            self._by_prefix[request_id_prefix(info.run)].append(info.run)
        self._indexes: dict[str, _IdIndex] = {}

    def set_runs(self, placed: list[tuple[str, Score]]) -> Iterator[bytes]:
        """Sets the run of each score to that of the request which it names."""
        newest = [info.run for info in self._known.runs[:_RUNS_SEARCHED]]
        to_search = defaultdict(list)
        for number, (_, score) in enumerate(placed):
            by_prefix = self._by_prefix.get(str(score.request_id)[:_PREFIX_LENGTH])
            for run in by_prefix or ([score.run] if score.run else newest):
                to_search[run].append(number)
        found: dict[int, list[tuple[str, bool]]] = defaultdict(list)
        for run, numbers in to_search.items():
            index = yield from self._index(run)
            wanted = digests([placed[number][1].request_id or "" for number in numbers])
            starts, ends = index.ids.searchsorted(wanted), index.ids.searchsorted(wanted, "right")
            for number, start, end in zip(numbers, starts.tolist(), ends.tolist(), strict=True):
                found[number] += [(run, index.labelled[at]) for at in range(start, end)[:2]]
        for number, (place, score) in enumerate(placed):
            if not found[number]:
                raise self._unknown(place, score)
            score.run = _run_of(place, score, found[number])

    def _index(self, run: str) -> Generator[bytes, None, _IdIndex]:
        if run not in self._indexes:
            requests = (yield from self._runs.load(run)).columns.requests
            labelled = (requests.model.values >= 0) & (requests.task.values >= 0)
            own, replies = requests.request_id.values, requests.reply_id.values
            other = (replies > 0) & (replies != own)
            order = np.argsort(ids := np.append(own, replies[other]))
            self._indexes[run] = _IdIndex(ids[order], np.append(labelled, labelled[other])[order])
        return self._indexes[run]

    def _unknown(self, place: str, score: Score) -> GatewayError:
        named = repr(str(score.request_id)[:80])
        if REDIS_DOWN in self._known.gaps:
            message = f"{place}: Redis is down, so {named} cannot be found. Try again."
            return Unavailable(message, param="request_id", retry_after=5)
        cause = (
            f"no request has the id {named}. Use a reply's x-earpiece-request-id, or its own id "
            "together with its run."
        )
        return bad_row(place, cause, "request_id", "unknown_request_id")


def _run_of(place: str, score: Score, found: list[tuple[str, bool]]) -> str:
    run, labelled = found[0]
    if len(found) > 1:
        cause = f"several replies have the id {score.request_id!r}. Use x-earpiece-request-id."
        raise bad_row(place, cause, "request_id")
    if not labelled:
        cause = f"the request {score.request_id!r} was refused before it had a model and task."
        raise bad_row(place, cause, "request_id")
    if score.run not in ("", run):
        cause = f"the request {score.request_id!r} is in the run {run!r}, not {score.run!r}."
        raise bad_row(place, cause, "run")
    return run
