"""A reply has one digest, whether it came whole or as a stream of which most was skipped."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.wire.conversation import reply_digest
from earpiece.wire.reply.stats import ReplyStats
from tests.support.upstream import chunk, completion, event


@given(st.lists(st.tuples(st.text() | st.just("\ndata: x"), st.booleans())), st.booleans())
def test_skipped_events_keep_their_place(pieces, with_comments):
    stats = ReplyStats()
    for text, is_skipped in pieces:
        if is_skipped:
            other_choice = event(chunk({"content": "no"}, index=1))
            stats.skip(
                b": ping\n\n" * with_comments + other_choice + event(chunk({"content": text}))
            )
        else:
            stats.add(chunk({"content": text}))
    assert stats.choices()[0].digest() == reply_digest("".join(text for text, _ in pieces))


def test_tool_calls_and_the_id_are_noted():
    calls = [{"index": n, "id": f"c{n}", "function": {"name": "f"}} for n in (0, 1)]
    whole, streamed, responses = ReplyStats(), ReplyStats(), ReplyStats()
    whole.add(completion(choices=[{"message": {"content": "Wait.", "tool_calls": calls}}]))
    streamed.add(chunk({"tool_calls": calls[:1]}))
    for call in (calls[0], {"index": 0, "function": {"arguments": "{}"}}, calls[1]):
        streamed.skip(event(chunk({"tool_calls": [call]})))
    items = [{"type": "function_call", "call_id": call["id"]} for call in calls]
    responses.add({"type": "response.completed", "response": {"id": "resp-1", "output": items}})
    all_ = (whole, streamed, responses)
    assert {stats.choices()[0].digest() for stats in all_} == {reply_digest("", ["c0", "c1"])}
    assert [stats.reply_id for stats in all_] == ["chatcmpl-1", "chatcmpl-1", "resp-1"]


@pytest.mark.parametrize(("events", "has_digest"), [(500, True), (3000, False)])
def test_an_endless_stream_is_not_kept(events, has_digest):
    stats = ReplyStats()
    for _ in range(events):
        stats.skip(event(chunk({"content": 1000 * "a"})))
    assert stats.choices()[0].digest() == (
        reply_digest(events * 1000 * "a") if has_digest else None
    )
    assert sum(map(len, stats.texts)) < 1_200_000


def test_a_transcript_that_was_cut_short_says_so():
    stats = ReplyStats()
    stats.add({"text": "and then", "finish_reason": "length"})
    assert (stats.choices()[0].digest(), stats.finish_reason) == (
        reply_digest("and then"),
        "length",
    )
