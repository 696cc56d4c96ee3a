"""The body of /stats, as pieces of JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import NotFound, did_you_mean
from earpiece.reports.bodies import metrics
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.run import RunColumns, Trait
from earpiece.reports.columns.samples import SampleBuilder
from earpiece.reports.query import Query
from earpiece.reports.warnings import PARTIAL, about_model, about_run

_LARGEST_KEPT_ANSWER = 8 << 20
_COUNTED = {"empty": Trait.EMPTY, "length_cut": Trait.LENGTH_CUT}
_COUNTED |= {"with_audio": Trait.WITH_AUDIO, "chunked": Trait.CHUNKED}


@dataclass
class StatsQuery(Query):
    """Summarises a run. The answer is reused until the run changes."""

    run: str
    model: str | None = None
    with_tasks: bool = False

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        question = (self.model, self.with_tasks, run.partial)
        if run.last_answer and run.last_answer[0] == question:
            yield from run.last_answer[1]
            return
        columns, entries = run.columns, len(run.columns)
        pieces, size = [], 0
        for piece in summary(run, self.model, self.with_tasks):
            if (size := size + len(piece)) <= _LARGEST_KEPT_ANSWER:
                pieces.append(piece)
            yield piece
        if size <= _LARGEST_KEPT_ANSWER and run.columns is columns and len(columns) == entries:
            run.last_answer = question, pieces


def find_model(run: CachedRun, model: str, param: str) -> int:
    known = run.columns.model_numbers()
    if model not in known:
        message = f"The run {run.name!r} has no model {model!r}.{did_you_mean(model, known)}"
        raise NotFound(message, param=param, code="model_not_found")
    return known[model]


def summary(run: CachedRun, model: str | None, with_tasks: bool) -> Iterator[bytes]:
    """Reads the columns before it yields anything, because they may grow between pieces."""
    columns = run.columns
    numbers = [find_model(run, model, "model")] if model else columns.model_numbers().values()
    builder = SampleBuilder(columns)
    models = [builder.samples(number) for number in numbers]
    head = {"run": run.name, "repeats_from": builder.repeats_from, "partial": run.partial}
    del builder
    requests = _request_counts(columns, model)
    warnings = [PARTIAL] if run.partial else []
    for samples in models:
        warnings += about_model(samples, run_has_requests=len(columns.requests) > 0)
    warnings += about_run(columns, requests["changes"])
    models = [samples for samples in models if len(samples)]

    yield encode({**head, "requests": requests})[:-1]
    yield from _member("repeat_level_metrics", chain(*map(metrics.repeat_level_metrics, models)))
    yield from _member("agent_metrics", ([metrics.agent_metrics(samples)] for samples in models))
    tasks = [metrics.group_level_metrics(one, columns.tasks) for one in models if with_tasks]
    yield from _member("group_level_metrics", chain(*tasks))
    yield b',"warnings":%s}' % encode(warnings)


def _member(name: str, blocks: Iterable[list[metrics.Metrics]]) -> Iterator[bytes]:
    yield b",%s:[" % encode(name)
    for number, block in enumerate(blocks):
        yield (b"," if number else b"") + encode(block)[1:-1]
    yield b"]"


def _request_counts(columns: RunColumns, model: str | None) -> dict[str, Any]:
    traits = columns.requests.traits.values
    if model is not None:
        traits = traits[columns.requests.model.values == columns.model_numbers()[model]]
    changes: Counter[str] = Counter()
    for name, counts in columns.requests.changes.items():
        if model in (None, name):
            changes.update(counts)
    ok = int(np.count_nonzero(traits & Trait.ANSWERED))
    found = {name: int(np.count_nonzero(traits & bit)) for name, bit in _COUNTED.items()}
    outcomes = {"total": len(traits), "ok": ok, "failed": len(traits) - ok}
    return {**outcomes, **found, "changes": dict(sorted(changes.items()))}
