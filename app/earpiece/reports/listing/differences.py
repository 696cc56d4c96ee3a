"""The tasks on which two models differ most."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.json import encode

from earpiece.reports.bodies.pairs import pair_up
from earpiece.reports.cache import RunCache
from earpiece.reports.query import Query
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
    different_audio: bool = False

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        other = yield from runs.require(self.other_run or self.run, "other_run")
        pairs = pair_up(run, self.model, other, self.other_model, None, self.different_audio)
        shared = pairs.pair(self.field)
        a, b = [corpus_figure(one.counts) for one in shared.tallies.values()] or np.zeros((2, 0))
        in_a, columns = pairs.own[0][shared.tasks], run.columns
        names, subsets = pairs.a.task_numbers[in_a], pairs.a.task_subsets[in_a]
        with np.errstate(over="ignore"):
            gaps = np.abs(a - b)
        differing = np.flatnonzero(np.isfinite(gaps) & (gaps > _NOISE * np.abs(a)))
        order = differing[np.argsort(-gaps[differing], kind="stable")]
        tasks = [
            {
                "task": columns.tasks[names[place]],
                **({"subset": columns.subsets[subsets[place]]} if subsets[place] >= 0 else {}),
                "value": float(a[place]),
                "other_value": float(b[place]),
                "difference": float(a[place] - b[place]),
            }
            for place in order[self.offset : self.offset + self.limit]
        ]
        sides = {"model": pairs.a.model, "other_model": pairs.b.model, "field": self.field}
        counts = {"paired": int(np.count_nonzero(~np.isnan(gaps))), "total": len(differing)}
        yield encode({**sides, **counts, "tasks": tasks})
