"""Builds subtitles that can be shown as they are, and writes and reads them as SRT and WebVTT."""

import html
import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

from earpiece.wire.reply.joining import gap
from earpiece.wire.reply.timing import LONG_PAUSE, Passage, Sound, timed_words, use_times
from earpiece.wire.reply.words import LINE_COLUMNS, Word, columns, text_from, words_of

LONGEST_SECONDS = 7
_READABLE_SECONDS = 5 / 6  # a shorter cue stays on screen this long, if the next leaves it room
_FASTEST_COLUMNS = 50  # in a second; nobody speaks faster, so such times are stretched

# What a break after a word costs. Breaks that cost less than nothing are made unless a cue
# would then be too short.
_SENTENCE, _SEGMENT, _CLAUSE, _PAUSE = -4, -3.5, 0, 1
_SPACE, _NO_SPACE, _SYLLABLE = 3, 5, 12
_CUE, _EMPTINESS, _TOO_SHORT = 1, 2, 6  # what a cue costs, and what is added for its faults

_TIME = r"(?:(\d{1,6}):)?(\d\d):(\d\d)[,.](\d{3})"
_CUE_TIMES = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_SRT_MARKUP = re.compile(r"<(?=/?[A-Za-z])|\{(?=\\|[A-Za-z]:)")


def cues_for(
    segments: Sequence[Passage],
    sound: Sound = (),
    *,
    word_times: Sequence[Passage] = (),
    speakers: Sequence[object] = (),
    label: str = "",
) -> list[Passage]:
    """Divides segments, which are in order of their starts, into cues. See also `spaced`.

    Each cue opens with `label`.
    """
    words: list[Word] = []
    borders: dict[int, float] = {}  # by the number of words before it, what a break there costs
    for number, segment in enumerate(_apart(segments)):
        more = timed_words(segment, sound)
        if words and more:
            more[0].space = gap(words[-1].text, more[0].text)
            is_new_speaker = speakers and speakers[number] != speakers[number - 1]
            borders[len(words)] = -math.inf if is_new_speaker else _SEGMENT
        words += more
    use_times(words, word_times)
    costs = [
        min(_break_cost(*pair), borders.get(n, math.inf))
        for n, pair in enumerate(pairwise(words), 1)
    ]
    return [
        Passage(words[first].start, words[last - 1].end, _wrapped(words[first:last], label))
        for first, last in pairwise(_breaks(words, costs, len(label)))
    ]


def dialogue_cues(segments: Sequence[tuple[str, Passage]]) -> list[Passage]:
    """Makes cues of segments that overlap, each with its label and in order of their starts.

    A cue ends where somebody starts or stops speaking, and has a line for each who speaks in it.
    """
    spoken: list[tuple[str, Word]] = []
    latest: dict[str, str] = {}
    for label, segment in segments:
        if words := timed_words(segment, ()):
            words[0].space = gap(latest.get(label, ""), words[0].text)
            latest[label] = words[-1].text
            spoken += [(label, word) for word in words]
    spoken.sort(key=lambda one: one[1].start)
    end = max(segment.end for _, segment in segments)
    stops = [segment.end for _, segment in segments if segment.end <= end - _READABLE_SECONDS]
    borders: list[float] = []
    for time in sorted([*(segment.start for _, segment in segments), *stops]):
        if not borders or time - borders[-1] >= _READABLE_SECONDS:
            borders.append(time)
    ends = [*borders, end]
    stretches = groupby(spoken, lambda one: bisect_right(borders, one[1].start))
    return [cue for number, some in stretches for cue in _shared_cues(list(some), ends[number])]


def _shared_cues(spoken: list[tuple[str, Word]], until: float) -> list[Passage]:
    """Halves labelled words until each speaker's fit on one line, or one speaker is left."""
    start, end = spoken[0][1].start, min(until, max(word.end for _, word in spoken))
    texts = {
        label: text_from([word for whose, word in spoken if whose == label])
        for label in sorted({label for label, _ in spoken})
    }
    if len(texts) == 1:
        ((label, text),) = texts.items()
        return cues_for([Passage(start, end, text)], label=label)
    lines = [label + text for label, text in texts.items()]
    is_brief = spoken[-1][1].start - start <= LONGEST_SECONDS - _READABLE_SECONDS
    if len(lines) == 2 and is_brief and max(map(_written_width, lines)) <= LINE_COLUMNS:
        return [Passage(start, end, "\n".join(lines))]
    half = len(spoken) // 2
    return _shared_cues(spoken[:half], spoken[half][1].start) + _shared_cues(spoken[half:], until)


def _apart(segments: Sequence[Passage]) -> list[Passage]:
    """Segments that overlap, as when two people speak at once, share the time that they have."""
    placed: list[Passage] = []
    for start, end, text in segments:
        if placed and start < (last := placed[-1]).end:
            end = max(end, last.end)
            share = len(last.text) / (len(last.text) + len(text) or 1)
            start = min(max(start, last.start + (end - last.start) * share), last.end)
            placed[-1] = last._replace(end=start)
        placed.append(Passage(start, end, text))
    return placed


def _break_cost(word: Word, following: Word) -> float:
    """Minus infinity where a break must be."""
    pause = following.start - word.end
    if pause >= LONG_PAUSE:
        return -math.inf
    if word.ends_sentence:
        return _SENTENCE
    if word.ends_clause:
        return _CLAUSE
    if word.may_go_on:
        return _SYLLABLE
    return _PAUSE if pause > 0.1 else _SPACE if following.space else _NO_SPACE


def _breaks(words: list[Word], costs: list[float], indent: int) -> list[int]:
    """Finds the cheapest division into cues that fit, as the number of words before each break."""
    widths = [_width(word.text) for word in words]
    best = [(0.0, 0)] + [(math.inf, 0)] * len(words)  # a cost, and the break before
    for first, opening in enumerate(words):
        lines, used = 1, indent - len(opening.space)
        for n in range(first, len(words)):
            used += len(words[n].space) + widths[n]
            if used > LINE_COLUMNS:
                lines, used = lines + 1, widths[n]
            seconds = words[n].end - opening.start
            if n > first and (lines > 2 or seconds > LONGEST_SECONDS):
                break
            must_break = n == len(costs) or costs[n] == -math.inf
            fullness = (lines - 1 + used / LINE_COLUMNS) / 2
            cost = best[first][0] + _CUE + _EMPTINESS * (1 - fullness) ** 2
            cost += (0 if must_break else costs[n]) + (_TOO_SHORT if seconds < 0.5 else 0)
            best[n + 1] = min(best[n + 1], (cost, first))
            if must_break:
                break
    breaks = [len(words)]
    while breaks[-1]:
        breaks.append(best[breaks[-1]][1])
    return breaks[::-1]


def _width(word: str) -> int:
    return min(LINE_COLUMNS, _written_width(word))


def _written_width(text: str) -> int:
    """Escapes count too, so that a line is short enough also as it stands in the file."""
    return max(columns(_escaped(text, kind)) for kind in ("srt", "vtt"))


def _wrapped(words: list[Word], label: str) -> str:
    """Makes two lines of about the same length, if one is not enough."""
    if label:
        words = [Word(label, ""), Word(words[0].text, "", words[0].may_go_on), *words[1:]]
    ends = list(accumulate(len(word.space) + _width(word.text) for word in words))
    if ends[-1] - len(words[0].space) <= LINE_COLUMNS:
        return text_from(words)

    def cost(n: int) -> tuple[bool, bool, float]:
        upper, lower = (
            ends[n - 1] - len(words[0].space),
            ends[-1] - ends[n - 1] - len(words[n].space),
        )
        is_at_punctuation = words[n - 1].ends_sentence or words[n - 1].ends_clause
        slack = 24 if is_at_punctuation else 8 if words[n].space else 0
        return max(upper, lower) > LINE_COLUMNS, words[n - 1].may_go_on, abs(upper - lower) - slack

    split = min(range(1, len(words)), key=cost)
    return f"{text_from(words[:split]).rstrip()}\n{text_from(words[split:])}"


def spaced(cues: Sequence[Passage], start: float, end: float) -> list[Passage]:
    """Moves cues as little as it takes to give each its own time between `start` and `end`."""
    floor, ceiling, longest = round(start * 1000), round(end * 1000), LONGEST_SECONDS * 1000
    share = max(1, (ceiling - floor) // (len(cues) or 1))
    needs = [min(share, 1000 * len(cue.text) // _FASTEST_COLUMNS + 1) for cue in cues]
    following = [*(round(cue.start * 1000) for cue in cues[1:]), ceiling]
    placed, still_needed = [], sum(needs)
    for cue, need, next_start in zip(cues, needs, following, strict=False):
        first = max(floor, min(round(cue.start * 1000), ceiling - still_needed))
        still_needed -= need
        wanted = max(round(cue.end * 1000), first + round(_READABLE_SECONDS * 1000))
        floor = max(first + need, min(wanted, next_start, first + longest, ceiling - still_needed))
        placed.append(Passage(first / 1000, floor / 1000, cue.text))
    return placed


def write_subtitles(cues: Sequence[Passage], kind: str) -> str:
    blocks = ["WEBVTT\n\n"] if kind == "vtt" else []
    for number, (start, end, text) in enumerate(cues, 1):
        times = f"{_clock(start)} --> {_clock(end)}"
        head = f"{number}\n{times.replace('.', ',')}" if kind == "srt" else times
        blocks.append(f"{head}\n{_escaped(text, kind)}\n\n")
    return "".join(blocks)


def _escaped(text: str, kind: str) -> str:
    """SRT has no escapes, so an invisible word joiner keeps a tag from being read as one."""
    text = text.replace("-->", "→")  # it would start another cue
    if kind == "vtt":
        return text.replace("&", "&amp;").replace("<", "&lt;")
    return _SRT_MARKUP.sub("\\g<0>\u2060", text)


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"


def read_subtitles(text: str, kind: str) -> list[Passage]:
    """Returns the cues of a file. All that stands between two cues' times is text of the first."""
    lines = text.splitlines()
    heads = [(n, times) for n, line in enumerate(lines) if (times := _CUE_TIMES.match(line))]
    cues = []
    for (at, times), (until, _) in zip(heads, [*heads[1:], (len(lines), None)], strict=False):
        body = lines[at + 1 : until]
        if until < len(lines) and body and (body[-1].strip().isdigit() or body[-2:-1] == [""]):
            body.pop()  # the next cue's number or name
        said = "\n".join(line.strip() for line in body if line.strip())
        start, end = _seconds(*times.groups("0")[:4]), _seconds(*times.groups("0")[4:])
        cues.append(Passage(start, end, html.unescape(said) if kind == "vtt" else said))
    return cues


def _seconds(hours: str, minutes: str, seconds: str, milliseconds: str) -> float:
    return int(hours) * 3600 + int(minutes) * 60 + int(seconds) + int(milliseconds) / 1000


def are_usable(text: str, kind: str) -> bool:
    """Do an upstream's own subtitles keep every rule that ours keep?"""
    cues = read_subtitles(text, kind)
    fit = all(
        0 < round(end - start, 3) <= LONGEST_SECONDS
        and len(lines := said.split("\n")) <= 2
        and max(map(columns, lines)) <= LINE_COLUMNS
        and words_of(said)
        for start, end, said in cues
    )
    in_order = all(one.end <= other.start for one, other in pairwise(cues))
    return fit and in_order and write_subtitles(cues, kind).split() == text.split()
