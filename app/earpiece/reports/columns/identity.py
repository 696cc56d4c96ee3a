"""Which task a row is about, and under which settings its model ran."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from earpiece.reports.columns.arrays import NO_NAME
from earpiece.reports.columns.entries import NO_ROW
from earpiece.reports.columns.requests import RequestColumns
from earpiece.reports.columns.run import RunColumns
from earpiece.stats.arrays import Ints, Mask, ranks, starts
from earpiece.stats.repeats import seeds_vary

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


class Tasks:
    """Gives each task of a run an id. A task is known by its subset and its name.

    While a name is in one subset only, a row need not say which, and the id is the name's number.
    """

    def __init__(self, columns: RunColumns, score_request: Ints) -> None:
        self._columns, count = columns, len(columns.tasks)
        kinds = columns.requests, columns.scores, columns.plan
        self.of_requests, self.of_scores, self.of_plan = (kind.task.values for kind in kinds)
        # By id. The last place is that of NO_NAME.
        self.subset: Ints = np.broadcast_to(np.int32(NO_NAME), count + 1)
        self.lacks_subset: Mask = np.broadcast_to(False, count + 1)  # though several have its name
        self._added_names: Ints = np.empty(0, np.int32)
        self.has_subsets = len(columns.subsets) > 0
        if self.has_subsets:
            ids = self._by_subset(
                np.concatenate([kind.task.values for kind in kinds]),
                np.concatenate([*_subsets(columns, score_request), columns.plan.subset.values]),
            )
            ends = np.cumsum([len(columns.requests), len(columns.scores)])
            self.of_requests, self.of_scores, self.of_plan = np.split(ids, ends)

    def __len__(self) -> int:
        return len(self.subset) - 1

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

    def names(self, ids: Ints) -> Ints:
        """The tasks' numbers in `RunColumns.tasks`."""
        if not len(self._added_names):
            return ids
        plain = np.arange(len(self) - len(self._added_names))
        return np.concatenate([plain, self._added_names, [NO_NAME]]).astype(np.int32).take(ids)


def _subsets(columns: RunColumns, score_request: Ints) -> tuple[Ints, Ints]:
    """Each request's subset and each score's. A score and the request that it names share one."""
    scores = columns.scores
    of_requests, of_scores = (
        kind.subset.values.astype(np.int32) for kind in (columns.requests, scores)
    )
    rows = scores.in_time_order()
    rows = rows[score_request[rows] != NO_ROW]
    given, lacking = rows[of_scores[rows] >= 0], rows[of_scores[rows] < 0]
    of_requests[score_request[given]] = of_scores[given]
    of_scores[lacking] = of_requests[score_request[lacking]]
    return of_requests, of_scores


def settings_of(requests: RequestColumns, rows: Ints) -> tuple[list[Settings], Ints]:
    """The rows' distinct settings, and each row's place among them. Past a limit they are empty."""
    kinds = list(dict.fromkeys([None, *(profile.ablate for profile in requests.profiles)]))
    codes = (requests.sampling.values[rows].astype(np.int64) + 1) * len(kinds)
    if len(kinds) > 1:
        ablated = np.array([kinds.index(profile.ablate) for profile in requests.profiles])
        codes += ablated.take(requests.profile.values[rows])
    distinct, place = ranks(codes)
    if len(distinct) > _MOST_SETTINGS:
        return [{}], np.zeros(len(rows), np.int32)
    found = []
    for sampling, kind in (divmod(code, len(kinds)) for code in distinct.tolist()):
        settings = json.loads(requests.samplings[sampling - 1]) if sampling else {}
        found.append(settings | ({"ablate": kinds[kind]} if kind else {}))
    return found, place


def split_by_settings(
    requests: RequestColumns, rows: Ints, tasks: Ints, generated: Mask
) -> dict[str, Ints]:
    """A model's rows, by what to put after its name, such as " (temperature=0)".

    They are split by each parameter that differs among the `generated` replies to one task. So a
    `max_tokens` that goes with the task splits nothing. Ablated audio is always split off.
    """
    settings, place = settings_of(requests, rows)
    if len(settings) < 2:
        return {"": rows}
    own_tasks, own_place, differing = tasks[rows][generated], place[generated], []
    for name in sorted({name for one in settings for name in one}):
        numbers: dict[object, int] = {}
        values = np.array([numbers.setdefault(one.get(name), len(numbers)) for one in settings])
        among = np.zeros_like(own_tasks) if name == "ablate" else own_tasks
        if len(numbers) > 1 and seeds_vary(among, values[own_place]):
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
