"""The digests that link a turn to the one before it, and the sampling parameters."""

import pytest

from earpiece.wire.conversation import prompt_digest, read_conversation, reply_digest
from earpiece.wire.request.sampling import read_sampling, scores_its_prompt

ASKED = {"role": "user", "content": "Is it cold?"}
NEXT = {"role": "user", "content": "And tomorrow?"}


def ending(text="", calls=(), labels="", **body):
    return read_conversation(body or {"messages": [ASKED]}, labels).with_reply(
        reply_digest(text, calls)
    )


def continues(*items, key="messages", labels=""):
    return read_conversation({key: list(items)}, labels).continues


def said(content, **fields):
    return {"role": "assistant", "content": content, **fields}


@pytest.mark.parametrize(
    "echo",
    [
        said("Yes."),
        said(" Yes.\n", refusal=None, reasoning_content="Hm."),
        said("<think>Hm.</think>Yes."),
        said([{"type": "text", "text": "Yes."}]),
    ],
)
def test_a_reply_is_known_however_the_client_sends_it_back(echo):
    assert continues(ASKED, echo, NEXT) == ending("<think>Hm.</think>\n\nYes.")


def test_another_reply_question_or_label_is_another_conversation():
    others = [
        continues(ASKED, said("No."), NEXT),
        continues(NEXT, said("Yes."), NEXT),
        continues(ASKED, said("Yes."), NEXT, labels="another task"),
    ]
    assert ending("Yes.") not in others
    assert None not in others
    assert continues(ASKED) is None


def test_a_third_turn_continues_the_second():
    second = [ASKED, said("Yes."), NEXT]
    assert continues(*second, said("No."), ASKED) == ending("No.", messages=second)


def test_tool_calls_are_known_by_their_ids_in_chat_and_in_responses():
    wanted = ending(calls=["c1", "c2"], input="Is it cold?")
    calls = [{"id": name, "function": {"name": "f", "arguments": "{ }"}} for name in ("c1", "c2")]
    result = {"role": "tool", "tool_call_id": "c1", "content": "cold"}
    assert continues(ASKED, said(None, tool_calls=calls), result, result) == wanted
    items = [{"type": "function_call", "call_id": name} for name in ("c1", "c2")]
    output = {"type": "function_call_output", "call_id": "c1", "output": "cold"}
    assert continues(ASKED, {"type": "reasoning"}, *items, output, key="input") == wanted


def test_a_stored_response_is_continued_by_its_id():
    assert read_conversation({"input": "Hi", "previous_response_id": "r1"}).continues == "r1"


def test_the_prompt_is_the_last_user_messages_text():
    parts = [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": "Why? "}]
    messages = [ASKED, said("Yes."), {"role": "user", "content": parts}]
    bodies = [{"messages": messages}, {"input": "Why?"}, {"prompt": "Why?"}, {"prompt": ["Why?"]}]
    found = {read_conversation(body).prompt_digest for body in bodies}
    assert found == {prompt_digest("Why?")} == {prompt_digest(messages)}


@pytest.mark.parametrize(
    ("prompt", "count"),
    [("a", None), (["a"], None), ([1, 2, 3], None), (["a", "b"], 2), ([[1], [2], [3]], 3)],
)
def test_only_several_prompts_are_a_batch(prompt, count):
    assert read_conversation({"prompt": prompt}).prompts == count


def test_sampling_parameters_have_one_name_and_form():
    body = {"temperature": "0.5", "max_completion_tokens": 9, "top_p": None, "top_k": "many"}
    body |= {"extra_body": {"min_p": 0.1}, "reasoning": {"effort": "low"}, "seed": 1}
    wanted = {"temperature": 0.5, "max_tokens": 9, "min_p": 0.1, "reasoning_effort": "low"}
    assert read_sampling(body) == wanted
    assert (
        read_sampling({"model": "m", "temperature": "nan", "reasoning_effort": "a secret"}) is None
    )


def test_a_log_likelihood_call_wants_no_answer():
    assert scores_its_prompt({"echo": True, "max_tokens": 1, "logprobs": 1})
    assert not scores_its_prompt({"max_tokens": 1})
    assert not scores_its_prompt({"echo": True, "max_tokens": 50})
