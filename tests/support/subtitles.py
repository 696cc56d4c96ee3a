"""Reads subtitles as a player would, with no code of the gateway's, and checks their limits."""

import html
import re
from itertools import pairwise

_TIMES = re.compile(r"(\d\d):(\d\d):(\d\d)[,.](\d{3}) --> (\d\d):(\d\d):(\d\d)[,.](\d{3})")


def usable_cues(text, kind, seconds):
    """Each cue's start, end and text, after asserting that the file can be shown as it is."""
    *blocks, rest = text.split("\n\n")
    assert rest == ""
    assert kind == "srt" or blocks.pop(0) == "WEBVTT"
    cues = []
    for number, block in enumerate(blocks, 1):
        lines = block.splitlines()
        assert kind == "vtt" or lines.pop(0) == str(number)
        times = list(map(int, _TIMES.fullmatch(lines.pop(0)).groups()))
        start, end = (((h * 60 + m) * 60 + s) * 1000 + ms for h, m, s, ms in (times[:4], times[4:]))
        said = "\n".join(lines)
        assert not re.search(r"-->|<" if kind == "vtt" else r"-->|</?[A-Za-z]|\{\\", said)
        said = html.unescape(said) if kind == "vtt" else said.replace("\u2060", "")
        assert 1 <= len(lines) <= 2
        assert all(0 < len(line) <= 42 for line in said.split("\n")), said
        assert 0 < end - start <= 7000
        assert end <= round(seconds * 1000)
        cues.append((start / 1000, end / 1000, said))
    assert all(one[1] <= other[0] for one, other in pairwise(cues))
    return cues


def words_in(cues):
    return " ".join(said for _, _, said in cues).split()
