"""Which figure a table or the page leads with, and what each one is."""

from collections.abc import Collection
from typing import Any

import numpy as np

from earpiece.reports.columns.fields import CORPUS, ERROR_RATES, MEASURES
from earpiece.reports.columns.samples import Samples

LEADING_SCORES = ("reward", "accuracy", "exact_match", "judge", "corpus_bleu", "corpus_chrf")
_DESCRIPTIONS = {
    "wer_whisper": "word error rate after Whisper's normaliser",
    "wer": "word error rate with only case and punctuation folded",
    "cer": "character error rate",
    "bleu": "sacreBLEU",
    "chrf": "chrF",
    "unparsed": "share of replies that name no option",
}
_LOWER_IS_BETTER = (*ERROR_RATES, "unparsed", "latency_s", "ttft_s")


def papers_rate(models: Collection[Samples]) -> str | None:
    """The error rate that papers would report for these references."""
    if not (rates := next((samples.rates for samples in models), None)):
        return None
    if rates == list(ERROR_RATES):
        # Whisper's normaliser takes a whole clause of a script without spaces for one word.
        numbers = next(iter(models)).numbers
        step = len(numbers["whisper_words"]) // 10_000 + 1
        ours, whispers = (numbers[name][::step] for name in ("reference_words", "whisper_words"))
        if np.nansum(ours[whispers > 0]) > 2 * np.nansum(whispers):
            return "cer"
    return rates[0]


def ordered_fields(models: Collection[Samples]) -> list[str]:
    """Every field and corpus figure, the one to lead with first."""
    corpus = {CORPUS + field for samples in models for field in samples.corpus_fields}
    plain = {field for samples in models for field in samples.fields}
    rates = [CORPUS + rate for rate in (papers_rate(models), *ERROR_RATES) if rate]
    order = [*LEADING_SCORES, *rates, *sorted(corpus), *sorted(plain - set(MEASURES)), *MEASURES]
    return [field for field in dict.fromkeys(order) if field in corpus or field in plain]


def describe_fields(models: Collection[Samples]) -> dict[str, Any]:
    """The keys `headline`, `fields` and `signatures` of /stats."""
    fields = ordered_fields(models)
    posted = {field for samples in models for field in samples.posted_counts}
    ratios = {name for one in models for name, rows in one.posted_counts.items() if len(rows) == 2}
    entries = []
    for field in fields:
        base, entry = field.removeprefix(CORPUS), dict[str, Any](name=field)
        if text := _DESCRIPTIONS.get(base):
            is_mean = field == base and (base in ERROR_RATES or base in posted)
            entry["description"] = f"mean of each sample's {text}" if is_mean else text
        if base in _LOWER_IS_BETTER or base in ratios:
            entry["lower_is_better"] = True
        entries.append(entry)
    signatures = {name: "; ".join(texts) for name, texts in all_signatures(models).items()}
    headline = {"headline": fields[0]} if fields and fields[0] not in MEASURES else {}
    return {**headline, "fields": entries, "signatures": signatures}


def all_signatures(models: Collection[Samples]) -> dict[str, list[str]]:
    names = sorted({name for samples in models for name in samples.signatures})
    return {
        n: sorted({text for one in models for text in one.signatures.get(n, ())}) for n in names
    }
