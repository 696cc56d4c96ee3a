"""Reads which option of a multiple-choice question a reply chooses. It never guesses."""

from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from earpiece.scoring.reading import Reading, marked_answer
from earpiece.scoring.shape import Phrase, phrase_of, spellings
from earpiece.scoring.words import split_words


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
