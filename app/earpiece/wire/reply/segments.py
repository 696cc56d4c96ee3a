"""Reads and edits a transcript's segments and words: their times, their speakers and their gaps."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import Any

from earpiece.wire.body import Json, dicts, text_of
from earpiece.wire.reply.joining import join_texts
from earpiece.wire.reply.subtitles import cues_for, spaced
from earpiece.wire.reply.timing import Passage, Sound, holds_sound, missing_text, use_times
from earpiece.wire.reply.words import words_of

_FRAMES_PER_SECOND = 100  # the unit of Whisper's `seek`
_LETTERS_PER_SECOND = 15  # of speech, for a clip whose length nobody knows
SEGMENT_KEYS = ("segments", "speaker_segments")  # the second is Together's
_SPEAKER_KEYS = ("speaker", "speaker_id")


def timed(reply: Json, key: str = "segments") -> list[Json]:
    """Returns the segments or words that have a text and both times, in order."""
    items = [
        item
        for item in dicts(reply.get(key))
        if isinstance(item.get("word" if key == "words" else "text"), str)
        and _is_time(item.get("start"))
        and _is_time(item.get("end"))
    ]
    return items if key == "words" else sorted(items, key=lambda item: item["start"])


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e9


def passages(items: Sequence[Json], key: str = "text") -> list[Passage]:
    return [Passage(item["start"], max(item["start"], item["end"]), item[key]) for item in items]


def length_of(reply: Json) -> float:
    """The length of a clip that the gateway could not measure, as far as its transcript tells."""
    if reply.get("duration") and _is_time(reply["duration"]):
        return float(reply["duration"])
    ends = [item["end"] for key in ("segments", "words") for item in timed(reply, key)]
    return float(max(ends, default=len(text_of(reply.get("text"))) / _LETTERS_PER_SECOND))


def timed_parts(reply: Json) -> list[Passage]:
    """The parts of a transcript that the model has timed: its segments, or else its words."""
    return passages(timed(reply)) or passages(timed(reply, "words"), "word")


def untimed_text(reply: Json, seconds: float) -> dict[int, Passage]:
    """Returns what a transcript's text has and its segments lack, by the segment that follows."""
    return missing_text(passages(timed(reply)), spoken_text(reply), seconds)


def with_untimed_text(reply: Json, text: str, seconds: float, sound: Sound) -> Json:
    """Adds to a timed transcript's text what another `text` has for the sound that it left out."""
    parts = timed_parts(reply)
    missing = {
        number: passage.text
        for number, passage in missing_text(parts, text, seconds).items()
        if not parts or holds_sound((passage.start, passage.end), sound)
    }
    if not missing:
        return reply
    texts = [*(part.text for part in parts), ""]
    in_order = (one for n, said in enumerate(texts) for one in (missing.get(n, ""), said))
    return reply | {"text": reduce(join_texts, in_order)}


def spoken_text(reply: Json) -> str:
    """OpenAI's diarized text opens each turn with its speaker's label, which nobody said."""
    text = text_of(reply.get("text"))
    names = {re.escape(name) for name in map(speaker_of, dicts(reply.get("segments"))) if name}
    return re.sub(rf"(?m)^ ?(?:{'|'.join(names)}): ?", "", text) if names else text


def all_segments(reply: Json, seconds: float, sound: Sound) -> tuple[list[Json], bool]:
    """Returns segments that hold all of the text, and whether some of their times are estimates."""
    given = timed(reply)
    missing = untimed_text(reply, seconds)
    words = passages(timed(reply, "words"), "word")
    segments: list[Json] = []
    for number in range(len(given) + 1):
        if passage := missing.get(number):
            cues = spaced(cues_for([passage], sound, word_times=words), passage.start, passage.end)
            segments += [{"start": a, "end": b, "text": _one_line(text)} for a, b, text in cues]
        segments += map(dict, given[number : number + 1])
    is_estimated = any(not use_times(words_of(one.text), words) for one in missing.values())
    return segments, is_estimated


def _one_line(text: str) -> str:
    upper, _, lower = text.partition("\n")
    return join_texts(upper, lower)


def _timed_items(holder: Json) -> Iterator[Json]:
    for name in (*SEGMENT_KEYS, "words"):
        for item in dicts(holder.get(name)):
            yield item
            yield from _timed_items(item)


def shift(holder: Json, start: float, end: float) -> None:
    """Counts times from the clip's start, and cuts off those that pass the chunk's end."""
    for item in _timed_items(holder):
        for key in ("start", "end"):
            if isinstance(item.get(key), int | float):
                item[key] = round(min(start + item[key], end), 3)
        if isinstance(item.get("seek"), int):
            item["seek"] += round(start * _FRAMES_PER_SECOND)


def speaker_of(segment: Json) -> str | None:
    return next((str(segment[k]) for k in _SPEAKER_KEYS if segment.get(k) is not None), None)


def label_speakers(reply: Json, chunk: int, known: Collection[str]) -> None:
    """Puts the chunk's number before each label, since one chunk's `A` need not be the next one's.

    Names that the model was given stay.
    """
    if "text" in reply:
        reply["text"] = spoken_text(reply)
    for item in _timed_items(reply):
        for key in _SPEAKER_KEYS:
            if item.get(key) is not None and str(item[key]) not in known:
                item[key] = f"{chunk}-{item[key]}"
