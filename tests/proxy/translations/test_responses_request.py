"""A Responses request as a chat request, without a gateway."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import BadRequest
from earpiece.providers.catalog import load_providers
from earpiece.providers.changes import Changes
from earpiece.proxy.translations.responses import to_chat_body
from earpiece.wire.request.shapes import AudioSource, Slot

PROVIDERS = load_providers({})
CLIP = Slot("input[0].content[0]", AudioSource("bytes"))
ASKED = {"role": "user", "content": [CLIP]}
WEATHER = {"name": "weather", "description": "Looks it up.", "parameters": {}, "strict": True}


def translate(*items, provider="vllm", strict=False, **fields):
    changes = Changes(PROVIDERS[provider].rules("chat", "m", "http://127.0.0.1:9"), strict)
    return to_chat_body({"input": list(items or [ASKED]), **fields}, changes), changes.listed()


def text(words, kind="input_text"):
    return {"type": kind, "text": words}


def call(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "weather", "arguments": "{}"}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def test_a_conversation_with_tools_becomes_chat_messages():
    thought = {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")]}
    body, changes = translate(
        {"role": "developer", "content": [text("Use metric units.")]},
        {"type": "message", "role": "user", "content": [CLIP, text("Answer this.")]},
        thought,
        {"type": "message", "role": "assistant", "content": [text("Looking.", "output_text")]},
        call("a"),
        call("b"),
        result("a", "12 degrees"),
        result("b", [text("rain")]),
        instructions="Be brief.",
    )
    function = {"name": "weather", "arguments": "{}"}
    calls = [{"id": name, "type": "function", "function": function} for name in "ab"]
    assert body["messages"] == [
        {"role": "system", "content": "Be brief.\n\nUse metric units."},
        {"role": "user", "content": [CLIP, text("Answer this.", "text")]},
        {"role": "assistant", "content": "Looking.", "reasoning": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "12 degrees"},
        {"role": "tool", "tool_call_id": "b", "content": "rain"},
    ]
    assert (body.keys(), changes) == ({"messages"}, [])


def test_plain_text_is_one_user_message():
    assert translate(input="Hello")[0] == {"messages": [{"role": "user", "content": "Hello"}]}


def test_audio_in_a_tool_result_follows_all_the_results_in_a_user_message():
    body, changes = translate(call("a"), call("b"), result("a", [CLIP]), result("b", "none"))
    assert [m["role"] for m in body["messages"]] == ["assistant", "tool", "tool", "user"]
    assert body["messages"][3]["content"] == [text("The result of tool call a:", "text"), CLIP]
    assert changes == ["moved:input[].output"]


@pytest.mark.parametrize(
    ("sent", "wanted"),
    [
        ({"max_output_tokens": 9, "top_k": 3}, {"max_completion_tokens": 9, "top_k": 3}),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, {"reasoning_effort": "low"}),
        ({"text": {"format": {"type": "text"}, "verbosity": "low"}}, {"verbosity": "low"}),
        (
            {"text": {"format": {"type": "json_schema", "name": "x", "schema": {}}}},
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "x", "schema": {}},
                }
            },
        ),
        (
            {"include": ["message.output_text.logprobs"], "top_logprobs": 2},
            {"logprobs": True, "top_logprobs": 2},
        ),
        (
            {
                "tools": [{"type": "function", **WEATHER}],
                "tool_choice": {"type": "function", "name": "weather"},
            },
            {
                "tools": [{"type": "function", "function": WEATHER}],
                "tool_choice": {"type": "function", "function": {"name": "weather"}},
            },
        ),
        (
            {
                "tools": [{"type": "function", **WEATHER}, {"type": "function", "name": "other"}],
                "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [WEATHER]},
            },
            {"tools": [{"type": "function", "function": WEATHER}], "tool_choice": "required"},
        ),
        ({"tools": [], "tool_choice": "auto", "parallel_tool_calls": False}, {}),
        ({"store": False, "include": ["reasoning.encrypted_content"], "background": False}, {}),
        ({"previous_response_id": None, "truncation": "disabled", "metadata": {"a": "b"}}, {}),
    ],
)
def test_fields_take_their_chat_form_even_under_strict(sent, wanted):
    assert translate(strict=True, **sent) == ({**wanted, "messages": [ASKED]}, [])


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ({"store": True}, "store"),
        ({"truncation": "auto"}, "truncation"),
        ({"reasoning": {"summary": "detailed"}}, "reasoning.summary"),
        ({"include": ["file_search_call.results"]}, "include"),
        ({"input": [{"type": "reasoning", "encrypted_content": "x"}, ASKED]}, "input[].reasoning"),
    ],
)
def test_what_chat_lacks_is_reported_or_refused_under_strict(sent, name):
    assert translate(**sent) == ({"messages": [ASKED]}, [f"dropped:{name}"])
    with pytest.raises(BadRequest, match="strict"):
        translate(strict=True, **sent)


@pytest.mark.parametrize(
    ("provider", "key"), [("fireworks", "reasoning_content"), ("ollama", "reasoning")]
)
def test_earlier_reasoning_takes_the_providers_key(provider, key):
    thought = {"type": "reasoning", "summary": [text("Hm.", "summary_text")]}
    assert translate(thought, call("a"), provider=provider)[0]["messages"][0][key] == "Hm."
    assert translate(thought, call("a"), provider="mistral")[1] == ["dropped:input[].reasoning"]


@pytest.mark.parametrize(
    ("sent", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"n": 2}, "n"),
        ({"tools": [{"type": "function", **WEATHER}, {"type": "web_search"}]}, "tools[1]"),
        ({"tools": [{"type": "function", "function": WEATHER}]}, "tools[0].name"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice"),
        ({"text": {"format": {"type": "grammar"}}}, "text.format"),
        ({"text": "plain"}, "text"),
        ({"input": None}, "input"),
        ({"input": [ASKED, {"id": "msg_1"}]}, "input[1]"),
        ({"input": [ASKED, {"type": "web_search_call"}]}, "input[1]"),
        ({"input": [{"role": "robot", "content": [CLIP]}]}, "input[0].role"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
            "input[0].content[0].file_id",
        ),
    ],
)
def test_what_chat_cannot_carry_is_refused_by_name(sent, param):
    with pytest.raises(BadRequest) as refusal:
        translate(**sent)
    assert refusal.value.param == param
    assert param.removesuffix(".name") in refusal.value.message


WORDS = """type role content output text format name tools mode effort user assistant system message
    reasoning function function_call function_call_output input_text input_image image_url summary
    allowed_tools json_schema""".split()  # noqa: SIM905
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4)
    ),
    max_leaves=8,
)
FIELDS = st.sampled_from(["text", "tools", "tool_choice", "reasoning", "include", "instructions"])


@given(st.lists(JSON, max_size=2), st.dictionaries(FIELDS, JSON, max_size=2))
def test_any_request_keeps_its_clip_or_is_refused(items, fields):
    with suppress(BadRequest):
        fields["messages"] = translate(*items, ASKED, **fields)[0]["messages"]
    assert fields.get("messages", [ASKED])[-1] == ASKED
