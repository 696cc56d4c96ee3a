"""Builds a row's chat messages, with an `AudioFile` wherever the row names a file."""

import json
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from earpiece.audio.formats.headers import sniff
from earpiece.errors import UsageError
from earpiece.evaluation.tasks import AudioFile, Message, parts_of
from earpiece.tables.numerals import parse_number
from earpiece.wire.body import as_dict, dicts
from earpiece.wire.request.parts import fill
from earpiece.wire.request.shapes import Slot, find_audio

AUDIO_COLUMNS = (
    *("audio_filepath", "audio_file_path", "audio_path", "audio_file", "audio", "audios"),
    *("file_name", "file", "path"),
)
PROMPT_COLUMNS = ("prompt", "question", "problem", "instruction")
_AUDIO_NAME = re.compile(r"\w\.(?:wav|mp3|flac|ogg|opus|m4a|mp4|webm|aac)$", re.IGNORECASE)


def first(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """Returns the first of these fields that has a value. An empty string is no value."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def parse_cell(value: Any) -> Any:
    """Parses a CSV cell that holds a JSON list or object. Returns any other value unchanged."""
    try:
        return json.loads(value) if isinstance(value, str) and value[:1] in "[{" else value
    except (ValueError, RecursionError):
        return value


def read_messages(fields: Mapping[str, Any], folder: Path) -> tuple[list[Message], bool]:
    """Returns the row's messages, and whether they hold any audio."""
    audio, prompt = parse_cell(first(fields, AUDIO_COLUMNS)), first(fields, PROMPT_COLUMNS)
    if (given := parse_cell(fields.get("messages"))) is None:
        if audio is None and prompt is None:
            raise UsageError(
                "the row has no 'audio_filepath', 'messages' or 'prompt'. "
                f"Its fields are: {', '.join(fields)[:300] or 'none'}."
            )
        given = [{"role": "user", "content": [] if prompt is None else str(prompt)}]
    if not given or given != dicts(given):
        raise UsageError("""'messages' must be a JSON list such as [{"role": "user", …}].""")
    messages, has_audio = _with_files(given, folder)
    if audio is not None and not has_audio:  # NeMo-Skills names a file on the row and the message
        asker = next((m for m in reversed(messages) if m.get("role") == "user"), messages[-1])
        clips = audio if isinstance(audio, list) and audio else [audio]
        asker["audios"] = [_with_times(clip, fields) for clip in clips]
        return _with_files(messages, folder)
    for name, value in () if has_audio else fields.items():
        if isinstance(value, str) and _AUDIO_NAME.search(value):
            raise UsageError(f"'{name}' seems to name audio. Call it 'audio_filepath' to send it.")
    return messages, has_audio


def _with_times(clip: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(clip, str | dict):
        raise UsageError('the audio must be a file\'s path, or {"path": …}.')
    times = {name: fields.get(name) for name in ("offset", "duration")}
    return times | (clip if isinstance(clip, dict) else {"path": clip})


def _with_files(given: list[Message], folder: Path) -> tuple[list[Message], bool]:
    """Finds audio as the gateway does. Files are replaced; inline audio and URLs stay."""
    messages = deepcopy(given)
    for message in messages:
        if isinstance(message.get("content"), str) and first(message, ("audios", "audio")):
            message["content"] = list(parts_of([message]))
    slots = find_audio({"messages": messages}, "messages", sniff)
    return fill(messages, {slot: [_part(slot, given, folder)] for slot in slots}), bool(slots)


def _part(slot: Slot, given: Any, folder: Path) -> Any:
    for step in re.findall(r"\w+", slot.place)[1:]:  # such as messages[0].audios[1]
        given = given[int(step) if step.isdigit() else step]
    if slot.source.kind == "path":
        return _file(slot.source.address, folder, as_dict(given))
    if ".content[" in slot.place:
        return given
    if _seconds(as_dict(given), "offset") is not None:
        raise UsageError("'offset' works only with a file. Download the audio and give its path.")
    url = first(given, ("path", "url", "data")) if isinstance(given, dict) else given
    return {"type": "audio_url", "audio_url": {"url": url}}


def _file(name: str, folder: Path, times: Mapping[str, Any]) -> AudioFile:
    written = unquote(urlsplit(name).path) if name.startswith("file://") else name
    path = folder / os.path.expanduser(written)
    if not os.path.isfile(path):
        from_windows = folder / written.replace("\\", "/")
        if not os.path.isfile(from_windows):
            hint = "Relative paths start at the manifest's folder."
            raise UsageError(f"there is no file {str(path)[:300]}. {hint}")
        name, path = name.replace("\\", "/"), from_windows
    # A duration with no offset only describes the file. It is often rounded, so it must not cut.
    if (offset := _seconds(times, "offset")) is None:
        return AudioFile(name, path)
    return AudioFile(name, path, offset, _seconds(times, "duration") or None)


def _seconds(fields: Mapping[str, Any], name: str) -> float | None:
    if (value := fields.get(name)) in (None, ""):
        return None
    if not 0 <= (seconds := parse_number(str(value))) < 1e9:
        raise UsageError(f"'{name}' is '{str(value)[:40]}'. Give seconds, such as 12.5.")
    return seconds
