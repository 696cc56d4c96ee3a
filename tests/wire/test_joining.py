"""Texts, usage and forms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.wire.reply.chat import ChatJoiner
from earpiece.wire.reply.joining import join_texts, sum_usage
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.forms import parse_form, write_form
from earpiece.wire.request.shapes import AudioPart
from tests.support.upstream import completion


@pytest.mark.parametrize(
    ("before", "after", "joined"),
    [
        (" One. ", " Two.", "One. Two."),
        ("", "Two", "Two"),
        ("你好,", "世界", "你好,世界"),
        ("です。", "OK", "です。OK"),
        ("สวัสดี", "ครับ", "สวัสดีครับ"),
        ("안녕", "하세요", "안녕 하세요"),
        ("GPU", "很快", "GPU 很快"),
    ],
)
def test_a_space_goes_only_where_the_script_has_one(before, after, joined):
    assert join_texts(before, after) == joined


def test_a_count_that_one_chunk_lacks_is_left_out():
    assert sum_usage([{"a": 1, "b": 1}, {"a": 2}]) == {"a": 3}
    assert sum_usage([{"a": 1}, None]) is None


@given(st.lists(st.none() | st.text("ab 。日\n", max_size=4), min_size=1, max_size=5))
def test_the_stream_says_what_the_whole_reply_says(texts):
    joiner = ChatJoiner({"id": "x"})
    events = [event for text in texts for event in joiner.add(completion(text), 0, 1).events]
    streamed = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
    assert streamed == (joiner.reply(None)["choices"][0]["message"]["content"] or "")


NAMES = st.text("abc_", min_size=1, max_size=3)


@given(st.dictionaries(NAMES, st.text() | st.lists(st.text(), min_size=1, max_size=2)), st.binary())
def test_a_form_is_read_as_it_was_written(fields, audio):
    pieces, content_type = write_form(fields, AudioPart(AudioBytes.of(audio), "wav"))
    read, upload = parse_form(b"".join(pieces), content_type)
    assert (read, upload.data) == (fields, audio)
