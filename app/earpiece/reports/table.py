"""The body of /stats/table: who is ahead. The commands and the page only draw it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.samples import Samples
from earpiece.reports.headline import how_written, leading_fields, lower_is_better
from earpiece.reports.pairs import CLEAR, Lineup
from earpiece.reports.steps import comparable, steps_of
from earpiece.reports.wording import RunWarning, about_gaps, counted, have, listed
from earpiece.stats.arrays import Floats, Mask
from earpiece.stats.intervals import Estimate, average, difference, estimate, holm

_WHY_UNRANKED = {
    "too_few_tasks": "most of the tasks have no score",
    "would_reverse": "its tasks alone would reverse a clear difference between other models",
    "no_shared_tasks": "no task was scored as for the others",
}


def table(
    run: CachedRun,
    models: list[Samples],
    field: str | None = None,
    different_audio: bool = False,
    step: int | None = None,
) -> Generator[bytes, None, dict[str, Any]]:
    """Without a `field`, each leading score has a column. It pauses now and then."""
    body, _ = yield from table_and_parts(run, models, field, different_audio, step)
    return body


def table_and_parts(
    run: CachedRun,
    models: list[Samples],
    field: str | None,
    different_audio: bool,
    step: int | None,
) -> Generator[bytes, None, tuple[dict[str, Any], list["Part"]]]:
    """The table, and what is behind each of its columns but the averages."""
    steps = steps_of(models)
    models, about_steps = comparable(models, step)
    subsets = yield from _scored_subsets(run, models, field, different_audio)
    sizes = sum((subset.sizes for subset in subsets), Counter[str]())
    short = _lacking_most_tasks(subsets, sizes)
    parts = []
    for subset in subsets:
        for own in subset.fields:
            parts.append(Part(subset, own, short, lower_is_better(own, models, run.stated)))
            yield b""
    by_field = defaultdict(list)
    for part in parts:
        if part.subset.name and part.figures:
            by_field[part.field].append(part)
    columns = [[part] for part in parts] + [own for own in by_field.values() if len(own) > 1]
    cells = []
    for column in columns:
        cells.append(_cells(column))
        yield b""

    names = sorted((samples.model for samples in models), key=lambda name: -sizes[name])
    ranked = {name for part in parts for name in part.figures} - short
    unranked = [name for name in names if name not in ranked]
    order = _best_first([name for name in names if name in ranked], parts)
    order += _best_first(unranked, parts)
    incomplete = _incomplete(models, subsets, sizes)
    warnings = [*incomplete.values(), *_about_directions(parts), *_about_sharing(parts, short)]
    body = {
        "run": run.name,
        **({} if step is None else {"step": step}),
        **({"steps": steps} if steps else {}),
        "columns": [_heading(column, models) for column in columns],
        "rows": [_row(name, columns, cells) for name in order],
        "incomplete": list(incomplete),
        "unranked": unranked if parts else [],
        **listed([*about_gaps(run.gaps), *about_steps, *warnings]),
    }
    return body, parts


def split_by_subset(models: list[Samples], names: NameIndex) -> dict[str | None, list[Samples]]:
    """The models' samples in each subset. "" holds those with none, and None a run with none."""
    found: dict[str, list[Samples]] = defaultdict(list)
    for samples in models:
        for number, part in samples.by_subset():
            found[names[number]].append(part)
    if not found:
        return {None: models}
    parts: dict[str | None, list[Samples]] = {name: found[name] for name in sorted(found)}
    for samples in models:
        if (outside := (samples.task_subsets < 0)[samples.task]).any():
            parts.setdefault("", []).append(samples.only(outside))
    return parts


class _Subset:
    """One subset, or a whole run that has none. `fields` has the tasks that each score leads."""

    def __init__(self, name: str | None, lineup: Lineup, fields: dict[str, Mask]) -> None:
        self.name, self.lineup, self.fields = name, lineup, fields
        self.models = [side.model for side in lineup.sides]
        self.fates = {side.model: side.fates() for side in lineup.sides}
        self.scored = np.zeros_like(lineup.present)  # by model and task
        for field, tasks in fields.items():
            self.scored |= lineup.having(field) & tasks
        self.sizes = Counter(dict(zip(self.models, self.scored.sum(axis=1).tolist(), strict=True)))


def _scored_subsets(
    run: CachedRun, models: list[Samples], field: str | None, different_audio: bool
) -> Generator[bytes, None, list[_Subset]]:
    found = []
    for name, sides in split_by_subset(models, run.columns.subsets).items() if models else ():
        lineup = Lineup(sides, different_audio)
        every_task = np.ones(lineup.size, bool)
        fields = {field: every_task} if field else leading_fields(lineup, run.stated)
        if (subset := _Subset(name, lineup, fields)).scored.any() or name != "":
            found.append(subset)
        yield b""
    if usual := next((own for subset in found for own in subset.fields), None):
        for subset in found:  # one with no score yet gets an empty column
            subset.fields = subset.fields or {usual: np.zeros(subset.lineup.size, bool)}
    return found


def _lacking_most_tasks(subsets: list[_Subset], sizes: Counter[str]) -> set[str]:
    """The models with under half as many scored tasks as another that shares one with them."""
    found = set()
    for subset in subsets:
        most = np.zeros(subset.lineup.size, int)
        for model, tasks in zip(subset.models, subset.scored, strict=True):
            np.maximum(most, sizes[model], out=most, where=tasks)
        for model, tasks in zip(subset.models, subset.scored, strict=True):
            if (most[tasks] > 2 * sizes[model]).any():
                found.add(model)
    return found


class Part:
    """One score in one subset, on the tasks that its models share."""

    def __init__(
        self, subset: _Subset, field: str, short: Collection[str], lower_is_better: bool | None
    ) -> None:
        self.subset, self.field, self.lower_is_better = subset, field, lower_is_better
        self.sign = {True: -1, False: 1, None: 0}[lower_is_better]
        self.shared = subset.lineup.share(field, short)
        self.tallies = {subset.models[n]: tally for n, tally in self.shared.tallies.items()}
        found = {name: estimate(own, self.shared.groups) for name, own in self.tallies.items()}
        self.figures = {name: own for name, own in found.items() if math.isfinite(own.value)}

    def samples_of(self, model: str) -> Samples | None:
        """The samples behind the model's figure, if it has one."""
        if model not in self.figures:
            return None
        lineup, n = self.subset.lineup, self.subset.models.index(model)
        side, is_shared = lineup.sides[n], np.isin(lineup.places[n], self.shared.tasks)
        return side if is_shared.all() else side.only(is_shared[side.task])

    def gap(self, model: str, other: str) -> Estimate:
        return difference(self.tallies[model], self.tallies[other], self.shared.groups)

    @property
    def share_of_tasks(self) -> float:
        sizes = {field: int(tasks.sum()) for field, tasks in self.subset.fields.items()}
        return sizes[self.field] / max(sum(sizes.values()), 1)

    @property
    def scale(self) -> float:
        """What the figures are out of: 1 for a share or an error rate, and 100 for BLEU."""
        found = [1.0]
        for model, figure in self.figures.items():
            if math.isfinite((tally := self.tallies[model]).high):
                found.append(tally.high)
            elif tally.is_mean:
                found.append(abs(figure.value))
        return max(found)

    def pair_gap(self, model: str, other: str) -> float:
        """The difference on all the tasks that these two have. NaN if it can say nothing new."""
        models = self.subset.models
        if self._pair_gaps is None or model not in models or other not in models:
            return math.nan
        return float(self._pair_gaps[models.index(model), models.index(other)])

    @cached_property
    def _pair_gaps(self) -> Floats | None:
        if not (self.shared.unranked or self.shared.is_narrowed):
            return None
        return self.subset.lineup.pair_gaps(self.subset.lineup.tallies(self.field))


def column_name(subset: str | None) -> str:
    """For a key of `split_by_subset`."""
    return "all" if subset is None else subset or "(no subset)"


def _heading(column: list[Part], models: list[Samples]) -> dict[str, Any]:
    first, is_average = column[0], len(column) > 1
    return {
        "name": "average" if is_average else column_name(first.subset.name),
        "field": first.field,
        "lower_is_better": first.lower_is_better,
        "average": is_average,
        **how_written(first.field, models),
    }


def _cells(column: list[Part]) -> dict[str, dict[str, Any]]:
    """Each model's cell for one part, or for the average of several."""
    models = [name for name in column[0].figures if all(name in part.figures for part in column)]
    figures = {name: _mean([part.figures[name] for part in column]) for name in models}
    behind = set()
    if models and (sign := column[0].sign):
        best = max(models, key=lambda name: sign * figures[name].value)
        others = [name for name in models if name != best]
        gaps = (_mean([part.gap(name, best) for part in column]) for name in others)
        p_values = holm([gap.p_value for gap in gaps])
        behind = {name for name, p in zip(others, p_values, strict=True) if p < CLEAR}
    return {
        name: {
            "value": figure.value,
            **{end: figure.interval().get(end) for end in ("ci_low_95", "ci_high_95")},
            "tasks": figure.tasks,
            "failed": _failed(name, column),
            "top": name not in behind,
        }
        for name, figure in figures.items()
    }


def _failed(model: str, column: list[Part]) -> int:
    fates = (part.subset.fates[model] for part in column if model in part.subset.fates)
    return sum(own["refused"] + own["failed"] for own in fates)


def _row(model: str, columns: list[list[Part]], cells: list[dict[str, Any]]) -> dict[str, Any]:
    """A null cell cannot count its failures, so a row with such a cell counts each column's."""
    own = [column.get(model) for column in cells]
    failed = [_failed(model, column) for column in columns]
    is_needed = any(count and not cell for count, cell in zip(failed, own, strict=True))
    return {"model": model, "cells": own, **({"failed": failed} if is_needed else {})}


def _mean(parts: list[Estimate]) -> Estimate:
    return average(parts) if len(parts) > 1 else parts[0]


def _best_first(models: list[str], parts: list[Part]) -> list[str]:
    """Each subset has the same weight, which its scores divide in proportion to their tasks.

    Two models are compared on the parts that both have. If they tie there, the further tasks that
    both have decide.
    """
    scales = defaultdict[str, float](float)
    for part in parts:
        scales[part.field] = max(scales[part.field], part.scale)
    weights = np.array([part.sign * part.share_of_tasks / scales[part.field] for part in parts])
    merits = {
        name: weights * [p.figures[name].value if name in p.figures else np.nan for p in parts]
        for name in models
    }

    def beats(model: str, other: str) -> bool:
        if lead := np.nansum(merits[model] - merits[other]):
            return bool(lead > 0)
        return bool(np.nansum(weights * [part.pair_gap(model, other) for part in parts]) > 0)

    placed: list[str] = []
    for model in sorted(models, key=lambda name: np.isnan(merits[name]).sum()):
        beaten = (at for at, other in enumerate(placed) if beats(model, other))
        placed.insert(next(beaten, len(placed)), model)
    return placed


def _incomplete(
    models: list[Samples], subsets: list[_Subset], sizes: Counter[str]
) -> dict[str, RunWarning]:
    """A warning for each model that lacks tasks which others have, or samples of its own."""
    tasks, found = sum(int(subset.scored.any(axis=0).sum()) for subset in subsets), {}
    for samples in models:
        model, fates, causes = samples.model, samples.fates(), []
        if lacking := tasks - sizes[model]:
            causes.append(f"it has no score for {lacking} of the {counted(tasks, 'task')}")
        if fates["failed"]:
            causes.append(f"{counted(fates['failed'], 'sample')} could not be run")
        if fates["unsent"]:
            causes.append(f"{have(fates['unsent'], 'sample')} not been sent")
        if causes:
            text = f"{model} is incomplete: {', and '.join(causes)}"
            found[model] = RunWarning("unanswered", text)
    return found


def _about_directions(parts: list[Part]) -> Iterator[RunWarning]:
    for field in dict.fromkeys(p.field for p in parts if not p.sign and len(p.subset.models) > 1):
        yield RunWarning(
            "unknown_direction",
            f"{field} names no winner, and gives a refused sample no value, until you say which "
            f"way is better: give --lower-is-better {field} or --higher-is-better {field} "
            f"(in a URL, lower_is_better={field} or higher_is_better={field})",
        )


def _about_sharing(parts: list[Part], short: set[str]) -> Iterator[RunWarning]:
    used = sum(int(part.subset.fields[part.field][part.shared.tasks].sum()) for part in parts)
    if used and any(part.shared.is_narrowed for part in parts):
        text = f"the figures rest on the {counted(used, 'task')} that the models share"
        yield RunWarning("shared_tasks", text)
    conflicts = sum(
        int((subset.lineup.in_conflict() & (subset.scored.sum(axis=0) > 1)).sum())
        for subset in dict.fromkeys(part.subset for part in parts)
    )
    if conflicts:
        text = f"{have(conflicts, 'task')} other audio or another right answer for some models"
        yield RunWarning("different_tasks", text)
    unranked = defaultdict(set, too_few_tasks=set(short))
    for part in parts:
        for n, code in part.shared.unranked.items():
            if (model := part.subset.models[n]) not in short:
                where = f" in {part.subset.name or part.field}" if len(parts) > 1 else ""
                unranked[code].add(model + where)
    for code, why in _WHY_UNRANKED.items():
        if names := unranked[code]:
            yield RunWarning(code, f"not ranked, since {why}: {', '.join(sorted(names))}")
