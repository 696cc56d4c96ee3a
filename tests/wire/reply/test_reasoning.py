"""Reasoning is no part of an answer, however it is marked."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.wire.reply.answers import move_reasoning
from earpiece.wire.reply.reasoning import split_reasoning, without_reasoning
from tests.support.upstream import completion

MARKS = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<THINK>", "</THINK>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
WORDS = st.text("ab <[1é语\n", min_size=1).map(str.strip).filter(bool)


@pytest.mark.parametrize(("opens", "closes"), MARKS)
@settings(derandomize=True, max_examples=20)
@given(thought=WORDS, answer=WORDS)
def test_a_block_may_lack_either_mark(opens, closes, thought, answer):
    assert split_reasoning(f"{opens}{thought}{closes}\n{answer}") == (answer, thought)
    assert split_reasoning(f"{thought}{closes}\n{answer}") == (answer, thought)
    assert split_reasoning(f"{answer}{opens}{thought}") == (answer, thought)


@pytest.mark.parametrize(
    "content",
    [
        "<think>One <reflection>two</reflection> three</think>red fox",
        "<think>I must write <think> first.</think>red fox",
        "<think>One</think> two</think>red fox",
        "analysisI hear two words.assistantfinalred fox",
        [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "red fox"}],
        [{"type": "text", "text": "Hm.", "thought": True}, {"type": "text", "text": "red fox"}],
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hm.</think>red fox"}],
    ],
)
def test_nested_blocks_and_content_parts(content):
    assert without_reasoning(content) == "red fox"


@pytest.mark.parametrize("text", [" I think so\n", "a < b [sic]", "analysis of the <b>fox</b>"])
def test_a_text_with_no_reasoning_stays_as_it_is(text):
    reply = completion(text)
    assert not move_reasoning(reply)
    assert reply == completion(text)


def test_a_chunks_reasoning_moves_to_its_own_field():
    reply = completion("I hear two words.\n</think>\n\nred fox")
    assert move_reasoning(reply)
    message = reply["choices"][0]["message"]
    assert (message["content"], message["reasoning_content"]) == ("red fox", "I hear two words.")
