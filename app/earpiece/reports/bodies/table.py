"""The body of /stats/table: who is ahead. The commands and the page only draw it."""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.bodies.headline import RATES, leading_fields, lower_is_better, ordered_fields
from earpiece.reports.bodies.pairs import Lineup, Shared
from earpiece.reports.cache import CachedRun, Query, RunCache
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.wording import counted, have, partial_view
from earpiece.stats.arrays import Floats
from earpiece.stats.intervals import Estimate, average, difference, estimate, holm

CLEAR = 0.05  # a difference is clear if its p-value is below this
WHOLE_RUN, NO_SUBSET, AVERAGE = "all", "(no subset)", "average"


@dataclass
class TableQuery(Query):
    """Ranks a run's models."""

    run: str
    field: str | None = None
    different_audio: bool = False

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        models = list(run.samples().by_model.values())
        if self.field and self.field not in (known := ordered_fields(models)):
            hint = did_you_mean(self.field, known)
            raise BadRequest(f"The run has no field {self.field!r}.{hint}", param="field")
        found = yield from table(run, models, self.field, self.different_audio)
        found["warnings"][:0] = map(partial_view, run.gaps)
        yield encode(found)


class _Part:
    """One subset, or a whole run that has none, on the tasks that its models share."""

    def __init__(self, name: str, sides: list[Samples], field: str, different_audio: bool) -> None:
        self.name, self.field = name, field
        self.models = [side.model for side in sides]
        self.fates = {side.model: side.fates() for side in sides}
        self.lineup = Lineup(sides, different_audio)
        self.shared: Shared = self.lineup.share(field)
        self._tallies = {self.models[n]: tally for n, tally in self.shared.tallies.items()}
        found = {name: estimate(own, self.shared.groups) for name, own in self._tallies.items()}
        self.figures = {name: own for name, own in found.items() if math.isfinite(own.value)}

    def gap(self, model: str, other: str) -> Estimate:
        return difference(self._tallies[model], self._tallies[other], self.shared.groups)


class _Column:
    """The figures of one part, or the average of several."""

    def __init__(self, parts: list[_Part], lower_is_better: bool) -> None:
        self.parts, self.lower_is_better = parts, lower_is_better
        self.field, self.is_average = parts[0].field, len(parts) > 1
        self.figures = {
            model: _joined([part.figures[model] for part in parts])
            for model in parts[0].figures
            if all(model in part.figures for part in parts)
        }

    def merit(self, model: str) -> float:
        """Higher is better. It is NaN if the model has no figure here."""
        value = self.figures[model].value if model in self.figures else math.nan
        return -value if self.lower_is_better else value

    def heading(self) -> dict[str, Any]:
        return {
            "name": AVERAGE if self.is_average else self.parts[0].name,
            "field": self.field,
            "lower_is_better": self.lower_is_better,
            "average": self.is_average,
        }

    def cells(self) -> dict[str, dict[str, Any]]:
        best = max(self.figures, key=self.merit, default="")
        others = [model for model in self.figures if model != best]
        gaps = (_joined([part.gap(model, best) for part in self.parts]) for model in others)
        p_values = holm([gap.p_value for gap in gaps])
        behind = {model for model, p in zip(others, p_values, strict=True) if p < CLEAR}
        return {model: self._cell(model, model not in behind) for model in self.figures}

    def _cell(self, model: str, top: bool) -> dict[str, Any]:
        figure, fates = self.figures[model], [part.fates[model] for part in self.parts]
        return {
            "value": figure.value,
            **{end: figure.interval().get(end) for end in ("ci_low_95", "ci_high_95")},
            "tasks": figure.tasks,
            "failed": sum(own["refused"] + own["failed"] for own in fates),
            "top": top,
        }


def _joined(parts: list[Estimate]) -> Estimate:
    return average(parts) if len(parts) > 1 else parts[0]


def table(
    run: CachedRun, models: list[Samples], field: str | None = None, different_audio: bool = False
) -> Generator[bytes, None, dict[str, Any]]:
    """Without a `field`, each column has its own headline. It pauses after each column."""
    parts = []
    if usual := field or next(leading_fields(models), None):
        for name, sides in split_by_subset(models, run.columns.subsets).items():
            own = usual if field or name is None else next(leading_fields(sides), usual)
            label = NO_SUBSET if name == "" else name or WHOLE_RUN
            part = _Part(label, sides, own, different_audio)
            if name != "" or np.any(part.shared.has):
                parts.append((name, part))
            yield b""
    by_field = defaultdict(list)
    for name, part in parts:
        if name and part.figures:
            by_field[part.field].append(part)
    groups = [[part] for _, part in parts] + [own for own in by_field.values() if len(own) > 1]
    columns = [_Column(own, lower_is_better(own[0].field, models)) for own in groups]
    cells = []
    for column in columns:
        cells.append(column.cells())
        yield b""
    names = _best_first([samples.model for samples in models], columns[: len(parts)])
    incomplete = _incomplete(models, [part for _, part in parts])
    return {
        "run": run.name,
        "columns": [column.heading() for column in columns],
        "rows": [{"model": name, "cells": [own.get(name) for own in cells]} for name in names],
        "incomplete": list(incomplete),
        "warnings": [*incomplete.values(), *_about_sharing([part for _, part in parts])],
    }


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


def _best_first(models: list[str], columns: Sequence[_Column]) -> list[str]:
    """By the mean over the columns. Two models are compared on the columns that both have."""
    merits = np.array([[column.merit(model) for column in columns] for model in models])
    if not merits.size:
        return models
    fields = {column.field.removeprefix(CORPUS) for column in columns}
    if len(fields) > 1 and not fields <= set(RATES):  # such figures have no common scale
        merits = _standings(merits)
    placed: list[int] = []
    for model in np.argsort(np.isnan(merits).sum(axis=1), kind="stable").tolist():
        beaten = (at for at, other in enumerate(placed) if _beats(merits[model], merits[other]))
        placed.insert(next(beaten, len(placed)), model)
    return [models[model] for model in placed]


def _standings(merits: Floats) -> Floats:
    """In each column, how many models each one beats, less how many beat it."""
    above = merits[:, None] > merits[None]
    return np.where(np.isnan(merits), np.nan, above.sum(axis=1) - above.sum(axis=0))


def _beats(merits: Floats, others: Floats) -> bool:
    both = ~(np.isnan(merits) | np.isnan(others))
    return math.fsum(merits[both] / len(both)) > math.fsum(others[both] / len(both))


def _incomplete(models: list[Samples], parts: list[_Part]) -> dict[str, str]:
    """A sentence for each model that lacks tasks which others have, or samples of its own."""
    tasks, has = 0, Counter[str]()
    for part in parts:
        tasks += int(np.any(part.shared.has, axis=0).sum())
        has.update(dict(zip(part.models, map(np.count_nonzero, part.shared.has), strict=True)))
    found = {}
    for samples in models:
        fates, causes = samples.fates(), []
        if (lacking := tasks - has[samples.model]) > 0:
            causes.append(f"it has no score for {lacking} of the {counted(tasks, 'task')}")
        if fates["failed"]:
            causes.append(f"{counted(fates['failed'], 'sample')} could not be run")
        if fates["unsent"]:
            causes.append(f"{have(fates['unsent'], 'sample')} not been sent")
        if causes:
            found[samples.model] = f"{samples.model} is incomplete: {', and '.join(causes)}"
    return found


def _about_sharing(parts: list[_Part]) -> Iterator[str]:
    used, left_out, conflicts, apart = 0, 0, 0, set[str]()
    for part in parts:
        tallies, tasks, _, has = part.shared
        used += len(tasks)
        left_out += int(np.any(has, axis=0).sum()) - len(tasks)
        conflicts += int((part.lineup.in_conflict() & (np.sum(has, axis=0) > 1)).sum())
        apart |= {part.models[n] for n, own in enumerate(has) if own.any() and n not in tallies}
    if used and left_out:
        yield f"the figures rest on the {counted(used, 'task')} that the models share"
    if conflicts:
        yield f"{have(conflicts, 'task')} other audio or another right answer for some models"
    if apart:
        yield f"not ranked, since no task was scored as for the others: {', '.join(sorted(apart))}"
