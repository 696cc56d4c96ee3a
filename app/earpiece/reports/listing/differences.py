"""The tasks on which two models differ most."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.json import encode

from earpiece.reports.bodies.pairs import by_task, pair_up
from earpiece.reports.cache import RunCache
from earpiece.reports.columns.samples import Samples
from earpiece.reports.query import Query
from earpiece.stats.arrays import Floats
from earpiece.stats.corpus import corpus_figure

_NOISE = 1e-12  # two means of the same values can differ by this share, from the order of adding


@dataclass
class DifferencesQuery(Query):
    """The tasks that /stats/compare pairs, by the size of their difference. Ties are left out."""

    run: str
    model: str | None
    other_run: str | None
    other_model: str | None
    field: str
    offset: int = 0
    limit: int = 50

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        other = yield from runs.require(self.other_run or self.run, "other_run")
        pairs = pair_up(run, self.model, other, self.other_model, None)
        a, b = self._figures(pairs.a)[pairs.in_a], self._figures(pairs.b)[pairs.in_b]
        with np.errstate(over="ignore"):
            gaps = np.abs(a - b)
        differing = np.flatnonzero(np.isfinite(gaps) & (gaps > _NOISE * np.abs(a)))
        order = differing[np.argsort(-gaps[differing], kind="stable")]
        tasks = [
            {
                "task": run.columns.tasks[pairs.a.task_numbers[pairs.in_a[place]]],
                "value": float(a[place]),
                "other_value": float(b[place]),
                "difference": float(a[place] - b[place]),
            }
            for place in order[self.offset : self.offset + self.limit]
        ]
        sides = {"model": pairs.a.model, "other_model": pairs.b.model, "field": self.field}
        counts = {"paired": int(np.count_nonzero(~np.isnan(gaps))), "total": len(differing)}
        yield encode({**sides, **counts, "tasks": tasks})

    def _figures(self, samples: Samples) -> Floats:
        """Each task's mean over its repeats, or its own corpus figure."""
        values, has = by_task(samples, self.field)
        return values if values.ndim == 1 else np.where(has, corpus_figure(values), np.nan)
