"""Pairs the tasks of two models, in one run or in two."""

import numpy as np

from earpiece.errors import BadRequest, NotFound, did_you_mean
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.stats.arrays import Floats, Ints, Mask, ranks
from earpiece.stats.paired import paired, paired_corpus, task_means
from earpiece.stats.units import NO_GROUP


class Pairs:
    """The tasks that two sides share, and each one's group."""

    def __init__(self, run: CachedRun, a: Samples, other: CachedRun, b: Samples) -> None:
        self.a, self.b = a, b
        tasks = run.columns.tasks.digests_of(a.task_numbers)
        others = other.columns.tasks.digests_of(b.task_numbers)
        # The shared tasks' places on each side.
        _, self.in_a, self.in_b = np.intersect1d(tasks, others, True, return_indices=True)
        ours, theirs = _group_digests(run, a)[self.in_a], _group_digests(other, b)[self.in_b]
        digests = np.where(ours > 0, ours, theirs)
        self._groups = np.where(digests > 0, ranks(digests)[1], NO_GROUP) if digests.any() else None

    def compare(self, field: str) -> tuple[dict[str, float], int]:
        """The paired figures, and the number of tasks with a value on one side only."""
        (a, in_a), (b, in_b) = by_task(self.a, field), by_task(self.b, field)
        a, b = a[..., self.in_a], b[..., self.in_b]
        if a.shape != b.shape:
            raise BadRequest(f"The two sides' {field!r} are not of the same kind.", param="field")
        if a.ndim == 1:
            found = paired(a, b, self._groups)
        else:
            found = paired_corpus(a, b, in_a[self.in_a] & in_b[self.in_b], self._groups)
        return found, int(in_a.sum() + in_b.sum() - 2 * found["tasks"])


def _group_digests(run: CachedRun, samples: Samples) -> Ints:
    if (groups := samples.task_groups) is None:
        return np.zeros(len(samples.task_numbers), np.uint64)
    return np.where(groups >= 0, run.columns.groups.digests_of(groups), np.uint64(0))


def by_task(samples: Samples, field: str) -> tuple[Floats, Mask]:
    """Each task's mean, or for a corpus figure its counts, and which tasks have any."""
    if field in samples.fields:
        means = task_means(samples.values(field, samples.by_task), samples.task_sizes)
        return means, ~np.isnan(means)
    corpus = {CORPUS + name: name for name in samples.corpus_fields}
    if field in corpus:
        return samples.sum_by_task(samples.counts(corpus[field]))
    hint = did_you_mean(field, [*samples.fields, *corpus])
    raise BadRequest(f"The model {samples.model!r} has no field {field!r}.{hint}", param="field")


def pair_up(
    run: CachedRun, model: str | None, other: CachedRun, other_model: str | None, subset: str | None
) -> Pairs:
    """A model may be left out if its run has only one. So may `other_model`, if it is `model`."""
    a = _side(run, model, "model", subset)
    if other_model is None and other.columns.models.number_of(a.model) >= 0:
        other_model = a.model
    return Pairs(run, a, other, _side(other, other_model, "other_model", subset))


def _side(run: CachedRun, model: str | None, param: str, subset: str | None) -> Samples:
    if model is None:
        known = list(run.columns.model_numbers())
        if len(known) != 1:
            names = ", ".join(map(repr, known)) or "none"
            raise BadRequest(f"Give {param}: the run {run.name!r} has {names}.", param=param)
        model = known[0]
    samples = run.model(model, param)
    if subset is None:
        return samples
    parts, subsets = dict(samples.by_subset()), run.columns.subsets
    if (part := parts.get(subsets.number_of(subset))) is None:
        hint = did_you_mean(subset, [subsets[number] for number in parts])
        raise NotFound(f"The model {model!r} has no subset {subset!r}.{hint}", param="subset")
    return part
