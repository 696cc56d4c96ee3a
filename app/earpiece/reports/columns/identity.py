"""Which task a row is about, and under which settings its model ran."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME
from earpiece.reports.columns.entries import NO_ROW, NO_STEP
from earpiece.reports.columns.requests import RequestColumns
from earpiece.reports.columns.run import RunColumns
from earpiece.stats.arrays import Floats, Ints, Mask, last_of_each, ranks, stable_order, starts
from earpiece.stats.repeats import seeds_vary
from earpiece.wire.request.sampling import DIGEST

Settings = dict[str, float | str]

# Past these, a parameter is drawn anew for each request, and is no setting of an experiment.
MOST_ENTRIES = 64
_MOST_SETTINGS = 10_000


class LabelledRows(NamedTuple):
    """Some rows of the columns, oldest first, each with its task's id and its repeat."""

    rows: Ints
    task: Ints
    repeat: Ints

    def only(self, chosen: Mask) -> "LabelledRows":
        return self if chosen.all() else LabelledRows(*(part[chosen] for part in self))

    def for_each_choice(self, choices: Ints) -> "LabelledRows":
        """Each row several times, with the repeats that follow its own."""
        rows, task, repeat = (part.repeat(choices) for part in self)
        return LabelledRows(
            rows, task, repeat + np.arange(len(rows)) - starts(choices).repeat(choices)
        )


def joined(*parts: LabelledRows) -> LabelledRows:
    if len(filled := [part for part in parts if len(part.rows)]) < 2:
        return filled[0] if filled else parts[0]
    return LabelledRows(*map(np.concatenate, zip(*filled, strict=True)))


def sample_keys(*parts: LabelledRows) -> list[Ints]:
    """For each part's rows, a number that those with the same task and repeat share."""
    whole = joined(*parts)
    labels, rank = ranks(whole.repeat)
    keys = ranks(whole.task.astype(np.int64) * len(labels) + rank)[1]
    return np.split(keys, np.cumsum([len(part.rows) for part in parts[:-1]]))


def newest_before(keys: Ints, times: Floats, wanted: Ints, before: Floats) -> Ints:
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


def varies(keys: Ints, digests: Ints) -> Mask:
    """For each row, whether the rows with its key have several digests. 0 is an unknown one."""
    known, count = digests > 0, int(keys.max(initial=0)) + 1
    some, several = np.zeros(count, digests.dtype), np.zeros(count, bool)
    some[keys[known]] = digests[known]
    several[keys[known & (digests != some.take(keys))]] = True
    return several.take(keys)


def _pairs(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each distinct pair."""
    return ranks(first.astype(np.int64) << 32 | second.astype(np.uint32))[1]


def _filled(digests: Ints, *groupings: Ints) -> Ints:
    """Each unknown digest becomes the newest known one in its group, by each grouping in turn."""
    for keys in groupings:
        known = digests > 0
        newest = np.append(digests[known], 0)[last_of_each(keys[known], int(keys.max()) + 1)]
        digests = np.where(known, digests, newest[keys])
    return digests


class Tasks:
    """Gives each task of a run an id. A task is known by its subset, its name and its step.

    While a name is in one subset only, a row need not say which, and the id is the name's number.
    At each step it has a further id, so that answers from two steps are never repeats.
    If one model was sent different clips or references under one label, each is a task of its own.
    The first of these variants has the label's id.
    """

    def __init__(self, columns: RunColumns, score_request: Ints, first_turns: Mask) -> None:
        self._columns, count, plan = columns, len(columns.tasks), columns.plan
        kinds = columns.requests, columns.scores, plan
        self.of_requests, self.of_scores, self.of_plan = (kind.task.values for kind in kinds)
        # By id. The last place is that of NO_NAME.
        self.subset: Ints = np.broadcast_to(np.int32(NO_NAME), count + 1)
        self.lacks_subset: Mask = np.broadcast_to(False, count + 1)  # though several have its name
        self._added_names: Ints = np.empty(0, np.int32)
        self.has_subsets = len(columns.subsets) > 0
        if self.has_subsets:
            ids = self._by_subset(
                np.concatenate([kind.task.values for kind in kinds]),
                np.concatenate([*_shared(columns, "subset", score_request), plan.subset.values]),
            )
            self._assign(ids)
        self.step: Ints = np.broadcast_to(np.int32(NO_STEP), len(self) + 1)
        self.lacks_step: Mask = np.broadcast_to(False, len(self) + 1)  # though it has some
        self._added_unstepped: Ints = np.empty(0, np.int32)
        self.has_steps = any(kind.step.used for kind in kinds)
        self.group_count = len(columns.groups)
        if self.has_steps:
            self._by_step(*_shared(columns, "step", score_request))
        # By id: whether its label has variants, and a digest of each variant but the first.
        self.shares_label: Mask = np.broadcast_to(False, len(self) + 1)
        self.variant: Ints = np.broadcast_to(np.uint64(0), len(self) + 1)
        self._added_labels: Ints = np.empty(0, np.int32)
        if len(rows := self._rows_with_variants(first_turns)):
            self._by_content(rows)
            self._follow_requests(rows, score_request)

    def __len__(self) -> int:
        return len(self.subset) - 1

    def _assign(self, ids: Ints) -> None:
        ends = np.cumsum([len(self.of_requests), len(self.of_scores)])
        self.of_requests, self.of_scores, self.of_plan = np.split(ids, ends)

    def _add(self, sources: Ints, steps: Ints) -> None:
        """Makes further ids, with the names and subsets of these."""
        count = len(self)
        self._added_names = np.append(self._added_names, self.names(sources))
        self._added_unstepped = np.append(self._added_unstepped, self.unstepped(sources))
        self.subset = np.insert(self.subset, count, self.subset[sources])
        self.lacks_subset = np.insert(self.lacks_subset, count, self.lacks_subset[sources])
        self.step = np.insert(self.step, count, steps)
        self.lacks_step = np.insert(self.lacks_step, count, np.zeros(len(sources), bool))

    def _by_step(self, of_requests: Ints, of_scores: Ints) -> None:
        """A plan that names no step is about the model's next request."""
        count, of_plan = len(self), self._columns.plan.step.values
        if (of_plan == NO_STEP).any() and len(of_requests):
            next_ = self._next_requests(np.arange(len(of_requests)), self.of_requests)
            of_plan = np.where((of_plan == NO_STEP) & (next_ >= 0), of_requests[next_], of_plan)
        ids = np.concatenate([self.of_requests, self.of_scores, self.of_plan], dtype=np.int32)
        step = np.concatenate([of_requests, of_scores, of_plan])
        own = (ids >= 0) & (step >= 0)
        steps, rank = ranks(step[own])
        pairs, place = ranks(rank.astype(np.int64) * count + ids[own])
        ids[own] = count + place
        self._assign(ids)
        self._add(pairs % max(count, 1), steps[pairs // max(count, 1)])
        self.lacks_step[self._added_unstepped] = True

    def _by_subset(self, name: Ints, subset: Ints) -> Ints:
        count, subsets = len(self), len(self._columns.subsets)
        given = (name >= 0) & (subset >= 0)
        only, shared = np.full(count + 1, NO_NAME, np.int32), np.zeros(count + 1, bool)
        only[name[given]] = subset[given]
        shared[name[given & (subset != only.take(name))]] = True
        only[shared] = NO_NAME
        own = given & shared.take(name)
        pairs, place = ranks(name[own].astype(np.int64) * subsets + subset[own])
        name[own] = count + place
        self._added_names, added = np.divmod(pairs, subsets)
        self.subset = np.insert(only, count, added)
        self.lacks_subset = np.insert(shared, count, np.zeros(len(added), bool))
        return name

    def _rows_with_variants(self, first_turns: Mask) -> Ints:
        """The requests, oldest first, of the labels under which some model got several tasks."""
        requests, task = self._columns.requests, self.of_requests
        is_split = np.zeros(len(self) + 1, bool)
        for column in (requests.audio_digest, requests.reference_digest):
            if column.used:
                rows = np.flatnonzero(first_turns & (task >= 0))
                rows = rows[varies(task.take(rows), column.values.take(rows))]
                per_model = _pairs(task[rows], requests.model.values[rows])
                is_split[task[rows[varies(per_model, column.values[rows])]]] = True
        if not is_split.any():
            return task[:0]
        order = requests.in_time_order()
        return np.compress((first_turns & is_split[task])[order], order)

    def _by_content(self, rows: Ints) -> None:
        requests, label, count = self._columns.requests, self.of_requests[rows], len(self)
        model = requests.model.values[rows]
        # A request that failed may lack either digest.
        audio = _filled(requests.audio_digest.values[rows], _pairs(label, model), label)
        clip = _pairs(label, audio)
        reference = _filled(requests.reference_digest.values[rows], _pairs(clip, model), clip)
        _, first, which = np.unique(_pairs(clip, reference), return_index=True, return_inverse=True)
        ids = label[first].astype(np.int32)
        is_later = ~np.isin(first, np.unique(label, return_index=True)[1])
        self._added_labels, later = ids[is_later], first[is_later]
        ids[is_later] = count + np.arange(len(later))
        self.of_requests = self.of_requests.astype(np.int32)
        self.of_requests[rows] = ids[which]
        self._add(self._added_labels, self.step[self._added_labels])
        self.shares_label = np.isin(np.arange(len(self) + 1), ids)
        content = audio[later].astype(np.uint64) << np.uint64(32) | reference[later].astype("u8")
        self.variant = np.insert(self.variant, count, content)

    def _follow_requests(self, rows: Ints, score_request: Ints) -> None:
        """A score has the variant of the request that it names, and a plan that of the next one."""
        named = np.append(self.of_requests, NO_NAME)[score_request]
        follows = (self.labels(named) == self.of_scores) & ~self._columns.scores.imported.values
        self.of_scores = np.where(follows, named, self.of_scores)
        next_ = self._next_requests(rows, self.labels(self.of_requests[rows]))
        self.of_plan = np.where(next_ >= 0, self.of_requests[rows[next_]], self.of_plan)

    def _next_requests(self, rows: Ints, ids: Ints) -> Ints:
        """For each row of the plan, the place in `rows` of its task's next request, or -1."""
        requests, plan = self._columns.requests, self._columns.plan
        keys = _pairs(
            np.append(ids, self.of_plan),
            np.append(requests.model.values[rows], plan.model.values),
        )
        asked, planned = np.split(keys, [len(rows)])
        return newest_before(asked, -requests.time.values[rows], planned, -plan.time.values)

    def names(self, ids: Ints) -> Ints:
        """The tasks' numbers in `RunColumns.tasks`."""
        return self._looked_up(ids, self._added_names)

    def labels(self, ids: Ints) -> Ints:
        """The ids that the tasks' subsets, names and steps alone lead to."""
        return self._looked_up(ids, self._added_labels)

    def unstepped(self, ids: Ints) -> Ints:
        """The ids that their subsets and names alone lead to."""
        return self._looked_up(ids, self._added_unstepped)

    def in_any_subset(self, ids: Ints) -> Ints:
        """One id for all the tasks that have the same name and step."""
        keys = _pairs(self.names(np.append(np.arange(len(self)), NO_NAME)), self.step)
        return last_of_each(keys, len(keys))[keys[ids]]

    def _looked_up(self, ids: Ints, added: Ints) -> Ints:
        if not len(added):
            return ids
        plain = np.arange(len(self) - len(added))
        return np.concatenate([plain, added, [NO_NAME]]).astype(np.int32).take(ids)


def _shared(columns: RunColumns, label: str, score_request: Ints) -> tuple[Ints, Ints]:
    """Each request's label and each score's. A score and the request that it names share one."""
    scores = columns.scores
    of_requests, of_scores = (
        getattr(kind, label).values.astype(np.int32) for kind in (columns.requests, scores)
    )
    rows = scores.in_time_order()
    rows = rows[score_request[rows] != NO_ROW]
    given, lacking = rows[of_scores[rows] >= 0], rows[of_scores[rows] < 0]
    of_requests[score_request[given]] = of_scores[given]
    of_scores[lacking] = of_requests[score_request[lacking]]
    return of_requests, of_scores


def settings_of(requests: RequestColumns, rows: Ints) -> tuple[list[Settings], Ints]:
    """The rows' distinct settings, and each row's place among them. Past a limit they are empty."""
    kinds = list(dict.fromkeys([(), *(profile.audio_settings for profile in requests.profiles)]))
    codes = (requests.sampling.values[rows].astype(np.int64) + 1) * len(kinds)
    if len(kinds) > 1:
        numbered = {kind: number for number, kind in enumerate(kinds)}
        heard = np.array([numbered[profile.audio_settings] for profile in requests.profiles])
        codes += heard.take(requests.profile.values[rows])
    distinct, place = ranks(codes)
    samplings, audio = (part.tolist() for part in np.divmod(distinct, len(kinds)))
    texts = [requests.samplings[number - 1] if number else "{}" for number in samplings]
    if len(texts) > _MOST_SETTINGS:  # as when each task has its own tools; the numbers still count
        texts = [DIGEST.sub("#00000000", text) for text in texts]
    numbers: dict[tuple[str, int], int] = {}
    merged = [numbers.setdefault(one, len(numbers)) for one in zip(texts, audio, strict=True)]
    if len(numbers) > _MOST_SETTINGS:
        return [{}], np.zeros(len(rows), np.int32)
    found = [json.loads(text) | dict(kinds[n]) for text, n in numbers]
    return found, place if len(numbers) == len(texts) else np.take(merged, place)


def split_by_settings(
    requests: RequestColumns, rows: Ints, tasks: Ints, generated: Mask
) -> dict[str, Ints]:
    """A model's rows, by what to put after its name, such as " (temperature=0)".

    They are split by each parameter that differs among the `generated` replies to one task. So a
    `max_tokens` that goes with the task splits nothing. Ablated audio is always split off, and
    perturbed audio unless it has subsets of its own.
    """
    settings, place = settings_of(requests, rows)
    if len(settings) < 2:
        return {"": rows}
    own_tasks, own_place, differing = tasks[rows][generated], place[generated], []
    subsets = requests.subset.values[rows][generated]
    wider = {"ablate": np.zeros_like(own_tasks), "perturb": subsets}
    for name in sorted({name for one in settings for name in one}):
        numbers: dict[object, int] = {}
        values = np.array([numbers.setdefault(one.get(name), len(numbers)) for one in settings])
        among = wider.get(name, own_tasks)
        if 1 < len(numbers) <= MOST_ENTRIES and seeds_vary(among, values[own_place]):
            differing.append(name)
    by_suffix = defaultdict(list)
    for number, one in enumerate(settings):
        given = ", ".join(f"{name}={shown(one[name])}" for name in differing if name in one)
        by_suffix[f" ({given})" if given else ""].append(number)
    if len(by_suffix) > MOST_ENTRIES:
        return {"": rows}
    return {suffix: rows[np.isin(place, own)] for suffix, own in by_suffix.items()}


def shown(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"
