"""Counts the errors behind `wer`, `wer_whisper` and `cer`."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from earpiece.records import Split
from earpiece.scoring.edits import Marks, Span, align, edit_distance, in_low_codes, moved, split
from earpiece.wire.languages import UNSPACED, language_code
from earpiece.wire.reply.loops import find_loops
from earpiece.wire.reply.reasoning import without_reasoning
from earpiece.wire.request.options import (
    MAX_REFERENCE_CHARACTERS,
    MAX_REFERENCE_WORDS,
    reference_too_long,
)

# Sounds and gaps that transcripts note. Other words in brackets may have been spoken.
_NOT_SPEECH = (
    r"(?:vocali[sz]ed|spoken|background)?[-_ ]?noise|laugh(?:ter|s|ing)?|cough(?:s|ing)?|sighs?"
    r"|breath(?:ing)?|sneeze|lip[-_ ]?smack|smack|throat[-_ ]?clear(?:ing)?|clears[-_ ]throat"
    r"|music|applause|sil(?:ence)?|pause|blank_audio|no[-_ ]?speech|non[-_ ]?speech|crosstalk"
    r"|inaudible|unintelligible|disfluency|hesitation|unk|spn|nsn|other"
)
_NOTES = re.compile(rf"[<\[{{] ?(?:{_NOT_SPEECH}) ?[>\]}}]", re.IGNORECASE)
_WRAPPERS = re.compile(r"</?(?:answer|transcript|transcription|translation)>", re.IGNORECASE)
_TAGS = re.compile(
    r"(?:language [A-Za-z,]{1,60} ?)?<asr_text>"  # Qwen3-ASR's header, once per chunk
    r"|<\|[^<>|\n]{1,40}\|>"  # special tokens, such as Whisper's <|en|> and <|0.00|>
    r"|(?i:<(?:comma|period|questionmark|exclamationpoint)>)"  # GigaSpeech's punctuation
    r"|\AWEBVTT\b|^(?:\d{1,6}\r?\n)?[\d:.,]{9,12} --> [\d:.,]{9,12}",  # subtitles' cues
    re.MULTILINE,
)


def strip_markup(text: str) -> str:
    """Returns the text without reasoning blocks, headers, tags and subtitle times."""
    return _TAGS.sub(" ", without_reasoning(text)).strip()


def unwrapped(text: str) -> str:
    """Returns the text without tags such as <answer>. What they hold stays."""
    return _WRAPPERS.sub(" ", text).strip()


def spoken_text(text: str) -> str:
    """What an error rate counts of a transcript. As an answer, "[Music]" would be no markup."""
    return _NOTES.sub(" ", unwrapped(strip_markup(text)))


# In a script without spaces, each character counts as a word.
_LETTER = f"[^ '.,{UNSPACED}]"
_WORD = re.compile(rf"[{UNSPACED}]|{_LETTER}+(?:(?:'|(?<=\d)[.,](?=\d)){_LETTER}+)*")
_APOSTROPHES = re.compile("[\u2018\u2019\u02bc\u00b4\u2032`]")
_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def normalise(text: str) -> str:
    """The text's words, with one space between them.

    Unicode forms (NFKC) and letter case are folded. Punctuation and symbols separate words, but
    for an apostrophe inside a word and a point or comma between digits. Accents stay, and numbers
    are not spelled out.
    """
    text = _VARIATION_SELECTORS.sub("", _APOSTROPHES.sub("'", text))
    # Folding can undo a composed form, and turns the Turkish capital I into "i" and a dot.
    text = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    text = text.translate({ord(character): _replacement(character) for character in set(text)})
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text)))


def turkish_case(text: str) -> str:
    """Lowers the two capitals that Turkish and Azerbaijani lower in their own way."""
    return unicodedata.normalize("NFC", text).replace("İ", "i").replace("I", "ı")


def _replacement(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LMN" or character in "'.,":
        return character
    invisible = category == "Cf" and character != "\u200b"  # a zero-width space is a space
    return "" if invisible else " "


def word_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """The substitutions, deletions and insertions together, and the reference's length in words."""
    expected, heard = (normalise(spoken_text(text)).split() for text in (reference, hypothesis))
    return edit_distance(expected, heard), len(expected)


# For Whisper's text normalisers, which most papers apply before they count word errors.
_ENGLISH = re.compile(r"\s*(?:en|eng|english)?\s*(?:[-_(].*)?", re.IGNORECASE)
_BRACKETS = [("<[", ">]", re.compile(r"[<\[][^>\]]*[>\]]")), ("(", ")", re.compile(r"\([^)]+\)"))]
_LONG_PAUSE = re.compile(r"(?:\s|\b(?:hmm|mm|mhm|mmm|uh|um)\b){20,}+")


def whisper_words(text: str, language: str | None) -> list[str]:
    """Applies the English normaliser, or the basic one if the language is another."""
    english, basic = _normalisers()
    text = _without_brackets(text.lower())
    if not _ENGLISH.fullmatch(language or ""):
        return basic(text).split()
    try:
        return english(_LONG_PAUSE.sub("  ", text)).split()
    except (AssertionError, ValueError):  # it cannot write a number of over 4,300 digits
        return basic(text).split()


def _without_brackets(text: str) -> str:
    """Removes bracketed text as the normalisers would.

    Their patterns take quadratic time on brackets that never close, and on long pauses.
    """
    for openers, closers, pattern in _BRACKETS:
        end = max(map(text.rfind, closers)) + 1
        text = pattern.sub("", text[:end]) + text[end:].translate(
            dict.fromkeys(map(ord, openers), "|")
        )
    return text


@cache
def _normalisers() -> tuple[Callable[[str], str], Callable[[str], str]]:
    from whisper_normalizer.basic import BasicTextNormalizer  # type: ignore[import-untyped]
    from whisper_normalizer.english import EnglishTextNormalizer  # type: ignore[import-untyped]

    english = EnglishTextNormalizer()
    for word in ("kinda", "sorta", "dunno", "cause"):  # the package's own rules, not OpenAI's
        english.replacers.pop(rf"\b{word}\b", None)
    return english, BasicTextNormalizer()


# Aligning takes time that grows with the square of the length, so a reply is aligned only a little
# beyond the longest reference. What follows is counted as insertions, as far as it is read.
_ALIGNED_WORDS, _ALIGNED_CHARACTERS = 120_000, 1_200_000
_READ_CHARACTERS = 2_000_000
# A longer reference is split by character only if it has a script in which `cer` leads.
_SPLIT_CHARACTERS = 10_000
_HAS_UNSPACED = re.compile(f"[{UNSPACED}]").search


class ErrorCounts(NamedTuple):
    """Each rate's errors, reference length and split, under the names that `Record` has."""

    word_errors: int
    reference_words: int
    whisper_errors: int
    whisper_words: int
    char_errors: int
    reference_chars: int
    word_split: Split | None
    whisper_split: Split | None
    char_split: Split | None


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
            expected, heard = in_low_codes(expected, heard)
        return edit_distance(expected, heard, guess) + len(self.excess)

    def split(self, errors: int, marked: Sequence[str], marks: Marks) -> Split | None:
        """None if there are no errors, or no alignment was found. `marks` lie in `marked`."""
        if not errors:
            return None
        whole = [*self.heard, *self.excess] if self.excess else self.heard
        edits = align(self.expected, self.heard, errors - len(self.excess))
        if edits is None or (own := moved(marks, marked, whole)) is None:
            return None
        return split(edits, own, range(len(self.heard), len(whole)))


def count_errors(
    reference: str, reply: str, language: str | None = None, chunks: Sequence[str] = ()
) -> ErrorCounts:
    """`chunks` are the texts that the reply was joined from."""
    words = compared("wer", reference, reply, language)
    whisper = compared("wer_whisper", reference, reply, language)
    characters = _in_characters(words)
    word_errors = whisper_errors = char_errors = words.errors()
    is_right = not word_errors and whisper.expected == whisper.heard
    marked, marks = ([], Marks()) if is_right else _marks(chunks or [reply])
    word_split = whisper_split = char_split = words.split(word_errors, marked, marks)
    if whisper != words:
        whisper_errors = whisper.errors()
        whisper_split = whisper.split(whisper_errors, marked, marks)
    if sum(map(len, characters)) > sum(map(len, words)):  # or else each word is one character
        letters_a_word = len(characters.expected) // max(len(words.expected), 1)
        char_errors = characters.errors(guess=word_errors * (2 + letters_a_word))
        char_split = None
        if len(characters.expected) <= _SPLIT_CHARACTERS or _HAS_UNSPACED(reference):
            char_split = characters.split(char_errors, *_marks_in_characters(marked, marks))
    return ErrorCounts(
        *(word_errors, len(words.expected)),
        *(whisper_errors, len(whisper.expected)),
        *(char_errors, len(characters.expected)),
        *(word_split, whisper_split, char_split),
    )


def _marks(chunks: Sequence[str]) -> tuple[list[str], Marks]:
    """The reply's words, and its loops and cuts among them. With neither, no words are needed."""
    words, loops, cuts, left = list[str](), list[Span](), list[int](), _READ_CHARACTERS
    for chunk in chunks:
        text, at = spoken_text(chunk)[:left], 0
        left -= len(text)
        cuts.append(len(words))
        for start, end in find_loops(text):
            words += normalise(text[at:start]).split()
            first, at = len(words), end
            words += normalise(text[start:end]).split()
            loops.append((first, len(words)))
        if loops or len(chunks) > 1:
            words += normalise(text[at:]).split()
    around = [(max(at - 1, 0), min(at + 1, len(words))) for at in dict.fromkeys(cuts[1:])]
    return words, Marks(loops, around)


def _marks_in_characters(words: list[str], marks: Marks) -> tuple[str, Marks]:
    at = [0, *accumulate(map(len, words))]
    return "".join(words), Marks._make([(at[a], at[b]) for a, b in spans] for spans in marks)


def compared(rate: str, reference: str, reply: str, language: str | None = None) -> Texts:
    texts = [spoken_text(text)[:_READ_CHARACTERS] for text in (reference, reply)]
    if rate == "wer_whisper":
        expected, heard = (whisper_words(text, language) for text in texts)
    else:
        if _has_turkish_case(texts, language):
            texts = [turkish_case(text) for text in texts]
        expected, heard = (normalise(text)[:_READ_CHARACTERS].split() for text in texts)
    words = Texts(expected, heard[:_ALIGNED_WORDS], heard[_ALIGNED_WORDS:])
    return _in_characters(words) if rate == "cer" else words


def _has_turkish_case(texts: list[str], language: str | None) -> bool:
    """With no language, a dotless i shows it, unless the reference may be English."""
    if language:
        return language_code(language) in ("tr", "az")
    return not texts[0].isascii() and any("ı" in text for text in texts)


def _in_characters(words: Texts) -> Texts:
    expected, heard, excess = map("".join, words)
    return Texts(expected, heard[:_ALIGNED_CHARACTERS], heard[_ALIGNED_CHARACTERS:] + excess)
