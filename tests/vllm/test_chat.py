import json

import openai
import pytest

from tests.support.training import train

pytestmark = pytest.mark.timeout(1800)

QUESTION = "What is the capital of France?"
ASK = {
    "model": "m",
    "messages": [{"role": "user", "content": QUESTION}],
    "temperature": 0,
    "max_tokens": 16,
}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}


def direct_reply(chat, **fields):
    return chat.direct.post("/v1/chat/completions", json=ASK | fields).raise_for_status().json()


def test_a_request_waits_while_vllm_loads(chat):
    ready_status, request = chat.early
    assert ready_status == 503
    assert request.result().json()["usage"]["completion_tokens"] == 4
    assert chat.http.get("/readyz").status_code == 200


def test_the_answer_is_the_one_that_vllm_gives(chat):
    reply = chat.sdk().chat.completions.create(**ASK, extra_body={"top_k": 5})
    direct = direct_reply(chat)
    assert "Paris" in reply.choices[0].message.content
    assert reply.choices[0].message.content == direct["choices"][0]["message"]["content"]


def test_a_streams_usage_is_recorded_though_the_client_sees_none(chat):
    events = list(chat.sdk(path="/run/stream/v1").chat.completions.create(**ASK, stream=True))
    direct = direct_reply(chat)
    text = "".join(event.choices[0].delta.content or "" for event in events)
    assert text == direct["choices"][0]["message"]["content"]
    assert not any(event.usage for event in events)
    [record] = chat.records("stream")
    for count in ("prompt_tokens", "completion_tokens"):
        assert record[count] == direct["usage"][count]


def test_a_tool_call_arrives_whole_streamed_or_not(chat):
    named = {"type": "function", "function": {"name": "weather"}}
    ask = ASK | {"tools": [TOOL], "tool_choice": named, "max_tokens": 60}
    [call] = chat.sdk().chat.completions.create(**ask).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    events = chat.sdk().chat.completions.create(**ask, stream=True)
    pieces = [piece for event in events for piece in event.choices[0].delta.tool_calls or ()]
    streamed = "".join(piece.function.arguments or "" for piece in pieces)
    assert json.loads(streamed) == {"city": "Paris"}


def test_guided_choice_is_obeyed_only_through_the_gateway(chat):
    choices = ["zebra", "walrus"]
    ignored = direct_reply(chat, guided_choice=choices)
    assert ignored["choices"][0]["message"]["content"] not in choices
    reply = chat.chat(QUESTION, guided_choice=choices, max_tokens=16)
    assert reply.json()["choices"][0]["message"]["content"] in choices
    assert "guided_choice" in reply.headers["x-earpiece-changes"]


def test_an_error_inside_a_stream_is_raised_and_counted_as_a_failure(chat):
    bad = ASK | {"logprobs": True, "top_logprobs": 50, "stream": True}
    assert chat.direct.post("/v1/chat/completions", json=bad).status_code == 200
    with pytest.raises(openai.APIError, match="logprobs"):
        list(chat.sdk(path="/run/broken/v1").chat.completions.create(**bad))
    [record] = chat.records("broken")
    assert (record["outcome"], record["status"]) == ("failed", 400)


def test_an_unknown_model_raises_the_sdks_own_class(chat):
    with pytest.raises(openai.NotFoundError, match="absent"):
        chat.sdk().chat.completions.create(**ASK | {"model": "absent"})


def test_tokenize_and_back(chat):
    tokens = chat.http.post("/tokenize", json={"model": "m", "prompt": QUESTION}).json()["tokens"]
    back = chat.http.post("/detokenize", json={"model": "m", "tokens": tokens})
    assert back.json()["prompt"] == QUESTION


def test_the_model_list_keeps_vllms_own_fields(chat):
    assert [(model.id, model.max_model_len) for model in chat.sdk().models.list()] == [("m", 2048)]


def test_responses_streamed_or_not(chat):
    ask = {"model": "m", "input": QUESTION, "temperature": 0, "max_output_tokens": 32}
    responses = chat.sdk(path="/run/responses/v1").responses
    reply = responses.create(**ask)
    assert "Paris" in reply.output_text
    events = responses.create(**ask, stream=True)
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == reply.output_text
    counts = [(r["outcome"], r["completion_tokens"]) for r in chat.records("responses")]
    assert counts == [("ok", reply.usage.output_tokens)] * 2


def test_the_tokenizer_is_described_as_vllm_describes_it(chat):
    direct = chat.direct.get("/tokenizer_info").raise_for_status().json()
    assert chat.http.get("/tokenizer_info").json() == direct


def test_the_manuals_training_loop(chat):
    curve = train(chat)
    assert [step for step, _, _ in curve] == [0, 1, 2]
    assert all(0 < mean <= best <= 1 for _, mean, best in curve), curve
    assert chat.direct.get("/is_sleeping").json() == {"is_sleeping": False}


def test_control_routes_answer_as_vllms_own(chat):
    calls = [("GET", "/health"), ("POST", "/sleep?level=1"), ("GET", "/is_sleeping")]
    calls += [("POST", "/wake_up"), ("GET", "/is_sleeping"), ("POST", "/sleep?level=9")]
    ours, theirs = (
        [(reply.status_code, reply.text) for reply in (client.request(*call) for call in calls)]
        for client in (chat.http, chat.direct)
    )
    assert ours == theirs
    assert [status for status, _ in ours] == [200] * 5 + [400]
    assert [json.loads(ours[at][1])["is_sleeping"] for at in (2, 4)] == [True, False]
