"""Checks the rows that are stored as they come: imported samples, a client's plan, and notes."""

import math
import time
from typing import Annotated, TypeVar

import msgspec

from earpiece.capture.content import Note
from earpiece.errors import BadRequest, TooLarge
from earpiece.records import Fate, Planned, Score
from earpiece.reports.columns.fields import BUILT_IN_FIELDS

# The gateway checks a batch in its event loop, so a batch must be quick.
BATCH_BYTES = 1 << 20
_MOST_NAMES = 256  # a report holds a column for each

_Row = TypeVar("_Row")
_Name = Annotated[str, msgspec.Meta(pattern=r"\S")]
_Whole = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Code = Annotated[str, msgspec.Meta(max_length=64)]


class _PlanRow(msgspec.Struct, forbid_unknown_fields=True):
    model: _Name
    task: _Name | int
    repeat: _Whole = 0
    subset: str | None = None
    step: _Whole | None = None
    group: str | None = None
    fate: Fate = "unsent"
    cause: _Code | None = None
    reference_digest: _Code | None = None


def _decoded(body: bytes, form: type[list[_Row]], what: str) -> list[_Row]:
    if len(body) > BATCH_BYTES:
        raise TooLarge(f"A batch of {what} samples may have {BATCH_BYTES} bytes. Split it.")
    try:
        return msgspec.json.decode(body, type=form)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"The body must be a JSON list of {what} samples: {error}.") from None


def read_plan(
    body: bytes, run: str, replace: bool, dropped: list[str], longest_label: int
) -> list[Planned]:
    """The plans of the `dropped` models end. With `replace`, so do those of the rows' models."""
    rows = _decoded(body, list[_PlanRow], "planned")
    ended = dict.fromkeys([*dropped, *(row.model for row in rows if replace)])
    plan = [Planned(run=run, time=0, model=model, task=None, replaces=True) for model in ended]
    for row in rows:
        row.task, row.subset, row.group = str(row.task), row.subset or None, row.group or None
        plan.append(Planned(run=run, time=0, **msgspec.structs.asdict(row)))
    now = time.time()
    for one in plan:
        labels = [run, one.model, one.task or "", one.subset or "", one.group or ""]
        if cause := _too_long(labels, longest_label):
            raise BadRequest(f"{cause} No sample was stored.")
        one.time = now = math.nextafter(now, math.inf)  # the store keeps no order
    return plan


def read_notes(body: bytes, run: str, longest_label: int) -> list[Note]:
    notes = _decoded(body, list[Note], "noted")
    labels = (label for note in notes for label in (note.task, note.subset, note.model))
    if cause := _too_long([run, *labels], longest_label):
        raise BadRequest(f"{cause} No note was stored.")
    return notes


def read_imported(body: bytes, longest_label: int) -> list[Score]:
    scores = _decoded(body, list[Score], "imported")
    for number, score in enumerate(scores, 1):
        if cause := _fault(score, longest_label):
            place = f"row {number}: " if len(scores) > 1 else ""
            raise BadRequest(f"{place}{cause} No sample was stored.")
    return scores


def _fault(score: Score, longest_label: int) -> str | None:
    from earpiece.stats.corpus import BLEU, CHRF, RATIO  # here, since it loads NumPy

    if not (score.run and score.model and score.task and score.imported):
        return "'run', 'model', 'task' and 'imported' must be given."
    if score.repeat is None or not 0 <= score.repeat < 2**31:
        return "'repeat' must be a whole number from 0."
    if not 0 <= (score.step or 0) < 2**31:
        return "'step' must be a whole number from 0."
    counts = score.counts.values()
    if not all(len(c) in (RATIO, BLEU, CHRF) and 0 <= min(c) <= max(c) < 2**53 for c in counts):
        return "each of 'counts' must be two numbers from 0, or sacreBLEU's statistics."
    if len(names := [*score.scores, *score.counts]) > _MOST_NAMES:
        return f"there are {len(names)} different scores, and an import may have {_MOST_NAMES}."
    if taken := [name for name in names if not name or name in BUILT_IN_FIELDS]:
        return f"a score cannot be called {taken[0]!r}."
    labels = [score.run, score.model, score.task, score.subset or "", score.group or "", *names]
    return _too_long(labels, longest_label)


def _too_long(labels: list[str], longest_label: int) -> str | None:
    if len(longest := max(labels, key=len)) > longest_label:
        return f"{longest[:60]!r}... is longer than max_label_length ({longest_label}). Raise that."
    return None
