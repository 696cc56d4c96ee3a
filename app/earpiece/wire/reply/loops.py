"""Finds loops in a transcript: places where a model wrote one phrase again and again.

It looks for exact copies, one after another, and not at how well the text compresses. So it treats
every script alike, and a long transcript is no more suspect than a short one.
"""

import re
from collections.abc import Iterator

from earpiece.wire.scripts import UNSPACED

MAX_PHRASE = 400  # characters
# (copies, characters in all copies but the first): reaching either pair makes a loop. People say
# "no" ten times, or a sentence three times, and neither is one.
_LOOPS = ((4, 64), (3, 240))
_SYLLABLES = re.compile(f"[{UNSPACED}\uac00-\ud7a3]")  # with Hangul; each counts as two characters
_PROBE = 12  # a piece this long is looked up again further on; the shortest loop holds two
_CANDIDATES = 4  # a probe may also recur inside its phrase


def find_loops(text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each loop, in time proportional to the text's length."""
    floor = 0
    for at in range(0, len(text) - _PROBE, _PROBE):
        if at < floor:
            continue
        probe, again = text[at : at + _PROBE], at
        for _ in range(_CANDIDATES):
            if (again := text.find(probe, again + 1, at + MAX_PHRASE + _PROBE)) < 0:
                break
            if span := _loop_around(text, at, again - at, floor):
                yield span
                floor = span[1]
                break


def has_loop(text: str) -> bool:
    return any(find_loops(text))


def _loop_around(text: str, at: int, period: int, floor: int) -> tuple[int, int] | None:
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
    return (start, end) if is_loop else None
