"""Finds how many seconds a model hears, by putting a known sentence ever later in a clip."""

from dataclasses import dataclass

from earpiece.check.probe import Probe
from earpiece.check.sentence import send_sentence, words_heard
from earpiece.check.verdicts import Verdict

# Lengths in seconds. The usual windows are tried first, and then those between two of them.
_USUAL = (10, 30, 60, 120, 300, 600, 1200, 1800)
_ALL = (*range(3, 120), *range(120, 600, 5), *range(600, 1801, 30))
_TOO_LONG = (400, 413, 422)  # the statuses with which backends refuse a clip


@dataclass
class HearingWindow:
    """The longest clip whose end a model heard, and what happened to a longer one."""

    seconds: int = _ALL[0]  # the sentence alone
    detail: str = f"It heard the end of a {_ALL[-1]} s clip. No longer one was tried."
    is_known: bool = True  # False if a failure that says nothing about length ended the search


async def find_window(probe: Probe, verdict: Verdict) -> HearingWindow:
    """Takes the verdict on a model that heard the sentence alone."""
    window, missed_at = HearingWindow(), _ALL[-1] + 1
    while untried := [length for length in _ALL if window.seconds < length < missed_at]:
        length = _next_length(untried, window.seconds)
        result = await send_sentence(probe, verdict.route, verdict.model, length)
        # A model that hears only the sentence's start still gets most of its words.
        if words_heard(result.text)[-1:] == words_heard(verdict.said)[-1:]:
            window.seconds = length
        elif result.status == 200:
            missed_at, window.detail = length, f"It missed the end of a {length} s clip."
        elif result.status in _TOO_LONG:
            missed_at, window.detail = length, f"A {length} s clip was refused: {result.message}"
        else:
            detail = f"It heard {window.seconds} s. A {length} s clip failed: {result.message}"
            return HearingWindow(window.seconds, detail, is_known=False)
    return window


def _next_length(untried: list[int], heard: int) -> int:
    if usual := [length for length in untried if length in _USUAL]:
        return usual[0]
    return untried[0] if heard in _USUAL else untried[len(untried) // 2]
