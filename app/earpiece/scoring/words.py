"""Splits an answer into words and marks, with every number in one form."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from earpiece.scoring import numbers
from earpiece.wire.languages import UNSPACED, language_code

# Korean writes its particles with no space before them, so it is split as Chinese is.
_SYLLABLES = UNSPACED + "\uac00-\ud7a3"
_LETTER = f"(?:[^\\W\\d_{_SYLLABLES}]|[\u0900-\u0963\u0970-\u0dff])"  # with Indic vowel signs
_WORD = re.compile(
    r"(?P<number>(?:(?<![\w)])[-+]|(?<=[^\x00-\u2fff])-)?"
    r"(?:\d{1,3}(?:[ ']\d{3}){1,6}(?!\d)|(?<![\w.])\.\d+|\d+)(?:[-.,:/eE]\d+)*(?:\+(?! ?\d))?)"
    r"|(?:[A-Za-z]\.){2,}"  # U.S.A.
    rf"|(?<!{_LETTER})(?i:[cdjlmnst]|qu)'(?!d[iı]r\b)(?=\w\w"
    rf"|[aàéè])"  # French c'est, not Turkish C'dir
    r"|(?<=\w)'(?i:s|d|ll|m|re|ve)\b"
    rf"|{_LETTER}+\d*(?:[#+]+(?!\w))?|\S|\n"
)
_DECORATION = re.compile(
    r"\\(?:text|math)[a-z]{0,4}(?=\{)|\\[()\[\],!]"
    r"|[*`\"“”„«»「」『』{}$\u064b-\u0652\ufe0f\u200e\u200f]"
    r"|(?<![^\W_])_+|_+(?![^\W_])|(?<![^\n])[ \t]*(?:#+|[-•>])(?= )"
)
_MARKS = str.maketrans("’‘−–—―。।、،؛؟٫٬[]【】¿¡⁄", "''----..,,;?.,()()  /")
_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=[^\W\d])")
_RANGE = re.compile(r"(?<=\d) - (?=\d)")
_CANNOT, _NOT = re.compile(r"\bcan(?:'t| not)\b", re.I), re.compile(r"n't\b", re.I)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_MIXED_NUMBER = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")  # so that 1½ does not become 11/2

# Words that look like a number: "the loud one", "un chien", "due to", and "一共" (in all).
_NO_NUMBER = re.compile(
    r"(?:the|this|that|no|which|each|right|correct|best|[第这這每唯]) (?:one|[一二三四五]) .*"
    r"|\S* (?:一 [共些起下般样樣直定段]|十 分)"
)
_ARTICLES = ("un", "une", "um", "uma", "una", "ein", "een", "ett", "bir", "sei", "một", "एक")
_ALSO_ENGLISH = ("due", "seize", "elf", "null", "cent", "cents", "on", "bin", "sex", "lima", "once")
_SHOWS_ENGLISH = ("the", "is", "are", "it", "to", "of", "i", "and", "only", "just")


class Word(NamedTuple):
    """A word, a number, a mark, or one character of a script without spaces."""

    key: str  # what it is compared by
    written: str
    is_number: bool = False


def split_words(
    text: str, language: str | None = None, *, expects_number: bool = False
) -> list[Word]:
    """Markdown and quotes are dropped. `language` decides what 1,500 and 1.500 are.

    Numbers in words are read in English, and in other languages too if one is expected.
    """
    text = _MIXED_NUMBER.sub(" ", _LATEX_FRACTION.sub(r"\1/\2", text))
    text = unicodedata.normalize("NFKC", text).translate(_MARKS)
    text = _DECORATION.sub("", _NOT.sub(" not", _CANNOT.sub("cannot", text)))
    text = _RANGE.sub("-", _HYPHEN.sub(" ", text))
    code = language_code(language)
    words: list[Word] = []
    for found in _WORD.finditer(text):
        if found["number"]:
            words.append(Word(numbers.from_digits(found[0], code), found[0], True))
        elif key := found[0].casefold().strip("'"):
            words.append(Word(key, found[0]))
    return list(_with_spelled_numbers(words, code, expects_number))


def _with_spelled_numbers(
    words: list[Word], language: str | None, in_any_language: bool
) -> Iterator[Word]:
    spelled = [word.written.lower().replace("i\u0307", "i") for word in words]
    doubtful = _doubtful_numbers(spelled, language)
    at = 0
    while at < len(words):
        value, length = numbers.from_words(spelled, at, in_any_language) or (None, 1)
        if value is None or (length == 1 and _is_no_number(spelled, at, doubtful)):
            yield words[at]
        else:
            yield Word(str(value), " ".join(spelled[at : at + length]), True)
        at += length


def _doubtful_numbers(spelled: list[str], language: str | None) -> tuple[str, ...]:
    """Other languages' numbers that may be something else in this text."""
    english: tuple[str, ...] = () if language == "es" else ("once",)  # 11 in Spanish
    if language == "en" or any(word in _SHOWS_ENGLISH for word in spelled):
        english = _ALSO_ENGLISH
    return english if sum(word.isalnum() for word in spelled) <= 1 else english + _ARTICLES


def _is_no_number(spelled: list[str], at: int, doubtful: tuple[str, ...]) -> bool:
    before, after = spelled[at - 1] if at else "", "".join(spelled[at + 1 : at + 2])
    return spelled[at] in doubtful or bool(_NO_NUMBER.match(f"{before} {spelled[at]} {after}"))
