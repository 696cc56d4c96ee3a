"""Reads a multiple-choice row: its options, which of them are right, and how to ask."""

import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from string import ascii_uppercase as LETTERS
from typing import Any

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import cell_text, english_truth, parse_cell
from earpiece.scoring.choice import labelled
from earpiece.tables.numerals import has_decimal_comma

INSTRUCTION = "Answer with the letter of the right option."
_LABEL = r"(?:\({0}\)[.:]?\s*|{0}\)\s*|{0}[.:]\s+)"


def read_choices(cell: Any) -> tuple[str, ...]:
    """Returns the options' words, without any letters that they came with."""
    given = parse_cell(cell)
    if isinstance(given, dict):  # {"A": …, "B": …}, or {"label": […], "text": […]}
        lettered = sorted(key.upper() for key in given) == list(LETTERS[: len(given)])
        given = [given[k] for k in sorted(given, key=str.upper)] if lettered else given.get("text")
    if isinstance(given, str):
        given = _split_at_letters(given)
    if not isinstance(given, list) or any(isinstance(one, dict | list) for one in given):
        given = []
    options = list(map(cell_text, given))
    if not 2 <= len(options) <= len(LETTERS) or not all(options):
        raise UsageError(
            f'the choices must be a list of 2 to 26 options, none empty, such as ["Yes", "No"]. '
            f"The row has {cell_text(cell)[:80]}."
        )
    bare = [
        re.sub(f"^{_LABEL.format(letter)}", "", option, flags=re.IGNORECASE)
        for letter, option in zip(LETTERS, options, strict=False)
    ]
    all_lettered = all(new and new != old for new, old in zip(bare, options, strict=True))
    return tuple(bare if all_lettered else options)


def _split_at_letters(text: str) -> list[str]:
    """Splits "(A) An owl (B) A fox" before each letter in turn."""
    starts: list[int] = []
    for letter in LETTERS:
        pattern = re.compile(rf"(?<!\S){_LABEL.format(letter)}")
        if not (found := pattern.search(text, starts[-1] + 1 if starts else 0)):
            break
        starts.append(found.start())
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]


def right_options(answers: tuple[str, ...], choices: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the options that the answers name, as "B. A fox". Words win over a letter."""
    right: list[str] = []
    options = list(zip(LETTERS, map(_folded, choices), labelled(choices), strict=False))
    for answer in answers:
        text = _folded(answer)
        found = [shown for _, words, shown in options if words == text] or [
            shown
            for letter, words, shown in options
            if re.fullmatch(rf"\(?{letter}(?:[.):]+ ?(?:{re.escape(words)})?)?", text, re.I)
        ]
        if not found and _words(text):  # benchmarks differ from their own options in punctuation
            found = [shown for _, words, shown in options if _words(words) == _words(text)]
        if not found:
            found = [shown for _, words, shown in options if _value(words) == _value(answer)]
        if not found:
            why = ", since a number may count from 0 or from 1" if answer.isdigit() else ""
            raise UsageError(
                f"the answer '{answer[:80]}' is none of the choices. "
                f"Give the option's words or its letter{why}."
            )
        right += found
    return tuple(dict.fromkeys(right))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


def _value(text: str) -> Decimal | str:
    """A spreadsheet saves the option "4" as 4.0, and "Yes" may be given as TRUE."""
    text = _folded(english_truth(text))
    if has_decimal_comma(text) or re.fullmatch(r"-?\d+(?:\.\d+)?", text):
        with suppress(InvalidOperation):
            return Decimal(text.replace(",", "."))
    return {"true": "yes", "false": "no"}.get(text, text)


def _words(text: str) -> list[str]:
    return re.findall(r"[-+]?\d[\d.,]*\d|[-+]?\d|[^\W\d]+[#+]*", text)


def options_text(question: str, choices: tuple[str, ...]) -> str:
    """What to add to the question. Nothing, if it already lists the options by letter."""
    listed = all(
        re.search(_LABEL.format(letter) + re.escape(words), question, re.IGNORECASE)
        for letter, words in zip(LETTERS, choices, strict=False)
    )
    return "" if listed else "\n".join([*labelled(choices), INSTRUCTION])
