"""The body of /stats/compare."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.bodies.summary import find_model
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.samples import SampleBuilder, Samples
from earpiece.reports.query import Query
from earpiece.reports.warnings import PARTIAL, about_comparison
from earpiece.reports.wording import number
from earpiece.stats.arrays import Floats
from earpiece.stats.paired import paired, task_means


@dataclass
class CompareQuery(Query):
    """Compares two models, of one run or of two, on the tasks that both have."""

    run: str
    model: str | None = None
    other_run: str | None = None
    other_model: str | None = None
    field: str | None = None

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        if not (self.other_run or self.other_model):
            message = "Give other_model or other_run: there is nothing to compare with."
            raise BadRequest(message, param="other_model")
        run = yield from runs.require(self.run)
        other_run = yield from runs.require(self.other_run or self.run, "other_run")
        yield encode(comparison(run, self.model, other_run, self.other_model, self.field))


def comparison(
    run: CachedRun, model: str | None, other: CachedRun, other_model: str | None, field: str | None
) -> dict[str, Any]:
    a = _side(run, model, "model")
    if other_model is None and a.model in other.columns.model_numbers():
        other_model = a.model
    b = _side(other, other_model, "other_model")
    field = field or _usual_field(a, b)
    means_a, means_b = _task_means(a, field), _task_means(b, field)
    tasks_a = run.columns.tasks.digests_of(a.task_numbers)
    tasks_b = other.columns.tasks.digests_of(b.task_numbers)
    _, in_a, in_b = np.intersect1d(tasks_a, tasks_b, assume_unique=True, return_indices=True)
    found = paired(means_a[in_a], means_b[in_b])
    present = sum(np.count_nonzero(~np.isnan(means)) for means in (means_a, means_b))
    warnings = [PARTIAL] if run.partial or other.partial else []
    warnings += about_comparison(found, int(present - 2 * found["tasks"]))
    sides = {"run": run.name, "model": a.model, "other_run": other.name, "other_model": b.model}
    body = {**sides, "field": field, **found}
    return {**body, "verdict": _verdict(body), "warnings": warnings}


def side_names(found: dict[str, Any]) -> tuple[str, str]:
    if found["run"] == found["other_run"]:
        return found["model"], found["other_model"]
    return f"{found['model']} in {found['run']}", f"{found['other_model']} in {found['other_run']}"


def _verdict(found: dict[str, Any]) -> str:
    (a, b), field = side_names(found), found["field"]
    if "ci_low_95" not in found or "ci_high_95" not in found:
        return f"Too few shared tasks to compare {field} of {a} and {b}."
    low, high = found["ci_low_95"], found["ci_high_95"]
    evidence = f"95% interval {number(low)} to {number(high)}, p = {found['p_value']:.2g}"
    if low <= 0 <= high:
        return f"No clear difference in {field} between {a} and {b} ({evidence})."
    side, gap = "higher" if low > 0 else "lower", number(abs(found["difference"]))
    return f"{field} is {side} for {a} than for {b}, by {gap} ({evidence})."


def _side(run: CachedRun, model: str | None, param: str) -> Samples:
    if model is None:
        known = list(run.columns.model_numbers())
        if len(known) != 1:
            names = ", ".join(map(repr, known)) or "none"
            raise BadRequest(f"Give {param}: the run {run.name!r} has {names}.", param=param)
        model = known[0]
    return SampleBuilder(run.columns).samples(find_model(run, model, param))


def _usual_field(a: Samples, b: Samples) -> str:
    shared = [field for field in a.fields if field in b.fields]
    for field in ("reward", "wer"):
        if field in shared:
            return field
    if len(scores := [field for field in shared if field in a.scores]) == 1:
        return scores[0]
    raise BadRequest(f"Give field: both sides have {', '.join(shared) or 'none'}.", param="field")


def _task_means(samples: Samples, field: str) -> Floats:
    if field in samples.fields:
        return task_means(samples.values(field, samples.by_task), samples.task_sizes)
    hint = did_you_mean(field, samples.fields)
    raise BadRequest(f"The model {samples.model!r} has no field {field!r}.{hint}", param="field")
