"""Which column plays which role, and the check that no column that matters goes unused."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath
from string import ascii_lowercase
from typing import Any

from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import cell_text, parse_cell
from earpiece.evaluation.datasets.source import AUDIO_FILE
from earpiece.evaluation.tasks import AudioFile
from earpiece.tables.rows import Row

IGNORE = "ignore"
# The names that each role goes by. In a row, the first that has a value is taken.
ROLES = {
    "audio": (
        *("audio_filepath", "audio_file_path", "audio_path", "audio_file", "audio", "audios"),
        *("file_name", "file", "path"),
    ),
    "text": (
        *("text", "reference", "transcript", "transcription", "sentence", "normalized_text"),
        *("wrd", "txt", "raw_transcription"),
    ),
    "prompt": ("prompt", "question", "problem", "instruction"),
    "messages": ("messages",),
    "answer": ("expected_answer", "answer", "answer_gt"),
    "translation": ("translation", "tgt_text"),
    "choices": ("choices", "options"),
    "id": ("id",),
    "subset": ("subset", "subset_for_metrics"),
    "group": ("group",),
    "split": ("split", "data_split", "dataset_split", "partition", "set"),
    "channel": ("channel", "channel_selector", "channel_id", "channel_index"),
    "start": ("offset", "start", "begin", "start_time", "begin_time", "start_ts"),
    "end": ("end", "end_time", "end_ts"),
    "duration": ("duration", "duration_time"),
    "task_type": ("task_type",),
    "language": ("language", "lang", "locale", "source_lang", "src_lang", "extra_fields.src_lang"),
    "target_language": ("target_lang", "tgt_lang", "target_language", "extra_fields.tgt_lang"),
}
# One of these is the group, unless the rows have a group or only one speaker.
SPEAKERS = (
    *("speaker", "speaker_id", "speakerid", "spk", "spk_id", "spkid", "client_id"),
    *("speaker_name", "talker", "talker_id"),
)
# These hold the audio only if their value is the name of an audio file.
_MAYBE_AUDIO = (
    *("wav", "wav_path", "wav_filename", "audio_id", "audio_url", "filename", "filepath"),
    *("file_path", "context"),
)
_OPTION_COLUMNS = [
    tuple(f"{word}_{letter}" for letter in ascii_lowercase) for word in ("choice", "option")
]
_PART = r"(?:(?:seg|segment|utt|audio|clip|chunk|speech|time|t)_?)?"
_UNIT = r"(?:_?(?:time|ts|timestamp|sample|frame)s?)?(?:_?\(?(?:s|secs?|seconds|ms)\)?)?"
_LOOKS_LIKE = {
    "start": re.compile(rf"{_PART}(?:start|begin|onset|offset|from){_UNIT}|t0|tmin"),
    "end": re.compile(rf"{_PART}(?:end|stop|finish|to){_UNIT}|t1|tmax"),
    "channel": re.compile(
        r"(?:(?:audio|mic|rec|speaker|spk)_?)?(?:channel|chan|ch)(?:_?(?:id|idx|no|num|number))?"
    ),
    "choices": re.compile(
        r"(?:\w+_)?(?:choices?|options?|candidates|alternatives|distractors?)(?:_?(?:[a-j]|\d+))?"
    ),
}
_LENGTH = re.compile(rf"{_PART}(?:dur|duration|len|length){_UNIT}")
_TIME = re.compile(r"\s*[\d:.,]+\s*(?:s|ms|sec)?\s*")


class ColumnRoles:
    """The columns that may play each role in one data set, after `--column`."""

    def __init__(self, chosen: Mapping[str, tuple[str, ...]]) -> None:
        self.chosen = {role: names for role, names in chosen.items() if role != IGNORE}
        self.reserved = {name for names in chosen.values() for name in names}
        self.ignored = set(chosen.get(IGNORE, ()))
        self.names = {
            role: self.chosen.get(role) or self.free(names) for role, names in ROLES.items()
        }
        for role in ("answer", "translation") if "text" in chosen else ():  # they win over `text`
            self.names[role] = self.chosen.get(role, ())
        self._present: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def free(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in self.reserved)

    def add(self, role: str, names: tuple[str, ...]) -> None:
        """Lets further columns play a role that no flag has settled."""
        if role not in self.chosen:
            self.names[role] += names
            self._present.clear()

    def is_literal(self, name: str, row: Row) -> bool:
        """Whether a word such as "None" in this column is the value, and not the lack of one."""
        if name in self.names["text"] or name in self.names["translation"]:
            # JSON has null for a gap, and "null" is also German for zero.
            return name in self.reserved or not row.delimiter or row.fields[name] == "null"
        options = self.chosen.get("choices", ())
        is_option = any(name in names for names in _OPTION_COLUMNS) or (
            name in options and len(options) > 1
        )
        return is_option or any(name in self.names[role] for role in ("answer", "subset", "id"))

    def present(self, columns: tuple[str, ...]) -> dict[str, list[str]]:
        """For each role, those of its names that a row with these columns may have."""
        if (found := self._present.get(columns)) is None:
            found = self._present[columns] = {
                role: [name for name in names if name in columns or name.split(".")[0] in columns]
                for role, names in self.names.items()
            }
        return found


class RowCells:
    """One row's cells by role. It notes which columns were taken."""

    def __init__(self, fields: Mapping[str, Any], roles: ColumnRoles) -> None:
        self.fields, self.roles = fields, roles
        self.taken: dict[str, str] = {}  # column: role
        self._names = roles.present(tuple(fields))

    def column(self, role: str) -> str | None:
        """The first of the role's columns that has a value. An empty string is no value."""
        for name in self._names[role]:
            if (value := cell_at(self.fields, name)) is not None and value != "":
                return name
        return None

    def take(self, role: str) -> Any:
        return self._take(name, role) if (name := self.column(role)) else None

    def is_blank(self, role: str) -> bool:
        """Whether the row says outright that the value is empty, as JSON can."""
        blank = [name for name in self._names[role] if self.fields.get(name) == ""]
        self.taken.update(dict.fromkeys(blank[:1], role))
        return bool(blank)

    def take_prompt(self) -> Any:
        """Joins the columns that `--column prompt=a,b` names. Raises if another would be lost."""
        if len(names := self.roles.chosen.get("prompt", ())) > 1:
            texts = (cell_text(self._take(name, "prompt")) for name in names)
            return "\n".join(filter(None, texts)) or None
        first, prompt = self.column("prompt"), self.take("prompt")
        for name in self._names["prompt"] if isinstance(prompt, str) else ():
            if name != first and cell_text(self.fields.get(name)) not in prompt:
                raise UsageError(
                    f"both '{first}' and '{name}' seem to hold the prompt. Give --column "
                    f"prompt={first},{name} to send both, or --column prompt=NAME for one."
                )
        return prompt if cell_text(prompt) else None

    def take_audio(self) -> list[Any]:
        """Returns the row's clips: paths, URLs, objects with a path, or `AudioFile`s."""
        clips = []
        for name in self.roles.chosen.get("audio") or self._audio_column():
            if (value := parse_cell(self._take(name, "audio"))) is not None and value != "":
                clips += value if isinstance(value, list) and value else [value]
        return clips

    def _audio_column(self) -> list[str]:
        named = self.column("audio")
        inside = [n for n, v in self.fields.items() if _is_clip(v) and n not in self.roles.reserved]
        if inside:  # audio in the file itself wins over the path that it once had
            return [name for name in self._names["audio"] if name in inside][:1] or inside[:1]
        if named:
            return [named]
        names = self.roles.free(_MAYBE_AUDIO)
        return [name for name in names if _audio_name(self.fields.get(name))][:1]

    def take_choices(self) -> Any:
        """Returns one cell with all options, or a list of cells with one option each."""
        names = self.roles.chosen.get("choices", ())
        if len(names) < 2 and (names or self.column("choices")):
            return self.take("choices")
        if not names:
            spread = (self.roles.free(n) for n in _OPTION_COLUMNS if n[1] in self.fields)
            names = next(spread, ())
        cells = [self._take(name, "choices") for name in names]
        while cells and cells[-1] in (None, ""):
            cells.pop()
        return cells

    def _take(self, name: str, role: str) -> Any:
        if (value := cell_at(self.fields, name)) is not None:
            self.taken[name] = role
        return value

    def check_unused(self, clips: list[AudioFile]) -> None:
        """Raises for an unused column that looks like times, a channel, choices or audio."""
        for name, value in self.fields.items():
            if name in self.taken or name in self.roles.ignored or value in (None, "", []):
                continue
            if role := self._suspected_role(name, value, clips):
                what = {"audio": "seems to name audio", "choices": "seems to hold choices"}
                what["channel"] = "seems to name a channel"
                flag = "choices=" + ",".join(self._like(name)) if role == "choices" else None
                raise UsageError(
                    f"'{name}' {what.get(role, 'seems to hold times')}, and is not used. "
                    f"Give --column {flag or f'{role}={name}'} to use it"
                    f"{'' if role in what else ' (in seconds)'}, or --column {IGNORE}={name}."
                )

    def _suspected_role(self, name: str, value: Any, clips: list[AudioFile]) -> str | None:
        role = _role_by_name(name)
        if role == "choices" or (name == "b" and "a" in self.fields):
            is_answer = name.startswith(("correct", "right", "gold", "answer_choice_", "true"))
            return None if is_answer or "choices" in self.taken.values() else "choices"
        if role == "channel":
            is_open = clips and "channel" not in self.taken.values()
            return role if is_open and len(str(value)) <= len("channel 1") else None
        if role and clips and _TIME.fullmatch(str(value)):
            open_ended = any(clip.offset is not None and not clip.duration for clip in clips)
            return role if role != "duration" or open_ended else None
        if _is_clip(value):
            return "audio"
        if (file := _audio_name(value)) and not any(clip.extract for clip in clips):
            stem = PurePath(file.replace("\\", "/")).stem  # a second name for the same clip
            return None if any(stem == clip.path.stem for clip in clips) else "audio"
        return None

    def _like(self, name: str) -> list[str]:
        """The columns that differ from `name` only in their last letter or digit."""
        return [other for other in self.fields if other[:-1] == name[:-1]]


def cell_at(fields: Mapping[str, Any], name: str) -> Any:
    """A dotted name also reaches into an object: `extra_fields.tgt_lang`."""
    if name in fields or "." not in name:
        return fields.get(name)
    outer, inner = name.split(".", 1)
    if not isinstance(nested := fields.get(outer), dict):
        return None
    return cell_at({key.lower(): value for key, value in nested.items()}, inner)


@lru_cache(maxsize=1024)
def _role_by_name(name: str) -> str | None:
    patterns = {**_LOOKS_LIKE, "duration": _LENGTH}
    return next((role for role, pattern in patterns.items() if pattern.fullmatch(name)), None)


def _is_clip(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, AudioFile)


def _audio_name(value: Any) -> str | None:
    """The name of the audio file that a cell holds, bare or in a list or an object."""
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict):
        value = value.get("path") or value.get("url")
    if not isinstance(value, str):
        return None
    name = value.partition("?")[0] if value.startswith("http") else value.rstrip("\"'] ")
    return name if value.startswith("data:audio/") or AUDIO_FILE.search(name[-6:]) else None
