"""Makes a dialogue of a call's transcripts: gives each turn its words, and merges them by time."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from earpiece.wire.body import Json
from earpiece.wire.reply.joining import Line, gap
from earpiece.wire.reply.segments import passages, timed, untimed_text
from earpiece.wire.reply.timing import Passage, Span, use_times
from earpiece.wire.reply.words import Word, columns, text_from, words_of

SPEAKERS = "ABCDEFGH"  # by channel

_LABEL = re.compile(rf"(?m)^[ \t]*[{SPEAKERS}]:(?: |$)")
_SLIVER = 0.4  # seconds by which a model's segment may reach into a turn that it does not hold
_REACH = 12  # words by which a turn's end may lie from where an even pace would put it
_SENTENCE, _CLAUSE, _MID_WORD = -4, -2, 2  # what it costs to end a turn after a word
_WORDLESS = 5  # the most that a turn with no words costs; it may be a cough, or music


class PackedTurn(NamedTuple):
    """A turn's speech, in seconds of the call. In its pack, it starts `at` this time."""

    start: float
    end: float
    at: float


class Pack(NamedTuple):
    """Some turns of one channel, which go to the model as one clip."""

    channel: int
    turns: list[PackedTurn]
    next_start: float | None  # no later pack has a turn before this time; None if none follows


class Dialogue:
    """Takes the packs' transcripts in order, and gives out a line once none can precede it."""

    def __init__(self) -> None:
        self._waiting: list[Json] = []
        self._last: Json | None = None
        self.turns: list[Json] = []  # those of the latest pack, each with its text
        self.is_estimated = False  # some words were given to their turns with no help from times

    def add(self, pack: Pack, transcript: Json) -> list[Line]:
        about = {"channel": pack.channel, "speaker": SPEAKERS[pack.channel]}
        spans = [(turn.at, turn.at + turn.end - turn.start) for turn in pack.turns]
        self.turns = [_times(turn.start, turn.end) | about | {"text": ""} for turn in pack.turns]
        segments: list[Json] = []
        for number, in_turn in groupby(self._placed(transcript, spans), lambda one: one[0]):
            turn, entry, parts = pack.turns[number], self.turns[number], list(in_turn)
            inner = (_in_call(turn, passage.start) for _, passage, _ in parts[1:])
            borders = accumulate([turn.start, *inner, turn.end], max)
            for (_, passage, fields), span in zip(parts, pairwise(borders), strict=True):
                segments.append(fields | _times(*span) | about | {"text": passage.text})
                entry["text"] += gap(entry["text"], passage.text) + passage.text
        for word in timed(transcript, "words") if segments else ():
            turn = pack.turns[_nearest(spans, (word["start"] + word["end"]) / 2)]
            times = _times(_in_call(turn, word["start"]), _in_call(turn, word["end"]))
            holder = max(0, bisect_right(segments, times["start"], key=_start) - 1)
            segments[holder].setdefault("words", []).append(word | times | about)
        return self._release(segments, pack.next_start)

    def _placed(self, transcript: Json, spans: list[Span]) -> Iterator[tuple[int, Passage, Json]]:
        """Yields each part of a segment that lies in one turn: the turn's number comes first."""
        given, missing = timed(transcript), untimed_text(transcript, spans[-1][1])
        parts = [*zip(passages(given), given, strict=True), *((p, {}) for p in missing.values())]
        parts.sort(key=lambda part: part[0].start)
        texts = [words_of(passage.text) for passage, _ in parts]
        word_times = passages(timed(transcript, "words"), "word")
        are_timed = use_times([word for words in texts for word in words], word_times)
        self.is_estimated |= bool(missing) and not are_timed
        latest = 0  # the words keep their order, whatever their times
        for (passage, fields), words in zip(parts, texts, strict=True):
            if are_timed:
                numbers = [_nearest(spans, (word.start + word.end) / 2) for word in words]
            else:
                numbers = _share_out(words, _covered(passage, spans))
            kept = {k: v for k, v in fields.items() if k not in ("tokens", "words", "speaker_id")}
            numbers = list(accumulate(numbers, max, initial=latest))[1:]
            for latest, pairs in groupby(zip(numbers, words, strict=True), lambda pair: pair[0]):
                text = text_from([word for _, word in pairs])
                yield latest, passage._replace(text=text), kept

    def _release(self, segments: list[Json], until: float | None) -> list[Line]:
        known = sorted(self._waiting + segments, key=_start)
        count = len(known) if until is None else bisect_left(known, round(until, 3), key=_start)
        self._waiting, lines = known[count:], []
        for segment in known[:count]:
            if self._last and self._last["channel"] == segment["channel"]:
                opening = gap(self._last["text"], segment["text"])
            else:
                opening = ("\n" if self._last else "") + label(segment)
            lines.append(Line(segment, opening + segment["text"]))
            self._last = segment
        return lines


def label(segment: Json) -> str:
    return f"{segment['speaker']}: "


def without_labels(text: str) -> str:
    """Returns a dialogue's words alone, for counting errors."""
    return _LABEL.sub("", text)


def _start(segment: Json) -> float:
    return float(segment["start"])


def _times(start: float, end: float) -> Json:
    return {"start": round(start, 3), "end": round(max(start, end), 3)}


def _in_call(turn: PackedTurn, time: float) -> float:
    return min(max(turn.start + time - turn.at, turn.start), turn.end)


def _nearest(spans: Sequence[Span], time: float) -> int:
    return min(range(len(spans)), key=lambda n: max(spans[n][0] - time, time - spans[n][1]))


def _covered(passage: Passage, spans: Sequence[Span]) -> dict[int, float]:
    """The seconds that a passage has of each turn that it holds, by the turn's number."""
    covered = {}
    for number, (start, end) in enumerate(spans):
        seconds = min(end, passage.end) - max(start, passage.start)
        if seconds > min(_SLIVER, (end - start) / 2):
            covered[number] = seconds
    return covered or {_nearest(spans, (passage.start + passage.end) / 2): _SLIVER}


def _share_out(words: list[Word], turns: dict[int, float]) -> list[int]:
    """Returns each word's turn, such that the pace is even and turns end at punctuation."""
    if not words:
        return []
    said = [0, *accumulate(map(_spoken_length, words))]
    pace = sum(turns.values()) / said[-1]
    # By the number of words given out so far: the least cost, and each turn's last word.
    best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0, ())}
    for seconds, elapsed in zip(turns.values(), accumulate(turns.values()), strict=True):
        even = min(bisect_left(said, elapsed / pace), len(words))
        best = {
            last: min(
                (
                    cost + _cost(seconds, pace * (said[last] - said[first]), words, last),
                    (*ends, last),
                )
                for first, (cost, ends) in best.items()
                if first <= last
            )
            for last in range(max(0, even - _REACH), min(even + _REACH, len(words)) + 1)
        }
    ranges = pairwise([0, *best[len(words)][1]])
    return [
        turn for turn, (first, last) in zip(turns, ranges, strict=True) for _ in range(first, last)
    ]


def _spoken_length(word: Word) -> int:
    """In letters. A digit takes as long to say as about five."""
    return len(word.space) + columns(word.text) + 4 * sum(map(str.isdigit, word.text))


def _cost(seconds: float, needed: float, words: list[Word], end: int) -> float:
    """How unlikely it is that a turn holds words that take `needed` seconds, up to word `end`."""
    misfit = (needed - seconds) ** 2 / (0.1 + 0.16 * seconds)  # a longer turn may be further off
    if not needed:
        return min(misfit, _WORDLESS)
    word = words[end - 1]
    if word.ends_sentence:
        return misfit + _SENTENCE
    return misfit + (_CLAUSE if word.ends_clause else _MID_WORD if word.may_go_on else 0)
