"""Joins the transcripts of a clip's chunks, and writes a transcript in each response format."""

import re
from typing import Any

from earpiece.errors import BadRequest
from earpiece.wire.body import Json, as_dict, dicts, text_of
from earpiece.wire.reply.dialogue import label
from earpiece.wire.reply.joining import (
    Addition,
    Joiner,
    LinesOf,
    gap,
    join_texts,
    merge,
    replace_usage,
    sum_usage,
)
from earpiece.wire.reply.segments import (
    SEGMENT_KEYS,
    all_segments,
    length_of,
    passages,
    shift,
    speaker_of,
    spoken_text,
    timed,
)
from earpiece.wire.reply.stats import all_counts
from earpiece.wire.reply.subtitles import (
    cues_for,
    dialogue_cues,
    read_subtitles,
    spaced,
    write_subtitles,
)
from earpiece.wire.reply.timing import Passage, Sound
from earpiece.wire.request import is_true

DIARIZED = "diarized_json"
SUBTITLES = ("srt", "vtt")
TIMED_FORMATS = ("verbose_json", *SUBTITLES)
TEXT_FORMATS = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
TRUNCATED = "truncated:length"  # a transcript reached the model's limit on tokens
ESTIMATED = "estimated:timestamps"
UNSURE_SPEAKERS = "unchecked:speakers"  # one person may have several labels

# OpenAI's type requires these of a segment, and only Whisper has them.
_SEGMENT_DEFAULTS: Json = {
    **dict.fromkeys(("seek", "temperature", "avg_logprob", "compression_ratio"), 0),
    "no_speech_prob": 0,
    "tokens": [],
}
_WITHHELD = re.compile(
    "filter|refus|safety|recitation|prohibited|block|sensitive|spii", re.IGNORECASE
)
_OWN_KEYS = ("text", "usage", "duration")  # the joiner works these out itself
_COUNTS = ("input_tokens", "output_tokens", "total_tokens")


def response_format(body: Json) -> str:
    return str(body.get("response_format") or "json")


def has_segments(wanted: str) -> bool:
    return wanted in (*TIMED_FORMATS, DIARIZED)


class TranscriptJoiner(Joiner):
    """Joins transcripts, and writes the result in the response format that the client wants."""

    def __init__(self, body: Json, language: str | None = None) -> None:
        """`language` is the text's, if the request tells."""
        self._wanted, self._language = response_format(body), language
        self._words_only = wants_words_only(body)
        self._text = ""
        self._fields: Json = {}
        self._usages: list[Any] = []
        self._cues: list[Passage] = []
        self._spoken_cues: list[Passage] = []  # of a dialogue
        self._overlapping: list[tuple[str, Passage]] = []  # its latest segments, with no cues yet
        self._segment_count, self._end = 0, 0.0

    def add(self, reply: Json, start: float, end: float | None, sound: Sound = ()) -> Addition:
        self._usages.append(reply.get("usage"))
        if self._wanted == DIARIZED and timed(reply, "speaker_segments"):
            reply = dict(reply)
            reply["segments"] = reply.pop("speaker_segments")
        fields = {k: v for k, v in reply.items() if k not in _OWN_KEYS}
        text, changes = spoken_text(reply).strip(), []
        seconds = length_of(reply) if end is None else end - start
        self._end = start + seconds
        if fields.get("finish_reason") == "length":
            self._fields["finish_reason"] = "length"
            changes.append(TRUNCATED)
        if has_segments(self._wanted) and not (self._words_only and timed(reply, "words")):
            fields["segments"], is_estimated = all_segments(reply, seconds, sound)
            changes += [ESTIMATED] if is_estimated else []
        if self._wanted in SUBTITLES:
            self._add_cues(fields, start, sound)
        shift(fields, start, self._end)
        if self._wanted == DIARIZED:
            changes += [UNSURE_SPEAKERS] if None in map(speaker_of, fields["segments"]) else []
            text, events = self._add_turns(fields["segments"])
        else:
            events = [self._add_text(text)] if text else []
        return Addition(text, events, merge(self._fields, fields), tuple(changes))

    def add_lines(self, reply: Json, lines_of: LinesOf) -> Addition:
        """In a format with segments, those name the speakers, and the text has no labels."""
        self._usages.append(reply.get("usage"))
        lines = lines_of(reply | {"text": spoken_text(reply)})
        fields = {k: v for k, v in reply.items() if k not in (*_OWN_KEYS, *SEGMENT_KEYS, "words")}
        segments, events = [line.segment for line in lines], list[Json]()
        words = [word for segment in segments for word in segment.pop("words", ())]
        is_cut_off = fields.get("finish_reason") == "length"
        self._fields |= {"finish_reason": "length"} if is_cut_off else {}
        if self._wanted == DIARIZED:
            events = self._add_turns(segments)[1]
        elif self._wanted == "verbose_json":
            events = [self._add_text(segment["text"]) for segment in segments]
        elif text := "".join(line.text for line in lines):
            self._text += text
            events = [transcript_event(text)]
        if has_segments(self._wanted):
            fields |= {"segments": segments} | ({"words": words} if words else {})
        if self._wanted in SUBTITLES:
            for passage, segment in zip(passages(segments), segments, strict=True):
                self._add_spoken(label(segment), passage)
        return Addition("", events, merge(self._fields, fields), (TRUNCATED,) if is_cut_off else ())

    def _add_spoken(self, opening: str, passage: Passage) -> None:
        held = self._overlapping
        if held and all(earlier.end <= passage.start for _, earlier in reversed(held)):
            self._spoken_cues += dialogue_cues(held)
            held.clear()
        held.append((opening, passage))

    def _add_text(self, text: str) -> Json:
        delta = gap(self._text, text) + text
        self._text += delta
        return transcript_event(delta)

    def _add_cues(self, fields: Json, start: float, sound: Sound) -> None:
        segments, words = fields["segments"], passages(timed(fields, "words"), "word")
        speakers = list(map(speaker_of, segments))
        cues = cues_for(passages(segments), sound, word_times=words, speakers=speakers)
        cues = [Passage(start + cue.start, start + cue.end, cue.text) for cue in cues]
        self._cues += spaced(cues, max(start, self._cues[-1].end if self._cues else 0), self._end)

    def _add_turns(self, segments: list[Json]) -> tuple[str, list[Json]]:
        """Gives segments the form of `diarized_json`, and returns their text and their events."""
        whole, events = "", list[Json]()
        for segment in segments:
            name, speaker = f"seg_{self._segment_count}", speaker_of(segment)
            speaker = f"unknown-{self._segment_count}" if speaker is None else speaker
            segment |= {"type": "transcript.text.segment", "id": name, "speaker": speaker}
            text = segment["text"].strip()
            events += self._add_text(text) | {"segment_id": name}, segment
            whole = join_texts(whole, text)
            self._segment_count += 1
        return whole, events

    def reply(self, seconds: float | None) -> Json:
        whole = {"text": self._text, **self._fields}
        if self._overlapping:
            cues = self._spoken_cues + dialogue_cues(self._overlapping)
            self._cues = spaced(cues, 0, seconds or cues[-1].end)
        for key in SEGMENT_KEYS:
            for number, segment in enumerate(dicts(whole.get(key))):
                if "id" in segment:
                    segment["id"] = number if isinstance(segment["id"], int) else f"seg_{number}"
        if languages := dicts(whole.get("languages")):
            whole["languages"] = list({str(one.get("code")): one for one in languages}.values())
        if has_segments(self._wanted):
            whole = {"segments": [], **whole, "duration": seconds or round(self._end, 3)}
        if self._wanted == DIARIZED:
            whole["task"] = "transcribe"
        elif self._wanted == "verbose_json":
            detected = whole.get("language") or (languages and languages[0].get("code"))
            whole["language"] = str(detected or self._language or "unknown")
            whole["segments"] = [
                _SEGMENT_DEFAULTS | {k: v for k, v in one.items() if v is not None} | {"id": number}
                for number, one in enumerate(dicts(whole["segments"]))
            ]
            whole |= {"words": timed(whole, "words")} if whole.get("words") else {}
        return replace_usage(whole, sum_usage(self._usages))

    def last_events(self, reply: Json) -> list[Json]:
        return [last_event(reply)]

    def write(self, reply: Json) -> tuple[bytes, str]:
        if self._wanted not in TEXT_FORMATS:
            return super().write(replace_usage(reply, self._usage(reply)))
        is_text = self._wanted == "text"
        text = f"{self._text}\n" if is_text else write_subtitles(self._cues, self._wanted)
        return text.encode(errors="replace"), f"{TEXT_FORMATS[self._wanted]}; charset=utf-8"

    def _usage(self, reply: Json) -> Json | None:
        """`verbose_json` knows usage only as a duration, so token counts stand beside that."""
        usage = as_dict(reply.get("usage"))
        if isinstance(usage.get("seconds"), int | float):
            return usage | {"type": "duration"}
        if usage and self._wanted == "verbose_json":
            return usage | {"type": "duration", "seconds": reply["duration"]}
        return _token_usage(reply)


def asks_for_speakers(body: Json) -> bool:
    return response_format(body) == DIARIZED or is_true(body.get("diarize"))


def wants_words_only(body: Json) -> bool:
    asked = body.get("timestamp_granularities")
    return response_format(body) == "verbose_json" and asked in ("word", ["word"])


def _token_usage(reply: Json) -> Json | None:
    """Adds the names that a transcript's usage has. Without its counts, there is no such usage."""
    counts = all_counts(usage := as_dict(reply.get("usage")))
    return usage | dict(zip(_COUNTS, counts, strict=True), type="tokens") if counts else None


def raise_if_withheld(reply: Json) -> None:
    """Fails a transcript of which a filter or the model's refusal kept a part back."""
    for answer in (reply, *dicts(reply.get("choices"))):
        incomplete, items = as_dict(answer.get("incomplete_details")), dicts(answer.get("output"))
        reason = answer.get("finish_reason") or incomplete.get("reason")
        parts = [part for item in items for part in dicts(item.get("content"))]
        if any(said.get("refusal") for said in (as_dict(answer.get("message")), *parts)):
            reason = "refusal"
        if reason and _WITHHELD.search(str(reason)):
            raise BadRequest(
                f"The model withheld its text ('{str(reason)[:40]}'), so the transcript would have "
                "a gap. Use another model for this clip.",
                code="content_filter",
            )


def read_text(raw: bytes, kind: str) -> Json:
    """Returns a plain transcript, or subtitles, as a transcript in JSON."""
    text = raw.decode("utf-8-sig", errors="replace")
    if kind == "text" or not (cues := read_subtitles(text, kind)):
        return {"text": " ".join(text.removeprefix("WEBVTT").splitlines())}
    segments = [cue._asdict() for cue in cues]
    return {"text": " ".join(" ".join(cue.text for cue in cues).split()), "segments": segments}


def transcript_event(text: str) -> Json:
    """An event that both OpenAI's clients (`type`) and vLLM's (`choices`) can read."""
    own = {"type": "transcript.text.delta", "delta": text}
    return {**own, "object": "transcription.chunk", "choices": [{"delta": {"content": text}}]}


def last_event(reply: Json) -> Json:
    """The event that ends a stream, for both kinds of client. It has no place for a duration."""
    reason = "length" if reply.get("finish_reason") == "length" else "stop"
    own: Json = {"type": "transcript.text.done", "text": text_of(reply.get("text"))}
    choice = {"delta": {"content": ""}, "finish_reason": reason}
    own |= {"object": "transcription.chunk", "choices": [choice]}
    event = own | {key: value for key, value in reply.items() if key not in own}
    return replace_usage(event, _token_usage(reply))
