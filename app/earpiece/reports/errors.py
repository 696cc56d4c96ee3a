"""The body of /stats/errors: a model's errors by kind and by cause, and what it confuses."""

import math
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from earpiece.errors import BadRequest
from earpiece.reports.cache import CachedRun, RunCache
from earpiece.reports.columns.fields import (
    CORPUS,
    ERROR_RATES,
    MIXED_RATE,
    SPLIT_PARTS,
    SUITED_RATE,
)
from earpiece.reports.columns.samples import Samples
from earpiece.reports.headline import leading_rate
from earpiece.reports.listing.texts import answers
from earpiece.reports.pairs import side_of
from earpiece.reports.wording import RunWarning, about_gaps, counted, have, label, listed
from earpiece.scoring.edits import align
from earpiece.scoring.error_rates import compared
from earpiece.stats.arrays import Ints, Mask
from earpiece.wire.reply.dialogue import without_labels

_UNITS = {"cer": "character", MIXED_RATE: "word or character"}
_WHY_UNSPLIT = (
    "they were posted as totals, recorded by an earlier release, or lie in hours of text that has "
    "little in common with its reference"
)
_CONFUSIONS_SHOWN = 50
_MOST_WORDS_READ = 250_000  # for the confusions. Normalising so many takes some seconds.
_SAMPLES_PER_STEP, _LONG_TEXT = 100, 200


def errors(
    runs: RunCache, run: CachedRun, model: str | None, subset: str | None
) -> Generator[bytes, None, dict[str, Any]]:
    samples = side_of(run, model, "model", subset)
    models = [samples] if subset else run.samples().by_model.values()
    if not samples.suited_rates or not (field := leading_rate(models)):
        raise BadRequest(
            f"The model {samples.model!r} has no counted errors. They are counted for requests "
            "with the option `reference`, as `earpiece eval` sends it for a transcript.",
            code="no_references",
        )
    rates = _own_rates(samples, field)
    counts = np.rint(samples.counts(field))
    has = ~np.isnan(counts[0])
    wrong, words = np.nan_to_num(counts).astype(np.int64)
    parts, failed = _splits(samples, rates), has & ~samples.replied & samples.refused
    is_split = has & ~failed & (parts[:3].sum(axis=0) == wrong)
    unsplit = has & ~failed & ~is_split
    if unsplit.any() and not wrong[is_split].any():
        message = f"The errors of {samples.model!r} are not split, since {_WHY_UNSPLIT}."
        raise BadRequest(f"{message} Send the run again.", code="errors_not_split")
    substitutions, deletions, insertions, loop, cut = parts[:, is_split].sum(axis=1).tolist()
    unsaid, other = int(wrong[failed].sum()), int(wrong[is_split].sum()) - loop - cut
    warnings = [*about_gaps(run.gaps), *_about_samples(samples, wrong, unsplit)]
    found = {
        "run": run.name,
        "model": samples.model,
        **({"subset": subset} if subset else {}),
        "field": CORPUS + field,
        "label": label(CORPUS + field),
        "unit": _UNITS.get(field, "word"),
        "words": int(words.sum()),
        "errors": int(wrong.sum()),
        "substitutions": substitutions,
        "deletions": deletions + unsaid,
        "insertions": insertions,
        "unsplit": int(wrong[unsplit].sum()),
        "causes": {"failed": unsaid, "loop": loop, "cut": cut, "other": other},
    }

    substituted = np.flatnonzero((is_split & (parts[0] > 0)) | (unsplit & samples.replied))
    every = math.ceil(words[substituted].sum() / _MOST_WORDS_READ) or 1
    chosen = substituted[::every]
    confused, unread = yield from _confusions(runs, run, samples, rates, chosen)
    if unread:
        text = f"{have(unread, 'wrong sample', samples.model)} no kept text"
        text += ", and no part in the confusions"
        warnings.append(RunWarning("no_texts", f"{text}: the option `capture` keeps it"))
    if confused and every > 1:
        text = f"{samples.model}'s confusions are counted in one wrong sample of every {every}"
        warnings.append(RunWarning("sampled", text))
    commonest = sorted(confused.items(), key=lambda one: (-one[1], one[0]))[:_CONFUSIONS_SHOWN]
    pairs = [{"reference": a, "reply": b, "count": count} for (a, b), count in commonest]
    return {**found, "confusions": pairs, **listed(warnings)}


def _own_rates(samples: Samples, field: str) -> Ints:
    """For each sample, the place in ERROR_RATES of the rate that counts it."""
    if field != MIXED_RATE:
        return np.full(len(samples), list(ERROR_RATES).index(field))
    suited = samples.measured(SUITED_RATE)
    return np.nan_to_num(suited, nan=list(ERROR_RATES).index("wer")).astype(np.int8)


def _splits(samples: Samples, rates: Ints) -> Ints:
    """A row for each of SPLIT_PARTS, from the request whose errors each sample counts."""
    rows = samples.counted_rows
    found = np.zeros((len(SPLIT_PARTS), len(samples)), np.int64)
    for place, rate in enumerate(ERROR_RATES):
        chosen = (rows >= 0) & (rates == place)
        found[:, chosen] = [part.values[rows[chosen]] for part in samples.columns.splits[rate]]
    return found


def _confusions(
    runs: RunCache, run: CachedRun, samples: Samples, rates: Ints, chosen: Ints
) -> Generator[bytes, None, tuple[Counter[tuple[str, str]], int]]:
    """The chosen samples' substitutions, and how many of those samples have no kept text."""
    confused, left = Counter[tuple[str, str]](), set(chosen.tolist())
    is_dialogue = samples.where(lambda profile: "split:channels" in profile.changes)
    for block in answers(runs, run, samples) if left else ():
        for place, reference, reply, language in block:
            if place not in left:
                continue
            left.remove(place)
            if is_dialogue[place]:
                reference, reply = without_labels(reference), without_labels(reply)
            rate = list(ERROR_RATES)[rates[place]]
            expected, heard, _ = compared(rate, reference, reply, language)
            edits = align(expected, heard) or []
            confused.update((expected[a], heard[b]) for kind, a, b in edits if kind == "replace")
            if len(left) % _SAMPLES_PER_STEP == 0 or len(expected) > _LONG_TEXT:
                yield b""
        yield b""
    return confused, len(left)


def _about_samples(samples: Samples, wrong: Ints, unsplit: Mask) -> Iterator[RunWarning]:
    if unsplit.any():
        some = counted(int(wrong[unsplit].sum()), "error")
        text = f"the parts leave out {some} of {samples.model}, since {_WHY_UNSPLIT}"
        yield RunWarning("unsplit", text)
    if lacking := len(samples.absent.task):
        text = f"{have(lacking, 'sample', samples.model)} no errors to count"
        yield RunWarning("unanswered", f"{text}: they could not be run, or were not sent")
