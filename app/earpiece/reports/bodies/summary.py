"""The body of /stats, as pieces of JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec.json import encode

from earpiece.reports.bodies import counts, metrics
from earpiece.reports.bodies.headline import describe_fields, papers_rate
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.arrays import NameIndex
from earpiece.reports.columns.samples import Samples
from earpiece.reports.query import Query
from earpiece.reports.warnings import run as run_warnings
from earpiece.reports.warnings.model import about_model
from earpiece.reports.warnings.run import RunWarning
from earpiece.reports.warnings.scores import about_scores
from earpiece.reports.wording import have, partial_view

_LARGEST_KEPT_ANSWER = 8 << 20


@dataclass
class StatsQuery(Query):
    """Summarises a run. The answer is reused until the run changes."""

    run: str
    model: str | None = None
    with_tasks: bool = False
    by_subset: bool = False

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        question = (self.model, self.with_tasks, self.by_subset, run.gaps)
        if run.last_answer and run.last_answer[0] == question:
            yield from run.last_answer[1]
            return
        columns, entries = run.columns, len(run.columns)
        pieces, size = [], 0
        for piece in summary(run, self.model, self.with_tasks, self.by_subset):
            if (size := size + len(piece)) <= _LARGEST_KEPT_ANSWER:
                pieces.append(piece)
            yield piece
        if size <= _LARGEST_KEPT_ANSWER and run.columns is columns and len(columns) == entries:
            run.last_answer = question, pieces


def summary(
    run: CachedRun, model: str | None, with_tasks: bool, by_subset: bool = False
) -> Iterator[bytes]:
    """Counts and warns before it yields anything, because the run may grow between pieces."""
    columns, built = run.columns, run.samples()
    models = run.entries(model) if model else list(built.by_model.values())
    by_model = counts.profiles_by_entry(columns, models)
    profiles = list(chain(*(by_model if model else counts.profiles_by_model(columns)).values()))
    sampled = [samples for samples in models if len(samples)]
    head: dict[str, Any] = {
        "run": run.name,
        "repeats_from": built.repeats_from,
        "partial": bool(run.gaps),
        "ablated": list(counts.ablations(profiles)),
        **describe_fields(sampled),
        "requests": counts.request_counts(profiles),
        "requests_by_model": {
            one.model: counts.model_counts(by_model[one.model]) for one in models
        },
        **counts.sample_counts(models),
    }
    rate = papers_rate(sampled)
    warnings = [
        *(RunWarning("partial", partial_view(gap)) for gap in run.gaps),
        *run_warnings.about_ablation(profiles),
        *run_warnings.about_settings(models),
        *chain(*map(about_model, models)),
        *chain(*(about_scores(samples, rate, columns.tasks) for samples in sampled)),
        *chain(*map(_without_subset, sampled if by_subset else [])),
        *run_warnings.about_signatures(sampled),
        *run_warnings.about_storage(columns.unreadable, built.lost_scores),
        *run_warnings.about_changes(head["requests"]["changes"]),
    ]

    yield encode(head)[:-1]
    yield from _member("repeat_level_metrics", chain(*map(metrics.repeat_level_metrics, sampled)))
    yield from _member("agent_metrics", ([metrics.agent_metrics(samples)] for samples in sampled))
    if by_subset:
        yield from _subsets(sampled, columns.subsets)
    tasks = [metrics.group_level_metrics(one, columns) for one in sampled if with_tasks]
    yield from _member("group_level_metrics", chain(*tasks))
    texts, filters = [one.text for one in warnings], [one.samples for one in warnings]
    codes = [one.code for one in warnings]
    yield b"," + encode({"warnings": texts, "warning_codes": codes, "warning_filters": filters})[1:]


def _subsets(models: list[Samples], names: NameIndex) -> Iterator[bytes]:
    by_model: list[list[metrics.Metrics]] = [[] for _ in models]
    for samples, entries in zip(models, by_model, strict=True):
        for entry in metrics.subset_level_metrics(samples, names):
            entries.append(entry)
            yield b""
    yield from _member("subset_level_metrics", filter(None, by_model))
    several = (pair for pair in zip(models, by_model, strict=True) if len(pair[1]) > 1)
    yield from _member("subset_averages", ([metrics.subset_average(*pair)] for pair in several))


def _without_subset(samples: Samples) -> Iterator[RunWarning]:
    if samples.subset is not None and (count := int((samples.subset < 0).sum())):
        text = f"{have(count, 'sample', samples.model)} no subset, and no part in any"
        yield RunWarning("no_subset", text)


def _member(name: str, blocks: Iterable[list[metrics.Metrics]]) -> Iterator[bytes]:
    yield b",%s:[" % encode(name)
    for number, block in enumerate(blocks):
        yield (b"," if number else b"") + encode(block)[1:-1]
    yield b"]"
