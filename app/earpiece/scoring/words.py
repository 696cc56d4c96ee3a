"""Splits an answer into words and marks, with every number in one form."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from earpiece.wire.languages import UNSPACED, language_code

# Korean writes its particles with no space before them, so it is split as Chinese is.
_SYLLABLES = UNSPACED + "\uac00-\ud7a3"
_LETTER = f"(?:[^\\W\\d_{_SYLLABLES}]|[\u0900-\u0963\u0970-\u0dff])"  # with Indic vowel signs
_WORD = re.compile(
    r"(?P<number>(?:(?<![\w)])[-+]|(?<=[^\x00-\u2fff])-)?"
    r"(?:\d{1,3}(?:[ ']\d{3}){1,6}(?!\d)|(?<![\w.])\.\d+|\d+)(?:[-.,:/eE]\d+)*)"
    r"|(?:[A-Za-z]\.){2,}"  # U.S.A.
    rf"|(?<!{_LETTER})(?i:[cdjlmnst]|qu)'(?=\w\w|[aàéè])|(?<=\w)'(?i:s|d|ll|m|re|ve)\b"
    rf"|{_LETTER}+\d*(?:[#+]+(?!\w))?|\S|\n"
)
_DECORATION = re.compile(
    r"\\(?:text|math)[a-z]{0,4}(?=\{)|\\[()\[\],!]|[*`\"“”„«»「」『』{}$\u064b-\u0652\ufe0f\u200e\u200f]"
    r"|(?<![^\W_])_+|_+(?![^\W_])|(?<![^\n])[ \t]*(?:#+|[-•>])(?= )"
)
_MARKS = str.maketrans("’‘−–—―。।、،؛؟٫٬[]【】¿¡", "''----..,,;?.,()()  ")
_HYPHEN = re.compile(r"(?<=[^\W\d])-(?=[^\W\d])")
_RANGE = re.compile(r"(?<=\d) - (?=\d)")
_CANNOT, _NOT = re.compile(r"\bcan(?:'t| not)\b", re.I), re.compile(r"n't\b", re.I)
_NAMES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty"""
_NUMBER_NAMES = {name: str(number) for number, name in enumerate(_NAMES.split())}
_BEFORE_A_PRONOUN = ("the", "this", "that", "no", "which", "each", "right", "correct", "best")
_DECIMAL_COMMA = "cs da de el es fi fr hu id it nl no pl pt ro ru sv tr uk vi"
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d\d)*(?:{0}\d{{3}})+"  # India groups by two
_NUMBER_FORMS = [
    (re.compile(rf"[-+]?(?:{whole})(?:\{point}\d+)?"), point)
    for whole, point in (
        (_GROUPED.format("[, ']"), "."),
        (r"0|[1-9]\d*|", "."),
        (r"0|[1-9]\d*", ","),
        (_GROUPED.format("[. ']"), ","),
    )
]


class Word(NamedTuple):
    """A word, a number, a mark, or one character of a script without spaces."""

    key: str  # what it is compared by
    written: str
    is_number: bool = False


def split_words(text: str, language: str | None = None) -> list[Word]:
    """Markdown and quotes are dropped. `language` decides only what 1,500 and 1.500 are."""
    text = unicodedata.normalize("NFKC", text).translate(_MARKS)
    text = _DECORATION.sub("", _NOT.sub(" not", _CANNOT.sub("cannot", text)))
    text = _RANGE.sub("-", _HYPHEN.sub(" ", text))
    has_decimal_comma = language_code(language) in _DECIMAL_COMMA.split()
    words: list[Word] = []
    for found in _WORD.finditer(text):
        written, key = found[0], found[0].casefold().strip("'")
        if found["number"]:
            words.append(Word(_number(written, has_decimal_comma), written, True))
        elif key in _NUMBER_NAMES and not (key == "one" and _ends_with(words, _BEFORE_A_PRONOUN)):
            words.append(Word(_NUMBER_NAMES[key], written, True))
        elif key:
            words.append(Word(key, written))
    return words


def _ends_with(words: list[Word], keys: tuple[str, ...]) -> bool:
    return bool(words) and words[-1].key in keys


def _number(written: str, has_decimal_comma: bool) -> str:
    """A code such as 007, a date, a time or a range stays as it is written."""
    text = "".join(str(unicodedata.decimal(sign, sign)) for sign in written)
    for form, point in reversed(_NUMBER_FORMS) if has_decimal_comma else _NUMBER_FORMS:
        if form.fullmatch(text):
            digits = re.sub(rf"[^-\d{point}]", "", text).replace(",", ".")
            plain = f"{Decimal(digits):f}"
            return plain.rstrip("0").rstrip(".") if "." in plain else plain
    return text
