"""Counts the errors behind `wer`, `wer_whisper` and `cer`."""

from typing import NamedTuple

from earpiece.scoring.markup import strip_markup
from earpiece.scoring.wer import edit_distance, normalise
from earpiece.scoring.whisper import whisper_words

# Twice the longest reference. It bounds the time that an endless reply can take.
_MOST_CHARACTERS = 2_000_000


class ErrorCounts(NamedTuple):
    """Each rate's errors and reference length, under the names that `Record` has for them."""

    word_errors: int
    reference_words: int
    whisper_errors: int
    whisper_words: int
    char_errors: int
    reference_chars: int


def count_errors(reference: str, reply: str, language: str | None = None) -> ErrorCounts:
    words, whisper, characters = _units(reference, language)
    heard_words, heard_whisper, heard_characters = _units(reply, language)
    word_errors = edit_distance(words, heard_words)
    guess = word_errors * (2 + len(characters) // max(len(words), 1))
    return ErrorCounts(
        word_errors,
        len(words),
        edit_distance(whisper, heard_whisper),
        len(whisper),
        edit_distance(characters, heard_characters, guess),
        len(characters),
    )


def tokens(rate: str, text: str, language: str | None = None) -> list[str]:
    """The words, or for `cer` the characters, that a rate compares."""
    return list(_units(text, language)[("wer", "wer_whisper", "cer").index(rate)])


def _units(text: str, language: str | None) -> tuple[list[str], list[str], str]:
    text = strip_markup(text)[:_MOST_CHARACTERS]
    words = normalise(text)[:_MOST_CHARACTERS].split()
    return words, whisper_words(text, language), "".join(words)
