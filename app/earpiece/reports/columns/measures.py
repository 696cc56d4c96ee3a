"""Which error rate suits a reference, by its language and its script."""

from typing import get_args

import numpy as np

from earpiece.records import Writing
from earpiece.reports.columns.fields import ERROR_RATES
from earpiece.reports.columns.requests import RequestColumns
from earpiece.stats.arrays import Floats, Ints, Mask
from earpiece.wire.languages import language_code

_UNSPACED_LANGUAGES = {"zh", "yue", "ja", "th", "lo", "km", "my", "bo"}
_WRITINGS: tuple[Writing, ...] = get_args(Writing)
_ENGLISH, _ASCII, _SPACED, _UNSPACED = map(
    _WRITINGS.index, ("english", "ascii", "spaced", "unspaced")
)
_LENGTHS = ("reference_words", "whisper_words", "reference_chars")
_RATES = list(ERROR_RATES)
# In a large English corpus, a few references look foreign, such as a lone name with an accent.
_STRAY_SHARE = 0.02


def suited_rate(language: str | None, writing: Writing | None) -> str:
    """The rate for one reference, seen alone. Whisper's normaliser suits English only."""
    code = language_code(language)
    if writing == "unspaced" or code in _UNSPACED_LANGUAGES:
        return "cer"
    is_english = code == "en" if language else writing != "spaced"
    return "wer_whisper" if is_english else "wer"


def suited_rates(requests: RequestColumns) -> Floats:
    """For each request, its rate's place in ERROR_RATES, or NaN if it has no counts."""
    profiles, profile = requests.profiles, requests.profile.values
    counted = ~np.isnan(requests.numbers["reference_words"].values)
    stored = [_WRITINGS.index(one.writing) if one.writing else -1 for one in profiles]
    writing = np.array(stored, np.int8).take(profile)
    if (old := counted & (writing < 0)).any():
        writing = np.where(old, _writing_from_counts(requests), writing)
    unlabelled = counted & requests.where(lambda one: not one.language)
    subset = requests.subset.values[unlabelled].astype(np.int32) + 1
    whisper, plain = (requests.numbers[name].values for name in ("whisper_errors", "word_errors"))
    forgiven = (whisper < plain) & ~old
    writing[unlabelled] = _in_context(writing[unlabelled], subset, forgiven[unlabelled])
    rates = [[_RATES.index(suited_rate(one.language, w)) for w in _WRITINGS] for one in profiles]
    found: Floats = np.array(rates, np.float32).take(
        profile.astype(np.int32) * len(_WRITINGS) + writing
    )
    found[np.isnan(requests.numbers["whisper_words"].values)] = _RATES.index("wer")
    found[~counted] = np.nan
    return found


def _in_context(writing: Ints, subset: Ints, forgiven: Mask) -> Ints:
    """A reference with no sign of its language, or a stray one, follows those of its subset.

    In a subset with no sign of English, Whisper's normaliser must not have `forgiven` an error.
    """
    kinds = len(_WRITINGS)
    size = (int(subset.max(initial=0)) + 1) * kinds
    cells = subset.astype(np.intp) * kinds + writing
    counts = np.bincount(cells, minlength=size).reshape(-1, kinds)
    is_stray = counts < _STRAY_SHARE * counts.sum(axis=1, keepdims=True)
    read_as = np.where(is_stray, counts.argmax(axis=1, keepdims=True), np.arange(kinds))
    hides_errors = np.bincount(subset[forgiven], minlength=len(counts)) > 0
    is_foreign = ~is_stray[:, _SPACED] | (is_stray[:, _ENGLISH] & hides_errors)
    read_as[(read_as == _ASCII) & is_foreign[:, np.newaxis]] = _SPACED
    found: Ints = read_as.astype(np.int8).take(cells)
    return found


def _writing_from_counts(requests: RequestColumns) -> Ints:
    """For records with no `writing`.

    Without spaces, `wer` takes each character for a word, and Whisper's normaliser does not. That
    normaliser also breaks words at their vowel signs.
    """
    words, whisper, characters = (requests.numbers[n].values for n in _LENGTHS)
    is_unspaced = (characters < 1.5 * words) & (whisper < words)
    has_vowel_signs = whisper > 1.3 * words + 1
    return np.select([is_unspaced, has_vowel_signs], [_UNSPACED, _SPACED], _ASCII).astype(np.int8)
