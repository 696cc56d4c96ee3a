"""Counts the errors behind `wer`, `wer_whisper` and `cer`."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from earpiece.scoring.markup import spoken_text
from earpiece.scoring.wer import edit_distance, normalise
from earpiece.scoring.whisper import whisper_words
from earpiece.wire.request.options import (
    MAX_REFERENCE_CHARACTERS,
    MAX_REFERENCE_WORDS,
    reference_too_long,
)

# Aligning takes time that grows with the square of the length, so a reply is aligned only a little
# beyond the longest reference. What follows is counted as insertions, as far as it is read.
_ALIGNED_WORDS, _ALIGNED_CHARACTERS = 120_000, 1_200_000
_READ_CHARACTERS = 2_000_000


class ErrorCounts(NamedTuple):
    """Each rate's errors and reference length, under the names that `Record` has for them."""

    word_errors: int
    reference_words: int
    whisper_errors: int
    whisper_words: int
    char_errors: int
    reference_chars: int


def check_reference(reference: str) -> None:
    """Counts words as the rates do, so the limit holds in every script."""
    text = normalise(reference)
    if len(text) > MAX_REFERENCE_CHARACTERS or text.count(" ") >= MAX_REFERENCE_WORDS:
        raise reference_too_long()


class Texts(NamedTuple):
    """The words, or for `cer` the characters, that one rate compares."""

    expected: Sequence[str]
    heard: Sequence[str]
    excess: Sequence[str]  # the end of a reply that is too long to align

    def errors(self, guess: int = 64) -> int:
        expected, heard = self.expected, self.heard
        if isinstance(expected, str) and isinstance(heard, str):
            expected, heard = _in_low_codes(expected, heard)
        return edit_distance(expected, heard, guess) + len(self.excess)


def count_errors(reference: str, reply: str, language: str | None = None) -> ErrorCounts:
    words = compared("wer", reference, reply)
    whisper = compared("wer_whisper", reference, reply, language)
    characters = _in_characters(words)
    word_errors = whisper_errors = char_errors = words.errors()
    if whisper != words:
        whisper_errors = whisper.errors()
    if sum(map(len, characters)) > sum(map(len, words)):  # or else each word is one character
        letters_a_word = len(characters.expected) // max(len(words.expected), 1)
        char_errors = characters.errors(guess=word_errors * (2 + letters_a_word))
    return ErrorCounts(
        *(word_errors, len(words.expected)),
        *(whisper_errors, len(whisper.expected)),
        *(char_errors, len(characters.expected)),
    )


def compared(rate: str, reference: str, reply: str, language: str | None = None) -> Texts:
    expected, heard = (_words(rate, text, language) for text in (reference, reply))
    words = Texts(expected, heard[:_ALIGNED_WORDS], heard[_ALIGNED_WORDS:])
    return _in_characters(words) if rate == "cer" else words


def _words(rate: str, text: str, language: str | None) -> list[str]:
    text = spoken_text(text)[:_READ_CHARACTERS]
    if rate == "wer_whisper":
        return whisper_words(text, language)
    return normalise(text)[:_READ_CHARACTERS].split()


def _in_characters(words: Texts) -> Texts:
    expected, heard, excess = map("".join, words)
    return Texts(expected, heard[:_ALIGNED_CHARACTERS], heard[_ALIGNED_CHARACTERS:] + excess)


def _in_low_codes(expected: str, heard: str) -> tuple[str, str]:
    """Renumbers the characters, commonest first. rapidfuzz is far quicker on codes below 256."""
    if (both := expected + heard).isascii():
        return expected, heard
    codes = {ord(letter): code for code, (letter, _) in enumerate(Counter(both).most_common())}
    return expected.translate(codes), heard.translate(codes)
