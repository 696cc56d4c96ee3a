"""Puts a task's audio into its request, so that the gateway needs no access to the files.

Read files from one thread: recordings, Parquet files and archives stay open between calls.
"""

import weakref
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import pybase64

from earpiece.audio.decode import decode
from earpiece.audio.headers import RATE, sniff, wav_header
from earpiece.audio.sources import Fetcher
from earpiece.errors import BadAudio
from earpiece.evaluation.tasks import AudioFile, Message, map_files, parts_of
from earpiece.settings import load_settings
from earpiece.wire.body import Json
from earpiece.wire.request.shapes import find_audio

_IN_MEMORY = 16 << 20  # of a decoded recording; the rest goes to a temporary file
_SAME_LENGTH_SECONDS = 0.25  # times are rounded, and encoders pad
_MOST_OVERRUN_SECONDS = 1


def with_audio(messages: list[Message]) -> list[Message]:
    """Raises `BadAudio` for a file that cannot be read or cut."""
    return map_files(messages, lambda file: audio_part(clip_bytes(file)))


def clip_bytes(file: AudioFile) -> bytes:
    """Returns the whole file as it is, or its segment or channel as a WAV."""
    try:
        if file.offset is None and file.channel is None:
            return _stored_bytes(file)
        return _segment(file, file.offset or 0)
    except OSError as error:
        raise BadAudio(f"Cannot read {file.name}: {error.strerror or error}.") from None


def audio_part(data: bytes) -> Json:
    audio = {"data": pybase64.b64encode_as_string(data), "format": sniff(data[:4096]) or "wav"}
    return {"type": "input_audio", "input_audio": audio}


class Downloads:
    """Fetches the clips that rows name by URL, so that the gateway can measure and cut them."""

    def __init__(self, config: Path | None = None) -> None:
        self._config = config  # the settings that hold the limits
        self._fetcher: Fetcher | None = None

    async def fill(self, sent: list[Message], written: list[Message]) -> None:
        """Puts into `sent`, which is `with_audio(written)`, each clip that `written` has by URL.

        Raises a `GatewayError` that names no more of the URL than its host.
        """
        for message, original in zip(sent, written, strict=True):
            for index, part in enumerate(parts_of([original])):
                if url := _url_in(part):
                    if not self._fetcher:
                        self._fetcher = Fetcher(load_settings(self._config), any_host=True)
                    message["content"][index] = audio_part(await self._fetcher.fetch(url))

    async def close(self) -> None:
        if self._fetcher:
            await self._fetcher.close()


def _url_in(part: Any) -> str | None:
    if not isinstance(part, dict) or part.get("type") == "text":
        return None
    slots = find_audio({"messages": [{"content": [deepcopy(part)]}]}, "messages", sniff)
    return slots[0].source.address if slots and slots[0].source.kind == "url" else None


def _stored_bytes(file: AudioFile) -> bytes:
    return file.extract.read() if file.extract else file.path.read_bytes()


def _segment(file: AudioFile, offset: float) -> bytes:
    whole = replace(file, offset=None, duration=None, may_be_cut_already=False)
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
    """A file or one of its channels, decoded once for all its segments, also if it is damaged."""

    def __init__(self, file: AudioFile) -> None:
        self._pcm = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._pcm.close)
        self.damage = ""
        try:
            for block in decode(_stored_bytes(file), file.channel):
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
