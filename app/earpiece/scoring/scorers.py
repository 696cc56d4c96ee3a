"""The scorers of `earpiece eval`. Each is one function from a reply to its named scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

from earpiece.scoring.choice import named_options
from earpiece.scoring.exact import exact_match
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
    field: str | None  # the field of /stats by which models are compared
    score: Callable[[str, AnswerKey], dict[str, Any]] | None = None  # None: not scored here
    lower_is_better: bool = False


def exact(reply: str, key: AnswerKey) -> dict[str, Any]:
    return {"exact_match": int(exact_match(reply, key.answers))}


def choice(reply: str, key: AnswerKey) -> dict[str, Any]:
    named, right = named_options(reply, key.choices), {answer[0] for answer in key.answers}
    return {"accuracy": int(bool(named) and named <= right), "unparsed": int(not named)}


def bleu(reply: str, key: AnswerKey) -> dict[str, Any]:
    return translation_scores(reply, key.answers, key.tokeniser or tokeniser(key.language))


SCORERS = {
    "wer": Scorer("word and character error rates", "corpus_wer_whisper", lower_is_better=True),
    "exact": Scorer("exact match", "exact_match", exact),
    "choice": Scorer("multiple choice", "accuracy", choice),
    "bleu": Scorer("BLEU and chrF", "corpus_bleu", bleu),
    "judge": Scorer("a model's verdict", "judge"),
    "none": Scorer("the replies are only saved", None),
}
