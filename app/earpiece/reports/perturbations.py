"""What each model loses on perturbed audio: a run beside those that `eval --perturb` added."""

import math
import re
from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import Any

from earpiece.errors import BadRequest
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.samples import Samples
from earpiece.reports.pairs import CLEAR, Pairs
from earpiece.reports.table import Part, column_name, split_by_subset
from earpiece.reports.wording import RunWarning, about_gaps, counted, listed
from earpiece.stats.intervals import Estimate, average, difference, estimate

Json = dict[str, Any]
_Figures = tuple[Estimate, Estimate, Estimate]  # perturbed, clean, and their difference

_SUFFIX = re.compile(r"-(?:phone|(noise|speed)-(-?[\d.]+))")


def with_losses(
    table: Json, parts: list[Part], run: CachedRun, runs: RunCache
) -> Generator[bytes, None, Json]:
    """The body of /stats/table, with `perturbations` if the run has any."""
    losses, warnings = list[Json](), list[RunWarning]()
    for name, kind in _sibling_runs(run.name, runs):
        other = yield from runs.load(name)
        changes = (change for one in other.columns.requests.profiles for change in one.changes)
        if not any(change.startswith("perturbed:") for change in changes):
            continue
        other = other.directed(run.stated) if run.stated else other
        warnings += about_gaps(gap for gap in other.gaps if gap not in run.gaps)
        theirs = other.samples().by_model
        for model in (row["model"] for row in table["rows"] if row["model"] in theirs):
            perturbed = theirs[model].at_step(table["step"]) if "step" in table else theirs[model]
            clean = {(column_name(p.subset.name), p.field): p.samples_of(model) for p in parts}
            own = _losses(table["columns"], other, perturbed, run, clean)
            losses += [{"model": model, "run": name, "perturb": kind, **loss} for loss in own]
            if lacking := len(perturbed.absent.task):
                text = f"{model} is incomplete in {name}: it lacks {counted(lacking, 'sample')}"
                warnings.append(RunWarning("unanswered", text))
            yield b""
    more = {key: table[key] + own for key, own in listed(warnings).items()}
    return table | more | ({"perturbations": losses} if losses else {})


def _sibling_runs(name: str, runs: RunCache) -> Iterator[tuple[str, str]]:
    """Each run such as NAME-noise-10, with its option, such as "noise:10"."""
    for other in sorted(info.run for info in runs.reader.runs().runs if info.run.startswith(name)):
        if found := _SUFFIX.fullmatch(other, len(name)):
            yield other, f"{found[1]}:{found[2]}" if found[1] else "phone"


def _losses(
    columns: list[Json],
    other: CachedRun,
    perturbed: Samples,
    run: CachedRun,
    clean: dict[tuple[str, str], Samples | None],
) -> Iterator[Json]:
    """One model's loss in each of the table's columns. An average needs all its subsets.

    `clean` has the samples behind each cell, so that a loss rests on the same tasks as its cell.
    """
    subsets = split_by_subset([perturbed], other.columns.subsets)
    theirs = {column_name(name): part for name, (part,) in subsets.items()}
    by_field = defaultdict[str, list[_Figures | None]](list)
    for column in columns:
        name, field, found = column["name"], column["field"], None
        if not column["average"]:
            if (ours := clean[name, field]) and name in theirs:
                found = _paired(other, theirs[name], run, ours, field)
            if name != column_name(""):
                by_field[field].append(found)
        elif len(parts := list(filter(None, by_field[field]))) == len(by_field[field]):
            a, b, gap = map(average, zip(*parts, strict=True))
            found = a, b, gap
        if found:
            yield {"subset": name, "field": field, **_described(*found)}


def _paired(
    other: CachedRun, perturbed: Samples, run: CachedRun, clean: Samples, field: str
) -> _Figures | None:
    if not len(perturbed):
        return None
    try:
        pairs = Pairs(other, perturbed, run, clean, different_audio=True)
        shared = pairs.pair(field)
    except BadRequest:  # other tasks, or another scorer
        return None
    if not shared.tallies:
        return None
    # An average needs the groups as the run numbers them, and not as this pair does.
    groups = None if clean.task_groups is None else clean.task_groups[pairs.own[1][shared.tasks]]
    a, b = shared.tallies.values()
    gap = difference(a, b, groups)
    return (estimate(a), estimate(b), gap) if math.isfinite(gap.value) else None


def _described(perturbed: Estimate, clean: Estimate, gap: Estimate) -> Json:
    return {
        "value": perturbed.value,
        "clean_value": clean.value,
        "difference": gap.value,
        **{end: gap.interval().get(end) for end in ("ci_low_95", "ci_high_95")},
        "tasks": gap.tasks,
        "clear": bool(gap.interval() and gap.p_value < CLEAR),
    }
