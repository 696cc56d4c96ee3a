"""A manifest row's conversation, with an `AudioFile` wherever the row names a file."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from earpiece.errors import UsageError
from earpiece.evaluation.tasks import AudioFile, Message, parts_of

AUDIO_COLUMNS = (
    "audio_filepath",
    "audio_file_path",
    "audio_path",
    "audio_file",
    "audio",
    "audios",
    "file_name",
    "file",
    "path",
)
PROMPT_COLUMNS = ("prompt", "question", "problem", "instruction")
_AUDIO_KEYS = ("audio_url", "input_audio", "audio")
_URL = re.compile(r"data:|https?://", re.IGNORECASE)
_AUDIO_NAME = re.compile(r"\w\.(?:wav|mp3|flac|ogg|opus|m4a|mp4|webm|aac)$", re.IGNORECASE)


def first(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """The first of these fields with a value. As in a CSV file, an empty text is no value."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def read_messages(fields: Mapping[str, Any], folder: Path) -> list[Message]:
    """Raises `UsageError` with the cause, to which the caller adds the place."""
    audio = first(fields, AUDIO_COLUMNS)
    if (given := fields.get("messages")) is None:
        prompt = first(fields, PROMPT_COLUMNS)
        if audio is None and prompt is None:
            raise UsageError(
                "the row has no 'audio_filepath', 'messages' or 'prompt'. "
                f"Its fields are: {', '.join(fields)[:300] or 'none'}."
            )
        messages = [{"role": "user", "content": [] if prompt is None else str(prompt)}]
    else:
        messages = [_message(message, folder) for message in _message_list(given)]
    # NeMo-Skills names the file twice, on the row and on the message.
    if audio is not None and not any(map(is_audio, parts_of(messages))):
        asker = next((m for m in reversed(messages) if m.get("role") == "user"), messages[-1])
        asker["content"] = [*_clips(audio, folder, fields), *parts_of([asker])]
    if not any(map(is_audio, parts_of(messages))):
        _refuse_stray_audio(fields)
    return messages


def _refuse_stray_audio(fields: Mapping[str, Any]) -> None:
    """A column that we do not know must not leave the model answering with nothing to hear."""
    for name, value in fields.items():
        if isinstance(value, str) and _AUDIO_NAME.search(value):
            raise UsageError(f"'{name}' seems to name audio. Call it 'audio_filepath' to send it.")


def is_audio(part: Any) -> bool:
    if isinstance(part, dict):
        return part.get("type") == "audio" or any(part.get(key) for key in _AUDIO_KEYS)
    return isinstance(part, AudioFile)


def parse_cell(value: Any) -> Any:
    """A CSV cell that holds a JSON list or object, as that value. Anything else as it is."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _message_list(given: Any) -> list[Message]:
    given = parse_cell(given)
    if not (isinstance(given, list) and given and all(isinstance(m, dict) for m in given)):
        raise UsageError(
            '\'messages\' must be a JSON list such as [{"role": "user", "content": "…"}].'
        )
    return given


def _message(given: Message, folder: Path) -> Message:
    message = dict(given)
    if isinstance(content := message.get("content"), list):
        message["content"] = [_part(part, folder) for part in content]
    clips = []
    for key in ("audio", "audios"):
        value = message.get(key)
        spoken_earlier = isinstance(value, dict) and "id" in value and "path" not in value
        if value and not spoken_earlier:
            clips += _clips(message.pop(key), folder, {})
    if clips:
        message["content"] = [*clips, *parts_of([message])]
    return message


def _part(part: Any, folder: Path) -> Any:
    """A part that names a file becomes that file. Inline audio and URLs go as they are."""
    if not is_audio(part):
        return part
    source = first(part, (*_AUDIO_KEYS, "path", "url"))
    if isinstance(source, dict):
        source = first(source, ("path", "url"))
    elif "input_audio" in part:  # bare base64
        return part
    if not isinstance(source, str) or _URL.match(source):
        return part
    return _file(source, folder, part)


def _clips(value: Any, folder: Path, times: Mapping[str, Any]) -> list[Any]:
    value = parse_cell(value)
    if isinstance(value, list) and value:
        return [clip for item in value for clip in _clips(item, folder, times)]
    if isinstance(value, dict):
        value, times = first(value, ("path", "url")), {**times, **value}
    if not isinstance(value, str) or not value.strip():
        raise UsageError('the audio must be a file\'s path, or {"path": …}.')
    if not _URL.match(value):
        return [_file(value.strip(), folder, times)]
    if _seconds(times, "offset") is not None:
        raise UsageError("'offset' works only with a file. Download the audio and give its path.")
    return [{"type": "audio_url", "audio_url": {"url": value}}]


def _file(name: str, folder: Path, times: Mapping[str, Any]) -> AudioFile:
    written = unquote(urlsplit(name).path) if name.startswith("file://") else name
    path = folder / os.path.expanduser(written)
    if not os.path.isfile(path):
        from_windows = folder / written.replace("\\", "/")
        if not os.path.isfile(from_windows):
            hint = "Relative paths start at the manifest's folder."
            raise UsageError(f"there is no file {str(path)[:300]}. {hint}")
        name, path = name.replace("\\", "/"), from_windows
    # Alone, a duration only describes the file, and is often rounded. It must not cut words off.
    if (offset := _seconds(times, "offset")) is None:
        return AudioFile(name, path)
    return AudioFile(name, path, offset, _seconds(times, "duration") or None)


def _seconds(fields: Mapping[str, Any], name: str) -> float | None:
    if (value := fields.get(name)) in (None, ""):
        return None
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise UsageError(
            f"'{name}' is {text}, which can be read two ways. "
            f"Write {text.replace(',', '.')} or {text.replace(',', '')}."
        )
    try:
        seconds = float(text.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise UsageError(f"'{name}' is '{text[:40]}'. Give seconds, such as 12.5.")
    return seconds
