"""A figure against the length of the audio."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.cache import RunCache
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.query import Query
from earpiece.stats.corpus import corpus_figure, interval, linearised
from earpiece.stats.units import mean_as_ratio, unit_sums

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
        if is_mean := self.field in samples.fields:
            counts = mean_as_ratio(samples.values(self.field))
        else:
            counts = samples.counts(self.field.removeprefix(CORPUS))
        seconds = samples.measured("audio_seconds")
        ranges = np.where(np.isnan(seconds), -1, np.searchsorted(_EDGES, seconds, "right") - 1)
        for number in np.flatnonzero(np.bincount(ranges[ranges >= 0])).tolist():
            sums, has = samples.sum_by_task(np.where(ranges == number, counts, np.nan))
            sums = mean_as_ratio(corpus_figure(sums)) if is_mean else sums
            figure, residuals = linearised(unit_sums(sums, samples.task_groups, has))
            if has.any() and math.isfinite(figure):
                span = dict(zip(("from", "to"), _EDGES[number : number + 2], strict=False))
                found = {"tasks": int(has.sum()), "value": figure, **interval(figure, residuals)}
                yield {"model": samples.model, **span, **found}
