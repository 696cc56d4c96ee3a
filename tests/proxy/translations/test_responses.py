"""Audio on /v1/responses, from the OpenAI SDK to a mock of each provider."""

import json

import openai
import pydantic
import pytest
from aiohttp import web

from tests.support import audio
from tests.support.heard import b64, changes, heard
from tests.support.provider_facts import FACTS
from tests.support.provider_replies import response
from tests.support.upstream import USAGE, chunk, completion, event, say, stream

WAV = audio.speechlike(1.5)
URL = f"data:audio/wav;base64,{b64(WAV)}"
CLIP = {"type": "input_audio", "audio_url": URL}
PCM = f"data:audio/pcm;base64,{b64(audio.tone(1.5, rate=8000)[44:])}"
SHAPES = {
    "openai": CLIP | {"format": {"type": "audio/wav"}},
    "pcm": CLIP | {"audio_url": PCM, "format": {"type": "audio/pcm", "sample_rate": 8000}},
    "nested": {"type": "input_audio", "input_audio": {"data": b64(WAV), "format": "wav"}},
    "inspect": {"type": "input_file", "file_data": URL, "filename": "audio.wav"},
    "vllm": {"type": "audio_url", "audio_url": {"url": URL}},
    "flac": CLIP | {"audio_url": f"data:audio/flac;base64,{b64(audio.encode(WAV, 'flac'))}"},
}
HEARING = [name for name, facts in FACTS.items() if facts.shapes]
TRANSLATED = "translated:responses>chat"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}


def said(*parts):
    return [{"role": "user", "content": [*parts, {"type": "input_text", "text": "Transcribe."}]}]


def post(fleet, model, items, **fields):
    return fleet.http.post("/v1/responses", json={"model": model, "input": items, **fields})


def long_clip(seconds):
    return CLIP | {"audio_url": f"data:audio/wav;base64,{b64(audio.speechlike(seconds))}"}


@pytest.mark.parametrize("provider", HEARING)
def test_every_provider_hears_the_clip_whole_or_streamed(fleet, mocks, provider):
    ask = {"model": f"{provider}:m", "input": said(CLIP), "instructions": "Be brief."}
    sdk = fleet.sdk(default_headers={"x-earpiece-run": fleet.run, "x-earpiece-strict": "true"})
    raw = sdk.responses.with_raw_response.create(**ask, max_output_tokens=50)
    with sdk.responses.stream(**ask) as events:
        text = "".join(e.delta for e in events if e.type == "response.output_text.delta")
        final = events.get_final_response()
    is_native = bool(FACTS[provider].responses_shape)
    assert changes(raw) == (set() if is_native else {TRANSLATED})
    assert all(call.path.endswith("/responses") == is_native for call in mocks[provider].calls)
    assert text == final.output_text == raw.parse().output_text
    assert json.loads(text) == {"heard": [1.5], "ignored": []}
    assert final.usage.total_tokens == raw.parse().usage.total_tokens == 10
    for record in fleet.records():
        assert (record["route"], record["total_tokens"]) == ("responses", 10)
    assert [bool(record.get("ttft_s")) for record in fleet.records()] == [False, True]


@pytest.mark.parametrize("model", ["openai:m", "openrouter:m", "vllm:m", "whisper"])
def test_each_shape_is_heard(fleet, model):
    for name, part in SHAPES.items():
        text = fleet.sdk().responses.create(model=model, input=said(part)).output_text
        assert heard(text) == [1.5], name


@pytest.mark.parametrize("provider", ["anthropic", "groq"])
def test_a_provider_that_hears_nothing_is_never_called(fleet, mocks, provider):
    error = post(fleet, f"{provider}:m", said(CLIP)).json()["error"]
    assert (error["code"], error["param"]) == ("audio_not_supported", "input[0].content[0]")
    assert not mocks[provider].calls


@pytest.mark.parametrize(
    "item",
    [
        {"type": "reasoning", "content": [CLIP]},
        {"role": "user", "content": "Listen.", "output": [CLIP]},
        {"type": "function_call_output", "call_id": "a", "output": "", "content": [CLIP]},
    ],
)
def test_audio_in_a_place_that_chat_lacks_is_refused(fleet, mocks, item):
    assert post(fleet, "m", [item]).json()["error"]["param"].startswith("input[0].")
    assert not mocks["vllm"].calls


def test_bare_samples_need_their_rate(fleet):
    reply = post(fleet, "m", said(SHAPES["pcm"] | {"format": {"type": "audio/pcm"}}))
    assert (reply.status_code, "sample_rate" in reply.text) == (400, True)


def test_a_request_without_audio_is_relayed_as_it_is(fleet, mocks):
    reply = post(fleet, "m", "Hello", previous_response_id="resp_0")
    assert (reply.json()["id"], changes(reply)) == ("resp_1", set())
    assert mocks["vllm"].calls[0].json["previous_response_id"] == "resp_0"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_0"}, "previous_response_id"),
        ({"extra_body": {"previous_response_id": "resp_0"}}, "previous_response_id"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
    ],
)
def test_what_chat_cannot_carry_goes_only_where_no_translation_is_needed(
    fleet, mocks, fields, param
):
    refused = post(fleet, "vllm:m", said(CLIP), **fields)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, param)
    assert not mocks["vllm"].calls
    assert post(fleet, "openai:m", said(CLIP), **fields).status_code == 200


def test_a_stored_file_goes_unchecked_to_openai_and_to_no_other(fleet, mocks):
    part = {"type": "input_audio", "file_id": "file-1", "format": {"type": "audio/wav"}}
    assert post(fleet, "openai:m", said(part)).json()["error"]["code"] == "audio_not_measured"
    whole = post(fleet, "openai:m", said(part), earpiece={"long_audio": "whole"})
    assert changes(whole) == {"unchecked:file_id"}
    assert mocks["openai"].calls[0].json["input"] == said(part)
    for model in ("vllm:m", "openrouter:m"):
        assert post(fleet, model, said(part)).json()["error"]["param"].endswith("[0].file_id")


def test_a_cache_breakpoint_survives_or_is_reported(fleet, mocks):
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    post(fleet, "openai:m", said(CLIP | mark))
    assert mocks["openai"].calls[0].json["input"] == said(CLIP | mark)
    in_parts = {"long_audio": "parts", "chunk_seconds": 5}
    post(fleet, "openai:m", said(long_clip(8) | mark), earpiece=in_parts)
    first, *_, last, _text = mocks["openai"].calls[1].json["input"][0]["content"]
    assert (mark.items() <= first.items(), mark.items() <= last.items()) == (False, True)
    assert "dropped:prompt_cache_breakpoint" in changes(post(fleet, "mistral:m", said(CLIP | mark)))
    assert b"breakpoint" not in mocks["mistral"].calls[0].raw


class Answer(pydantic.BaseModel):
    city: str


def test_structured_output_is_parsed_whole_or_streamed(fleet, mocks):
    mocks["vllm"].answer = lambda call: say(call, '{"city": "Paris"}')
    ask = {"model": "m", "input": said(CLIP), "text_format": Answer}
    assert fleet.sdk().responses.parse(**ask).output_parsed == Answer(city="Paris")
    with fleet.sdk().responses.stream(**ask) as events:
        assert events.get_final_response().output_parsed == Answer(city="Paris")
    wanted = mocks["vllm"].calls[0].json["response_format"]["json_schema"]
    assert (wanted["strict"], wanted["schema"]["required"]) == (True, ["city"])


@pytest.mark.parametrize("provider", ["vllm", "mistral", "gemini", "fireworks", "openai"])
def test_a_streamed_tool_call_can_be_sent_back_with_a_result_that_holds_audio(
    fleet, mocks, provider
):
    function = {"name": "weather", "arguments": '{"city":'}
    pieces = [
        chunk({"reasoning": "Hm."}),
        chunk({"tool_calls": [{"index": 0, "id": "call_1", "function": function}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": '"Rome"}'}}]}, "tool_calls"),
        event(b"[DONE]"),
    ]
    usual, mocks["vllm"].answer = mocks["vllm"].answer, lambda call: stream(call, pieces)
    with fleet.sdk().responses.stream(model="m", input=said(CLIP), tools=[WEATHER]) as events:
        thought, call = events.get_final_response().output
    assert (thought.content[0].text, call.name) == ("Hm.", "weather")
    assert json.loads(call.arguments) == {"city": "Rome"}

    mocks["vllm"].answer = usual
    result = {"type": "function_call_output", "call_id": call.call_id, "output": [CLIP]}
    items = [*said(CLIP), *([] if provider == "openai" else [thought]), call, result]
    reply = fleet.sdk().responses.create(model=f"{provider}:m", input=items, tools=[WEATHER])
    assert heard(reply.output_text) == [1.5, 1.5]


@pytest.mark.parametrize("model", ["vllm:m", "mistral:m", "openai:m", "whisper"])
def test_a_long_clip_is_cut_and_joined_as_on_chat(fleet, model):
    options = {"earpiece": {"chunk_seconds": 5, "cut": "fixed"}}
    ask = {"model": model, "input": said(long_clip(12)), "extra_body": options}
    whole = fleet.sdk().responses.create(**ask)
    with fleet.sdk().responses.stream(**ask) as events:
        text = "".join(e.delta for e in events if e.type == "response.output_text.delta")
        streamed = events.get_final_response()
    assert text == streamed.output_text == whole.output_text
    assert heard(text) == [5, 5, 2]
    for reply in (whole, streamed):
        assert (reply.status, reply.earpiece["num_audio_chunks"]) == ("completed", 3)
        assert model == "whisper" or reply.usage.output_tokens == 9


@pytest.mark.parametrize("model", ["vllm:m", "openai:m"])
@pytest.mark.parametrize(
    "fields", [{"tools": [WEATHER]}, {"text": {"format": {"type": "json_object"}}}]
)
def test_structured_answers_to_chunks_are_not_joined(fleet, model, fields):
    ask = {"input": said(long_clip(8)), "model": model, **fields}
    refused = fleet.http.post("/v1/responses", json=ask | {"earpiece": {"chunk_seconds": 5}})
    assert refused.json()["error"]["code"] == "audio_too_long"
    in_parts = {"earpiece": {"chunk_seconds": 5, "long_audio": "parts"}}
    assert sum(heard(fleet.sdk().responses.create(**ask, extra_body=in_parts).output_text)) == 8


def test_a_chunk_that_was_cut_off_makes_the_joined_response_incomplete(fleet, mocks):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    mocks["openai"].answer = lambda call: response("One,") | cut
    reply = post(fleet, "openai:m", said(long_clip(8)), earpiece={"chunk_seconds": 5}).json()
    assert cut.items() <= reply.items()
    assert fleet.records()[0]["finish_reason"] == "length"


def test_a_stream_that_breaks_raises_in_the_sdk_and_is_recorded_as_failed(fleet, mocks):
    mocks["vllm"].answer = lambda call: stream(call, [chunk({"content": "One,"}), 0.05])
    events = fleet.sdk().responses.create(model="m", input=said(CLIP), stream=True)
    with pytest.raises(openai.APIError, match="ended before"):
        list(events)
    assert fleet.records()[0]["outcome"] == "failed"


def test_a_backend_that_does_not_stream_still_gives_a_stream(fleet, mocks):
    mocks["vllm"].answer = lambda call: completion("Paris.")
    with fleet.sdk().responses.stream(model="m", input=said(CLIP)) as events:
        final = events.get_final_response()
    assert (final.output_text, final.usage.total_tokens) == ("Paris.", USAGE["total_tokens"])


def test_a_fallback_gets_its_own_form_of_the_request(fleet, mocks):
    mocks["openai"].answer = lambda call: web.json_response({}, status=503)
    raw = fleet.sdk().responses.with_raw_response.create(model="with-fallback", input=said(CLIP))
    assert heard(raw.parse().output_text) == [1.5]
    assert changes(raw) == {"fallback:vllm:m", TRANSLATED}


def test_a_debug_block_is_moved_as_on_chat(fleet, mocks):
    mocks["vllm"].answer = lambda call: say(call, 'Paris.<debug_info>{"a": 1}</debug_info>')
    reply = fleet.sdk().responses.create(model="debug", input=said(CLIP))
    assert (reply.output_text, reply.earpiece) == ("Paris.", {"debug_info": {"a": 1}})


def test_a_stream_that_a_shutdown_cuts_keeps_its_numbering(serve, make_upstream):
    backend = make_upstream(lambda call: stream(call, [chunk({"content": "Hi"}), 60]))
    gateway = serve(upstream=backend.url, provider="vllm", drain_seconds=0.1)
    body, events = {"model": "m", "input": said(CLIP), "stream": True}, []
    with gateway.http.stream("POST", "/v1/responses", json=body) as reply:
        for line in reply.iter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line[6:]))
                if events[-1]["type"] == "response.output_text.delta":
                    gateway.process.terminate()
    assert events[-1]["type"] == "error"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
