"""Where a figure comes from: the tasks on which two models differ most, and the clips' lengths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.bodies.metrics import tally_of
from earpiece.reports.bodies.pairs import pair_up
from earpiece.reports.cache import Query, RunCache
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.stats.corpus import corpus_figure
from earpiece.stats.intervals import estimate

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


# A figure against the length of the audio.

_EDGES = (0, 2, 5, 10, 15, 20, 30, 60, 120, 300, 1200)  # in seconds; the last range has no end


@dataclass
class LengthsQuery(Query):
    """Each model's figure and interval for each range of lengths, worked out as /stats does."""

    run: str
    field: str

    def answer(self, runs: RunCache) -> Iterator[bytes]:
        run = yield from runs.require(self.run)
        models = run.samples().by_model.values()
        fields = {
            one.model: [*one.fields, *(CORPUS + f for f in one.corpus_fields)] for one in models
        }
        if not (having := [one for one in models if self.field in fields[one.model]]):
            hint = did_you_mean(self.field, [name for own in fields.values() for name in own])
            raise BadRequest(f"The run has no field {self.field!r}.{hint}", param="field")
        yield encode({"field": self.field, "bins": [b for one in having for b in self._bins(one)]})

    def _bins(self, samples: Samples) -> Iterator[dict[str, Any]]:
        if "audio_seconds" not in samples.numbers:
            return
        seconds = np.append(samples.numbers["audio_seconds"], np.nan)[samples.row]  # refused too
        ranges = np.where(np.isnan(seconds), -1, np.searchsorted(_EDGES, seconds, "right") - 1)
        for number in np.flatnonzero(np.bincount(ranges[ranges >= 0])).tolist():
            part = samples.only(ranges == number)
            figure = estimate(tally_of(part, self.field), part.task_groups)
            if math.isfinite(figure.value):
                span = dict(zip(("from", "to"), _EDGES[number : number + 2], strict=False))
                found = {"tasks": figure.tasks, "value": figure.value, **figure.interval()}
                yield {"model": samples.model, **span, **found}
