"""Turns one row into a task: its messages, its scorer and its right answers."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import (
    cell_text,
    channel_number,
    english_truth,
    parse_cell,
    seconds,
    without_exponent,
)
from earpiece.evaluation.datasets.columns import ColumnRoles, RowCells
from earpiece.evaluation.datasets.layouts import DataFile
from earpiece.evaluation.datasets.messages import (
    Folders,
    SegmentTimes,
    last_question,
    read_clip,
    read_messages,
    with_channel,
    with_segment,
)
from earpiece.evaluation.datasets.questions import (
    IntentReader,
    default_prompt,
    has_words,
    options_text,
    read_choices,
    reference_roles,
    right_options,
)
from earpiece.evaluation.datasets.source import column_name
from earpiece.evaluation.plan import task_name
from earpiece.evaluation.tasks import Message, Task, files_of, parts_of
from earpiece.records import Intent
from earpiece.scoring.error_rates import normalise
from earpiece.tables.cells import Numerals, has_decimal_comma, is_nan, with_decimal_point
from earpiece.wire.body import text_of

T = TypeVar("T")


class TaskBuilder:
    """Builds the tasks of one file, with the defaults that the command line gave."""

    def __init__(
        self,
        file: DataFile,
        roles: ColumnRoles,
        folders: Folders,
        *,
        method: str | None,  # None: each row chooses its own
        prompt: str | None,  # for rows with none. None: the usual one
        language: str | None,
    ) -> None:
        self._file, self._folders, self._survey = file, folders, _Survey(file, roles)
        self._prompt, self._language_flag = prompt, language
        self._method = method or (None if file.layout.scored else "none")
        self._intents = IntentReader(self._method, file.layout.text_is_reply)
        self._numerals = Numerals()
        self.with_own_prompt = 0  # how many rows did not need a prompt from us

    def task(self, place: str, cells: RowCells) -> Task:
        """Raises `UsageError` with the cause, to which the caller adds the place."""
        is_conversation = bool(cells.column("messages"))
        messages, has_audio = self._messages(cells)
        task_type = cell_text(cells.take("task_type")) or None
        given = cells.take_choices()
        choices = () if parse_cell(given) in (None, []) else read_choices(given)
        # Named before the default prompt is added, so that runs with two prompts pair up.
        name = cell_text(cells.take("id")) or task_name(messages, choices)
        subset, group = cell_text(cells.take("subset")), cell_text(cells.take("group"))
        if has_prompt := has_words(messages):
            self.with_own_prompt += 1
        elif self._prompt:
            _add_prompt(messages, self._prompt)

        intent = "answer" if choices else self._intents.intent(cells, task_type, messages)
        expected = _answers(cells, intent, task_type)
        language = self._language(cells, intent)
        cells.check_unused(files_of(messages))
        if not (has_audio or has_prompt or is_conversation):
            raise UsageError(self._why_no_audio(cells))
        if choices and not self._method:
            method = "choice"
        else:
            method = self._intents.scorer(cells, intent, task_type)
        if not expected and method != "none":
            raise UsageError(self._why_no_reference(name))
        check_answers(expected, method, choices)
        if method == "wer" and (column := cells.column("prompt")) and column in cells.taken:
            _check_not_given_away(column, cells.take("prompt"), expected[0])

        if not (has_prompt or is_conversation) and self._prompt is None:
            _add_prompt(messages, default_prompt(intent, language, choices))
        if choices:
            _list_options(last_question(messages), choices)
            expected = accepted_answers(expected, choices, method)
            task_type = task_type or "mcq"
        elif intent == "answer" and method != "wer":
            expected = tuple(map(self._plain_answer, expected))
        labels = language, subset or None, group or None, intent
        return Task(name, place, messages, expected, method, task_type, has_audio, choices, *labels)

    def _messages(self, cells: RowCells) -> tuple[list[Message], bool]:
        """Returns the messages, and whether they hold audio."""
        given = cells.take("messages")
        prompt = cells.take_prompt() if given is None else None
        if _is_conversation(parse_cell(prompt)):  # as in data sets for reinforcement learning
            given = prompt
        if given is None:
            content = [] if prompt is None else _prompt_text(prompt)
            messages, has_audio = [{"role": "user", "content": content}], False
        else:
            messages, has_audio = read_messages(given, self._folders)
        # NeMo-Skills names a file on both the row and the message.
        clips = cells.take_audio() if not has_audio or "audio" in cells.roles.chosen else []
        if clips:
            cut_files = self._survey.cut_files
            times = self._times(cells, bool(cut_files) and str(clips) in cut_files)
            asker = last_question(messages)
            parts = [read_clip(clip, self._folders, times) for clip in clips]
            asker["content"] = [*parts, *parts_of([asker])]
        elif len(files := files_of(messages)) == 1 and files[0].offset is None:
            messages = with_segment(messages, self._times(cells, False))
        has_audio = has_audio or bool(clips)
        if has_audio and (channel := self._channel(cells)) is not None:
            messages = with_channel(messages, channel)
        return messages, has_audio

    def _channel(self, cells: RowCells) -> int | None:
        channel = _read(cells, "channel", channel_number)
        if channel is not None and self._survey.channels_may_count_from_one:
            name = cells.column("channel")
            raise UsageError(
                f"'{name}' holds 1 and 2, so it may count from 0 or from 1. If 0 is the first "
                f"channel, give --column channel={name}. If 1 is, write A and B, or 0 and 1."
            )
        return channel

    def _times(self, cells: RowCells, others_cut_it: bool) -> SegmentTimes:
        """The first segment of a file often has no start, where the others have one."""
        start = self._seconds(cells, "start")
        if start is None and not others_cut_it and "end" not in cells.roles.chosen:
            if cells.column("end") and (name := self._survey.filled_column("start")):
                raise UsageError(f"the row has an end, but its '{name}' is empty. Give both.")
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
        return _read(cells, role, lambda name, value: seconds(name, value, self._numerals))

    def _language(self, cells: RowCells, intent: Intent) -> str | None:
        """The reference's language. In a translation's row, `language` is often the speech's."""
        chosen = cells.roles.chosen
        is_named = "language" in chosen
        if self._language_flag or not (intent != "answer" or is_named or self._method == "wer"):
            return self._language_flag
        targeted = intent == "translation" and ("target_language" in chosen or not is_named)
        role = "target_language" if targeted else "language"
        if (name := cells.column(role)) and not cell_text(cells.fields.get(name)).isdigit():
            return cell_text(cells.take(role))
        return None

    def _plain_answer(self, answer: str) -> str:
        """Undoes what a spreadsheet's language does to numbers, and to true and false."""
        if not (delimiter := self._file.rows[0].delimiter):
            return answer
        if (plain := english_truth(without_exponent(answer))) != answer:
            return plain
        commas = self._survey.has_decimal_commas
        if commas or (delimiter == ";" and "," in answer):
            return with_decimal_point(answer, commas_are_decimal=commas)
        return answer

    def _why_no_audio(self, cells: RowCells) -> str:
        if name := self._survey.filled_column("audio"):
            return f"the row's '{name}' is empty. Name its clip, or remove the row."
        if place := self._survey.header_below:
            return f"the header seems to be at {place}. Remove the lines above it."
        return (
            "the row has no 'audio_filepath', 'messages' or 'prompt'. Its columns are: "
            f"{', '.join(cells.fields)[:300] or 'none'}. Give --column audio=NAME, or "
            "--header if those are not the columns' names."
        )

    def _why_no_reference(self, task: str) -> str:
        if cause := self._file.layout.no_reference:
            return f"{cause.format(task=task)} Add it, or give --score none."
        if name := self._survey.filled_column("answer", "text", "translation"):
            return (
                f"the row's '{name}' is empty, or holds NaN, NA or None. Fill it, remove the row, "
                "or give --score none. If the word is meant, name the column with --column."
            )
        return (
            "the row has no 'text' or 'expected_answer' to score against. Add one, name its "
            "column with --column text=NAME or --column answer=NAME, or give --score none."
        )


class _Survey:
    """What a file's rows say together, where one row alone could be read in two ways.

    Each fact takes a pass over the rows, so it is found only when a row needs it.
    """

    def __init__(self, file: DataFile, roles: ColumnRoles) -> None:
        self._file, self._roles = file, roles

    @cached_property
    def cut_files(self) -> set[str]:
        """Those that some row gives a start for."""
        starts = self._roles.names["start"]
        rows = (row for row in self._file.rows if not row.fields.keys().isdisjoint(starts))
        cells = (RowCells(row.fields, self._roles) for row in rows)
        return {str(row.take_audio()) for row in cells if row.column("start")}

    @cached_property
    def channels_may_count_from_one(self) -> bool:
        if self._file.layout.counts_channels_from_zero or "channel" in self._roles.chosen:
            return False
        names = [name for name in self._roles.names["channel"] if name != "channel_selector"]
        values = {cell_text(row.fields.get(name)) for row in self._file.rows for name in names}
        return {re.sub(r"\D", "", value) for value in values} - {""} == {"1", "2"}

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Between commas, "1,5" is as likely a list, and is left to the scorer."""
        rows = self._file.rows
        cells = (str(cell) for row in rows for cell in row.fields.values())
        return rows[0].delimiter != "," and any(map(has_decimal_comma, cells))

    @cached_property
    def header_below(self) -> str | None:
        """The place of a first row that names the audio's column, as under a title with commas."""
        for row in self._file.rows[:10]:
            names = (column_name(str(cell)) for cell in row.fields.values())
            if row.delimiter and any(name in self._roles.names["audio"] for name in names):
                return row.place
        return None

    def filled_column(self, *roles: str) -> str | None:
        return next((self._filled[role] for role in roles if role in self._filled), None)

    @cached_property
    def _filled(self) -> dict[str, str]:
        """For the audio, its start and the references, a column that some row has a value in."""
        filled: dict[str, str] = {}
        for row in self._file.rows:
            cells = RowCells(row.fields, self._roles)
            cells.take_audio()
            for role in ("start", "answer", "text", "translation"):
                cells.take(role)
            filled |= {role: name for name, role in cells.taken.items()}
        return filled


def _read(cells: RowCells, role: str, parse: Callable[[str, object], T]) -> T | None:
    name = cells.column(role)
    try:
        return parse(name, cells.take(role)) if name else None
    except UsageError as error:
        raise UsageError(f"{error} To leave it out, give --column ignore={name}.") from None


def _is_conversation(prompt: object) -> bool:
    return isinstance(prompt, list) and any(isinstance(message, dict) for message in prompt)


def _prompt_text(prompt: object) -> str:
    if isinstance(prompt, list | dict):
        raise UsageError("the prompt must be text, or a list of messages.")
    return prompt if isinstance(prompt, str) else cell_text(prompt)


def _add_prompt(messages: list[Message], prompt: str) -> None:
    asker = last_question(messages)
    asker["content"] = [*parts_of([asker]), {"type": "text", "text": prompt}]


def _answers(cells: RowCells, intent: Intent, task_type: str | None) -> tuple[str, ...]:
    for role in reference_roles(cells, intent, task_type):
        if (value := cells.take(role)) is not None:
            break
    else:  # A clip in which nobody speaks. An empty answer means that only beside a type.
        is_typed = intent == "transcript" and task_type
        return ("",) if cells.is_blank("text") or (is_typed and cells.is_blank("answer")) else ()
    # As text, [1, 2] may itself be the answer.
    listed = parse_cell(value)
    if isinstance(listed, list) and (len(listed) == 1 or all(isinstance(a, str) for a in listed)):
        value = listed
    answers = value if isinstance(value, list) else [value]
    return tuple(cell_text(answer) for answer in answers if not (answer is None or is_nan(answer)))


def check_answers(answers: tuple[str, ...], method: str, choices: tuple[str, ...]) -> None:
    if len(answers) > 1 and method == "wer":
        raise UsageError("a word error rate needs one reference, and the row has a list of them.")
    if method == "choice" and not choices:
        raise UsageError("the row has no choices. Name their column with --column choices=NAME.")


def _check_not_given_away(column: str, prompt: object, reference: str) -> None:
    """In a corpus of read speech, the "prompt" is the sentence that the speaker was shown."""
    if reference and normalise(cell_text(prompt)) == normalise(reference):
        raise UsageError(
            f"'{column}' is the reference itself, and would be sent to the model. Give --column "
            f"ignore={column}."
        )


def _list_options(asker: Message, choices: tuple[str, ...]) -> None:
    if not (added := options_text(text_of(asker.get("content")), choices)):
        return
    parts = asker["content"] = list(parts_of([asker]))
    if parts and isinstance(parts[-1], dict) and isinstance(parts[-1].get("text"), str):
        added = f"{parts.pop()['text']}\n{added}"
    parts.append({"type": "text", "text": added})


def accepted_answers(
    answers: tuple[str, ...], choices: tuple[str, ...], method: str
) -> tuple[str, ...]:
    if method not in ("choice", "exact", "judge"):
        return answers
    right = right_options(answers, choices)
    if method == "choice":
        return right
    return tuple(form for option in right for form in (option, *option.split(". ", 1)))
