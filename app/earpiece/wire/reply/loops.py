"""Finds loops in a transcript: places where a model wrote one phrase again and again.

It looks for copies that follow one another, and not at how well the text compresses. So it treats
every script alike, and a long transcript is no more suspect than a short one.
"""

import math
import re
from collections.abc import Iterator

from earpiece.wire.languages import UNSPACED

MAX_PHRASE = 400  # characters
# (copies, characters in all copies but the first): reaching either pair makes a loop. People say
# "no" ten times, or a sentence three times, and neither is one.
_LOOPS = ((4, 64), (3, 240))
_SYLLABLES = re.compile(f"[{UNSPACED}\uac00-\ud7a3]")  # with Hangul; each counts as two characters
_PROBE = 12  # a piece this long is looked up again further on; the shortest loop holds two
_CANDIDATES = 4  # a probe may also recur inside its phrase
_STREAK = 20  # probes in a row that each recur twice: a loop whose copies differ a little
# Faster than people keep up for a whole chunk. Conversation has about 2.5 words a second.
_WORDS_A_SECOND, _LETTERS_A_SECOND, _SYLLABLES_A_SECOND = 4, 20, 8
_WHOLE_SYLLABLE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]")  # kana, Han, Hangul
_BETWEEN_WORDS = re.compile("[\\s,.!?;:\u3001\u3002\uff01\uff0c\uff1f-]+")
_SPOKEN = re.compile(r"[^\W_]")  # a letter or a digit
_DIGITS = re.compile(r"[\d-]+")

Span = tuple[int, int]


def find_loops(text: str) -> Iterator[Span]:
    """Yields the start and end of each loop, in time proportional to the text's length."""
    floor = streak = 0
    for at in range(0, len(text) - _PROBE, _PROBE):
        if at < floor:
            continue
        if text.find(text[at : at + _PROBE], at + 1, at + MAX_PHRASE + _PROBE) < 0:
            streak = 0  # ordinary speech goes no further than this
            continue
        recurrences = _recurrences(text, at)
        streak = streak + 1 if len(recurrences) > 1 else 0
        exact = (_loop_around(text, at, again - at, floor) for again in recurrences)
        span = next(filter(None, exact), None)
        if streak == _STREAK and not span:
            span = at - (_STREAK - 1) * _PROBE, _end_of_repetition(text, at)
        if span:
            yield span
            floor, streak = span[1], 0


def has_loop(text: str) -> bool:
    return any(find_loops(text))


def repeats_itself(text: str) -> bool:
    """Has the end of the text stood shortly before? A loop may then have begun."""
    return text[-_PROBE:] in text[-MAX_PHRASE - _PROBE : -1]


def outside_loops(text: str, seconds: float | None) -> list[Span]:
    """Returns the parts of a text that are left without its loops, the longest going first.

    It stops once the rest can be spoken in `seconds`: those repetitions may be real. Signs alone
    cannot be spoken, so a loop of them always goes.
    """
    excess, removed = _seconds_to_say(text) - (math.inf if seconds is None else seconds), []
    for start, end in sorted(_loops_with_digits(text), key=lambda span: span[0] - span[1]):
        if excess > 0 or not _SPOKEN.search(text, start, end):
            excess -= _seconds_to_say(text[start:end])
            removed += [start, end]
    edges = [0, *sorted(removed), len(text)]
    parts = zip(edges[::2], edges[1::2], strict=True)
    return [part for part in parts if not removed or _SPOKEN.search(text, *part)]


def _loops_with_digits(text: str) -> Iterator[Span]:
    """A model drifts into a loop of digits, as in `4-5-6-6-6-`, so all of that string counts."""
    at = 0
    for digits in _DIGITS.finditer(text):
        if has_loop(digits[0]):
            yield from ((at + a, at + b) for a, b in find_loops(text[at : digits.start()]))
            yield digits.span()
            at = digits.end()
    yield from ((at + a, at + b) for a, b in find_loops(text[at:]))


def _seconds_to_say(text: str) -> float:
    """The time that a fast speaker needs."""
    rest, syllables = _WHOLE_SYLLABLE.subn(" ", text)
    words = (word for word in _BETWEEN_WORDS.split(rest) if word)
    return syllables / _SYLLABLES_A_SECOND + sum(map(_seconds_for_word, words))


def _seconds_for_word(word: str) -> float:
    digits = sum(map(str.isdigit, word))  # each is a syllable or more
    spelled = digits / _SYLLABLES_A_SECOND + (len(word) - digits) / _LETTERS_A_SECOND
    return max(1 / _WORDS_A_SECOND, spelled)


def _recurrences(text: str, at: int) -> list[int]:
    probe, limit, found = text[at : at + _PROBE], at + MAX_PHRASE + _PROBE, list[int]()
    while len(found) < _CANDIDATES and (at := text.find(probe, at + 1, limit)) >= 0:
        found.append(at)
    return found


def _end_of_repetition(text: str, at: int) -> int:
    """Goes on for as long as each piece of text has stood shortly before."""
    while at < len(text) and text.find(text[at : at + _PROBE], max(0, at - MAX_PHRASE), at) >= 0:
        at += _PROBE
    return min(at + _PROBE, len(text))


def _loop_around(text: str, at: int, period: int, floor: int) -> Span | None:
    """Extends the phrase at `at` both ways, for as long as the text repeats it."""
    phrase, start, end = text[at : at + period], at, at + period
    if not text.startswith(phrase, end):
        return None
    while text.startswith(phrase, end):
        end += period
    while end < len(text) and text[end] == text[end - period]:
        end += 1
    while start > floor and text[start - 1] == text[start - 1 + period]:
        start -= 1
    length = end - start + 1  # the last copy may lack its space
    weight = 1 + len(_SYLLABLES.findall(phrase)) / period
    is_loop = any(
        length >= copies * period and (length - period) * weight >= repeated
        for copies, repeated in _LOOPS
    )
    if not is_loop or phrase.isspace():
        return None
    # "cats yes yes yes" repeats "s ye", but the loop begins after the whole word "cats".
    if (
        start
        and text[start - 1].isalpha()
        and (space := text.find(" ", start, start + period)) >= 0
    ):
        start = space
    if (
        end < len(text)
        and text[end].isalpha()
        and (space := text.rfind(" ", end - period, end)) >= 0
    ):
        end = space
    return start, end
