"""Warnings about what one model's scores rest on."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.warnings.run import RunWarning
from earpiece.reports.wording import counted, have, number
from earpiece.stats.arrays import Mask
from earpiece.stats.corpus import RATIO

_MOST_NAMED = 10
_FEWEST_ERRORS = 10  # in a nearly perfect run, any slip is a large share


def about_scores(samples: Samples, rate: str | None, tasks: NameIndex) -> Iterator[RunWarning]:
    """`rate` is the built-in error rate to look at. The others would only repeat its warning."""
    yield from _missing_scores(samples)
    for field in samples.corpus_fields:
        if field == rate or field in samples.scores:
            yield from _about_corpus(samples, field, tasks)


def _missing_scores(samples: Samples) -> Iterator[RunWarning]:
    fields = defaultdict(list)
    for field in samples.scores:
        if field not in samples.rates and np.isnan(values := samples.values(field)).any():
            counts = samples.counts(field)[0] if field in samples.posted_counts else values
            has = ~np.isnan(counts) | ~np.isnan(values)
            # Scores that match no request at all have a warning of their own.
            if not len(samples.columns) or (has & samples.replied).any():
                fields[_task_count(samples, has | samples.refused)].append(field)
    total = len(samples.task_numbers)
    for count, names in fields.items():
        if count < total:
            verb = "has" if count == 1 else "have"
            text = f"only {count} of the {total} tasks of {samples.model} {verb}"
            where = {"model": samples.model, "flag": "unscored", "field": names[0]}
            text += f" {', '.join(names)}; the rest are not in that mean"
            yield RunWarning("missing_scores", text, where)


def _task_count(samples: Samples, chosen: Mask) -> int:
    return int(np.count_nonzero(np.bincount(samples.task[chosen])))


def _about_corpus(samples: Samples, field: str, names: NameIndex) -> Iterator[RunWarning]:
    counts = samples.counts(field)
    posted = samples.scores.get(field)
    if posted is not None and (plain := int(np.sum(np.isnan(counts[0]) & ~np.isnan(posted)))):
        text = f"{have(plain, 'sample', samples.model)} {field} as a plain number"
        yield RunWarning("plain_number", f"{text}, without the counts that {CORPUS}{field} needs")
    if len(counts) != RATIO:
        return
    (errors, length), has = samples.sum_by_task(counts)
    total, whole, tasks = errors.sum(), length.sum(), int(has.sum())
    large = np.flatnonzero(errors >= max(_FEWEST_ERRORS, total / 40))
    large = large[errors[large] * whole > 2 * total * length[large]]  # and not just long
    worst = large[np.argsort(-errors[large], kind="stable")][: min(_MOST_NAMED, tasks // 4)]
    held, rest = errors[worst].sum(), whole - length[worst].sum()
    if held > total / 2 and rest > 0:
        named = [names[task] for task in samples.task_numbers[worst]]
        yield RunWarning(
            "few_tasks",
            f"{counted(len(worst), 'task')} of the {tasks} of {samples.model} "
            f"{'holds' if len(worst) == 1 else 'hold'} most of the errors ({held / total:.0%}): "
            f"{', '.join(named)}. {CORPUS}{field} is {number(total / whole)}, and "
            f"{number((total - held) / rest)} for the other tasks; its interval may be too narrow",
            {"model": samples.model, "task": named, "sort": f"-{field}"},
        )
