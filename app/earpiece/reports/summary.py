"""The body of /stats, as pieces of JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import NotFound, did_you_mean
from earpiece.reports import metrics
from earpiece.reports.runs import Run
from earpiece.reports.samples import Sampler
from earpiece.reports.table import Flag, Table
from earpiece.reports.warnings import PARTIAL, about_model, about_run


def find_model(run: Run, model: str, param: str) -> int:
    known = run.table.model_numbers()
    if model not in known:
        message = f"The run {run.name!r} has no model {model!r}.{did_you_mean(model, known)}"
        raise NotFound(message, param=param, code="model_not_found")
    return known[model]


def summary(run: Run, model: str | None, with_tasks: bool) -> Iterator[bytes]:
    """All that is read from the table is read before the first piece, as it may grow after that."""
    table = run.table
    numbers = table.model_numbers().values() if model is None else [find_model(run, model, "model")]
    sampler = Sampler(table)
    models = [sampler.samples(number) for number in numbers]
    head = {"run": run.name, "repeats_from": sampler.repeats_from, "partial": run.partial}
    del sampler
    requests = _request_counts(table, model)
    warnings = [PARTIAL] if run.partial else []
    for samples in models:
        warnings += about_model(samples, run_has_requests=len(table.requests) > 0)
    warnings += about_run(table, requests["changes"])
    models = [samples for samples in models if len(samples)]

    yield encode({**head, "requests": requests})[:-1]
    yield from _member("repeat_level_metrics", chain(*map(metrics.repeat_level_metrics, models)))
    yield from _member("agent_metrics", ([metrics.agent_metrics(samples)] for samples in models))
    tasks = [metrics.group_level_metrics(samples, table.tasks) for samples in models if with_tasks]
    yield from _member("group_level_metrics", chain(*tasks))
    yield b',"warnings":%s}' % encode(warnings)


def _member(name: str, blocks: Iterable[list[metrics.Metrics]]) -> Iterator[bytes]:
    yield b",%s:[" % encode(name)
    for number, block in enumerate(blocks):
        yield (b"," if number else b"") + encode(block)[1:-1]
    yield b"]"


def _request_counts(table: Table, model: str | None) -> dict[str, Any]:
    flags = table.requests.flags.values
    if model is not None:
        flags = flags[table.requests.model.values == table.model_numbers()[model]]
    changes: Counter[str] = Counter()
    for name, counts in table.requests.changes.items():
        if model in (None, name):
            changes.update(counts)

    def count(flag: int) -> int:
        return int(np.count_nonzero(flags & flag))

    return {
        "total": len(flags),
        "ok": count(Flag.ANSWERED),
        "failed": len(flags) - count(Flag.ANSWERED),
        "empty": count(Flag.EMPTY),
        "length_cut": count(Flag.LENGTH_CUT),
        "with_audio": count(Flag.WITH_AUDIO),
        "chunked": count(Flag.CHUNKED),
        "changes": dict(sorted(changes.items())),
    }
