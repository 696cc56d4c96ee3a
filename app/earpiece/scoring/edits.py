"""Aligns a reply with its reference, and splits the errors by kind and by cause."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, cast

from earpiece.records import Split

# What is done, its place in the reference, and its place in the reply.
Edit = tuple[str, int, int]
Span = tuple[int, int]

# rapidfuzz holds the GIL while it aligns, so it is given no more than some 60 ms of work at once.
_MOST_CELLS = 400_000_000
_FEW_CELLS = 1_000_000  # aligning these is quicker than a call that releases the GIL
_ANCHOR, _PROBES, _TRIES = 8, 64, 2


class Marks(NamedTuple):
    """A reply's loops, and the word on each side of each of its cuts."""

    loops: Sequence[Span] = ()
    cuts: Sequence[Span] = ()


def edit_distance(expected: Sequence[str], heard: Sequence[str], guess: int = 64) -> int:
    """Exact, whatever the `guess`. A guess just above the result makes long texts quicker."""
    from rapidfuzz import process  # most gateways never see a reference
    from rapidfuzz.distance import Levenshtein

    if len(expected) * len(heard) < _FEW_CELLS:
        return Levenshtein.distance(expected, heard)
    # Unlike a direct call, `cpdist` releases the GIL.
    found = process.cpdist([expected], [heard], scorer=Levenshtein.distance, score_hint=guess)
    return int(found[0])


def in_low_codes(expected: Sequence[str], heard: Sequence[str]) -> tuple[str, str]:
    """A character for each word or character, commonest first: codes below 256 are far quicker."""
    if isinstance(expected, str) and isinstance(heard, str) and (expected + heard).isascii():
        return expected, heard
    by_count = Counter(chain(expected, heard)).most_common()
    codes = {unit: chr(code) for code, (unit, _) in enumerate(by_count)}
    return "".join(map(codes.__getitem__, expected)), "".join(map(codes.__getitem__, heard))


def align(
    expected: Sequence[str], heard: Sequence[str], distance: int | None = None
) -> list[Edit] | None:
    """A shortest list of edits. None if the texts are both long and have little in common."""
    from rapidfuzz.distance import Levenshtein

    if len(expected) * len(heard) <= _MOST_CELLS:
        return cast("list[Edit]", Levenshtein.editops(expected, heard).as_list())
    expected, heard = in_low_codes(expected, heard)
    if distance is None:
        distance = edit_distance(expected, heard)
    if 2 * distance * max(len(expected), len(heard)) <= _MOST_CELLS:
        edits = Levenshtein.editops(expected, heard, score_hint=distance)
        return cast("list[Edit]", edits.as_list())
    for _, (a, b) in zip(range(_TRIES), _anchors(expected, heard), strict=False):
        before = edit_distance(expected[:a], heard[:b], distance * 2 // 3)
        after = edit_distance(expected[a:], heard[b:], max(distance - before, 1))
        if before + after == distance:  # so a shortest alignment goes through the anchor
            first = align(expected[:a], heard[:b], before)
            second = None if first is None else align(expected[a:], heard[b:], after)
            if first is None or second is None:
                return None
            return first + [(kind, a + ours, b + theirs) for kind, ours, theirs in second]
    return None


def _anchors(expected: str, heard: str) -> Iterator[tuple[int, int]]:
    """The places of phrases that stand once in each text, from the middle outwards."""
    middle, step = len(expected) // 2, len(expected) // (2 * _PROBES)
    for distance in sorted(range(-_PROBES // 2, _PROBES // 2), key=abs):
        phrase = expected[(at := middle + distance * step) : at + _ANCHOR]
        if heard.count(phrase) == 1 == expected.count(phrase):
            yield at + _ANCHOR // 2, heard.find(phrase) + _ANCHOR // 2


def moved(marks: Marks, before: Sequence[str], after: Sequence[str]) -> Marks | None:
    """The same stretches of a text, once it has been split into words in another way."""
    if before == after or not any(marks):
        return marks
    if (edits := align(before, after)) is None:
        return None
    added, lost = ([at for kind, at, _ in edits if kind == one] for one in ("insert", "delete"))

    def move(start: int, end: int) -> Span:
        return (
            start + bisect_left(added, start) - bisect_left(lost, start),
            end + bisect_right(added, end) - bisect_left(lost, end),
        )

    return Marks._make([move(*span) for span in spans] for spans in marks)


def split(edits: list[Edit], marks: Marks, excess: range = range(0)) -> Split:
    """`excess` is the end of a reply that was not aligned. An error has one cause: a loop first."""
    kinds = [kind for kind, _, _ in edits]
    counts = kinds.count("replace"), kinds.count("delete"), kinds.count("insert") + len(excess)
    if not any(marks):
        return *counts, 0, 0
    # A deletion lies between two words of the reply.
    places = [at - 0.5 if kind == "delete" else at for kind, _, at in edits]
    in_loops, at_cuts, unaligned = set[int](), set[int](), 0
    for start, end in marks.loops:
        inside = range(bisect_left(places, start - 0.5), bisect_right(places, end - 0.5))
        beyond = len(range(max(start, excess.start), min(end, excess.stop)))
        if 2 * (len(inside) + beyond) >= end - start:  # or else the speaker repeats, too
            in_loops.update(inside)
            unaligned += beyond
    for start, end in marks.cuts:
        inside = range(bisect_left(places, start), bisect_right(places, end - 1))
        written = [n for n in inside if kinds[n] != "delete"]
        # Of a long stretch that is missing, only a word on each side is at the cut.
        missing = [n for n in inside if kinds[n] == "delete"][: end - start]
        at_cuts.update(written, missing)
    return *counts, len(in_loops) + min(unaligned, len(excess)), len(at_cuts - in_loops)
