"""The scorers of `earpiece eval`. Each is one function from a reply to its named scores."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from earpiece.scoring.error_rates import turkish_case, unwrapped
from earpiece.scoring.numbers import is_same_number
from earpiece.scoring.phrases import CANNOT_TELL
from earpiece.scoring.reading import CORRECTION, CUE, REPORTED, Reading, marked_answer
from earpiece.scoring.shape import Phrase, phrase_of, spellings
from earpiece.scoring.translation import tokeniser, translation_scores
from earpiece.scoring.words import Word, split_words
from earpiece.wire.languages import language_code


class AnswerKey(NamedTuple):
    """What a reply is scored against."""

    answers: tuple[str, ...]  # for multiple choice, each starts with its option's letter
    choices: tuple[str, ...] = ()
    language: str | None = None
    tokeniser: str | None = None  # BLEU's, which all tasks of a subset share


class Scorer(NamedTuple):
    """One value of `--score`."""

    description: str
    score: Callable[[str, AnswerKey], dict[str, Any]] | None = None  # None: not scored here


def exact(reply: str, key: AnswerKey) -> dict[str, Any]:
    is_right = exact_match(reply, key.answers, key.language)
    return {"exact_match": int(bool(is_right)), "unparsed": int(is_right is None)}


def choice(reply: str, key: AnswerKey) -> dict[str, Any]:
    named, right = named_options(reply, key.choices), {answer[0] for answer in key.answers}
    is_right = bool(named) and named <= right
    return {"accuracy": int(is_right), "unparsed": int(not is_right and len(named) != 1)}


def bleu(reply: str, key: AnswerKey) -> dict[str, Any]:
    tokenise = key.tokeniser or tokeniser(key.language)
    return translation_scores(unwrapped(reply), key.answers, tokenise)


SCORERS = {
    "wer": Scorer("word and character error rates"),
    "exact": Scorer("exact match", exact),
    "choice": Scorer("multiple choice", choice),
    "bleu": Scorer("BLEU and chrF", bleu),
    "judge": Scorer("a model's verdict"),
    "none": Scorer("the replies are only saved"),
}


def labelled(choices: Sequence[str]) -> list[str]:
    """The options as the prompt lists them: "A. An owl"."""
    return [f"{letter}. {words}" for letter, words in zip(LETTERS, choices, strict=False)]


def named_options(reply: str, choices: Sequence[str]) -> set[str]:
    """The letter that the reply settles on. There are several if it hedges, or none."""
    text = reply if (marked := marked_answer(reply)) is None else marked
    letters = LETTERS[: len(choices)]
    options = dict(zip(letters, map(phrase_of, choices), strict=False))
    whole = phrase_of(text)
    if (bare := "".join(whole).strip("():").upper()) in options:
        return {bare}
    if whole and (same := {letter for letter, phrase in options.items() if phrase == whole}):
        return same
    numbers = _numbers(dict(zip(letters, choices, strict=False)))
    words = split_words(text, expects_number=len(numbers) == len(options))
    answers = _same_numbers(words, numbers) | _answers(options)
    return set(Reading(words, answers, letters).settled())


def _answers(options: dict[str, Phrase]) -> dict[Phrase, str]:
    """Each option's phrases. Its own words win over another option's other spelling."""
    answers = {other: letter for letter, phrase in options.items() for other in spellings(phrase)}
    for letter, phrase in options.items():
        if "".join(phrase).upper() in options:  # a musical note would be read as a label
            answers |= {(letter.lower(), mark, *phrase): letter for mark in ".):"}
        else:
            answers[phrase] = letter
    return answers


def _numbers(answers: Mapping[str, str]) -> dict[str, str]:
    """Those of the named answers that are one number and nothing more, in digits."""
    split = {name: split_words(_plain(text), expects_number=True) for name, text in answers.items()}
    return {name: ws[0].key for name, ws in split.items() if len(ws) == 1 and ws[0].is_number}


def _same_numbers(words: list[Word], numbers: Mapping[str, str]) -> dict[Phrase, str]:
    """The reply's own ways to write these numbers, with their names."""
    said = {word.key for word in words if word.is_number}
    return {(key,): name for key in said for name, n in numbers.items() if is_same_number(key, n)}


_ACCEPTED = "accepted"
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
# Beside a number, each of these makes it another number.
_MODIFIERS = """over, under, minus, negative, half, quarter, point, dozen, k, hundreds, thousands,
    millions, or more, or less, or fewer, or higher, or lower, or above, and up, and above, plus,
    o más, ou plus, oder mehr, или больше, 以上, 以下, 亿, 億, 만, 이상"""
_OTHER_NUMBERS = {phrase_of(text): text for text in _MODIFIERS.split(",")}
# Patterns of a reply's shape, which shape.py explains.
_STATEMENT = re.compile(rf"{CUE}(?=[wW])|{CORRECTION}(?=[wW]+=*\.)")
_ALONE = r"W=*[ar]?=*(?:\.|,?[bs]|,[np]=*w)"
_STATED = re.compile(f"{_ALONE}|W[np]w")
_UNSTATED = re.compile(rf"^\^(?:w{{0,6}}[=:]+)?{_ALONE}|[.s],?=*W=*\.$")
# "Paris, or…", "…or London.", and another bare answer before or after it
_HEDGE = re.compile(r"W[,.]?s?[oh]|W,?s=w{1,2}\.|[oh]=*[wW]{1,3}\.|W\.w{1,2}\.|[\^.]w{1,2}\.W\.")


def exact_match(reply: str, expected: tuple[str, ...], language: str | None = None) -> bool | None:
    """Returns None if the reply hedges, or no answer can be read from it."""
    text = reply if (marked := marked_answer(reply)) is None else marked
    if language_code(language) == "tr":
        text, expected = turkish_case(text), tuple(map(turkish_case, expected))
    if text.strip() and _plain(text) in map(_plain, expected):
        return True
    numbers = _numbers({answer: answer for answer in expected})
    words = split_words(text, language, expects_number=bool(numbers))
    accepted = [*map(phrase_of, expected), *_same_numbers(words, numbers)]
    answers = {form: _ACCEPTED for phrase in accepted for form in (phrase, *spellings(phrase))}
    rivals = _other_numbers(words) if numbers else _opposites(expected)
    if rivals and (settled := Reading(words, rivals | answers).settled()):
        return settled == {_ACCEPTED} if len(settled) == 1 else None
    return _read_words(Reading(words, answers))


def _plain(text: str) -> str:
    """Drops case, spacing, quotes and a final stop. Keeps signs: -5 is not 5, and C++ is not C."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text.lstrip(" \"'“”‘’`*").rstrip(" \"'“”‘’`*.!?。") or text


def _other_numbers(words: list[Word]) -> dict[Phrase, str]:
    return _OTHER_NUMBERS | {(word.key,): word.key for word in words if word.is_number}


def _opposites(expected: tuple[str, ...]) -> dict[Phrase, str]:
    opposites = filter(None, (_OPPOSITES.get(_plain(answer)) for answer in expected))
    return {form: opposite for opposite in opposites for form in spellings((opposite,))}


def _read_words(reading: Reading) -> bool | None:
    """Any words could be a rival, so the answer must stand alone where answers stand."""
    shape = re.sub(REPORTED, "t", reading.shape)
    stated = [found.end() for found in _STATEMENT.finditer(shape)]
    rest = shape[stated[-1] :] if stated else shape
    if _HEDGE.search(rest):
        return None
    if _STATED.match(rest) if stated else _UNSTATED.search(rest):
        return True if reading.settled() == {_ACCEPTED} else None
    is_one_clause = re.fullmatch(r"\^[w=&]{1,40}\.", rest)
    return False if CANNOT_TELL not in rest and (stated or is_one_clause) else None
