"""What a row asks of the model, and so which prompt, options, scorer and reference suit it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from string import ascii_uppercase as LETTERS
from typing import Any

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import cell_text, english_truth, parse_cell
from earpiece.evaluation.datasets.columns import RowCells
from earpiece.evaluation.tasks import DEFAULT_PROMPT, Message
from earpiece.records import Intent
from earpiece.scoring.scorers import labelled
from earpiece.tables.cells import has_decimal_comma
from earpiece.wire.body import text_of
from earpiece.wire.request.intent import decide_intent, intent_of_type

CHOICE_PROMPT = "Which option fits the audio?"
INSTRUCTION = "Answer with the letter of the right option."
_LABEL = r"(?:\({0}\)[.:]?\s*|{0}\)\s*|{0}[.:]\s+)"
_SCORERS: dict[Intent, str] = {"transcript": "wer", "translation": "bleu", "answer": "exact"}
_LANGUAGE_NAMES = {
    "ar": "Arabic",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fr": "French",
    "hi": "Hindi",
    "id": "Indonesian",
    "it": "Italian",
    "ja": "Japanese",
    "ko": "Korean",
    "nl": "Dutch",
    "pt": "Portuguese",
    "ru": "Russian",
    "tr": "Turkish",
    "zh": "Chinese",
}


@dataclass
class IntentReader:
    """Finds what the rows of one file ask for."""

    method: str | None  # from --score
    text_is_reply: bool  # in chat rows `text` is what the assistant said, and may be anything
    _of_prompts: dict[tuple[tuple[str, str], ...], Intent | None] = field(default_factory=dict)

    def intent(self, cells: RowCells, task_type: str | None, messages: list[Message]) -> Intent:
        """Goes by the type, then by the prompt, then by the scorer, then by the columns."""
        if stated := intent_of_type(task_type) or self._asked(messages):
            return stated
        if self.method in ("wer", "bleu"):
            return "transcript" if self.method == "wer" else "translation"
        if cells.column("answer") or (self.text_is_reply and has_words(messages)):
            return "answer"
        named = "translation" in cells.roles.chosen
        is_translation = cells.column("translation") and (named or not cells.column("text"))
        return "translation" if is_translation else "transcript"

    def _asked(self, messages: list[Message]) -> Intent | None:
        """Returns None if the messages name no task."""
        texts = tuple((str(m.get("role")), text_of(m.get("content"))) for m in messages)
        if texts not in self._of_prompts:
            asked = decide_intent(None, messages, has_reference=True)
            is_assumed = asked == "transcript" and (
                not has_words(messages) or decide_intent(None, messages) != asked
            )
            self._of_prompts[texts] = None if is_assumed else asked
        return self._of_prompts[texts]

    def scorer(self, cells: RowCells, intent: Intent, task_type: str | None) -> str:
        """Raises where the row has only a `text`, which may just be what is said in the clip."""
        if self.method:
            return self.method
        if (name := cells.column("text")) and not cells.column("answer"):
            is_stated = self.text_is_reply or task_type or cells.column("translation")
            if intent == "answer":
                raise UsageError(
                    "the row asks a question, so word errors may be the wrong score. Give --score "
                    "exact or --judge MODEL if its reference is the answer, or --score wer if "
                    "it is a transcript. If the question was for the speaker, ignore its column."
                )
            if intent == "translation" and not is_stated:
                raise UsageError(
                    f"the row asks for a translation, and '{name}' may be a transcript. If it is "
                    "the translation, give --score bleu. If not, give --column translation=NAME."
                )
        return _SCORERS[intent]


def has_words(messages: list[Message]) -> bool:
    return any(text_of(message.get("content")).strip() for message in messages)


def reference_roles(cells: RowCells, intent: Intent, task_type: str | None) -> tuple[str, ...]:
    """The roles that may hold the reference, in the order to try."""
    if intent == "translation":
        return "answer", "translation", "text"
    # With a type such as ASR, harnesses keep the transcript in `expected_answer`.
    if intent == "transcript" and not task_type and "answer" not in cells.roles.chosen:
        return "text", "answer"
    return "answer", "text"


def default_prompt(intent: Intent, language: str | None, choices: tuple[str, ...]) -> str:
    """For a row with no words of its own. Raises where any prompt would be a guess."""
    if choices:
        return CHOICE_PROMPT
    if intent == "transcript":
        return DEFAULT_PROMPT
    if intent == "answer":
        raise UsageError(
            "the row has no question for its answer. Give --prompt, such as 'Answer the question "
            "in the audio.', or --column prompt=NAME. If a transcript is wanted, give --score wer."
        )
    if not language:
        raise UsageError(
            "the row does not say which language to translate into. Give --language, or "
            "--column target_language=NAME."
        )
    name = _LANGUAGE_NAMES.get(re.split("[-_]", language)[0].lower())
    target = name or f"the language {language!r}"
    return f"Translate the audio into {target}. Reply with the translation only."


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
