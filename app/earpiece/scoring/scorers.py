"""The scorers of `earpiece eval`. Each is one function from a reply to its named scores."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from earpiece.scoring.error_rates import unwrapped
from earpiece.scoring.phrases import CANNOT_TELL
from earpiece.scoring.reading import CORRECTION, CUE, Reading, marked_answer
from earpiece.scoring.shape import Phrase, phrase_of, shape_of, spellings
from earpiece.scoring.translation import tokeniser, translation_scores
from earpiece.scoring.words import Word, split_words

# Reads which option of a multiple-choice question a reply chooses. It never guesses.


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
    return set(Reading(split_words(text), _answers(options), letters).settled())


def _answers(options: dict[str, Phrase]) -> dict[Phrase, str]:
    """Each option's phrases. Its own words win over another option's other spelling."""
    answers = {other: letter for letter, phrase in options.items() for other in spellings(phrase)}
    for letter, phrase in options.items():
        if "".join(phrase).upper() in options:  # a musical note would be read as a label
            answers |= {(letter.lower(), mark, *phrase): letter for mark in ".):"}
        else:
            answers[phrase] = letter
    return answers


# Exact match between a reply's final answer and an accepted one.

_ACCEPTED = "accepted"
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
# Beside a number, each of these makes it another number.
_SCALES = (
    "over under minus negative half quarter point thirty forty fifty sixty seventy eighty ninety "
    "dozen hundred thousand million billion k 十 百 千 万 萬 亿 億 만"
)
# Patterns of a reply's shape, which shape.py explains.
_STATEMENT = re.compile(rf"{CUE}(?=[wW])|{CORRECTION}(?=[wW]+=*\.)")
_ALONE = r"W=*[ar]?=*(?:\.|,?[bsnp])"
_STATED = re.compile(_ALONE)
_UNSTATED = re.compile(rf"^\^(?:w{{0,6}}[=:]+)?{_ALONE}|[.s],?=*W=*\.$")
# "Paris, or…", "…or London.", and another bare answer before or after it
_HEDGE = re.compile(r"W[,.]?s?[oh]|[oh]=*[wW]{1,3}\.|W\.w{1,2}\.|[\^.]w{1,2}\.W\.")


def exact_match(reply: str, expected: tuple[str, ...], language: str | None = None) -> bool | None:
    """Returns None if the reply hedges, or no answer can be read from it."""
    text = reply if (marked := marked_answer(reply)) is None else marked
    if text.strip() and _plain(text) in map(_plain, expected):
        return True
    words, accepted = split_words(text, language), [phrase_of(answer) for answer in expected]
    answers = {form: _ACCEPTED for phrase in accepted for form in (phrase, *spellings(phrase))}
    if (rivals := _rivals(expected, words)) is not None:
        settled = Reading(words, rivals | answers).settled()
        if settled:
            return settled == {_ACCEPTED} if len(settled) == 1 else None
    return _read_words(shape_of(words, answers)[0])


def _plain(text: str) -> str:
    """Drops case, spacing, quotes and a final stop. Keeps signs: -5 is not 5, and C++ is not C."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text.lstrip(" \"'“”‘’`*").rstrip(" \"'“”‘’`*.!?。") or text


def _rivals(expected: tuple[str, ...], words: list[Word]) -> dict[Phrase, str] | None:
    """The wrong answers, where they can be known: any other number, or "no" for "yes"."""
    for answer in expected:
        if opposite := _OPPOSITES.get(_plain(answer)):
            return dict.fromkeys(spellings((opposite,)), opposite)
        if [word.is_number for word in split_words(_plain(answer))] == [True]:
            numbers = [*(word.key for word in words if word.is_number), *_SCALES.split()]
            return {(number,): number for number in numbers}
    return None


def _read_words(shape: str) -> bool | None:
    """Any words could be a rival, so the answer must stand alone where answers stand."""
    stated = [found.end() for found in _STATEMENT.finditer(shape)]
    rest = shape[stated[-1] :] if stated else shape
    if _HEDGE.search(rest):
        return None
    if _STATED.match(rest) if stated else _UNSTATED.search(rest):
        return True
    is_one_clause = re.fullmatch(r"\^[w=&]{1,40}\.", rest)
    return False if CANNOT_TELL not in rest and (stated or is_one_clause) else None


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
