"""The body of /stats/compare."""

from typing import Any

import numpy as np

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.runs import Run
from earpiece.reports.samples import Sampler, Samples
from earpiece.reports.summary import find_model
from earpiece.reports.warnings import PARTIAL, about_comparison
from earpiece.stats.arrays import Floats
from earpiece.stats.paired import paired, task_means


def comparison(
    run: Run, model: str | None, other_run: Run, other_model: str | None, field: str | None
) -> dict[str, Any]:
    a = _side(run, model, "model")
    if other_model is None and a.model in other_run.table.model_numbers():
        other_model = a.model
    b = _side(other_run, other_model, "other_model")
    field = field or _usual_field(a, b)
    means_a, means_b = _task_means(a, field), _task_means(b, field)
    tasks_a = run.table.tasks.digests_of(a.task_numbers)
    tasks_b = other_run.table.tasks.digests_of(b.task_numbers)
    _, in_a, in_b = np.intersect1d(tasks_a, tasks_b, assume_unique=True, return_indices=True)
    found = paired(means_a[in_a], means_b[in_b])
    present = sum(np.count_nonzero(~np.isnan(means)) for means in (means_a, means_b))
    warnings = [PARTIAL] if run.partial or other_run.partial else []
    warnings += about_comparison(found, int(present - 2 * found["tasks"]))
    sides = {"run": run.name, "model": a.model, "other_run": other_run.name, "other_model": b.model}
    return {**sides, "field": field, **found, "warnings": warnings}


def _side(run: Run, model: str | None, param: str) -> Samples:
    if model is None:
        known = list(run.table.model_numbers())
        if len(known) != 1:
            names = ", ".join(map(repr, known)) or "none"
            raise BadRequest(f"Give {param}: the run {run.name!r} has {names}.", param=param)
        model = known[0]
    return Sampler(run.table).samples(find_model(run, model, param))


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
