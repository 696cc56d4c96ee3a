"""Puts a task's audio into its request, so that the gateway needs no access to the files."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import pybase64

from earpiece.audio.decode import decode
from earpiece.audio.formats.headers import RATE, sniff, wav_header
from earpiece.errors import BadAudio
from earpiece.evaluation.tasks import AudioFile, Message

_decoding = threading.Lock()


def with_audio(messages: list[Message]) -> list[Message]:
    """Raises `BadAudio` for a file that cannot be read or cut."""
    return [
        {**message, "content": [_inline(part) for part in message["content"]]}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def _inline(part: Any) -> Any:
    if not isinstance(part, AudioFile):
        return part
    try:
        data = part.path.read_bytes() if part.offset is None else _segment(part, part.offset)
    except OSError as error:
        raise BadAudio(f"Cannot read {part.name}: {error.strerror}.") from None
    audio = {"data": pybase64.b64encode_as_string(data), "format": sniff(data[:4096]) or "wav"}
    return {"type": "input_audio", "input_audio": audio}


def _segment(file: AudioFile, offset: float) -> bytes:
    with _decoding:  # neighbouring rows cut the same long file, which is then decoded once
        pcm = _pcm(file.path)
    start = 2 * round(offset * RATE)
    end = None if file.duration is None else start + 2 * round(file.duration * RATE)
    if start >= len(pcm):
        seconds = len(pcm) / 2 / RATE
        raise BadAudio(f"The offset {offset:g} s is past the end of {file.name} ({seconds:.2f} s).")
    segment = pcm[start:end]
    return wav_header(len(segment), RATE) + segment


@lru_cache(maxsize=2)
def _pcm(path: Path) -> bytes:
    return b"".join(block.astype("<i2").tobytes() for block in decode(path.read_bytes()))
