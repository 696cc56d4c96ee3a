"""Keeps the speakers of a cut clip apart, and together where the provider can match voices."""

import asyncio
from dataclasses import replace

import pybase64

from earpiece.audio.headers import RATE, WAV_HEADER_BYTES, wav_header
from earpiece.proxy.audio.limits import wav_bytes
from earpiece.proxy.audio.prepare import LongClip
from earpiece.proxy.call import BufferedReply
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Buffer, Json, as_dict
from earpiece.wire.reply.segments import label_speakers, timed
from earpiece.wire.reply.transcripts import (
    DIARIZED,
    UNSURE_SPEAKERS,
    asks_for_speakers,
    response_format,
)
from earpiece.wire.request.shapes import AudioPart

_NAMES, _SAMPLES = "known_speaker_names", "known_speaker_references"
_SHORTEST, _LONGEST = 2.1, 8  # seconds of a sample; OpenAI takes 2 to 10


class Speakers:
    """Labels each chunk's speakers, and sends the first chunk's voices with the other chunks."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        is_due = response_format(plan.body) == DIARIZED and not plan.body.get(_NAMES)
        self._most_voices = plan.rules.known_speakers if is_due and not plan.is_split else 0
        self._has_voices = asyncio.Event()

    def with_room(self, long: LongClip) -> LongClip:
        """Returns the clip with chunks that are short enough to go beside the voices."""
        if not self._most_voices:
            return long
        room = long.limits.room() - self._most_voices * wav_bytes(_LONGEST) * 4 / 3
        fitting = max(room / wav_bytes(1) - 1, long.chunk_seconds / 2)
        return replace(long, chunk_seconds=min(long.chunk_seconds, fitting))

    async def plan_for(self, *, is_first: bool) -> Plan:
        if self._most_voices and not is_first:
            await self._has_voices.wait()
        return self._plan

    def label(self, reply: BufferedReply, number: int, part: AudioPart) -> None:
        if self._plan.is_split:  # the channels tell who speaks
            return
        body = self._plan.body
        names = body.get(_NAMES) or list(as_dict(body.get("speaker_references")))
        label_speakers(reply.parsed, number, names if isinstance(names, list) else [names])
        if asks_for_speakers(body):
            reply.changes += (UNSURE_SPEAKERS,)
        if self._most_voices and not self._has_voices.is_set() and part.content:
            if voices := _voices(timed(reply.parsed), part.content.raw(), self._most_voices):
                known = {_NAMES: list(voices), _SAMPLES: list(voices.values())}
                self._plan = replace(self._plan, body=body | known)
                reply.changes += (f"added:{_SAMPLES}",)
            self._has_voices.set()


def _voices(segments: list[Json], wav: Buffer, most: int) -> dict[str, str]:
    """Returns each speaker's longest turn that nobody talks over, as a data URL."""
    voices: dict[str, str] = {}
    for turn in sorted(segments, key=lambda turn: turn["start"] - turn["end"]):
        name, start, end = (
            turn.get("speaker"),
            turn["start"],
            min(turn["end"], turn["start"] + _LONGEST),
        )
        if name is None or name in voices or len(voices) == most:
            continue
        others = (one for one in segments if one.get("speaker") != name)
        samples = wav[
            WAV_HEADER_BYTES + 2 * round(start * RATE) : WAV_HEADER_BYTES + 2 * round(end * RATE)
        ]
        if len(samples) >= 2 * RATE * _SHORTEST and not any(
            one["start"] < end and start < one["end"] for one in others
        ):
            sample = wav_header(len(samples), RATE) + bytes(samples)
            voices[name] = f"data:audio/wav;base64,{pybase64.b64encode_as_string(sample)}"
    return voices
