"""Gives a transcript's words their times: from the model where it has them, else from the sound."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from earpiece.wire.reply.words import Word, columns, letters, text_from, words_of

Span = tuple[float, float]  # a start and an end, in seconds
Sound = Sequence[Span]  # where a clip is not quiet, in order; empty if that is not known

LONG_PAUSE = 0.7  # seconds; a shorter one is part of the speech around it
_MIN_SOUND = 1.0  # seconds outside all segments that suggest missing words
_EXACT_WORDS = 1000  # in a longer text, the most frequent words are not searched for, to save time
_DRIFT = 1.5  # seconds by which an estimate may move, so that punctuation meets a pause


class Passage(NamedTuple):
    """A text between two times: a segment, a cue, or a word that the model has timed."""

    start: float
    end: float
    text: str


def timed_words(passage: Passage, sound: Sound) -> list[Word]:
    """Spreads a passage's words over its sound, so that none falls into a pause.

    The longest pause divides the words in two, at punctuation if there is some nearby. Each half
    is then divided in the same way.
    """
    words, spans = words_of(passage.text), _sound_for(passage, sound)
    said = [0, *accumulate(len(word.space) + columns(word.text) for word in words)]
    heard = [0, *accumulate(end - start for start, end in spans)]
    to_place = [(0, len(words), 0, len(spans))]
    while to_place:
        first, last, first_span, last_span = to_place.pop()
        if first == last:
            continue
        start, end = spans[first_span][0], spans[last_span - 1][1]
        if last_span - first_span > 1:
            length, pause = _longest_pause(spans, first_span, last_span)
            rate = (said[last] - said[first]) / (heard[last_span] - heard[first_span])
            estimate = said[first] + rate * (heard[pause] - heard[first_span])
            low = max(first, bisect_right(said, estimate - rate * _DRIFT) - 1)
            high = min(last, bisect_left(said, estimate + rate * _DRIFT))
            pulls = {
                n: _pull(words[n - 1]) for n in range(max(low, first + 1), min(high + 1, last))
            }
            _, split = min(
                (abs(said[n] - estimate) / rate - pulls.get(n, 0), n) for n in range(low, high + 1)
            )
            # Sound that gets no word is taken for noise, but only beyond a long pause.
            if first < split < last or length >= LONG_PAUSE:
                to_place += (first, split, first_span, pause), (split, last, pause, last_span)
                continue
        shares = [(n - said[first]) / (said[last] - said[first]) for n in said[first : last + 1]]
        for word, (before, after) in zip(words[first:last], pairwise(shares), strict=True):
            word.start, word.end = start + (end - start) * before, start + (end - start) * after
    return words


def _longest_pause(spans: Sound, first: int, last: int) -> tuple[float, int]:
    """Returns its length, and the span after it. Of equal pauses, the middle one is taken."""
    length, _, following = max(
        (round(spans[n][0] - spans[n - 1][1], 2), -abs(2 * n - first - last), n)
        for n in range(first + 1, last)
    )
    return length, following


def _pull(word: Word) -> float:
    """From how many seconds away a word draws a pause to its end."""
    if word.ends_sentence:
        return _DRIFT
    return _DRIFT / 2 if word.ends_clause else -_DRIFT / 2 if word.may_go_on else 0


def _sound_for(passage: Passage, sound: Sound) -> list[Span]:
    """The spans in which a passage is spoken. Only a long pause moves its start or end."""
    spans = _within(passage.start, passage.end, sound) or [(passage.start, passage.end)]
    if spans[0][0] - passage.start < LONG_PAUSE:
        spans[0] = passage.start, spans[0][1]
    if passage.end - spans[-1][1] < LONG_PAUSE:
        spans[-1] = spans[-1][0], passage.end
    return spans


def _within(start: float, end: float, sound: Sound) -> list[Span]:
    first = bisect_right(sound, start, key=lambda span: span[1])
    last = bisect_left(sound, end, key=lambda span: span[0])
    spans = [(max(start, one), min(end, other)) for one, other in sound[first:last]]
    return [(one, other) for one, other in spans if other - one > 0.001]


def use_times(words: Sequence[Word], timed: Sequence[Passage]) -> bool:
    """Gives words the model's own times, if its timed words spell the same, and says if they do."""
    own, theirs = [letters(word.text) for word in words], [letters(one.text) for one in timed]
    if not any(theirs) or "".join(own) != "".join(theirs):
        return False
    times = [
        (
            one.start + (one.end - one.start) * n / size,
            one.start + (one.end - one.start) * (n + 1) / size,
        )
        for one, size in zip(timed, map(len, theirs), strict=True)
        for n in range(size)
    ]
    for word, (first, last) in zip(words, pairwise([0, *accumulate(map(len, own))]), strict=True):
        word.start = times[min(first, len(times) - 1)][0]
        word.end = times[last - 1][1] if last > first else word.start
    return True


def gaps(passages: Sequence[Passage], seconds: float) -> list[Span]:
    """The time before each passage that none covers, and then the time after the last."""
    ends = accumulate((passage.end for passage in passages), max, initial=0.0)
    starts = [*(passage.start for passage in passages), seconds]
    return [(min(end, start), start) for end, start in zip(ends, starts, strict=True)]


def holds_sound(gap: Span, sound: Sound) -> bool:
    """Is there enough sound in a gap for words? Where the sound is not known, all of it counts."""
    spans = _within(*gap, sound) if sound else [gap]
    return sum(end - start for start, end in spans) >= _MIN_SOUND


def missing_text(passages: Sequence[Passage], text: str, seconds: float) -> dict[int, Passage]:
    """Returns what `text` has and the passages lack, by the number of the gap that it belongs in.

    The two may come from separate calls, and differ in some words. So each passage is first found
    in the text, and only what lies between them is missing.
    """
    if letters(text) in letters("".join(passage.text for passage in passages)) and passages:
        return {}
    # Where a syllable starts depends on its neighbours, so both sides are compared by character.
    words, free = words_of(text, by_character=True), gaps(passages, seconds)
    owns = [
        [letters(word.text) for word in words_of(passage.text, by_character=True)]
        for passage in passages
    ]
    places = _places(owns, [letters(word.text) for word in words])
    missing, taken, first_gap = {}, 0, 0
    for number, (first, last) in [*places.items(), (len(passages), (len(words), len(words)))]:
        # A passage that was not found stands for as many words as it has.
        if first - taken > sum(map(len, owns[first_gap:number])):
            widest = max(range(first_gap, number + 1), key=lambda n: free[n][1] - free[n][0])
            missing[widest] = Passage(*free[widest], text_from(words[taken:first]))
        taken, first_gap = max(taken, last), number + 1
    return missing


def _places(parts: list[list[str]], whole: list[str]) -> dict[int, tuple[int, int]]:
    """Where each part starts and ends in the whole, for the parts that can be found in it."""
    starts = [0, *accumulate(map(len, parts))]
    in_parts = [word for part in parts for word in part]
    matcher = SequenceMatcher(None, in_parts, whole, autojunk=len(whole) > _EXACT_WORDS)
    matches: dict[int, list[tuple[int, int]]] = {}  # each word's shift, and the length of its run
    for at, found_at, size in matcher.get_matching_blocks():
        for n in range(at, at + size):
            matches.setdefault(bisect_right(starts, n) - 1, []).append((found_at - at, size))
    places = {}
    for number, found in matches.items():
        # A single common word may match anywhere, so it counts only if there is nothing better.
        shifts = [shift for shift, size in found if size > 1] or [found[0][0]]
        places[number] = max(0, starts[number] + shifts[0]), starts[number + 1] + shifts[-1]
    return places
