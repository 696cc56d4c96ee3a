"""Checks posted rows against the stored runs: each must name one sample, and no more."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from earpiece.errors import BadRequest, GatewayError, Unavailable
from earpiece.records import Score, request_id_prefix
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.arrays import digests, label_key
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.scores.rows import bad_row
from earpiece.reports.wording import counted
from earpiece.stats.arrays import Ints, Mask
from earpiece.store.gaps.causes import REDIS_DOWN
from earpiece.store.reader import RunList

_PREFIX_LENGTH = len(request_id_prefix(""))
_RUNS_SEARCHED = 10  # a reply's own id does not say which run it is in


_Labels = tuple[str, str, str, int | None, int]  # model, subset, task, step and repeat


class _IdIndex(NamedTuple):
    """A run's request ids and reply ids."""

    ids: Ints  # their digests, in rising order
    labelled: Mask  # whether that request has a model and a task
    choices: Ints  # how many its reply has
    steps: Ints  # its own, or the one that this batch has given it. Negative if it has none.
    unnumbered: dict[tuple[int, str], float]  # the scores of several choices that named none


class RequestFinder:
    """The look-up of one batch's ids. It reads each run once."""

    def __init__(self, runs: RunCache) -> None:
        self._runs = runs
        self._indexes: dict[str, _IdIndex] = {}
        self._unclear: dict[tuple[str, bool], set[_Labels]] = {}

    @cached_property
    def _known(self) -> RunList:
        return self._runs.reader.runs()

    @cached_property
    def _by_prefix(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for info in self._known.runs:
            found[request_id_prefix(info.run)].append(info.run)
        return found

    def has_label(self, run: str, column: str, label: str) -> Generator[bytes, None, bool]:
        """Whether the run already has a task or a model of that name, which is then no total."""
        if column not in ("task", "model"):
            return False
        columns = (yield from self._runs.load(run)).columns
        number = (columns.tasks if column == "task" else columns.models).number_of(label)
        asked = (getattr(kind, column).values for kind in (columns.requests, columns.plan))
        return number >= 0 and any(number in values for values in asked)

    def check_labels(self, placed: list[tuple[str, Score]]) -> Iterator[bytes]:
        """Refuses labels that fit several answers which all wait for their scores."""
        for place, score in placed:
            if (kind := (score.run, score.step is not None)) not in self._unclear:
                run = yield from self._runs.load(score.run)
                self._unclear[kind] = _unclear_labels(run, with_steps=score.step is not None)
            if unclear := self._unclear[kind]:
                names = (label_key(name or "") for name in (score.model, score.subset, score.task))
                if (*names, score.step, score.repeat) in unclear:
                    cause = (
                        f"{score.model!r} answered the task {score.task!r} in several subsets, "
                        "at several steps, under several settings, or for several clips or "
                        "references. Give the subset, the step, the model as /stats names it, or a "
                        "request_id."
                    )
                    raise bad_row(place, cause, "task")

    def set_runs(self, placed: list[tuple[str, Score]]) -> Iterator[bytes]:
        """Sets the run of each score to that of the request which it names."""
        newest = [info.run for info in self._known.runs[:_RUNS_SEARCHED]]
        to_search = defaultdict(list)
        for number, (_, score) in enumerate(placed):
            by_prefix = self._by_prefix.get(str(score.request_id)[:_PREFIX_LENGTH])
            for run in by_prefix or ([score.run] if score.run else newest):
                to_search[run].append(number)
        found: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for run, numbers in to_search.items():
            index = yield from self._index(run)
            wanted = digests([placed[number][1].request_id or "" for number in numbers])
            starts, ends = index.ids.searchsorted(wanted), index.ids.searchsorted(wanted, "right")
            for number, start, end in zip(numbers, starts.tolist(), ends.tolist(), strict=True):
                found[number] += [(run, at) for at in range(start, end)[:2]]
        for number, (place, score) in enumerate(placed):
            if not found[number]:
                raise self._unknown(place, score)
            run, at = found[number][0]
            if len(found[number]) > 1:
                cause = (
                    f"several replies have the id {score.request_id!r}. Use x-earpiece-request-id."
                )
                raise bad_row(place, cause, "request_id")
            _check(place, score, run, self._indexes[run], at)
            score.run = run

    def _index(self, run: str) -> Generator[bytes, None, _IdIndex]:
        if run not in self._indexes:
            columns = (yield from self._runs.load(run)).columns
            requests = columns.requests
            labelled = (requests.model.values >= 0) & (requests.task.values >= 0)
            rows = requests.once_each(np.arange(len(requests), dtype=np.int32))
            own, replies = requests.request_id.values[rows], requests.reply_id.values[rows]
            other = (replies > 0) & (replies != own)
            order = np.argsort(ids := np.append(own, replies[other]))
            rows = np.append(rows, rows[other])[order]
            choices, steps = requests.choices.values[rows], requests.step.values[rows]
            self._indexes[run] = _IdIndex(
                ids[order], labelled[rows], choices, steps.astype(np.int64), _unnumbered(columns)
            )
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


def _check(place: str, score: Score, run: str, index: _IdIndex, at: int) -> None:
    named, choices = repr(score.request_id), int(index.choices[at])
    if not index.labelled[at]:
        cause = f"the request {named} was refused before it had a model and task."
        raise bad_row(place, cause, "request_id")
    if score.run not in ("", run):
        raise bad_row(
            place, f"the request {named} is in the run {run!r}, not {score.run!r}.", "run"
        )
    if score.step is not None:
        if (step := int(index.steps[at])) >= 0 and step != score.step:
            cause = f"the request {named} is at step {step}, not {score.step}."
            raise bad_row(place, f"{cause} Leave out 'step', or check the id.", "step")
        index.steps[at] = score.step
    if score.choice is not None and score.choice >= choices:
        cause = f"the reply {named} has {counted(choices, 'choice')}, numbered from 0, and so no"
        raise bad_row(place, f"{cause} choice {score.choice}.", "choice")
    if score.choice is None and choices > 1:
        for name in (*score.scores, *score.counts):
            earlier = index.unnumbered.get((int(index.ids[at]), name))
            if earlier is not None and earlier != score.scores.get(name):
                raise scored_twice(place, score)


def scored_twice(place: str, score: Score) -> BadRequest:
    cause = f"the reply {score.request_id!r} is scored twice, with no 'choice'."
    return bad_row(place, f"{cause} Give each row the index of its choice, from 0.", "choice")


def _unnumbered(columns: RunColumns) -> dict[tuple[int, str], float]:
    """By id and name, the stored scores that name a reply with several choices, but no choice."""
    requests, scores = columns.requests, columns.scores
    if not requests.choices.used:
        return {}
    scores.link(requests)
    several = np.append(requests.choices.values, 1)[scores.request_row.values] > 1
    several &= scores.choice.values < 0
    found: dict[tuple[int, str], float] = {}
    given_forms = (entry for entry in scores.by_form.items() if entry[0].counts >= 0)
    for form, (rows, values, *_) in given_forms:
        chosen = several[rows.values]
        ids = scores.request_id.values[rows.values[chosen]].tolist()
        given = values.values[chosen].tolist()
        found |= {(id_, form.name): value for id_, value in zip(ids, given, strict=True)}
    return found


def _unclear_labels(run: CachedRun, with_steps: bool) -> set[_Labels]:
    """For the rows that give a step, or for those that do not."""
    columns = run.columns
    requests, found = columns.requests, Counter[_Labels]()
    has_settings = requests.sampling.used and np.ptp(requests.sampling.values) > 0
    has_subsets = len(requests) and len(columns.subsets) > 1
    has_other_audio = len({one.audio_settings for one in requests.profiles}) > 1
    has_digests = requests.audio_digest.used or requests.reference_digest.used
    omits_steps = requests.step.used and not with_steps
    if not (has_settings or has_subsets or has_other_audio or has_digests or omits_steps):
        return set()
    entries = run.samples().by_model.values()
    sizes = Counter(one.base_model for one in entries)
    for samples in entries:
        is_shared = samples.tasks.lacks_subset[samples.task_numbers] | (
            sizes[samples.base_model] > 1
        )
        if omits_steps:
            unstepped = samples.tasks.unstepped(samples.task_ids)
            is_shared |= np.bincount(unstepped)[unstepped] > 1
        waiting = samples.replied & (is_shared[samples.task] | samples.shares_label)
        for values in samples.scores.values():
            waiting &= np.isnan(values)
        tasks, repeats = samples.task[waiting], samples.repeat_labels[samples.repeat[waiting]]
        numbers = samples.task_subsets[tasks].tolist(), samples.task_numbers[tasks].tolist()
        steps = samples.task_steps[tasks].tolist() if with_steps else [None] * len(tasks)
        for subset, task, step, repeat in zip(*numbers, steps, repeats.tolist(), strict=True):
            name = label_key(columns.tasks[task])
            subsets = {"", label_key(columns.subsets[subset])} if subset >= 0 else {""}
            models = {label_key(samples.model), label_key(samples.base_model)}
            found.update((model, own, name, step, repeat) for model in models for own in subsets)
    return {labels for labels, count in found.items() if count > 1}
