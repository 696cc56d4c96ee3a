"""How figures, counts and warnings are written in sentences and tables."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from earpiece.reports.columns.fields import CORPUS, MIXED_RATE, RATES
from earpiece.store.gaps.causes import Gap

# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CORPUS_FIGURES = {
    "wer_whisper": ("WER", "word error rate after Whisper's normaliser"),
    "wer": ("Plain WER", "word error rate with only case and punctuation folded"),
    "cer": ("CER", "character error rate"),
    MIXED_RATE: (
        "Mixed error rate",
        "error rate in words or characters, as suits each reference's language",
    ),
    "bleu": ("BLEU", "sacreBLEU"),
    "chrf": ("chrF", "chrF"),
}
_LABELS = {
    "accuracy": "Accuracy",
    "exact_match": "Exact match",
    "judge": "Judge",
    "reward": "Reward",
    "unparsed": "Unparsed",
    "latency_s": "Latency (s)",
    "ttft_s": "Time to first token (s)",
    "prompt_tokens": "Prompt tokens",
    "completion_tokens": "Completion tokens",
    "total_tokens": "Total tokens",
    "audio_seconds": "Audio (s)",
    "chunks": "Chunks",
}


def visible(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def label(field: str) -> str:
    """A field's name for people. A score of the user's own keeps its name."""
    if (base := field.removeprefix(CORPUS)) not in _CORPUS_FIGURES:
        return _LABELS.get(field, field)
    name = _CORPUS_FIGURES[base][0]
    return f"{name}, mean of samples" if field == base else name


def description(field: str, has_counts: bool = False) -> str | None:
    """What a field is. If it `has_counts`, its plain name stands for a mean of the samples."""
    if field == "unparsed":
        return "share of replies that name no option"
    if (base := field.removeprefix(CORPUS)) not in _CORPUS_FIGURES:
        return None
    text = _CORPUS_FIGURES[base][1]
    return (
        f"mean of each sample's {text}" if field == base and (has_counts or base in RATES) else text
    )


def number(value: float) -> str:
    """About four digits. Only very small values get an exponent."""
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 1e-12 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:z.{4 if abs(value) < 1 else 3 if abs(value) < 10 else 1}f}"


def partial_view(gap: Gap) -> str:
    """The warning for one of the store's reasons why records may be missing."""
    return f"partial view: {gap}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def have(count: int, noun: str, model: str | None = None) -> str:
    """The start of a sentence, such as "3 samples of qwen have"."""
    owner = "" if model is None else f" of {model}"
    return f"{counted(count, noun)}{owner} {'has' if count == 1 else 'have'}"


class RunWarning(NamedTuple):
    """A warning's code, its sentence, and the query of /samples that lists what it is about."""

    code: str
    text: str
    samples: Mapping[str, str | list[str]] = {}


def about_gaps(gaps: Iterable[Gap]) -> list[RunWarning]:
    return [RunWarning("partial", partial_view(gap)) for gap in dict.fromkeys(gaps)]


def listed(warnings: list[RunWarning]) -> dict[str, list[str]]:
    """The keys of a reply that hold its warnings."""
    return {"warnings": [w.text for w in warnings], "warning_codes": [w.code for w in warnings]}
