"""Which figure leads, and what each one is."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from earpiece.reports.columns.fields import CORPUS, ERROR_RATES, MEASURES, MIXED_RATE, is_error_rate
from earpiece.reports.columns.samples import Samples
from earpiece.stats.arrays import Mask
from earpiece.stats.corpus import RATIO

_LEADING_SCORES = ("reward", "accuracy", "exact_match", "judge", "corpus_bleu", "corpus_chrf")
_DESCRIPTIONS = {
    "wer_whisper": "word error rate after Whisper's normaliser",
    "wer": "word error rate with only case and punctuation folded",
    "cer": "character error rate",
    MIXED_RATE: "error rate in words or characters, as suits each reference's language",
    "bleu": "sacreBLEU",
    "chrf": "chrF",
    "unparsed": "share of replies that name no option",
}
RATES = (*ERROR_RATES, MIXED_RATE)
_LOWER_IS_BETTER = (*RATES, "unparsed", "latency_s", "ttft_s")


def leading_rate(models: Collection[Samples]) -> str | None:
    """The error rate that suits these samples' references."""
    suited = {rate for samples in models for rate in samples.suited_rates}
    if len(suited) < 2:
        return next(iter(suited), None)
    # Two runs that each have one rate, and not the same, have no mixed one.
    return MIXED_RATE if all(samples.has_mixed_rate for samples in models) else "wer"


def figures(samples: Samples) -> list[str]:
    """The names of a model's fields and corpus figures."""
    return [*samples.fields, *(CORPUS + field for field in samples.corpus_fields)]


def ordered_fields(models: Collection[Samples]) -> list[str]:
    """Every field and corpus figure, the one to lead with first."""
    corpus = {CORPUS + field for samples in models for field in samples.corpus_fields}
    plain = {field for samples in models for field in samples.fields}
    rates = [CORPUS + rate for rate in (leading_rate(models), *RATES) if rate]
    order = [*_LEADING_SCORES, *rates, *sorted(corpus), *sorted(plain - set(MEASURES)), *MEASURES]
    return [field for field in dict.fromkeys(order) if field in corpus or field in plain]


def has_value(samples: Samples, field: str) -> Mask:
    """For each sample, whether it has a part in the field or corpus figure."""
    if field in samples.fields:
        return ~np.isnan(samples.values(field))
    if field in figures(samples):
        has: Mask = ~np.isnan(samples.counts(field.removeprefix(CORPUS))[0])
        return has
    return np.zeros(len(samples), bool)


def leading_fields(models: Collection[Samples]) -> Iterator[str]:
    """The headline, and then the first score of any samples that lack the ones before it."""
    waiting = [np.ones(len(samples), bool) for samples in models]
    for field in ordered_fields(models):
        if field in MEASURES or not any(mask.any() for mask in waiting):
            return
        led = [mask & has_value(one, field) for one, mask in zip(models, waiting, strict=True)]
        if any(mask.any() for mask in led):
            waiting = [mask & ~done for mask, done in zip(waiting, led, strict=True)]
            yield field


def lower_is_better(field: str, models: Collection[Samples]) -> bool:
    base = field.removeprefix(CORPUS)
    is_ratio = any(len(samples.posted_counts.get(base, ())) == RATIO for samples in models)
    return is_ratio or is_error_rate(base) or base in _LOWER_IS_BETTER


def describe_fields(models: Collection[Samples]) -> dict[str, Any]:
    """The keys `headline`, `fields` and `signatures` of /stats."""
    leading = list(leading_fields(models))
    posted = {field for samples in models for field in samples.posted_counts}
    entries = []
    for field in dict.fromkeys([*leading[:1], *ordered_fields(models)]):
        base, entry = field.removeprefix(CORPUS), dict[str, Any](name=field)
        if text := _DESCRIPTIONS.get(base):
            is_mean = field == base and (base in RATES or base in posted)
            entry["description"] = f"mean of each sample's {text}" if is_mean else text
        if lower_is_better(field, models):
            entry["lower_is_better"] = True
        if field in leading:
            entry["leads"] = True
        entries.append(entry)
    signatures = {name: "; ".join(texts) for name, texts in all_signatures(models).items()}
    headline = {"headline": leading[0]} if leading else {}
    return {**headline, "fields": entries, "signatures": signatures}


def all_signatures(models: Collection[Samples]) -> dict[str, list[str]]:
    names = sorted({name for samples in models for name in samples.signatures})
    return {
        n: sorted({text for one in models for text in one.signatures.get(n, ())}) for n in names
    }
