"""Which figures lead in a run, whether lower or higher is better in each, and what each one is."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from earpiece.errors import BadRequest, did_you_mean
from earpiece.reports.cache import CachedRun
from earpiece.reports.columns.fields import (
    CORPUS,
    MEASURES,
    MIXED_RATE,
    RATES,
    Directions,
    is_incidental,
    lower_by_name,
)
from earpiece.reports.columns.samples import Samples
from earpiece.reports.metrics import all_signatures
from earpiece.reports.pairs import Lineup
from earpiece.reports.wording import description, label
from earpiece.stats.arrays import Mask
from earpiece.stats.corpus import RATIO

_LEADING_SCORES = ("reward", "accuracy", "exact_match", "judge", "corpus_bleu", "corpus_chrf")
_SHARE = re.compile(
    r"(?<![a-z])(?:acc|accuracy|correct|match|em|pass|passed|success|solved|judge|unparsed|rate"
    r"|[wc]er|precision|recall|f1)(?![a-z])",
    re.IGNORECASE,
)


def leading_rate(models: Collection[Samples]) -> str | None:
    """The error rate that suits these samples' references."""
    suited = {rate for samples in models for rate in samples.suited_rates}
    if len(suited) < 2:
        return next(iter(suited), None)
    # Two runs that each have one rate, and not the same, have no mixed one.
    return MIXED_RATE if all(samples.has_mixed_rate for samples in models) else "wer"


def ordered_fields(models: Collection[Samples], stated: Directions) -> list[str]:
    """Every field and corpus figure, the one to lead with first."""

    def rank(score: str) -> tuple[bool, bool, bool, str]:
        is_unknown = lower_is_better(score, models, stated) is None
        return is_incidental(score), is_unknown, score not in stated, score

    corpus = {CORPUS + field for samples in models for field in samples.corpus_fields}
    plain = {field for samples in models for field in samples.fields}
    rates = [CORPUS + rate for rate in (leading_rate(models), *RATES) if rate]
    others = [*sorted(corpus), *sorted(plain - set(MEASURES), key=rank)]
    order = dict.fromkeys([*_LEADING_SCORES, *rates, *others, *MEASURES])
    return [field for field in order if field in corpus or field in plain]


def leading_fields(lineup: Lineup, stated: Directions) -> dict[str, Mask]:
    """The headline, and then the score of any tasks that lack it. Each comes with its tasks.

    A task stays open to a later score while most of the models that ran it have no earlier one.
    """
    found: dict[str, Mask] = {}
    unscored, is_open = lineup.present.copy(), np.ones(lineup.size, bool)
    half = lineup.present.sum(axis=0, dtype=np.int32) // 2
    for field in ordered_fields(lineup.sides, stated):
        if field in MEASURES or not is_open.any() or (found and is_incidental(field)):
            break
        has = lineup.having(field, unscored)
        if (tasks := is_open & has.any(axis=0)).any():
            found[field] = tasks
            unscored &= ~has
            is_open = unscored.sum(axis=0, dtype=np.int32) > half
    return found


def lower_is_better(field: str, models: Collection[Samples], stated: Directions) -> bool | None:
    """By its formula, or else as the user stated, or else by its name. None if it is unknown."""
    base = field.removeprefix(CORPUS)
    if sizes := {len(one.posted_counts[base]) for one in models if base in one.posted_counts}:
        return RATIO in sizes
    return True if base in RATES else stated.get(field, lower_by_name(field))


def how_written(field: str, models: Collection[Samples]) -> dict[str, Any]:
    """The keys `label` and `percent`. A score is a rate by its formula, or its name and values."""
    base = field.removeprefix(CORPUS)
    if sizes := {len(one.posted_counts[base]) for one in models if base in one.posted_counts}:
        is_rate = RATIO in sizes
    elif any(base in one.corpus_fields for one in models):
        is_rate = True
    else:
        values = (one.scores[field] for one in models if field in one.scores)
        is_rate = bool(_SHARE.search(field)) and not any(np.any((v < 0) | (v > 1)) for v in values)
    return {"label": label(field), **({"percent": True} if is_rate else {})}


def with_directions(run: CachedRun, lower: Sequence[str], higher: Sequence[str]) -> CachedRun:
    """The run with the directions that a query states, once they are checked."""
    if not (lower or higher):
        return run
    models = run.samples().by_model.values()
    stated = dict.fromkeys(lower, True) | dict.fromkeys(higher, False)
    for param, fields in {"lower_is_better": lower, "higher_is_better": higher}.items():
        for field in fields:
            require_field(field, models, param)
            if field in lower and field in higher:
                message = f"{field!r} cannot be better both when lower and when higher."
                raise BadRequest(message, param=param)
            if lower_is_better(field, models, stated) != stated[field]:
                message = f"The formula of {field!r} says that the opposite direction is better."
                raise BadRequest(message, param=param)
    return run.directed(stated)


def require_field(field: str, models: Collection[Samples], param: str) -> None:
    if field not in (known := ordered_fields(models, {})):
        message = f"The run has no field {field!r}.{did_you_mean(field, known)}"
        raise BadRequest(message, param=param)


def describe_fields(models: Sequence[Samples], stated: Directions) -> dict[str, Any]:
    """The keys `headline`, `fields` and `signatures` of /stats."""
    leading = list(leading_fields(Lineup(models), stated)) if models else []
    posted = {field for samples in models for field in samples.posted_counts}
    entries = []
    for field in dict.fromkeys([*leading[:1], *ordered_fields(models, stated)]):
        entry = {"name": field, **how_written(field, models)}
        if text := description(field, field in posted):
            entry["description"] = text
        if lower_is_better(field, models, stated):
            entry["lower_is_better"] = True
        if field in leading:
            entry["leads"] = True
        entries.append(entry)
    signatures = {name: "; ".join(texts) for name, texts in all_signatures(models).items()}
    headline = {"headline": leading[0]} if leading else {}
    return {**headline, "fields": entries, "signatures": signatures}
