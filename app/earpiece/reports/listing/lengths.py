"""A figure against the length of the audio."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.json import encode

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.bodies.metrics import tally_of
from earpiece.reports.cache import RunCache
from earpiece.reports.columns.fields import CORPUS
from earpiece.reports.columns.samples import Samples
from earpiece.reports.query import Query
from earpiece.stats.intervals import estimate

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
