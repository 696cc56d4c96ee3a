"""What a row asks of the model, and so which prompt, scorer and reference suit it."""

import re
from dataclasses import dataclass, field

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.columns import RowCells
from earpiece.evaluation.tasks import DEFAULT_PROMPT, Message
from earpiece.records import Intent
from earpiece.wire.messages import text_of
from earpiece.wire.request.intent import decide_intent, intent_of_type

CHOICE_PROMPT = "Which option fits the audio?"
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
