"""Brings a plan that was saved in the first format, which had no servers, up to date.

Its task names were unique in the whole run, and it took fewer subsets and groups from the data.
The gateway's records bear those labels, so such a run keeps them.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from earpiece.evaluation.identity import fingerprint, label_fingerprint
from earpiece.evaluation.plan import LABELS, TASKS
from earpiece.evaluation.tasks import Task

# A subset was as it is read today, or lacked the name of its data set, or was absent.
_OLD_SUBSETS: tuple[Callable[[str | None], str | None], ...] = (
    lambda subset: subset,
    lambda subset: subset and subset.rpartition("/")[2],
    lambda subset: None,
)


class Relabelled(NamedTuple):
    """A task as the data set is read, and the labels that it has in the run."""

    read_subset: str | None
    read_name: str
    subset: str | None
    name: str
    group: str | None


def relabel(tasks: list[Task], changes: list[Relabelled]) -> list[Task]:
    known = {(one.read_subset, one.read_name): one for one in changes}
    return [
        replace(task, subset=one.subset, name=one.name, group=one.group)
        if (one := known.get((task.subset, task.name)))
        else task
        for task in tasks
    ]


def migrate_plan(
    old: dict[str, Any], tasks: list[Task], identity: dict[str, Any]
) -> tuple[dict[str, Any], list[Relabelled]]:
    """Puts `identity`'s digests in place of the old ones, where both describe these tasks."""
    named = _with_old_names(tasks)
    if fingerprint([replace(task, subset=None) for task in named]) != old.get(TASKS):
        return {LABELS: identity[LABELS], **old}, []
    for old_subset, has_groups in product(_OLD_SUBSETS, (True, False)):
        labelled = [
            replace(task, subset=old_subset(task.subset), group=task.group if has_groups else None)
            for task in named
        ]
        if LABELS not in old or label_fingerprint(labelled) == old[LABELS]:
            changes = [
                Relabelled(read.subset, read.name, kept.subset, kept.name, kept.group)
                for read, kept in zip(tasks, labelled, strict=True)
                if read != kept
            ]
            return {**old, TASKS: identity[TASKS], LABELS: identity[LABELS]}, changes
    return {**old, TASKS: identity[TASKS]}, []


def _with_old_names(tasks: list[Task]) -> list[Task]:
    """Numbers a repeated name, as `0#2`, through the whole run and not within each subset."""
    keys, seen, named = {(task.subset, task.name) for task in tasks}, Counter[str](), []
    for task in tasks:
        first, _, number = task.name.rpartition("#")
        name = first if number.isdecimal() and (task.subset, first) in keys else task.name
        seen[name] += 1
        named.append(replace(task, name=f"{name}#{seen[name]}" if seen[name] > 1 else name))
    return named
