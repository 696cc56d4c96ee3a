"""Reads which options of a multiple-choice question a reply names. It never guesses."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from earpiece.wire.scripts import UNSPACED

_WORD_CHARACTER = f"[^\\W_{UNSPACED}]"
_START, _END = f"(?<!{_WORD_CHARACTER})", f"(?!{_WORD_CHARACTER}|[#+]|'{_WORD_CHARACTER})"
_FINAL_ANSWER = re.compile(r"<answer>([^<]*)</answer>|\\boxed\{(?:\\text\w*\{)?([^{}]*)\}", re.I)
_ARTICLE = re.compile(r"^(?:an?|the) (?=\S\S)", re.IGNORECASE)
_LETTER = re.compile(rf"{_START}(?<![\w]['.-])([A-Za-z]){_END}(?![.-]{_WORD_CHARACTER})")
_CUE = re.compile(r"(?:answer|option|choice|letter)(?: is| would be)?[ :]*$", re.IGNORECASE)
# "A" and "I" before a word are the article and the pronoun, unless the word is one of these.
_AFTER_A_LETTER = re.compile(r"$|[^ ]| [^a-z]| (?:is|or|and|because|since|seems|fits|matches)\b")


def labelled(choices: Sequence[str]) -> list[str]:
    """The options as the prompt lists them: "A. An owl"."""
    return [f"{letter}. {words}" for letter, words in zip(LETTERS, choices, strict=False)]


def named_options(reply: str, choices: Sequence[str]) -> set[str]:
    """Returns the letters of the options that the reply names, by letter or by their words."""
    marked = ["".join(groups) for groups in _FINAL_ANSWER.findall(reply)]
    text = _plain(marked[-1] if marked else reply)
    options = dict(zip(LETTERS, map(_plain, choices), strict=False))
    if (bare := text.strip("()[]:").upper()) in options:
        return {bare}
    if same := {letter for letter, words in options.items() if words.casefold() == text.casefold()}:
        return same
    named = set()
    # Longest first, and each match is blanked, so that "old man" does not also name "man".
    for letter, words in sorted(options.items(), key=lambda option: -len(option[1])):
        text, count = re.subn(_pattern(letter, words), "\0", text, flags=re.IGNORECASE)
        named |= {letter} if count else set()
    letters = {found[1].upper() for found in _LETTER.finditer(text) if _is_label(found)}
    return named | (letters & options.keys())


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    return " ".join(re.sub(r'[*`"“”]', "", text).split()).strip("'").rstrip(".!?。")


def _pattern(letter: str, words: str) -> str:
    """Matches an option's words, after its own letter or after any article."""
    with_label = rf"{_START}{letter}[.):] ?{re.escape(words)}{_END}"
    if not words or words.upper() in tuple(LETTERS):  # a musical note would be read as a label
        return with_label
    rest = re.escape(_ARTICLE.sub("", words))
    return rf"{with_label}|{_START}(?<!\d[.,])(?:(?:an?|the) )?{rest}{_END}(?![.,]\d)"


def _is_label(found: re.Match[str]) -> bool:
    before = found.string[max(0, found.start() - 30) : found.start()]
    after = found.string[found.end() : found.end() + 30]
    if found[1].islower():
        return after.startswith(")") or bool(_CUE.search(before) and after[:1] in ("", ".", ","))
    return found[1] not in "AI" or bool(_CUE.search(before) or _AFTER_A_LETTER.match(after))
