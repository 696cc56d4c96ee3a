"""The scorers of `earpiece eval`. Each is one function from a reply to its named scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

from earpiece.scoring.choice import named_options
from earpiece.scoring.exact import exact_match
from earpiece.scoring.markup import unwrapped
from earpiece.scoring.translation import tokeniser, translation_scores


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
