"""The fields that the gateway measures itself."""

import re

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
MIXED_RATE = "mixed_error_rate"  # each sample's own rate, in a run that needs several
SUITED_RATE = "suited_rate"  # a column with each request's place in ERROR_RATES
# No posted score may have these names. `cer` and `wer_whisper` may be posted, and then win.
BUILT_IN_FIELDS = (*MEASURES, "wer")
CORPUS = "corpus_"  # before a field's name, for its figure over all samples

_RATE_NAME = re.compile(r"(?<![a-z])[wc]er(?![a-z])", re.IGNORECASE)


def is_error_rate(field: str) -> bool:
    """Whether a score's name says that it is one, as `harness_wer` does."""
    return bool(_RATE_NAME.search(field))
