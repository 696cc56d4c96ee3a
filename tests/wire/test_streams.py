"""Event streams, split anywhere, and the debug block."""

import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from earpiece.wire.reply.answers import DebugFilter
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.streams import StreamReader
from tests.support.upstream import USAGE, chunk

TEXTS = st.lists(st.text() | st.sampled_from(["\u2028", "\n\n", "[DONE]", '"error"']), max_size=6)
CUTS = st.lists(st.integers(0, 1500), max_size=12)


def pieces(whole, cuts):
    ends = sorted({0, len(whole), *(cut for cut in cuts if cut < len(whole))})
    return [whole[start:end] for start, end in itertools.pairwise(ends)]


def read(raw, cuts, **options):
    stats = ReplyStats()
    reader = StreamReader(stats, **options)
    forwarded = b"".join(reader.feed(piece) for piece in pieces(raw, cuts))
    return forwarded + (b"" if reader.done else reader.feed(b"")), reader, stats


def spelled(texts, newline):
    events = [*(chunk({"content": text}) for text in texts), chunk(None, "stop", usage=USAGE)]
    lines = [": ping", *(f"data: {json.dumps(event, ensure_ascii=False)}" for event in events)]
    return "".join(
        line + newline * 2 for line in lines
    ).encode(), f"data: [DONE]{newline * 2}".encode()


@given(TEXTS, st.sampled_from(["\n", "\r\n"]), CUTS, st.booleans())
def test_a_stream_passes_unchanged_wherever_it_is_split(texts, newline, cuts, read_all):
    events, done = spelled(texts, newline)
    forwarded, reader, stats = read(events + done, cuts, read_all=read_all)
    assert (forwarded, reader.closing, reader.error) == (events, done, None)
    assert (stats.usage, stats.finish_reason) == (USAGE, "stop")
    assert stats.has_output == bool("".join(texts).strip())
    assert not read_all or "".join(stats.texts) == "".join(texts)


@given(TEXTS, CUTS, st.data())
def test_a_stream_cut_short_is_an_error(texts, cuts, data):
    events, _ = spelled(texts, "\n")
    assert read(events[: data.draw(st.integers(0, len(events) - 3))], cuts, choices=1)[1].error


JUNK = st.sampled_from(
    [b"data:", b"\n", b"\r", b"event: error", b'{"choices":', b"[{}]}", b"[DONE]"]
)


@given(st.lists(JUNK | st.binary(max_size=8)).map(b"".join), CUTS)
def test_any_bytes_end_as_finished_or_as_an_error(raw, cuts):
    reader = read(raw, cuts)[1]
    assert reader.error or b"[DONE]" in reader.closing


def filtered(parts):
    debug = DebugFilter()
    return "".join(map(debug.feed, parts)) + debug.flush(), debug.blocks


BITS = [
    "a",
    " ",
    "<",
    "<debug_info>",
    "</debug_info>",
    '<debug_info>{"k": 1}</debug_info>',
    "<debug",
]


@given(st.lists(st.sampled_from(BITS), max_size=8).map("".join), st.lists(st.integers(0, 90)))
def test_debug_blocks_come_out_alike_wherever_the_text_is_split(text, cuts):
    kept, blocks = filtered(pieces(text, cuts))
    assert blocks == [{"k": 1}] * text.count(BITS[5])
    assert kept.replace(" ", "") == text.replace(BITS[5], "").replace(" ", "")
    assert blocks or kept == text
