"""The body of /stats, as pieces of JSON."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.reports import counts, metrics, steps
from earpiece.reports import warnings as run_warnings
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.fields import CORPUS, MEASURES
from earpiece.reports.columns.samples import Samples
from earpiece.reports.headline import describe_fields, leading_rate, ordered_fields
from earpiece.reports.pairs import Lineup
from earpiece.reports.table import split_by_subset, table
from earpiece.reports.wording import RunWarning, about_gaps, have, listed
from earpiece.stats.intervals import estimate

_LARGEST_KEPT_ANSWER = 8 << 20


def reused_summary(run: CachedRun, *choices: Any) -> Iterator[bytes]:
    """As `summary`, but the answer is reused until the run changes."""
    question = (choices, run.gaps, tuple(run.stated.items()))
    if run.last_answer and run.last_answer[0] == question:
        yield from run.last_answer[1]
        return
    columns, entries = run.columns, len(run.columns)
    pieces, size = [], 0
    for piece in summary(run, *choices):
        if (size := size + len(piece)) <= _LARGEST_KEPT_ANSWER:
            pieces.append(piece)
        yield piece
    if size <= _LARGEST_KEPT_ANSWER and run.columns is columns and len(columns) == entries:
        run.last_answer = question, pieces


def summary(
    run: CachedRun,
    model: str | None,
    with_tasks: bool,
    by_subset: bool = False,
    shared: bool = False,
    by_step: bool = False,
    step: int | None = None,
) -> Iterator[bytes]:
    """Counts and warns before it yields anything, because the run may grow between pieces."""
    columns, built = run.columns, run.samples()
    models = at_all_steps = run.entries(model) if model else list(built.by_model.values())
    if step is None:
        by_model, left_out = counts.profiles_by_entry(columns, models), list[RunWarning]()
    else:
        models, left_out = steps.comparable(models, step)
        by_model = {one.model: one.profile_counts for one in models}
    is_whole = not model and step is None
    profiles = list(chain(*(counts.profiles_by_model(columns) if is_whole else by_model).values()))
    sampled = [samples for samples in models if len(samples)]
    head: dict[str, Any] = {
        "run": run.name,
        **({} if step is None else {"step": step}),
        "repeats_from": built.repeats_from,
        "partial": bool(run.gaps),
        "ablated": list(counts.ablations(profiles)),
        **describe_fields(sampled, run.stated),
        "requests": counts.request_counts(profiles),
        "requests_by_model": {
            one.model: counts.model_counts(by_model[one.model]) for one in models
        },
        **counts.sample_counts(models),
        **steps.count_steps(models),
    }
    rate = leading_rate(sampled)
    warnings = [
        *about_gaps(run.gaps),
        *left_out,
        *run_warnings.about_ablation(profiles),
        *run_warnings.about_settings(models),
        *chain(*map(run_warnings.about_model, models)),
        *chain(*(run_warnings.about_scores(samples, rate, columns.tasks) for samples in sampled)),
        *chain(*map(_without_subset, sampled if by_subset else [])),
        *chain(*map(steps.without_step, sampled if by_step else [])),
        *run_warnings.about_signatures(sampled),
        *run_warnings.about_storage(columns.unreadable, built.lost_scores),
        *run_warnings.about_changes(head["requests"]["changes"]),
    ]

    head["table"] = _without_nulls((yield from table(run, at_all_steps, step=step)))
    unranked = head["table"]["unranked"] if shared else None
    yield encode(head)[:-1]
    yield from _member("repeat_level_metrics", chain(*map(metrics.repeat_level_metrics, sampled)))
    yield from _member("agent_metrics", ([entry] for entry in _entries(sampled, unranked)))
    if by_subset:
        yield from _subsets(sampled, columns.subsets, unranked)
    if by_step:
        subsets = columns.subsets if by_subset else None
        curves = (steps.step_level_metrics(samples, subsets) for samples in sampled)
        yield from _member("step_level_metrics", chain(*curves))
    tasks = [metrics.group_level_metrics(one, columns) for one in sampled if with_tasks]
    yield from _member("group_level_metrics", chain(*tasks))
    only_step = {} if step is None else {"step": str(step)}
    filters = [one.samples and {**one.samples, **only_step} for one in warnings]
    yield b"," + encode({**listed(warnings), "warning_filters": filters})[1:]


def _without_nulls(value: Any) -> Any:
    """In /stats, what is undefined has no key."""
    if isinstance(value, dict):
        return {key: _without_nulls(own) for key, own in value.items() if own is not None}
    return [_without_nulls(own) for own in value] if isinstance(value, list) else value


def _entries(models: list[Samples], unranked: list[str] | None) -> Iterable[metrics.Metrics]:
    """Each model's figures. Given the table's `unranked`, its scores rest on the shared tasks."""
    if unranked is None or len(models) < 2:
        return map(metrics.agent_metrics, models)
    entries, lineup = list(map(metrics.agent_metrics, models)), Lineup(models)
    on_fewer_tasks: dict[tuple[int, bytes], metrics.Metrics] = {}  # most fields lack the same ones
    for field in (field for field in ordered_fields(models, {}) if field not in MEASURES):
        tallies, tasks, groups, has, _ = lineup.share(field, unranked)
        for n, tally in tallies.items():
            if len(tasks) < has[n].sum():
                if (known := (n, tasks.tobytes())) not in on_fewer_tasks:
                    fewer = models[n].only(np.isin(models[n].task, lineup.own[n][tasks]))
                    on_fewer_tasks[known] = metrics.agent_metrics(fewer)
                entries[n] = {k: v for k, v in entries[n].items() if not _is_about(k, field)}
                entries[n] |= {
                    k: v for k, v in on_fewer_tasks[known].items() if _is_about(k, field)
                }
            if (key := f"mean_across_tasks/{field}" if tally.is_mean else field) in entries[n]:
                figure = estimate(tally, groups)
                ends = {f"{k}_across_tasks/{field}": v for k, v in figure.interval().items()}
                entries[n] |= {key: figure.value, **ends}
    return entries


def _is_about(key: str, field: str) -> bool:
    is_corpus_figure = key == field and field.startswith(CORPUS)
    return is_corpus_figure or key.partition("/")[2] in (field, f"mean/{field}")


def _subsets(
    models: list[Samples], names: NameIndex, unranked: list[str] | None
) -> Iterator[bytes]:
    by_model: dict[str, list[metrics.Metrics]] = {samples.model: [] for samples in models}
    for name, parts in split_by_subset(models, names).items():
        for entry in _entries([part for part in parts if name and len(part)], unranked):
            by_model[entry["agent_ref"]["name"]].append({"subset": name, **entry})
            yield b""
    yield from _member("subset_level_metrics", filter(None, by_model.values()))
    # Averages over different subsets cannot stand side by side.
    subsets = {entry["subset"] for entry in chain(*by_model.values())}
    least = 2 if unranked is None else max(len(subsets), 2)
    several = (one for one in models if len(by_model[one.model]) >= least)
    averages = ([metrics.subset_average(one, by_model[one.model])] for one in several)
    yield from _member("subset_averages", averages)


def _without_subset(samples: Samples) -> Iterator[RunWarning]:
    if samples.subset is not None and (count := int((samples.subset < 0).sum())):
        text = f"{have(count, 'sample', samples.model)} no subset, and no part in any"
        yield RunWarning("no_subset", text)


def _member(name: str, blocks: Iterable[list[metrics.Metrics]]) -> Iterator[bytes]:
    yield b",%s:[" % encode(name)
    for number, block in enumerate(blocks):
        yield (b"," if number else b"") + encode(block)[1:-1]
    yield b"]"
