"""The fields that the gateway measures itself, and what a score's name says about it."""

import re
from collections.abc import Mapping

TIMINGS = ("latency_s", "ttft_s")
USAGE = ("prompt_tokens", "completion_tokens", "total_tokens", "audio_seconds")
MEASURES = (*TIMINGS, *USAGE, "chunks")
# Each rate's errors and reference length, as `Record` names them.
ERROR_RATES = {
    "wer_whisper": ("whisper_errors", "whisper_words"),
    "wer": ("word_errors", "reference_words"),
    "cer": ("char_errors", "reference_chars"),
}
ERROR_COUNTS = tuple(name for pair in ERROR_RATES.values() for name in pair)
SPLITS = {"wer_whisper": "whisper_split", "wer": "word_split", "cer": "char_split"}  # likewise
SPLIT_PARTS = ("substitutions", "deletions", "insertions", "loop", "cut")
MIXED_RATE = "mixed_error_rate"  # each sample's own rate, in a run that needs several
RATES = (*ERROR_RATES, MIXED_RATE)
SUITED_RATE = "suited_rate"  # a column with each request's place in ERROR_RATES
# No posted score may have these names. `cer` and `wer_whisper` may be posted, and then win.
BUILT_IN_FIELDS = (*MEASURES, "wer")
CORPUS = "corpus_"  # before a field's name, for its figure over all samples

Directions = Mapping[str, bool]  # what a user stated: by score, whether lower is better

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOWER = re.compile(
    r"\b(?:(?:t?cp|orc|sa|[bu])?wer|[cdjmset]er|wil|wder|err(?:or)?s?|mistakes?|loss(?:es)?"
    r"|dist(?:ance|ortion)?|edits|levenshtein|perplexity|ppl|nll|entropy|divergence|r?mse|ma[ep]e?"
    r"|mcd|lsd|f[ai]d|ece|brier|f[pn]r|dcf|regret|substitutions?|deletions?|insertions?"
    r"|miss(?:es|ed)?|false|wrong|incorrect|mismatch(?:es)?|fail(?:s|ed|ures?)?|refus(?:als?|ed)"
    r"|hallucinat\w+|toxic(?:ity)?)\b|^per\b|\bper$"
)
_INCIDENTAL = re.compile(r"\b(?:unparsed|latency|ttft|delay|lag|rtf|cost|price)\b")
_HIGHER = re.compile(
    r"\b(?:rewards?|acc(?:uracy)?|w(?:acc|ip)|correct(?:ness)?|right|match(?:es)?|em|pass(?:ed)?"
    r"|success|solved|wins?|precision|recall|f ?(?:score|measure)|auc|auroc|map|mrr|ndcg|[uw]ar"
    r"|(?:sacre|sp)?bleu|bleurt|chrf|comet|rouge|meteor|cider|spi[cd]er?|bertscore|sim(?:ilarity)?"
    r"|(?:ut|dns)?mos|pesq|e?stoi|s[dn]r|rtfx)\b"
)
_MOSTLY_HIGHER = re.compile(r"\b(?:scores?|judge|rating|grade|quality|gpt eval)\b")
_REVERSING = re.compile(
    r"\b(?:neg(?:ative)?|minus|inv(?:erse|erted)?|no[nt]?|without|free|reduction|improvement|gain"
    r"|drop|delta|diff|gap|change|std|var(?:iance)?|len(?:gth)?)\b"
)


def _words(name: str) -> str:
    """A name's words in lower case: "macroF1" and "1-WER" give "macro fscore" and "minus wer"."""
    name = re.sub(r"^(?:1 ?)?-", "minus ", re.sub(r"[fF]1(?!\d)", " fscore ", name))
    return " ".join(_WORD.findall(name)).lower()


def lower_by_name(score: str) -> bool | None:
    """Whether lower is better, by the field's usual names. None if the name does not say."""
    words = _words(score)
    lower, higher = _LOWER.search(words) or _INCIDENTAL.search(words), _HIGHER.search(words)
    if _REVERSING.search(words) or (lower and higher):
        return None
    if lower:
        return True
    return False if higher or _MOSTLY_HIGHER.search(words) else None


def is_incidental(score: str) -> bool:
    """Whether a score is about time, money or parsing, and not about how good a reply is."""
    return bool(_INCIDENTAL.search(_words(score)))
