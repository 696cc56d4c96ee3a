"""Builds a row's chat messages, with an `AudioFile` wherever the row names a file."""

import os
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from earpiece.audio.headers import sniff
from earpiece.errors import UsageError
from earpiece.evaluation.datasets.cells import channel_number, parse_cell, seconds
from earpiece.evaluation.tasks import AudioFile, Message, files_of, map_files, parts_of
from earpiece.tables.cells import Numerals
from earpiece.wire.body import as_dict, dicts
from earpiece.wire.request.shapes import Slot, fill, find_audio, locate

Folders = tuple[Path, ...]  # where relative paths may start, in the order to try


class SegmentTimes(NamedTuple):
    """The part of a file to send. With no offset, the whole file is sent."""

    offset: float | None = None
    duration: float | None = None
    may_be_cut_already: bool = False


def read_messages(given: Any, folders: Folders) -> tuple[list[Message], bool]:
    """Returns the messages, and whether they hold audio. It is found as the gateway finds it."""
    if not (given := parse_cell(given)) or given != dicts(given):
        raise UsageError("""'messages' must be a JSON list such as [{"role": "user", …}].""")
    messages = deepcopy(given)
    for message in messages:
        if isinstance(message.get("content"), str) and any(map(message.get, ("audios", "audio"))):
            message["content"] = list(parts_of([message]))
    slots = find_audio({"messages": messages}, "messages", sniff)
    messages = fill(messages, {slot: [_part(slot, given, folders)] for slot in slots})
    return messages, bool(slots or files_of(messages))


def last_question(messages: list[Message]) -> Message:
    return next((m for m in reversed(messages) if m.get("role") == "user"), messages[-1])


def with_segment(messages: list[Message], times: SegmentTimes) -> list[Message]:
    return map_files(messages, lambda file: _cut(file, times))


def with_channel(messages: list[Message], channel: int) -> list[Message]:
    """Selects the channel of each clip that does not name its own."""
    if not files_of(messages):
        raise UsageError("a channel works only with a file. Download the audio and give its path.")
    return map_files(messages, lambda f: replace(f, channel=channel) if f.channel is None else f)


def _part(slot: Slot, given: Any, folders: Folders) -> Any:
    for step in re.findall(r"\w+", slot.place)[1:]:  # such as messages[0].audios[1]
        given = given[int(step) if step.isdigit() else step]
    if slot.source.kind == "path":
        holder = as_dict(given)
        file = _file(slot.source.address, folders, _own_channel(holder))
        return _cut(file, _own_times(holder, SegmentTimes()))
    return given if ".content[" in slot.place else read_clip(given, folders, SegmentTimes())


def read_clip(cell: Any, folders: Folders, times: SegmentTimes) -> Any:
    """Returns the content part for an audio cell. A URL is fetched when its task is sent."""
    if isinstance(cell, AudioFile):
        return _cut(cell, times)
    channel = _own_channel(as_dict(cell))
    if isinstance(cell, dict):
        times = _own_times(cell, times)
        cell = cell.get("path") or cell.get("url") or cell.get("data")
    if not isinstance(cell, str) or not cell.strip() or not (source := locate({"audio": cell})):
        raise UsageError('the audio must be a file\'s path, or {"path": …}.')
    if source.kind == "path":
        return _cut(_file(source.address, folders, channel), times)
    if times.offset is not None or channel is not None:
        raise UsageError(
            "times and channels work only with a file. Download the audio and give its path."
        )
    return {"type": "audio_url", "audio_url": {"url": cell}}


def _own_times(holder: Mapping[str, Any], row: SegmentTimes) -> SegmentTimes:
    """Times beside a path win over the row's. A duration with no offset cuts nothing."""
    if stray := holder.keys() & {"start", "begin", "end", "start_time", "end_time"}:
        raise UsageError(f"beside a path, write 'offset' and 'duration', not '{min(stray)}'.")
    if holder.get("offset", row.offset) is None:
        return SegmentTimes()
    offset = seconds("offset", holder.get("offset", row.offset), Numerals())
    duration = seconds("duration", holder.get("duration", row.duration), Numerals())
    return row._replace(offset=offset, duration=duration or None)


def _own_channel(holder: Mapping[str, Any]) -> int | None:
    return channel_number("channel", holder.get("channel", holder.get("channel_selector")))


def _cut(file: AudioFile, times: SegmentTimes) -> AudioFile:
    return file if times.offset is None else replace(file, **times._asdict())


def _file(name: str, folders: Folders, channel: int | None) -> AudioFile:
    written = unquote(urlsplit(name).path) if name.startswith("file://") else name
    for folder in folders:
        if os.path.isfile(path := folder / os.path.expanduser(written)):
            return AudioFile(name, path, channel=channel)
        if os.path.isfile(path := folder / written.replace("\\", "/")):
            return AudioFile(name.replace("\\", "/"), path, channel=channel)
    raise UsageError(
        f"there is no file {str(folders[0] / written)[:300]}. Relative paths start at the data "
        "set's folder, or at --audio-dir. Clips in an archive must be unpacked."
    )
