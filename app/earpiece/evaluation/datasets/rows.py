"""Turns one row into a task: its messages, its scorer and its right answers."""

import re
from dataclasses import dataclass, field

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import cell_text, parse_cell, seconds
from earpiece.evaluation.datasets.choices import options_text, read_choices, right_options
from earpiece.evaluation.datasets.columns import RowCells
from earpiece.evaluation.datasets.messages import (
    Folders,
    SegmentTimes,
    last_question,
    read_clip,
    read_messages,
    with_segment,
)
from earpiece.evaluation.identity import task_name
from earpiece.evaluation.tasks import DEFAULT_PROMPT, Message, Task, files_of, parts_of
from earpiece.records import Intent
from earpiece.tables.numerals import Numerals
from earpiece.wire.messages import text_of
from earpiece.wire.request.intent import intent_of_type

CHOICE_PROMPT = "Which option fits the audio?"
SCORER_OF_KIND = {"transcript": "wer", "translation": "bleu"}
INTENT_OF_SCORER: dict[str, Intent] = {"wer": "transcript", "bleu": "translation"}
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
class TaskBuilder:
    """Builds the tasks of one file, with the defaults that the command line gave."""

    folders: Folders
    method: str | None = None  # None: each row chooses its own
    prompt: str | None = None  # None: the usual one for the scorer
    language: str | None = None
    cut_files: set[str] = field(default_factory=set)  # those that some row gives a start for
    numerals: Numerals = field(default_factory=Numerals)

    def task(self, place: str, cells: RowCells) -> Task:
        """Raises `UsageError` with the cause, to which the caller adds the place."""
        messages, has_audio, has_prompt = self._messages(cells)
        task_type = cell_text(cells.take("task_type")) or None
        given = cells.take_choices()
        choices = () if given in (None, [], "[]") else read_choices(given)
        # Named before the default prompt is added, so that runs with two prompts pair up.
        name = cell_text(cells.take("id")) or task_name(messages, choices)
        method = self.method or _method(cells, task_type, choices)
        language = self._language(cells, method)
        subset, group = cell_text(cells.take("subset")), cell_text(cells.take("group"))
        expected = _answers(cells, method)
        cells.check_unused(files_of(messages))
        if not has_audio and not has_prompt:
            raise UsageError(
                "the row has no 'audio_filepath', 'messages' or 'prompt'. Its columns are: "
                f"{', '.join(cells.fields)[:300] or 'none'}. Give --column audio=NAME, or "
                "--header if those are not the columns' names."
            )
        _check_answers(expected, method, choices)
        if not has_prompt and (prompt := self._default_prompt(method, language, choices)):
            messages[0]["content"].append({"type": "text", "text": prompt})
        if choices:
            _list_options(last_question(messages), choices)
            expected = _accepted(expected, choices, method)
            task_type = task_type or "mcq"  # so that a long clip gets one answer
        intent = INTENT_OF_SCORER.get(method, "answer")
        labels = language, subset or None, group or None, intent
        return Task(name, place, messages, expected, method, task_type, has_audio, choices, *labels)

    def _messages(self, cells: RowCells) -> tuple[list[Message], bool, bool]:
        """Returns the messages, whether they hold audio, and whether the row gave any words."""
        given = cells.take("messages")
        prompt = cells.take("prompt") if given is None else None
        if isinstance(prompt, list):  # a conversation, as in data sets for reinforcement learning
            given = prompt
        if given is None:
            content = [] if prompt is None else str(prompt)
            messages, has_audio = [{"role": "user", "content": content}], False
        else:
            messages, has_audio = read_messages(given, self.folders)
        # NeMo-Skills names a file on both the row and the message.
        clips = cells.take_audio() if not has_audio or "audio" in cells.roles.chosen else []
        if clips:
            times = self._times(cells, bool(self.cut_files) and str(clips) in self.cut_files)
            asker = last_question(messages)
            parts = [read_clip(clip, self.folders, times) for clip in clips]
            asker["content"] = [*parts, *parts_of([asker])]
        elif len(files := files_of(messages)) == 1 and files[0].offset is None:
            messages = with_segment(messages, self._times(cells, False))
        return messages, has_audio or bool(clips), given is not None or prompt is not None

    def _times(self, cells: RowCells, others_cut_it: bool) -> SegmentTimes:
        """The first segment of a file often has no start, where the others have one."""
        start = self._seconds(cells, "start")
        if start is None and not others_cut_it and "end" not in cells.roles.chosen:
            return SegmentTimes()
        start, end, duration = start or 0.0, self._seconds(cells, "end"), None
        if end is None or cells.column("duration"):
            duration = self._seconds(cells, "duration") or None
        if end is not None and end <= start:
            raise UsageError(f"the segment ends at {end:g}, which is not after its start.")
        if end is not None and (duration is None or abs(start + duration - end) > 0.02):
            duration = round(end - start, 6)
        # In NeMo's manifests, `offset` always counts in the file that the row names.
        return SegmentTimes(start, duration, cells.column("start") != "offset")

    def _seconds(self, cells: RowCells, role: str) -> float | None:
        name = cells.column(role)
        try:
            return seconds(name, cells.take(role), self.numerals) if name else None
        except UsageError as error:
            raise UsageError(f"{error} To leave it out, give --column ignore={name}.") from None

    def _language(self, cells: RowCells, method: str) -> str | None:
        """The reference's language. In a translation's row, `language` is often the speech's."""
        if self.language or method not in ("wer", "bleu"):
            return self.language
        targeted = method == "bleu" and "language" not in cells.roles.chosen
        role = "target_language" if targeted else "language"
        if (name := cells.column(role)) and not cell_text(cells.fields.get(name)).isdigit():
            return cell_text(cells.take(role))
        return None

    def _default_prompt(self, method: str, language: str | None, choices: tuple[str, ...]) -> str:
        if self.prompt is not None:
            return self.prompt
        if method != "bleu":
            return CHOICE_PROMPT if choices else DEFAULT_PROMPT
        name = _LANGUAGE_NAMES.get(re.split("[-_]", language or "")[0].lower())
        target = f" into {name or f'the language {language!r}'}" if language else ""
        return f"Translate the audio{target}. Reply with the translation only."


def _method(cells: RowCells, task_type: str | None, choices: tuple[str, ...]) -> str:
    if choices:
        return "choice"
    if method := SCORER_OF_KIND.get(intent_of_type(task_type) or ""):
        return method
    if cells.column("answer"):
        return "exact"
    named = "translation" in cells.roles.chosen
    return "bleu" if cells.column("translation") and (named or not cells.column("text")) else "wer"


def _answers(cells: RowCells, method: str) -> tuple[str, ...]:
    for role in ("answer", "translation", "text") if method == "bleu" else ("answer", "text"):
        if (value := cells.take(role)) is not None:
            break
    else:  # a clip in which nobody speaks
        silent = cells.is_blank("text") or (method == "wer" and _says_nothing(cells))
        return ("",) if silent else ()
    if isinstance(listed := parse_cell(value), list) and all(isinstance(a, str) for a in listed):
        value = listed
    return tuple(map(cell_text, value if isinstance(value, list) else [value]))


def _says_nothing(cells: RowCells) -> bool:
    """An empty answer is a reference only in a row whose `task_type` asks for a transcript."""
    return bool(cells.column("task_type")) and cells.is_blank("answer")


def _check_answers(answers: tuple[str, ...], method: str, choices: tuple[str, ...]) -> None:
    if not answers and method != "none":
        raise UsageError(
            "the row has no 'text' or 'expected_answer' to score against. Add one, name its "
            "column with --column text=NAME or --column answer=NAME, or give --score none."
        )
    if len(answers) > 1 and method == "wer":
        raise UsageError("a word error rate needs one reference, and the row has a list of them.")
    if method == "choice" and not choices:
        raise UsageError("the row has no choices. Name their column with --column choices=NAME.")


def _list_options(asker: Message, choices: tuple[str, ...]) -> None:
    if not (added := options_text(text_of(asker.get("content")), choices)):
        return
    parts = asker["content"] = list(parts_of([asker]))
    if parts and isinstance(parts[-1], dict) and isinstance(parts[-1].get("text"), str):
        added = f"{parts.pop()['text']}\n{added}"
    parts.append({"type": "text", "text": added})


def _accepted(answers: tuple[str, ...], choices: tuple[str, ...], method: str) -> tuple[str, ...]:
    if method not in ("choice", "exact", "judge"):
        return answers
    right = right_options(answers, choices)
    if method == "choice":
        return right
    return tuple(form for option in right for form in (option, *option.split(". ", 1)))
