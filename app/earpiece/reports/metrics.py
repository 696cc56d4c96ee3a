"""The lists of /stats, under NeMo Gym's keys, with ours added."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from earpiece.reports.columns.fields import CORPUS, TIMINGS
from earpiece.reports.columns.run import RunColumns
from earpiece.reports.columns.samples import Samples
from earpiece.stats.arrays import Floats, Ints, Mask, spans, starts
from earpiece.stats.corpus import corpus_figure
from earpiece.stats.describe import (
    at_k,
    consecutive_means,
    describe,
    describe_groups,
    group_means,
    widened,
)
from earpiece.stats.intervals import Tally, corpus_tally, estimate, mean_tally

Metrics = dict[str, Any]

_BASIC = ("mean", "max", "min", "median", "std")
_INTERVAL = ("ci_low_95", "ci_high_95")
_PER_REPEAT = {"sem": "se"} | {name: name for name in (*_BASIC, "p25", "p75", *_INTERVAL)}
_PERCENTILES = {"p50": "median", "p90": "p90", "p95": "p95", "p99": "p99"}
# Long lists are made this many entries at a time, to bound their memory.
_BLOCK = 1000


def figures(samples: Samples) -> list[str]:
    """The names of a model's fields and corpus figures."""
    return [*samples.fields, *(CORPUS + field for field in samples.corpus_fields)]


def has_value(samples: Samples, field: str) -> Mask:
    """For each sample, whether it has a part in the field or corpus figure."""
    if field not in figures(samples):
        return np.zeros(len(samples), bool)
    if field in samples.fields:
        return ~np.isnan(samples.values(field))
    has: Mask = ~np.isnan(samples.counts(field.removeprefix(CORPUS))[0])
    return has


def all_signatures(models: Collection[Samples]) -> dict[str, list[str]]:
    """By score, the different signatures that sacreBLEU gave it."""
    names = sorted({name for samples in models for name in samples.signatures})
    return {
        n: sorted({text for one in models for text in one.signatures.get(n, ())}) for n in names
    }


def agent_metrics(samples: Samples) -> Metrics:
    """Our figures count a refused sample as wrong. Gym's keys leave it out, as Gym does."""
    answered = samples.answered
    found: dict[str, float] = {
        "sample_count": len(answered),
        "task_count": len(answered.task_ids),
        "repeat_count": len(answered.repeat_labels),
    }
    if (groups := samples.task_groups) is not None:
        found["group_count"] = len(np.unique(groups[groups >= 0])) + int(np.sum(groups < 0))
    for field in samples.corpus_fields:
        found |= _corpus_metrics(samples, field)
    for field in samples.fields:
        found |= _field_metrics(samples, field)
    found |= {f"total/{name}": total for name, total in samples.totals().items()}
    if "audio_seconds" in samples.numbers:
        latency, audio = samples.measured("latency_s"), samples.measured("audio_seconds")
        both = ~np.isnan(latency + audio)
        if (heard := audio.sum(where=both)) > 0:
            found["real_time_factor"] = latency.sum(where=both) / heard
    finite = {key: value for key, value in found.items() if math.isfinite(value)}
    plain = {key: value if type(value) is int else float(value) for key, value in finite.items()}
    return {"agent_ref": {"name": samples.model}, **plain}


def subset_average(samples: Samples, subsets: list[Metrics]) -> Metrics:
    """The plain mean of each figure that every subset has, as leaderboards report it."""
    keys = [CORPUS + field for field in samples.corpus_fields]
    keys += [
        f"{mean}/{field}" for field in samples.fields for mean in ("mean", "mean_across_tasks")
    ]
    shared = (key for key in keys if all(key in entry for entry in subsets))
    means = {key: math.fsum(entry[key] / len(subsets) for entry in subsets) for key in shared}
    return {"agent_ref": {"name": samples.model}, "subset_count": len(subsets), **means}


def _corpus_metrics(samples: Samples, field: str) -> dict[str, float]:
    name, counts = CORPUS + field, samples.counts(field)
    tally = _corpus_tally(samples, counts)
    if math.isnan((figure := estimate(tally, samples.task_groups)).value):
        return {}
    found = {name: figure.value, f"count_across_tasks/{name}": figure.tasks}
    found |= _pick(figure.interval(), ("se", *_INTERVAL), f"_across_tasks/{name}")
    if len(samples.repeat_labels) > 1:
        found |= _across_repeats(_corpus_by_repeat(samples, counts), name)
        for key in found.keys() & {f"{end}_across_repeats/{name}" for end in _INTERVAL}:
            found[key] = min(max(found[key], tally.low), tally.high)
    return found


def tally_of(samples: Samples, field: str) -> Tally:
    """What a field's mean over tasks, or a corpus figure, is made from."""
    if field not in samples.fields:
        return _corpus_tally(samples, samples.counts(field.removeprefix(CORPUS)))
    return _mean_tally(samples, field, widened(samples.values(field)))


def _corpus_tally(samples: Samples, counts: Floats) -> Tally:
    return corpus_tally(*samples.sum_by_task(counts), int(np.sum(~np.isnan(counts[0]))))


def _mean_tally(samples: Samples, field: str, values: Floats) -> Tally:
    means = values
    if len(samples.repeat_labels) > 1:
        means = group_means(values, samples.task, samples.task_sizes)
    return mean_tally(means, values, samples.highest(field))


def _corpus_by_repeat(samples: Samples, counts: Floats) -> Floats:
    sums = samples.sum_by_repeat(counts)
    return np.where(np.isnan(sums[0]), np.nan, corpus_figure(sums))


def _field_metrics(samples: Samples, field: str) -> dict[str, float]:
    values = widened(samples.values(field))
    if np.isnan(values).all():
        return {}
    answered = samples.answered
    own = values if answered is samples else widened(answered.values(field))
    found = _gym_metrics(answered, field, own)
    mean = estimate(_mean_tally(samples, field, values), samples.task_groups)
    across_tasks = {"count": mean.tasks, "mean": mean.value, **mean.interval()}
    found |= {f"{key}_across_tasks/{field}": value for key, value in across_tasks.items()}
    if field in samples.scores and field not in samples.posted_counts:
        tries = at_k(values.take(samples.by_task), samples.task_sizes)
        found |= {f"{key}/{field}": value for key, value in tries.items()}
    return found


def _gym_metrics(samples: Samples, field: str, values: Floats) -> dict[str, float]:
    quantiles = _PERCENTILES.values() if field in TIMINGS else ["median"]
    if not (pooled := describe(values, quantiles)):
        return {}
    if pooled["count"] == 1 < len(samples):  # Gym leaves this one out
        del pooled["std"]
    found = {f"count/{field}": int(pooled["count"]), **_pick(pooled, _BASIC, f"/{field}")}
    if len(samples.repeat_labels) > 1:
        found |= _across_repeats(consecutive_means(values, samples.repeat_sizes), f"mean/{field}")
    if field in TIMINGS:
        found |= {f"{key}/{field}": pooled[name] for key, name in _PERCENTILES.items()}
    return found


def _across_repeats(by_repeat: Floats, name: str) -> dict[str, float]:
    if len(by_repeat) < 2:
        return {}
    found = describe(by_repeat, ["median"])
    return _pick(found, (*_BASIC, "se", *_INTERVAL), f"_across_repeats/{name}")


def _pick(found: Mapping[str, float], names: Iterable[str], suffix: str) -> dict[str, float]:
    return {name + suffix: found[name] for name in names if name in found}


def repeat_level_metrics(samples: Samples) -> Iterator[list[Metrics]]:
    """Blocks of entries, by repeat. As in Gym, a model with one repeat has none."""
    whole, samples = samples, samples.answered
    if len(samples.repeat_labels) < 2:
        return
    kept = np.isin(whole.repeat_labels, samples.repeat_labels)
    corpus = {f: _corpus_by_repeat(whole, whole.counts(f))[kept] for f in whole.corpus_fields}
    for start in range(0, len(samples.repeat_labels), _BLOCK):
        sizes = samples.repeat_sizes[repeats := slice(start, start + _BLOCK)]
        first = samples.repeat_sizes[:start].sum()
        which = slice(first, first + sizes.sum())
        columns = {CORPUS + field: figures[repeats] for field, figures in corpus.items()}
        for field in samples.fields:
            found = describe_groups(samples.values(field, which), sizes)
            columns |= {f"{key}/{field}": found[name] for key, name in _PER_REPEAT.items()}
        labels = samples.repeat_labels[repeats].tolist()
        entries = [
            {
                "agent_ref": {"name": samples.model},
                "_ng_rollout_index": label,
                "sample_count": size,
                "missing_count": len(samples.task_numbers) - size,
            }
            for label, size in zip(labels, sizes.tolist(), strict=True)
        ]
        yield filled(entries, columns)


def group_level_metrics(samples: Samples, columns: RunColumns) -> Iterator[list[Metrics]]:
    """Blocks of entries, by task name. A task has too few samples to get an interval."""
    ids = np.append(samples.task_ids[samples.task], samples.absent.task)
    samples = samples.answered
    expected = np.bincount(ids)[samples.task_ids]
    names = [columns.tasks[number] for number in samples.task_numbers]
    subsets = [columns.subsets[n] if n >= 0 else "" for n in samples.task_subsets.tolist()]
    steps = samples.task_steps.tolist()
    order = np.argsort(samples.task_steps, kind="stable")
    order = order[np.argsort(np.array(subsets, object)[order], kind="stable")]
    order = order[np.argsort(np.array(names, object)[order], kind="stable")]
    for tasks, places in _blocks(order, samples.task_sizes):
        sizes, which = samples.task_sizes[tasks], samples.by_task[places]
        figures: dict[str, Floats] = {
            "reward_profile_completion_pct": 100 * sizes / expected[tasks]
        }
        for field in samples.fields:
            found = describe_groups(samples.values(field, which), sizes)
            found["std"][(found["count"] == 1) & (sizes > 1)] = np.nan  # as in Gym
            figures |= {f"{name}/{field}": found[name] for name in _BASIC}
        entries = [
            {
                "agent_ref": {"name": samples.model},
                "task": names[task],
                **({"subset": subsets[task]} if subsets[task] else {}),
                **({"step": steps[task]} if steps[task] >= 0 else {}),
                "num_rollouts": size,
                "expected_num_rollouts": int(expected[task]),
                "missing_num_rollouts": int(expected[task]) - size,
            }
            for task, size in zip(tasks, sizes.tolist(), strict=True)
        ]
        yield filled(entries, figures)


def _blocks(groups: Ints, sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yields the groups in blocks, each with the positions of its members."""
    first = starts(sizes)
    for start in range(0, len(groups), _BLOCK):
        block = groups[start : start + _BLOCK]
        yield block, spans(first[block], sizes[block])


def filled(
    entries: list[Metrics], columns: Mapping[str, Floats], counts: Collection[str] = ()
) -> list[Metrics]:
    """Gives each entry its value of each column, if it is defined. `counts` are whole numbers."""
    for key, column in columns.items():
        defined = np.isfinite(column)
        values = column[defined].astype(int if key in counts else float).tolist()
        for entry, value in zip(compress(entries, defined.tolist()), values, strict=True):
            entry[key] = value
    return entries
