"""Puts a task's audio into its request, so that the gateway needs no access to the files.

Use it from one thread: recordings, Parquet files and archives stay open between calls.
"""

import weakref
from dataclasses import replace
from functools import lru_cache
from tempfile import SpooledTemporaryFile
from typing import Any

import pybase64

from earpiece.audio.decode import decode
from earpiece.audio.formats.headers import RATE, sniff, wav_header
from earpiece.errors import BadAudio
from earpiece.evaluation.tasks import AudioFile, Message

_IN_MEMORY = 16 << 20  # of a decoded recording; the rest goes to a temporary file
_SAME_LENGTH_SECONDS = 0.25  # times are rounded, and encoders pad
_MOST_OVERRUN_SECONDS = 1


def with_audio(messages: list[Message]) -> list[Message]:
    """Raises `BadAudio` for a file that cannot be read or cut."""
    return [
        {**message, "content": [_inline(part) for part in message["content"]]}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def clip_bytes(file: AudioFile) -> bytes:
    """Returns the whole file as it is, or its segment as a WAV."""
    try:
        if file.offset is None:
            return file.extract() if file.extract else file.path.read_bytes()
        return _segment(file, file.offset)
    except OSError as error:
        raise BadAudio(f"Cannot read {file.name}: {error.strerror or error}.") from None


def _inline(part: Any) -> Any:
    if not isinstance(part, AudioFile):
        return part
    data = clip_bytes(part)
    audio = {"data": pybase64.b64encode_as_string(data), "format": sniff(data[:4096]) or "wav"}
    return {"type": "input_audio", "input_audio": audio}


def _segment(file: AudioFile, offset: float) -> bytes:
    whole = replace(file, offset=None, duration=None)
    recording = _decoded(whole, file.path.stat().st_mtime_ns)
    if recording.damage:
        raise BadAudio(f"{file.name}: {recording.damage}")
    length = recording.seconds
    beyond = f"is past the end of {file.name} ({length:.2f} s)."
    if file.may_be_cut_already and file.duration:
        end = offset + file.duration
        if end > length and abs(length - file.duration) <= _SAME_LENGTH_SECONDS:
            return clip_bytes(whole)
        if end > length + _MOST_OVERRUN_SECONDS:
            raise BadAudio(f"The segment {offset:g} to {end:g} {beyond} Are the times in seconds?")
    if offset >= length:
        raise BadAudio(f"The offset {offset:g} s {beyond}")
    return recording.cut(offset, file.duration)


class _Recording:
    """A file decoded once, for all its segments. If it is damaged, that is found once too."""

    def __init__(self, file: AudioFile) -> None:
        self._pcm = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._pcm.close)
        self.damage = ""
        try:
            for block in decode(clip_bytes(file)):
                self._pcm.write(block.astype("<i2").tobytes())
        except BadAudio as error:
            self.damage = error.message
        self.seconds = self._pcm.tell() / 2 / RATE

    def cut(self, offset: float, duration: float | None) -> bytes:
        self._pcm.seek(2 * round(offset * RATE))
        pcm = self._pcm.read(2 * round(min(duration or self.seconds, self.seconds) * RATE))
        return wav_header(len(pcm), RATE) + pcm


@lru_cache(maxsize=4)  # a plan sends the segments of one recording together
def _decoded(file: AudioFile, modified: int) -> _Recording:
    return _Recording(file)
