"""Checks the samples that `earpiece import` sends. The command has already joined them."""

import msgspec

from earpiece.errors import BadRequest, TooLarge
from earpiece.records import Score
from earpiece.reports.columns.fields import BUILT_IN_FIELDS

# The gateway checks a batch in its event loop, so a batch must be quick.
BATCH_BYTES = 1 << 20

_decode = msgspec.json.Decoder(list[Score]).decode


def read_imported(body: bytes, longest_label: int) -> list[Score]:
    if len(body) > BATCH_BYTES:
        raise TooLarge(f"A batch of imported samples may have {BATCH_BYTES} bytes. Split it.")
    try:
        scores = _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"The body must be a JSON list of imported samples: {error}.") from None
    for number, score in enumerate(scores, 1):
        if cause := _fault(score, longest_label):
            raise BadRequest(f"row {number}: {cause} No sample was stored.")
    return scores


def _fault(score: Score, longest_label: int) -> str | None:
    if not (score.run and score.model and score.task and score.imported):
        return "'run', 'model', 'task' and 'imported' must be given."
    if score.repeat is None or not 0 <= score.repeat < 2**31:
        return "'repeat' must be a whole number from 0."
    counts = score.counts or {}
    if not all(0 <= number < 2**53 for pair in counts.values() for number in pair):
        return "'counts' must be numbers from 0."
    names = [*score.scores, *counts]
    if taken := [name for name in names if not name or name in BUILT_IN_FIELDS]:
        return f"a score cannot be called {taken[0]!r}."
    labels = [score.run, score.model, score.task, score.subset or "", score.group or "", *names]
    if len(longest := max(labels, key=len)) > longest_label:
        return f"{longest[:60]!r}... is longer than max_label_length ({longest_label}). Raise that."
    return None
