"""Counts the errors behind `wer`, `wer_whisper` and `cer`."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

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
ALIGNED_WORDS, _ALIGNED_CHARACTERS = 120_000, 1_200_000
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


def reference_digest(reference: str) -> str:
    """References that differ only in letter case, spacing or Unicode form have one digest."""
    text = " ".join(unicodedata.normalize("NFC", reference).casefold().split())
    return xxh3_64_hexdigest(text.encode(errors="replace"))


def count_errors(reference: str, reply: str, language: str | None = None) -> ErrorCounts:
    words, heard = tokens("wer", reference), tokens("wer", reply)
    whisper, heard_whisper = (tokens("wer_whisper", text, language) for text in (reference, reply))
    characters, heard_characters = "".join(words), "".join(heard)
    word_errors = whisper_errors = char_errors = _errors(words, heard, ALIGNED_WORDS)
    if (whisper, heard_whisper) != (words, heard):
        whisper_errors = _errors(whisper, heard_whisper, ALIGNED_WORDS)
    if len(characters) + len(heard_characters) > len(words) + len(heard):
        letters_a_word = len(characters) // max(len(words), 1)
        # A reply in a script without spaces has as many characters as words.
        most = min(_ALIGNED_CHARACTERS, len("".join(heard[:ALIGNED_WORDS])))
        guess = word_errors * (2 + letters_a_word)
        char_errors = _errors(*_in_low_codes(characters, heard_characters), most, guess)
    return ErrorCounts(
        word_errors, len(words), whisper_errors, len(whisper), char_errors, len(characters)
    )


def tokens(rate: str, text: str, language: str | None = None) -> list[str]:
    """The words, or for `cer` the characters, that a rate compares."""
    text = spoken_text(text)[:_READ_CHARACTERS]
    if rate == "wer_whisper":
        return whisper_words(text, language)
    words = normalise(text)[:_READ_CHARACTERS].split()
    return list("".join(words)) if rate == "cer" else words


def _errors(expected: Sequence[str], heard: Sequence[str], most: int, guess: int = 64) -> int:
    return edit_distance(expected, heard[:most], guess) + max(len(heard) - most, 0)


def _in_low_codes(expected: str, heard: str) -> tuple[str, str]:
    """Renumbers the characters, commonest first. rapidfuzz is far quicker on codes below 256."""
    if (both := expected + heard).isascii():
        return expected, heard
    codes = {ord(letter): code for code, (letter, _) in enumerate(Counter(both).most_common())}
    return expected.translate(codes), heard.translate(codes)
