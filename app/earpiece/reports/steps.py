"""A run's figures at each step of training.

An entry is what `metrics.agent_metrics` gives for one step's samples. Calling that for each step
would take seconds for a thousand, so here each figure is worked out for all the steps at once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from earpiece.errors import BadRequest, NotFound
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.entries import NO_STEP
from earpiece.reports.columns.fields import CORPUS, TIMINGS, USAGE
from earpiece.reports.columns.samples import Samples
from earpiece.reports.metrics import filled
from earpiece.reports.wording import RunWarning, have
from earpiece.stats.arrays import Floats, Ints, spans, stable_order, starts
from earpiece.stats.corpus import RATIO, corpus_figure
from earpiece.stats.describe import at_k_by_part, consecutive_means, describe_groups, group_means
from earpiece.stats.intervals import estimate_parts, value_range

_Columns = dict[str, Floats]  # by key, a value for each step, or NaN

_BASIC = ("mean", "max", "min", "median", "std")
_ENDS = ("ci_low_95", "ci_high_95")
_PERCENTILES = {"p50": "median", "p90": "p90", "p95": "p95", "p99": "p99"}
_BLOCK = 1000


def count_steps(models: list[Samples]) -> dict[str, int]:
    """The key `steps` of /stats."""
    return {"steps": len(steps)} if (steps := steps_of(models)) else {}


def steps_of(models: list[Samples]) -> list[int]:
    return sorted({step for samples in models for step in samples.steps.tolist()} - {NO_STEP})


def without_step(samples: Samples) -> Iterator[RunWarning]:
    if samples.tasks.has_steps and NO_STEP in samples.steps:
        count = int(samples.task_sizes[samples.task_steps == NO_STEP].sum())
        text = f"{have(count, 'sample', samples.model)} no step, and no part in any"
        yield RunWarning("no_step", text)


def comparable(models: list[Samples], step: int | None) -> tuple[list[Samples], list[RunWarning]]:
    """Models are ranked at `step`, or on those that they share, or else each at its last."""
    if step is not None:
        return _all_at(models, step)
    steps = [set(samples.steps.tolist()) for samples in models if len(samples)]
    if all(len(own) == 1 for own in steps):
        return models, []
    if set.intersection(*steps):
        advice = "for one step, give earpiece table --step N (in a URL, step=N)"
        return models, [RunWarning("pooled_steps", f"the figures pool the steps: {advice}")]
    last = [one.at_step(int(one.steps[-1])) if len(one) else one for one in models]
    return last, [RunWarning("last_step", "the models share no step, so each stands at its last")]


def _all_at(models: list[Samples], step: int) -> tuple[list[Samples], list[RunWarning]]:
    parts = (samples.at_step(step) for samples in models)
    having = [part for part in parts if len(part) or len(part.absent.task)]
    if not having:
        message = f"The run has no samples at step {step}. {_known(steps_of(models))}"
        raise NotFound(message, param="step", code="step_not_found")
    others = sorted({one.model for one in models} - {one.model for one in having})
    text = f"left out, with no samples at step {step}: {', '.join(others)}"
    return having, [RunWarning("not_at_step", text)] if others else []


def _known(steps: list[int]) -> str:
    return f"Its steps are from {steps[0]} to {steps[-1]}." if steps else "It has none."


def at_steps(
    a: Samples, b: Samples, step: int | None, other_step: int | None, *, is_same_model: bool
) -> tuple[Samples, Samples]:
    """The two sides of a comparison. A step that is given for one holds for the other too."""
    if is_same_model and (step is None) != (other_step is None):
        param = "step" if step is None else "other_step"
        raise BadRequest(f"Give {param} too: both sides are {a.model!r}.", param=param)
    a, b = _at_step(a, step, other_step, "step"), _at_step(b, other_step, step, "other_step")
    if len(a.steps) * len(b.steps) > 1 and not np.isin(a.steps, b.steps).any():
        message = "The sides share no step. Choose one with step, or with step and other_step."
        raise BadRequest(message, param="step", code="different_steps")
    return a, b


def _at_step(samples: Samples, step: int | None, theirs: int | None, param: str) -> Samples:
    if step is None and (theirs is None or len(samples.steps) < 2):
        return samples
    step, steps = theirs if step is None else step, steps_of([samples])
    if step is None or step not in steps:
        message = f"The model {samples.model!r} has no samples at step {step}. {_known(steps)}"
        raise NotFound(message, param=param, code="step_not_found")
    return samples.at_step(step)


def step_level_metrics(
    samples: Samples, subsets: NameIndex | None = None
) -> Iterator[list[dict[str, Any]]]:
    """Blocks of entries, by step. Given the `subsets`' names, each subset has its own."""
    if subsets is None or samples.subset is None:
        yield from _entries(samples, {})
        return
    for name, part in sorted((subsets[number], part) for number, part in samples.by_subset()):
        yield from _entries(part, {"subset": name})


def _entries(samples: Samples, labels: dict[str, str]) -> Iterator[list[dict[str, Any]]]:
    if not (samples.steps != NO_STEP).any():
        return
    columns, steps = _columns(samples), samples.steps
    head = {"agent_ref": {"name": samples.model}, **labels}
    counts = [key for key in columns if key.partition("/")[0].endswith("_count")]
    counts += [key for key in columns if key.startswith(("count/", "count_across_tasks/"))]
    for start in range(int(steps[0] == NO_STEP), len(steps), _BLOCK):
        block = slice(start, start + _BLOCK)
        entries = [{**head, "step": step} for step in steps[block].tolist()]
        yield filled(entries, {key: own[block] for key, own in columns.items()}, counts)


def _columns(samples: Samples) -> _Columns:
    whole = _ByStep(samples, samples.steps)
    answered = whole if samples.answered is samples else _ByStep(samples.answered, samples.steps)
    found: _Columns = {
        "sample_count": answered.sizes.astype(float),
        "task_count": np.bincount(answered.of_task, minlength=whole.count).astype(float),
        "repeat_count": answered.repeats.astype(float),
        **whole.group_count(),
    }
    with np.errstate(all="ignore"):
        for field in samples.corpus_fields:
            found |= whole.corpus_metrics(field)
        for field in samples.fields:
            values = samples.values(field)
            own = values if answered is whole else samples.answered.values(field)
            found |= answered.gym_metrics(field, own) | whole.across_tasks(field, values)
        return found | whole.totals()


class _ByStep:
    """One model's samples, with each one's place in `steps`. Some steps may have none."""

    def __init__(self, samples: Samples, steps: Ints) -> None:
        self._samples, self._steps, self.count = samples, steps, len(steps)
        self.of_task = steps.searchsorted(samples.task_steps)
        self._of_sample = self.of_task.take(samples.task)
        self.sizes = np.bincount(self._of_sample, minlength=self.count)
        self._order = np.argsort(self._of_sample, kind="stable")  # by step, and then by repeat
        width = max(len(samples.repeat_labels), 1)
        pairs = (self._of_sample * width + samples.repeat).take(self._order)
        first = np.flatnonzero(np.diff(pairs, prepend=-1))
        self._repeat_sizes = np.diff(first, append=len(pairs))
        self.repeats = np.bincount(pairs[first] // width, minlength=self.count)

    def _total(self, by_sample: Any) -> Floats:
        return np.bincount(self._of_sample, by_sample, self.count).astype(float)

    def _reduced(self, by: np.ufunc, in_order: Any) -> Any:
        """One value for each step, from its samples' values in the steps' order."""
        found, has = np.zeros(self.count, np.result_type(in_order, int)), self.sizes > 0
        found[has] = by.reduceat(in_order, starts(self.sizes)[has], dtype=found.dtype)
        return found

    def _describe(self, values: Floats, sizes: Ints) -> _Columns:
        """The statistics of each step, for values that are in the steps' order."""
        found = describe_groups(values, sizes[sizes > 0])
        every = {}
        for name in ("count", "se", *_BASIC, *_ENDS, *_PERCENTILES.values()):
            every[name] = np.full(self.count, np.nan)
            every[name][sizes > 0] = found[name]
        return every

    def group_count(self) -> _Columns:
        if (groups := self._samples.labelled_groups) is None:
            return {}
        width, labelled = int(groups.max()) + 1, groups >= 0
        pairs = np.unique(self.of_task[labelled] * width + groups[labelled])
        named = np.bincount(pairs // width, minlength=self.count)
        alone = np.bincount(self.of_task[~labelled], minlength=self.count)
        return {"group_count": np.where(named > 0, named + alone, np.nan)}

    def gym_metrics(self, field: str, values: Floats) -> _Columns:
        if not len(values):
            return {}
        pooled = self._describe(values := values.take(self._order), self.sizes)
        pooled["std"][(pooled["count"] == 1) & (self.sizes > 1)] = np.nan  # as in Gym
        found = {f"{name}/{field}": pooled[name] for name in ("count", *_BASIC)}
        if self.repeats.max() > 1:
            found |= self._across_repeats(
                consecutive_means(values, self._repeat_sizes), f"mean/{field}"
            )
        if field in TIMINGS:
            found |= {f"{key}/{field}": pooled[name] for key, name in _PERCENTILES.items()}
        return found

    def _across_repeats(self, by_repeat: Floats, name: str) -> _Columns:
        found = self._describe(by_repeat, self.repeats)
        return {
            f"{key}_across_repeats/{name}": np.where(self.repeats > 1, found[key], np.nan)
            for key in (*_BASIC, "se", *_ENDS)
        }

    def across_tasks(self, field: str, values: Floats) -> _Columns:
        samples, means = self._samples, values
        if len(samples.repeat_labels) > 1:
            means = group_means(values, samples.task, samples.task_sizes)
        given = values.take(self._order)
        least, most = (by(self._reduced(by, given), 0) for by in (np.fmin, np.fmax))
        at_ends = (given == least.repeat(self.sizes)) | (given == most.repeat(self.sizes))
        known, at_ends = (self._reduced(np.add, own) for own in (~np.isnan(given), at_ends))
        low, high, is_pass_fail = value_range(least, most, at_ends == known, samples.highest(field))
        about = {"low": low, "high": high, "is_pass_fail": is_pass_fail, "samples": known}
        figure = self._estimate(np.array([means, np.ones(len(means))]), ~np.isnan(means), about)
        figure["mean"] = figure.pop("value")
        found = {f"{key}_across_tasks/{field}": own for key, own in figure.items()}
        if field in samples.scores and field not in samples.posted_counts:
            tasks = stable_order(self.of_task)
            sizes = samples.task_sizes[tasks]
            by_task = samples.by_task[spans(starts(samples.task_sizes)[tasks], sizes)]
            tries = at_k_by_part(values.take(by_task), sizes, self.of_task[tasks], self.count)
            found |= {f"{key}/{field}": own for key, own in tries.items()}
        return found

    def corpus_metrics(self, field: str) -> _Columns:
        samples, name = self._samples, CORPUS + field
        counts = samples.counts(field)
        in_order = counts.take(self._order, 1)
        known = ~np.isnan(in_order[0])
        by_task, has = samples.sum_by_task(counts)
        if len(samples.absent.task):  # the tasks' weights are to average 1 within each step
            weights = samples.sum_by_task(np.ones((1, len(samples))))[0][0]
            by_task = by_task * (self.sizes / np.bincount(self.of_task, weights))[self.of_task]
        low = np.where(np.bincount(self.of_task, by_task[0] < 0) > 0, -np.inf, 0)
        high = np.full(self.count, np.inf if len(counts) == RATIO else 100)
        about = {"low": low, "high": high, "is_pass_fail": np.zeros(self.count, bool)}
        about["samples"] = self._reduced(np.add, known)
        figure = self._estimate(by_task, has, about, False)
        found = {name: figure.pop("value")}
        found |= {f"{key}_across_tasks/{name}": own for key, own in figure.items()}
        if self.repeats.max() > 1:
            first = starts(self._repeat_sizes)
            if not np.isfinite(in_order).all():
                in_order = np.nan_to_num(in_order)
            sums = np.add.reduceat(in_order, first, axis=1)
            has_counts = np.logical_or.reduceat(known, first)
            found |= self._across_repeats(np.where(has_counts, corpus_figure(sums), np.nan), name)
            for key in (f"{end}_across_repeats/{name}" for end in _ENDS):
                found[key] = found[key].clip(low, high)
        return found

    def _estimate(
        self, by_task: Floats, has: Any, about: dict[str, Any], is_mean: bool = True
    ) -> _Columns:
        step, groups = self.of_task, self._samples.labelled_groups
        if not has.all():
            by_task, step = by_task[:, has], step[has]
            groups = None if groups is None else groups[has]
        return estimate_parts(by_task, step, groups, about, is_mean)

    def totals(self) -> _Columns:
        """Sums over all the steps' requests, failed and replaced ones too."""
        samples, found = self._samples, {}
        rows, steps = samples.requests.rows, samples.tasks.step
        step = self._steps.searchsorted(steps).clip(max=self.count - 1)
        step = np.where(self._steps[step] == steps, step, -1)[samples.requests.task]
        counts = (step >= 0) & (samples.columns.choice.values[rows] <= 0)
        rows, step = rows[counts], step[counts]
        sizes = np.bincount(step, minlength=self.count)
        for name in filter(samples.numbers.__contains__, (*USAGE, "cost")):
            values = samples.columns.numbers[name].values.take(rows)
            lacking = np.flatnonzero(np.isnan(values))
            values[lacking] = 0
            sums = np.bincount(step, values, self.count)
            has = np.bincount(step[lacking], minlength=self.count) < sizes
            found[f"total/{name}"] = np.where(has, sums, np.nan)
        if "audio_seconds" in samples.numbers:
            latency, audio = samples.measured("latency_s"), samples.measured("audio_seconds")
            both = ~np.isnan(latency + audio)
            spent, heard = (self._total(np.where(both, own, 0)) for own in (latency, audio))
            found["real_time_factor"] = spent / heard
        return found
