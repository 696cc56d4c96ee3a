"""The four rules for parameters, over every field that vLLM adds and every field of OpenAI's."""

# ruff: noqa: E501 (one case a line reads best in the tables)

import copy
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.errors import BadRequest
from earpiece.providers.catalog import load_providers
from earpiece.providers.changes import MAX_CHANGES
from earpiece.providers.fields import openai_fields
from earpiece.providers.parameters import adapt
from tests.support.provider_facts import FACTS
from tests.support.providers import MockProvider

PROVIDERS = load_providers({})
TABLE = json.loads((Path(__file__).parents[1] / "data/vllm/parameters.json").read_text())["routes"]
CHAT = TABLE["/v1/chat/completions"]
ROUTES = {
    "chat": CHAT,
    "completions": TABLE["/v1/completions"],
    "transcriptions": TABLE["/v1/audio/transcriptions"],
    "translations": TABLE["/v1/audio/transcriptions"],
}
VLLM_ONLY = [(route, name) for route, table in ROUTES.items() for name in table["vllm_only"]]
SCHEMA = {"type": "object", "properties": {"a": {"enum": [None, 1]}}}
AS_FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}
TOOL = {"type": "function", "function": {"name": "f"}}


def fit(provider, body, route="chat", *, strict=False, model="m"):
    before = copy.deepcopy(body)
    try:
        rules = PROVIDERS[provider].rules(route, model, "http://127.0.0.1:9")
        return adapt(body, rules, strict=strict)
    finally:
        assert body == before


def refusal(*arguments, **options):
    with pytest.raises(BadRequest) as caught:
        fit(*arguments, **options)
    return caught.value


def used(field):
    """A value that asks for something."""
    kind = field.get("type", ["string"])[0]
    if kind == "boolean":
        return not field["neutral"][-1]
    return {"array": [7], "object": {"regex": "a"}, "integer": 7, "number": 0.7}.get(kind, "x")


def spellings(route, name, value):
    yield {name: value}
    yield {"extra_body": {name: value}}
    if route.startswith("trans") and not isinstance(value, dict):
        text = "" if value is None else str(value)
        yield {name: text}
        yield {f"extra_body[{name}]": text}
        yield {"extra_body": json.dumps({name: value})}


@pytest.mark.parametrize("route", ["chat", "completions", "transcriptions"])
def test_openai_compatible_takes_just_openais_fields(route):
    assert openai_fields(route) == set(ROUTES[route]["openai_fields"])
    body = dict.fromkeys(ROUTES[route]["openai_fields"], "x")
    assert fit("openai-compatible", body, route, strict=True) == (body, [])


@pytest.mark.parametrize(("route", "name"), VLLM_ONLY)
def test_a_vllm_field_is_treated_by_its_class(route, name):
    field = ROUTES[route]["vllm_only"][name]
    for neutral in field["neutral"]:
        for body in spellings(route, name, neutral):
            assert fit("openai", body, route, strict=True) == ({}, []), body
    for body in spellings(route, name, used(field)):
        if field["class"] == "none":
            assert fit("openai", body, route, strict=True) == ({}, [])
        elif field["class"] == "meaning":
            assert refusal("openai", body, route).param == name
        else:
            assert fit("openai", body, route) == ({}, [f"dropped:{name}"])
            assert "strict" in refusal("openai", body, route, strict=True).message


@pytest.mark.parametrize("route", ROUTES)
def test_vllm_gets_every_field(route):
    fields = {n: f for n, f in ROUTES[route]["vllm_only"].items() if not n.startswith("guided_")}
    for body in (
        {name: used(field) for name, field in fields.items()} | {"brand_new": 1},
        {name: field["default"] for name, field in fields.items()} | {"guided_json": None},
    ):
        assert fit("vllm", body, route, strict=True) == (body, [])


@pytest.mark.parametrize("provider", FACTS)
def test_whatever_goes_is_taken_and_whatever_stays_behind_is_reported(provider):
    values = {name: used(field) for name, field in CHAT["vllm_only"].items()}
    values |= dict.fromkeys(set(CHAT["openai_fields"]) - {"model", "messages"}, 2)
    values |= {"stream_options": {"include_usage": True}, "logprobs": True, "guided_json": SCHEMA}
    for name, value in values.items():
        try:
            sent, changes = fit(provider, {"model": "m", "messages": [], name: value})
        except BadRequest:
            continue
        assert MockProvider(provider).hear_chat(sent)["ignored"] == [], name
        if sent.get(name) != value and CHAT["vllm_only"].get(name, {}).get("class") != "none":
            assert any(f":{name}" in change for change in changes), name


@pytest.mark.parametrize("provider", [name for name, facts in FACTS.items() if facts.fields])
def test_every_field_that_a_provider_takes_can_reach_it(provider):
    rules = PROVIDERS[provider].rules("chat", "qwen3-asr-flash-omni", "http://127.0.0.1:9")
    assert FACTS[provider].fields - {"extra_body"} <= rules.fields | rules.renames.keys()


@pytest.mark.parametrize(
    ("provider", "body", "sent", "changes"),
    [
        ("openai", {"max_tokens": 5}, {"max_completion_tokens": 5}, "renamed:max_tokens>max_completion_tokens"),
        ("openai", {"max_tokens": None}, {}, ""),
        ("openai", {"max_tokens": 5, "max_completion_tokens": 6}, {"max_completion_tokens": 6}, "dropped:max_tokens"),
        ("openai", {"stream_options": {"include_usage": True}}, {}, "dropped:stream_options"),
        ("openai", {"logprobs": False, "top_logprobs": 0}, {"logprobs": False}, ""),
        ("openai", {"top_k": False, "ignore_eos": 0}, {}, "dropped:top_k dropped:ignore_eos"),
        ("openai", {"top_k": "-1", "repetition_penalty": 1.0}, {}, "dropped:top_k"),
        ("ollama", {"max_completion_tokens": 5, "n": 1}, {"max_tokens": 5}, "renamed:max_completion_tokens>max_tokens"),
        ("llamacpp", {"repetition_penalty": 1.2}, {"repeat_penalty": 1.2}, "renamed:repetition_penalty>repeat_penalty"),
        ("mistral", {"seed": 0}, {"random_seed": 0}, "renamed:seed>random_seed"),
        ("mistral", {"temperature": 0.0, "top_p": 0.95}, {"temperature": 0, "top_p": 1}, "changed:top_p"),
        ("mistral", {"temperature": 0, "top_p": 1.0}, {"temperature": 0, "top_p": 1}, ""),
        ("mistral", {"temperature": 0.1, "top_p": 0.9}, {"temperature": 0.1, "top_p": 0.9}, ""),
        ("mistral", {"store": False, "logit_bias": {}, "user": "u"}, {}, "dropped:user"),
        ("gemini", {"stop": None, "frequency_penalty": 0, "seed": 0}, {}, "dropped:seed"),
        ("gemini", {"extra_body": {"google": {"a": None}, "top_k": 5}}, {"extra_body": {"google": {"a": None}}}, "dropped:top_k"),
        ("openai", {"extra_body": {"google": {}}}, {}, "dropped:google"),
        ("together", {"logprobs": False}, {}, ""),
        ("together", {"logprobs": True}, {"logprobs": 1}, "changed:logprobs"),
        ("together", {"logprobs": 1}, {"logprobs": 1}, ""),
        ("together", {"logprobs": True, "top_logprobs": 3}, {"logprobs": 3}, "changed:logprobs translated:top_logprobs>logprobs"),
        ("fireworks", {"top_k": -1}, {"top_k": 0}, "changed:top_k"),
        ("openrouter", {"top_k": -1}, {"top_k": 0}, "changed:top_k"),
        ("sglang", {"top_k": 0}, {"top_k": -1}, "changed:top_k"),
        ("dashscope", {"top_k": -1, "thinking_token_budget": -1}, {"top_k": 101}, "changed:top_k"),
        ("llamacpp", {"min_p": 0, "top_k": -1, "chat_template_kwargs": {}}, {"min_p": 0, "top_k": -1}, ""),
        ("fireworks", {"top_k": 100}, {"top_k": 100}, ""),
        ("fireworks", {"top_k": 101, "top_logprobs": 9}, {"top_logprobs": 5}, "dropped:top_k changed:top_logprobs"),
        ("nvidia", {"frequency_penalty": 0, "presence_penalty": 0.5}, {"presence_penalty": 0.5}, ""),
        ("anthropic", {"temperature": 1.5}, {"temperature": 1}, "changed:temperature"),
        ("anthropic", {"stop": ["\n\n", "Q:"]}, {"stop": ["Q:"]}, "changed:stop"),
        ("anthropic", {"stop": "\n"}, {}, "dropped:stop"),
        ("anthropic", {"response_format": {"type": "text"}, "modalities": ["text"]}, {}, ""),
        ("dashscope", {"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}, "renamed:chat_template_kwargs.enable_thinking>enable_thinking"),
        ("openrouter", {"session_id": "s"}, {"session_id": "s"}, ""),
        ("vllm", {"extra_body": {"top_k": 5, "min_p": None}}, {"top_k": 5}, "renamed:extra_body.top_k>top_k"),
        ("vllm", {"top_k": 5, "extra_body": {"top_k": 5}}, {"top_k": 5}, ""),
        ("vllm", {"extra_body": None}, {}, ""),
        ("openai", {"guided_json": SCHEMA}, {"response_format": AS_FORMAT}, "translated:guided_json>response_format"),
        ("gemini", {"extra_body": {"guided_json": json.dumps(SCHEMA)}, "response_format": {"type": "text"}}, {"response_format": AS_FORMAT}, "translated:guided_json>response_format"),
        ("groq", {"structured_outputs": {"json": SCHEMA, "regex": None, "disable_any_whitespace": False}}, {"response_format": AS_FORMAT}, "translated:structured_outputs>response_format"),
        ("sglang", {"structured_outputs": {"json_object": True}}, {"response_format": {"type": "json_object"}}, "translated:structured_outputs>response_format"),
        ("vllm", {"guided_choice": ["a"]}, {"structured_outputs": {"choice": ["a"]}}, "translated:guided_choice>structured_outputs"),
        ("vllm", {"extra_body": {"guided_regex": "a"}}, {"structured_outputs": {"regex": "a"}}, "translated:guided_regex>structured_outputs"),
        ("nim", {"guided_grammar": "g", "structured_outputs": {"grammar": "g"}}, {"structured_outputs": {"grammar": "g"}}, "translated:guided_grammar>structured_outputs"),
        ("vllm", {"guided_json": {}, "guided_whitespace_pattern": ""}, {"structured_outputs": {"json": {}, "whitespace_pattern": ""}}, "translated:guided_json>structured_outputs translated:guided_whitespace_pattern>structured_outputs"),
        ("vllm", {"guided_whitespace_pattern": " "}, {}, "dropped:guided_whitespace_pattern"),
    ],
)  # fmt: skip
def test_changes(provider, body, sent, changes):
    assert fit(provider, body) == (sent, changes.split())


@pytest.mark.parametrize(
    ("provider", "body", "param"),
    [
        ("anthropic", {"response_format": {"type": "json_object"}}, "response_format"),
        ("anthropic", {"guided_json": SCHEMA}, "guided_json"),
        ("anthropic", {"n": 2}, "n"),
        ("openrouter", {"n": 2}, "n"),
        ("ollama", {"n": True}, "n"),
        ("ollama", {"tools": [TOOL], "tool_choice": "required"}, "tool_choice"),
        ("mistral", {"modalities": ["text", "audio"]}, "modalities"),
        ("groq", {"audio": {"voice": "alloy"}}, "audio"),
        ("gemini", {"functions": [{"name": "f"}]}, "functions"),
        ("gemini", {"web_search_options": {}}, "web_search_options"),
        ("openai", {"stop": list("abcde")}, "stop"),
        ("dashscope", {"chat_template_kwargs": {"enable_thinking": True, "x": 1}}, "chat_template_kwargs"),
        ("openai", {"guided_json": "{not json"}, "guided_json"),
        ("openai", {"guided_json": SCHEMA, "response_format": {"type": "json_object"}}, "guided_json"),
        ("openai", {"guided_json": SCHEMA, "structured_outputs": {"json": {}}}, "structured_outputs"),
        ("openai", {"structured_outputs": {"json": SCHEMA, "disable_any_whitespace": True}}, "structured_outputs"),
        ("openai", {"structured_outputs": "json"}, "structured_outputs"),
        ("vllm", {"guided_choice": ["a"], "guided_regex": "a"}, "guided_regex"),
        ("vllm", {"guided_regex": "a", "structured_outputs": {"regex": "b"}}, "guided_regex"),
        ("vllm", {"guided_regex": "a", "structured_outputs": {"json": {}}}, "guided_regex"),
        ("vllm", {"guided_regex": "a", "response_format": {"type": "json_object"}}, "guided_regex"),
        ("vllm", {"top_k": 1, "extra_body": {"top_k": True}}, "extra_body.top_k"),
        ("vllm", {"extra_body": [1]}, "extra_body"),
        ("vllm", {"extra_body": {"stream": True}}, "extra_body.stream"),
        ("vllm", {"extra_body": {"metadata": {"audio_path": "a.wav"}}}, "extra_body.metadata"),
        ("openai", {"messages": [{}, {"role": "assistant", "reasoning": "r"}]}, "messages[1].reasoning"),
        ("mistral", {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "messages[0].audio"),
        ("openai", {"messages": [{"audio_url": "a.wav"}]}, "messages[0].audio_url"),
        ("openai", {"audios": [{"path": "a.wav"}]}, "audios"),
        ("openai", {"messages": [{"role": "system", "tools": [TOOL]}]}, "messages[0].tools"),
        ("openai", {"tools": [TOOL, {**TOOL, "defer_loading": True}]}, "tools[1].defer_loading"),
        ("openai", {"tools": [{"function": {"defer_loading": True}}]}, "tools[0].function.defer_loading"),
    ],
)  # fmt: skip
def test_refusals(provider, body, param):
    error = refusal(provider, body)
    assert error.param == param
    assert param in error.message


def test_strict_allows_an_equivalent_and_refuses_a_loss():
    body = {"temperature": 0, "top_p": 0.9, "seed": 1, "guided_json": SCHEMA}
    assert len(fit("mistral", body, strict=True)[1]) == 3
    assert refusal("anthropic", {"temperature": 2}, strict=True).param == "temperature"
    assert refusal("anthropic", {"stop": ["\n"]}, strict=True).param == "stop"


def test_reasoning_models():
    body = {"temperature": 0, "top_p": 1, "stop": [], "logprobs": True, "top_logprobs": 2}
    dropped = ["dropped:logprobs", "dropped:temperature", "dropped:top_logprobs"]
    for model, kept in (("o3", {}), ("gpt-5.5", {"stop": []})):
        sent, changes = fit("openai", body, model=model)
        assert (sent, sorted(changes)) == (kept, dropped)
    plain = {**body, "reasoning_effort": "none"}
    assert fit("openai", plain, model="gpt-5.5") == (plain, [])


def test_message_keys():
    said = {"role": "assistant", "content": None, "audio": None, "annotations": [], "refusal": None}
    messages = [
        {"role": "user", "content": "a", "name": "n", "type": "text"},
        {**said, "tool_calls": [1], "reasoning": None, "reasoning_content": "r"},
        {"role": "tool", "content": "b", "tool_call_id": "c"},
    ]
    sent, changes = fit("groq", {"messages": messages})
    assert sent["messages"] == [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": None, "tool_calls": [1], "reasoning": "r"},
        messages[2],
    ]
    assert changes == [
        "dropped:messages[].name",
        "dropped:messages[].type",
        "renamed:messages[].reasoning_content>reasoning",
    ]
    assert fit("gemini", {"messages": [said]}) == ({"messages": [{"role": "assistant"}]}, [])


@pytest.mark.parametrize("provider", FACTS)
def test_content_is_passed_on_unread(provider):
    content, rules = object(), PROVIDERS[provider].rules("chat", "m", "")
    sent, _ = adapt({"messages": [{"content": content}, "odd"]}, rules, strict=True)
    assert sent["messages"] == [{"content": content}, "odd"]


def test_nested_fields():
    options = {"include_usage": True, "continuous_usage_stats": True}
    tool = {"type": "function", "defer_loading": False, "function": {"name": "f", "strict": None}}
    body = {"stream": True, "stream_options": options, "tools": [tool]}
    assert fit("gemini", body) == (
        {"stream": True, "stream_options": {"include_usage": True}, "tools": [TOOL]},
        ["dropped:stream_options.continuous_usage_stats"],
    )
    assert fit("sglang", body)[0]["stream_options"] == options
    assert fit("vllm", body) == (body, [])


def test_forms():
    form = {"chunking_strategy[type]": "server_vad", "timestamp_granularities": ["word"]}
    verbose = form | {"response_format": "verbose_json"}
    assert fit("openai", verbose, "transcriptions") == (verbose, [])
    assert fit("openai", form, "transcriptions")[1] == ["dropped:timestamp_granularities"]
    assert fit("groq", form, "transcriptions")[1] == ["dropped:chunking_strategy"]
    idle = {"response_format": "json", "prompt": ""}
    assert fit("mistral", idle, "transcriptions") == ({}, [])
    assert refusal("mistral", {"prompt": "null"}, "transcriptions").param == "prompt"
    assert refusal("groq", {"stream": "true"}, "transcriptions").param == "stream"
    assert refusal("openai", {"vllm_xargs[a]": "1"}, "transcriptions").param == "vllm_xargs"


def test_a_form_for_a_provider_that_takes_json():
    form = {"temperature": "0.2", "diarize": "True", "user": "7", "trace": '{"a": 1}'}
    form |= {"provider[zdr]": "true", "provider[options][x]": "y"}
    body = {"temperature": 0.2, "diarize": True, "user": "7", "trace": {"a": 1}}
    body["provider"] = {"zdr": True, "options": {"x": "y"}}
    assert fit("openrouter", form, "transcriptions") == (body, [])
    assert (
        refusal("openrouter", {"provider": "a", **form}, "transcriptions").param == "provider[zdr]"
    )


def test_other_routes():
    body = {"model": "m", "input": "a", "dimensions": 8}
    assert fit("mistral", body, "embeddings")[0]["output_dimension"] == 8
    assert refusal("together", body, "embeddings").param == "dimensions"
    assert fit("openai", {"input": "a", "top_k": 5}, "responses")[1] == ["dropped:top_k"]
    assert fit("openai", {"best_of": 2, "logprobs": 0}, "completions")[1] == []
    assert fit("fireworks", {"guided_json": SCHEMA}, "completions")[0].keys() == {"response_format"}


def test_a_user_can_keep_legacy_names_or_deny_a_field_for_vllm():
    change = {"constraints": "as_sent", "deny": ["best_of"]}
    rules = load_providers({"vllm": {"routes": {"chat": change}}})["vllm"].rules("chat", "m", "")
    body = {"guided_regex": "a", "top_k": -1}
    assert adapt({**body, "best_of": 2}, rules, strict=False) == (body, ["dropped:best_of"])


@pytest.mark.parametrize("provider", [name for name, facts in FACTS.items() if facts.fields])
def test_a_value_that_turns_a_sampler_off_reaches_every_server_that_knows_it(provider):
    off = {"min_p": 0, "top_k": -1, "repetition_penalty": 1, "min_tokens": 0, "ignore_eos": False}
    sent, _ = fit(provider, {"model": "m", "messages": [], **off}, strict=True)
    assert sent.keys() - {"model", "messages"} == FACTS[provider].fields & {*off, "repeat_penalty"}
    assert MockProvider(provider).hear_chat(sent)["ignored"] == []


def test_a_user_can_have_a_neutral_value_left_out():
    user = {"llamacpp": {"routes": {"chat": {"values": {"min_p": {"omit_neutral": True}}}}}}
    rules = load_providers(user)["llamacpp"].rules("chat", "m", "")
    assert adapt({"min_p": 0, "top_k": -1}, rules, strict=True) == ({"top_k": -1}, [])


def test_the_list_of_changes_is_bounded_and_keeps_the_renames():
    body = {f"field_{n}": 1 for n in range(5000)} | {"extra_body": {"seed": 1}}
    _, changes = fit("openai", body)
    assert len(changes) == MAX_CHANGES
    assert (changes[0], changes[-1]) == ("renamed:extra_body.seed>seed", "dropped:...")


NAMES = st.sampled_from(
    [
        *CHAT["openai_fields"],
        *("extra_body", "guided_json", "guided_regex", "structured_outputs", "json", "role"),
        *("chat_template_kwargs", "enable_thinking", "function", "reasoning", "json_schema"),
    ]
) | st.text(max_size=80)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(NAMES, VALUES, max_size=5))
def test_any_body_is_adapted_or_refused_and_the_changes_fit_a_header(body):
    for name, provider in PROVIDERS.items():
        for route in ROUTES:
            if provider.rules(route, "m", "") is None:
                continue
            try:
                sent, changes = fit(name, body, route)
            except BadRequest:
                continue
            assert all(re.fullmatch(r"[a-z]+:[\w.\[\]>-]{1,100}", c, re.ASCII) for c in changes)
            assert fit(name, sent, route) == (sent, [])
