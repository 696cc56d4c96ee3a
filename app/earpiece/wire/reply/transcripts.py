"""Joins the transcripts of a clip's chunks, and writes a transcript in each response format."""

from typing import Any

from earpiece.wire.body import Json, dicts
from earpiece.wire.messages import text_of
from earpiece.wire.reply.joining import Addition, Joiner, join_texts, merge, sum_usage

TIMED_FORMATS = ("verbose_json", "srt", "vtt")
TEXT_FORMATS = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
TRUNCATED = "truncated:length"  # a transcript reached the model's limit on tokens

_FRAMES_PER_SECOND = 100  # the unit of Whisper's `seek`
_SEGMENT_KEYS = ("segments", "speaker_segments")  # the second is Together's


def response_format(body: Json) -> str:
    return str(body.get("response_format") or "json")


class TranscriptJoiner(Joiner):
    """Joins transcripts, and writes the result in the response format that the client wants."""

    def __init__(self, wanted: str, *, has_speakers: bool = False) -> None:
        self._wanted, self._is_timed = wanted, wanted in TIMED_FORMATS
        self._has_speakers = has_speakers or wanted == "diarized_json"
        self._text = ""
        self._fields: Json = {}
        self._usages: list[Any] = []

    def add(self, reply: Json, start: float, end: float) -> Addition:
        text, known = text_of(reply.get("text")).strip(), len(self._text)
        self._text = join_texts(self._text, text)
        self._usages.append(reply.get("usage"))
        fields = {k: v for k, v in reply.items() if k not in ("text", "usage", "duration")}
        # Speaker A of one chunk need not be speaker A of the next.
        changes = ["unchecked:speakers"] if self._has_speakers else []
        if self._is_timed and text and not fields.get("segments"):
            fields["segments"] = one_segment(text, end - start)
            changes.append("estimated:timestamps")
        if fields.get("finish_reason") == "length":
            self._fields["finish_reason"] = "length"
            changes.append(TRUNCATED)
        _shift(fields, start, end)
        events = [transcript_event(self._text[known:])] if text else []
        return Addition(text, events, merge(self._fields, fields), tuple(changes))

    def reply(self, seconds: float | None) -> Json:
        whole = {"text": self._text, **self._fields}
        for key in _SEGMENT_KEYS:
            for number, segment in enumerate(dicts(whole.get(key))):
                if "id" in segment:
                    segment["id"] = number if isinstance(segment["id"], int) else f"seg_{number}"
        if self._is_timed:
            whole = {"duration": seconds, "segments": [], **whole}
        return whole | {"usage": usage} if (usage := sum_usage(self._usages)) else whole

    def last_events(self, reply: Json) -> list[Json]:
        event = transcript_event(self._text, is_last=True)
        if reply.get("finish_reason") == "length":
            event["choices"][0]["finish_reason"] = "length"
        return [reply | event]

    def write(self, reply: Json) -> tuple[bytes, str]:
        if self._wanted not in TEXT_FORMATS:
            return super().write(reply)
        text = f"{self._text}\n" if self._wanted == "text" else _subtitles(reply, self._wanted)
        return text.encode(errors="replace"), f"{TEXT_FORMATS[self._wanted]}; charset=utf-8"


def one_segment(text: str, seconds: float) -> list[Json]:
    """Stands in for the segments of a transcript that came without times."""
    return [{"id": 0, "start": 0, "end": round(seconds, 3), "text": text}]


def _shift(holder: Json, start: float, end: float) -> None:
    """Counts times from the clip's start, and cuts off those that pass the chunk's end."""
    for item in (item for name in (*_SEGMENT_KEYS, "words") for item in dicts(holder.get(name))):
        for key in ("start", "end"):
            if isinstance(item.get(key), int | float):
                item[key] = round(min(start + item[key], end), 3)
        if isinstance(item.get("seek"), int):
            item["seek"] += round(start * _FRAMES_PER_SECOND)
        _shift(item, start, end)


def spoken_text(raw: bytes) -> str:
    """Returns the words of a plain transcript or of subtitles, without cue numbers and times."""
    lines = raw.decode(errors="replace").splitlines()
    timed = {number for number, line in enumerate(lines) if "-->" in line}
    is_cue_head = timed | {number - 1 for number in timed}
    return " ".join(
        line for number, line in enumerate(lines) if number not in is_cue_head and line != "WEBVTT"
    )


def _subtitles(whole: Json, wanted: str) -> str:
    cues: list[str] = []
    point = "," if wanted == "srt" else "."
    for segment in dicts(whole.get("segments")):
        # A blank line would end the cue, and an arrow would start the next.
        if text := " ".join(text_of(segment.get("text")).split()).replace("-->", "→"):
            times = " --> ".join(_clock(segment.get(key), point) for key in ("start", "end"))
            if wanted == "srt":
                cues.append(f"{len(cues) + 1}\n{times}\n{text}\n\n")
            else:
                cues.append(f"{times}\n{text.replace('&', '&amp;').replace('<', '&lt;')}\n\n")
    return ("WEBVTT\n\n" if wanted == "vtt" else "") + "".join(cues)


def _clock(seconds: Any, point: str) -> str:
    is_time = isinstance(seconds, int | float) and 0 <= seconds < 1e9
    whole, milliseconds = divmod(round(seconds * 1000) if is_time else 0, 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def transcript_event(text: str, *, is_last: bool = False) -> Json:
    """An event that both OpenAI's clients (`type`) and vLLM's (`choices`) can read."""
    if is_last:
        choice = {"delta": {"content": ""}, "finish_reason": "stop"}
        own = {"type": "transcript.text.done", "text": text}
    else:
        choice = {"delta": {"content": text}}
        own = {"type": "transcript.text.delta", "delta": text}
    return {**own, "object": "transcription.chunk", "choices": [choice]}
