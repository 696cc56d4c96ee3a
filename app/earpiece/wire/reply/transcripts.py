"""Joins the transcripts of a clip's chunks on the clip's clock, and writes them in each format."""

from typing import Any

from earpiece.wire.body import Json, dicts, dumps
from earpiece.wire.messages import text_of
from earpiece.wire.reply.joining import join_texts, merge, sum_usage

TIMED_FORMATS = ("verbose_json", "srt", "vtt")
TEXT_FORMATS = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}

_FRAMES_PER_SECOND = 100  # the unit of Whisper's `seek`
_CHAT_NAMES = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}


class Transcript:
    def __init__(self) -> None:
        self.text = ""
        self._fields: Json = {}
        self._usages: list[Any] = []

    def add(self, reply: Json, start: float, end: float, *, timed: bool) -> Json:
        """Takes the next chunk's reply, and returns its values that could not be merged."""
        text = text_of(reply.get("text")).strip()
        self.text = join_texts(self.text, text)
        self._usages.append(reply.get("usage"))
        fields = {k: v for k, v in reply.items() if k not in ("text", "usage", "duration")}
        if timed and text and not fields.get("segments"):
            fields["segments"] = [{"id": 0, "start": 0, "end": end - start, "text": text}]
        _shift(fields, start, end)
        return merge(self._fields, fields)

    def whole(self, seconds: float | None, *, timed: bool) -> Json:
        whole = {"text": self.text, **self._fields}
        for number, segment in enumerate(dicts(whole.get("segments"))):
            if "id" in segment:
                segment["id"] = number if isinstance(segment["id"], int) else f"seg_{number}"
        if timed:
            whole = {"duration": seconds, "segments": [], **whole}
        return whole | {"usage": usage} if (usage := sum_usage(self._usages)) else whole


def _shift(holder: Json, start: float, end: float) -> None:
    """Moves segments and words to the clip's clock. A model may guess past its chunk's end."""
    for item in dicts(holder.get("segments")) + dicts(holder.get("words")):
        for key in ("start", "end"):
            if isinstance(item.get(key), int | float):
                item[key] = round(min(start + item[key], end), 3)
        if isinstance(item.get("seek"), int):
            item["seek"] += round(start * _FRAMES_PER_SECOND)
        _shift(item, start, end)


def write_transcript(whole: Json, wanted: str) -> tuple[bytes, str]:
    """The body and its content type."""
    if wanted not in TEXT_FORMATS:
        return dumps(whole), "application/json"
    text = f"{whole['text']}\n" if wanted == "text" else _subtitles(whole, wanted)
    return text.encode(errors="replace"), f"{TEXT_FORMATS[wanted]}; charset=utf-8"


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


def as_chat_reply(reply: Json) -> Json:
    """A transcript as a chat reply. Token counts take chat's names; none is made up."""
    message = {"role": "assistant", "content": text_of(reply.get("text"))}
    others = {key: value for key, value in reply.items() if key not in ("text", "logprobs")}
    if isinstance(usage := reply.get("usage"), dict):
        others["usage"] = {_CHAT_NAMES.get(name, name): count for name, count in usage.items()}
    logprobs = {"content": reply["logprobs"]} if reply.get("logprobs") else None
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}
    return {**others, "choices": [choice]}
