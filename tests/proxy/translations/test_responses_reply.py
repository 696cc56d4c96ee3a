"""A chat reply as a response, checked by the OpenAI SDK's own types and stream reader."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types import responses as types

from earpiece.routes.responses import ResponseBuilder
from tests.support.upstream import USAGE, chunk, completion

EXCHANGES = Path(__file__).parents[2] / "data/vllm/exchanges"
EVENT_TYPES = {
    kind.model_fields["type"].annotation.__args__[0]: kind
    for kind in types.ResponseStreamEvent.__args__[0].__args__
}


def build(*chats):
    """Returns the response, after checking that its events are valid and add up to it."""
    builder = ResponseBuilder({"model": "m"})
    for chat in chats:
        builder.add(chat)
    response = builder.finish()
    events = json.loads(json.dumps(builder.take_events()))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["response"] == response
    reader = ResponseStreamState(input_tools=omit, text_format=omit)
    for event in events:
        reader.handle_event(EVENT_TYPES[event["type"]].model_validate(event))
    for index, item in enumerate(response["output"]):
        own = [event for event in events if event.get("output_index") == index]
        assert "".join(event.get("delta", "") for event in own) == words(item)
        assert own[-1]["item"] == item
    return response


def words(item):
    parts = item.get("content", [item])
    return "".join(p.get("text") or p.get("refusal") or p.get("arguments", "") for p in parts)


def outline(response):
    return [(item["type"], words(item)) for item in response["output"]]


def tool(index, arguments, call_id=None):
    named = {"name": "weather"} if call_id else {}
    call = {"index": index, "id": call_id, "function": {**named, "arguments": arguments}}
    return chunk({"tool_calls": [call]})


def test_a_whole_reply_keeps_its_reasoning_text_calls_and_usage():
    details = {"prompt_tokens_details": {"cached_tokens": 2, "audio_tokens": 4}}
    chat = completion("Looking.", "tool_calls", usage=USAGE | details, earpiece={"chunks": []})
    calls = [{"id": name, "function": {"name": "weather", "arguments": "{}"}} for name in "ab"]
    chat["choices"][0]["message"] |= {"reasoning_content": "Hm.", "tool_calls": calls}
    response = build(chat)
    assert outline(response) == [
        ("reasoning", "Hm."),
        ("message", "Looking."),
        *[("function_call", "{}")] * 2,
    ]
    assert [item["call_id"] for item in response["output"][2:]] == ["a", "b"]
    assert (response["status"], response["earpiece"]) == ("completed", {"chunks": []})
    assert response["usage"] == {
        "input_tokens": 7,
        "input_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 0, "audio_tokens": 4},
        "output_tokens": 3,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 10,
    }


@pytest.mark.parametrize(
    ("finish_reason", "reason"),
    [
        ("length", "max_output_tokens"),
        ("model_length", "max_output_tokens"),
        ("content_filter",) * 2,
    ],
)
def test_an_answer_that_was_cut_is_incomplete(finish_reason, reason):
    response = build(chunk({"content": "One, t"}), chunk(None, finish_reason))
    assert response["status"] == response["output"][0]["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": reason}


def test_calls_that_arrive_interleaved_or_under_one_index_stay_apart():
    interleaved = build(tool(0, '{"a"', "x"), tool(1, '{"b"', "y"), tool(0, ":1}"), tool(1, ":2}"))
    one_index = build(tool(0, '{"a":1}', "x"), tool(0, '{"b":2}', "y"))
    wanted = [("function_call", '{"a":1}'), ("function_call", '{"b":2}')]
    assert outline(interleaved) == outline(one_index) == wanted


def test_a_refusal_thinking_parts_and_an_empty_answer():
    assert build(chunk({"refusal": "No."}))["output"][0]["content"][0]["type"] == "refusal"
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    mistral = completion([thinking, {"type": "text", "text": "Yes."}])
    assert outline(build(mistral)) == [("reasoning", "Hm."), ("message", "Yes.")]
    assert outline(build(completion(None))) == [("message", "")]


@pytest.mark.parametrize("name", ["chat_stream_include_usage", "chat_tool_call_named_stream"])
def test_a_stream_recorded_from_vllm(name):
    body = json.loads((EXCHANGES / f"{name}.json").read_bytes())["response"]["body"]
    chats = [json.loads(line[6:]) for line in body.split("\n") if line.startswith("data: {")]
    deltas = [choice["delta"] for chat in chats for choice in chat["choices"]]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    wanted = "".join(one.get("content") or one.get("arguments") or "" for one in deltas + calls)
    assert wanted
    assert words(build(*chats)["output"][-1]) == wanted


def test_log_probabilities_recorded_from_vllm():
    chat = json.loads(
        json.loads((EXCHANGES / "chat_logprobs.json").read_bytes())["response"]["body"]
    )
    part = build(chat)["output"][0]["content"][0]
    assert part["logprobs"] == chat["choices"][0]["logprobs"]["content"]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["reasoning", "content", "call"]), st.text(max_size=3))))
def test_no_text_is_lost_whatever_its_order(steps):
    response = build(*(tool(0, s, "x") if key == "call" else chunk({key: s}) for key, s in steps))
    for key, kind in (("reasoning",) * 2, ("content", "message"), ("call", "function_call")):
        kept = "".join(said for found, said in outline(response) if found == kind)
        assert kept == "".join(said for found, said in steps if found == key)
