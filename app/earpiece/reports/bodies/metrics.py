"""The three lists of /stats, under NeMo Gym's keys, with ours added."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.fields import TIMINGS
from earpiece.reports.columns.samples import Samples
from earpiece.stats.arrays import Floats, Ints, starts
from earpiece.stats.at_k import at_k
from earpiece.stats.describe import describe, describe_groups, group_means, widened

Metrics = dict[str, Any]

_BASIC = ("mean", "max", "min", "median", "std")
_INTERVAL = ("ci_low_95", "ci_high_95")
_PER_REPEAT = {"sem": "se"} | {name: name for name in (*_BASIC, "p25", "p75", *_INTERVAL)}
_PERCENTILES = {"p50": "median", "p90": "p90", "p95": "p95", "p99": "p99"}
# Long lists are made this many entries at a time, to bound their memory.
_BLOCK = 1000


def agent_metrics(samples: Samples) -> Metrics:
    found: dict[str, float] = {
        "sample_count": len(samples),
        "task_count": len(samples.task_numbers),
        "repeat_count": len(samples.repeat_labels),
    }
    for field in samples.fields:
        found |= _field_metrics(samples, field)
    found |= {f"total/{name}": total for name, total in samples.totals.items()}
    if "audio_seconds" in samples.numbers:
        latency, audio = samples.measured("latency_s"), samples.measured("audio_seconds")
        both = ~np.isnan(latency + audio)
        found["real_time_factor"] = _ratio(latency[both].sum(), audio[both].sum())
    if "reference_words" in samples.numbers:
        errors, words = _word_counts(samples)
        found["corpus_wer"] = _ratio(errors.sum(), words.sum())
        found |= _across_repeats(_ratio(errors, words), "corpus_wer")
    finite = {key: value for key, value in found.items() if math.isfinite(value)}
    plain = {key: value if type(value) is int else float(value) for key, value in finite.items()}
    return {"agent_ref": {"name": samples.model}, **plain}


def _field_metrics(samples: Samples, field: str) -> dict[str, float]:
    values = widened(samples.values(field))
    if not (pooled := describe(values)):
        return {}
    if pooled["count"] == 1 < len(samples):  # Gym leaves this one out
        del pooled["std"]
    found = {f"count/{field}": int(pooled["count"]), **_pick(pooled, _BASIC, f"/{field}")}
    by_repeat = group_means(values, samples.repeat, samples.repeat_sizes)
    found |= _across_repeats(by_repeat, f"mean/{field}")
    if len(samples) == len(samples.task_numbers):
        by_task = pooled
    else:
        by_task = describe(group_means(values, samples.task, samples.task_sizes))
    names = ("mean", "se", *_INTERVAL) if by_task["count"] > 1 else ("mean",)
    found |= _pick(by_task, names, f"_across_tasks/{field}")
    if field in TIMINGS:
        found |= {f"{key}/{field}": pooled[name] for key, name in _PERCENTILES.items()}
    if field in samples.scores:
        tries = at_k(values.take(samples.by_task), samples.task_sizes)
        found |= {f"{key}/{field}": value for key, value in tries.items()}
    return found


def _across_repeats(by_repeat: Floats, name: str) -> dict[str, float]:
    if len(by_repeat) < 2:
        return {}
    return _pick(describe(by_repeat), (*_BASIC, "se", *_INTERVAL), f"_across_repeats/{name}")


def _pick(found: Mapping[str, float], names: Iterable[str], suffix: str) -> dict[str, float]:
    return {name + suffix: found[name] for name in names if name in found}


def _word_counts(samples: Samples) -> list[Floats]:
    """Each repeat's word errors and reference words. `fmax` turns a missing count into 0."""
    counts = (np.fmax(samples.measured(name), 0) for name in ("word_errors", "reference_words"))
    return [np.add.reduceat(column, starts(samples.repeat_sizes)) for column in counts]


def _ratio(above: Any, below: Any) -> Any:
    return above / np.where(below > 0, below, np.nan)


def repeat_level_metrics(samples: Samples) -> Iterator[list[Metrics]]:
    """Blocks of entries, by repeat. As in Gym, a model with one repeat has none."""
    if len(samples.repeat_labels) < 2:
        return
    corpus_wer = _ratio(*_word_counts(samples))
    for repeats, which in _blocks(np.arange(len(corpus_wer)), samples.repeat_sizes):
        sizes = samples.repeat_sizes[repeats]
        columns = {"corpus_wer": corpus_wer[repeats]}
        for field in samples.fields:
            found = describe_groups(samples.values(field, which), sizes)
            columns |= {f"{key}/{field}": found[name] for key, name in _PER_REPEAT.items()}
        labels = samples.repeat_labels[repeats].tolist()
        yield [
            {
                "agent_ref": {"name": samples.model},
                "_ng_rollout_index": label,
                "sample_count": size,
                "missing_count": len(samples.task_numbers) - size,
                **numbers,
            }
            for label, size, numbers in zip(labels, sizes.tolist(), _rows(columns), strict=True)
        ]


def group_level_metrics(samples: Samples, task_names: NameIndex) -> Iterator[list[Metrics]]:
    """Blocks of entries, by task name. A task has too few samples to get an interval."""
    names = [task_names[number] for number in samples.task_numbers]
    order = np.argsort(np.array(names, object))
    for tasks, places in _blocks(order, samples.task_sizes):
        sizes, which = samples.task_sizes[tasks], samples.by_task[places]
        columns = {"reward_profile_completion_pct": np.full(len(tasks), 100.0)}
        for field in samples.fields:
            found = describe_groups(samples.values(field, which), sizes)
            found["std"][(found["count"] == 1) & (sizes > 1)] = np.nan  # as in Gym
            columns |= {f"{name}/{field}": found[name] for name in _BASIC}
        yield [
            {
                "agent_ref": {"name": samples.model},
                "task": names[task],
                "num_rollouts": size,
                "expected_num_rollouts": size,
                "missing_num_rollouts": 0,
                **numbers,
            }
            for task, size, numbers in zip(tasks, sizes.tolist(), _rows(columns), strict=True)
        ]


def _blocks(groups: Ints, sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yields the groups in blocks, each with the positions of its members."""
    first = starts(sizes)
    for start in range(0, len(groups), _BLOCK):
        block = groups[start : start + _BLOCK]
        shift = np.repeat(first[block] - starts(sizes[block]), sizes[block])
        yield block, shift + np.arange(len(shift))


def _rows(columns: Mapping[str, Floats]) -> Iterator[dict[str, float]]:
    """One dict per row, leaving out undefined values."""
    table = np.column_stack(list(columns.values()))
    for row, defined in zip(table.tolist(), np.isfinite(table).tolist(), strict=True):
        yield dict(compress(zip(columns, row, strict=True), defined))
