"""Limits and field names in which one provider or model departs from the others."""

import json

import pytest
from aiohttp import web

from earpiece.errors import BadRequest
from earpiece.providers.catalog import guess_provider, load_providers
from earpiece.providers.parameters import adapt
from tests.support import audio
from tests.support.heard import b64, changes, heard
from tests.support.upstream import stream

PROVIDERS = load_providers({})
WAV = audio.speechlike(1.5)
CUT = {"x-earpiece-chunk-seconds": "5", "x-earpiece-cut": "fixed"}


def rules(provider, route, model="m"):
    return PROVIDERS[provider].rules(route, model, "http://127.0.0.1:9")


def upload(fleet, model, data=WAV, headers=None, **fields):
    form, file = {"model": model, **fields}, {"file": ("a.wav", data)}
    return fleet.http.post("/v1/audio/transcriptions", data=form, files=file, headers=headers)


def low_rate(seconds):
    """A long clip that is quick to make and to send."""
    return audio.tone(seconds, rate=4000)


def test_20_minutes_reach_gpt_4o_transcribe_in_chunks_whose_text_fits(fleet):
    reply = upload(fleet, "openai:gpt-4o-transcribe", low_rate(1200))
    chunks = heard(reply.json()["text"])
    assert max(chunks) <= 300
    assert sum(chunks) == pytest.approx(1200, abs=0.1)


@pytest.mark.parametrize(("tokens", "reason"), [(1999, None), (2000, "length")])
@pytest.mark.parametrize("fields", [{}, {"response_format": "text"}, {"stream": "true"}, CUT])
def test_a_transcript_at_the_token_limit_counts_as_cut(fleet, mocks, tokens, reason, fields):
    done = {"type": "transcript.text.done", "text": "One", "usage": {"output_tokens": tokens}}
    mocks["openai"].answer = lambda call: stream(call, [done]) if "stream" in fields else done
    headers = fields if fields is CUT else {}
    upload(fleet, "openai:gpt-4o-mini-transcribe", audio.speechlike(8), headers, **fields)
    [record] = fleet.records()
    assert record.get("finish_reason") == reason
    assert ("truncated:length" in record.get("changes", ())) == bool(reason)


@pytest.mark.parametrize(
    ("provider", "model", "sent", "wanted", "reported"),
    [
        ("openai", "gpt-transcribe", {"language": "de"}, {"languages": ["de"]}, "renamed"),
        ("openai", "whisper-1", {"language": "de"}, {"language": "de"}, None),
        ("vllm", "m", {"languages": ["de"]}, {"language": "de"}, "renamed"),
        ("vllm", "m", {"keywords": ["a", "b"]}, {"hotwords": "a, b"}, "renamed"),
        ("openrouter", "m", {"prompt": "Names."}, {"prompt": "Names."}, None),
    ],
)
def test_a_hint_takes_the_form_that_the_model_reads(provider, model, sent, wanted, reported):
    body, noted = adapt(sent, rules(provider, "transcriptions", model), strict=True)
    assert (body, [change.partition(":")[0] for change in noted]) == (
        wanted,
        [reported] * bool(reported),
    )


@pytest.mark.parametrize(
    "sent",
    [
        {"languages": ["de", "fr"]},
        {"include": ["logprobs"]},
        {"known_speaker_names": ["agent"]},
        {"known_speaker_references": ["data:audio/wav;base64,AAAA"]},
        {"timestamp_granularities": ["word"]},
        {"chunking_strategy": {"type": "server_vad"}},
    ],
)
def test_what_vllm_would_ignore_is_reported_or_refused(sent):
    body, noted = adapt(sent, rules("vllm", "transcriptions"), strict=False)
    assert (body, noted[-1].partition(":")[0]) == ({}, "dropped")
    with pytest.raises(BadRequest, match="strict"):
        adapt(sent, rules("vllm", "transcriptions"), strict=True)


def test_a_chat_clients_language_reaches_gpt_transcribe(fleet, mocks):
    clip = {"type": "input_audio", "input_audio": {"data": b64(WAV), "format": "wav"}}
    fleet.chat([clip], model="transcribe", language="de")
    assert ("languages[]", "de") in mocks["openai"].calls[0].form


def test_speakers_of_a_cut_clip_are_on_its_clock_and_reported(fleet, mocks):
    turn = {"id": 0, "start": 1, "end": 2, "words": [{"start": 1, "end": 2}]}
    mocks["together"].answer = lambda call: {"text": "Hi.", "speaker_segments": [turn]}
    reply = upload(fleet, "together:m", audio.speechlike(8), CUT, diarize="true")
    turns = reply.json()["speaker_segments"]
    assert [(t["id"], t["start"], t["words"][0]["end"]) for t in turns] == [(0, 1, 2), (1, 6, 7)]
    assert "unchecked:speakers" in changes(reply)


@pytest.mark.parametrize("cut", ["pause", "fixed"])
def test_a_large_chunk_seconds_does_not_pass_vllms_hard_limit(fleet, mocks, cut):
    clip = {"type": "input_audio", "input_audio": {"data": b64(low_rate(600.5)), "format": "wav"}}
    reply = fleet.chat([clip], earpiece={"chunk_seconds": 1800, "cut": cut})
    assert (reply.status_code, len(mocks["vllm"].calls)) == (200, 2)


@pytest.mark.parametrize(("model", "calls"), [("mistralai/Voxtral-Mini-3B", 1), ("my-asr", 2)])
@pytest.mark.parametrize("response_format", ["srt", "verbose_json"])
def test_times_are_estimated_for_a_vllm_model_that_gives_none(
    fleet, mocks, model, calls, response_format
):
    reply = upload(fleet, model, response_format=response_format)
    assert changes(reply) == {"changed:response_format", "estimated:timestamps"}
    assert len(mocks["vllm"].calls) == calls
    if response_format == "srt":
        assert reply.text.startswith("1\n00:00:00,000 --> 00:00:01,500\n")
    else:
        assert (reply.json()["duration"], reply.json()["segments"][0]["end"]) == (1.5, 1.5)


@pytest.mark.parametrize(("seconds", "added"), [(29, set()), (31, {"added:chunking_strategy"})])
def test_the_diarizing_model_is_told_to_chunk_a_clip_over_30_s(fleet, seconds, added):
    reply = upload(fleet, "openai:gpt-4o-transcribe-diarize", low_rate(seconds))
    assert (heard(reply.json()["text"]), changes(reply)) == ([seconds], added)


@pytest.mark.parametrize(
    ("provider", "model", "effort", "is_sent"),
    [
        *(("openai", f"gpt-5.{minor}", None, True) for minor in ("1", "2", "4", "4-mini")),
        ("openai", "gpt-5.4", "low", False),
        ("openai", "gpt-5.2-pro", None, False),
        ("openai", "gpt-5.5", None, False),
        ("openai", "gpt-5.5", "none", True),
        ("azure", "gpt-6.1-sol", None, False),
    ],
)
def test_temperature_goes_to_a_model_that_is_not_reasoning(provider, model, effort, is_sent):
    efforts = {"chat": {"reasoning_effort": effort}, "responses": {"reasoning": {"effort": effort}}}
    for route, fields in efforts.items():
        body, _ = adapt({"temperature": 0, **fields}, rules(provider, route, model), strict=False)
        assert ("temperature" in body) == is_sent, route


def test_anthropics_models_without_sampling_options_get_none():
    assert rules("anthropic", "chat", "claude-sonnet-4-5").allows("temperature")
    assert not rules("anthropic", "chat", "claude-opus-4-7").allows("temperature")


def test_azures_audio_routes_get_an_api_version_and_its_chat_does_not(fleet, mocks):
    upload(fleet, "azure:whisper")
    fleet.chat(model="azure:m")
    assert [call.request.query_string for call in mocks["azure"].calls] == [
        "api-version=preview",
        "",
    ]


def test_azures_own_api_version_stays(serve, upstream):
    base_url = upstream.url.replace("/v1", "/openai/deployments/d?api-version=2025-04-01")
    upload(serve(upstream=base_url, provider="azure"), "whisper")
    assert upstream.calls[0].request.query_string == "api-version=2025-04-01"


def test_limits_that_providers_state():
    assert 20e6 < rules("gemini", "chat").audio.max_request_bytes * 4 / 3 < 100e6
    asr = rules("dashscope", "chat", "qwen3-asr-flash")
    assert (asr.audio.max_seconds, asr.allows("asr_options")) == (300, True)
    on_responses = rules("openai", "responses").audio
    assert on_responses.max_seconds == 20 * 60
    assert on_responses.max_bytes * 4 / 3 + len("data:audio/mpeg;base64,") < 50 * 2**20


def test_mistral_is_asked_for_times_without_brackets_and_without_the_language(fleet, mocks):
    reply = upload(fleet, "mistral:m", response_format="srt", language="de")
    assert (reply.status_code, "dropped:language" in changes(reply)) == (200, True)
    assert mocks["mistral"].calls[0].form == [
        ("model", "m"),
        ("timestamp_granularities", "segment"),
    ]
    upload(fleet, "mistral:m", language="de")
    assert ("language", "de") in mocks["mistral"].calls[1].form


def test_sglang_gives_its_own_times(fleet):
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "segment"}
    reply = upload(fleet, "sglang:m", **fields)
    assert (json.loads(reply.json()["text"])["ignored"], changes(reply)) == ([], set())


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("eu.openrouter.ai", "openrouter"),
        ("us.openrouter.ai", "openrouter"),
        ("cn-hongkong.dashscope.aliyuncs.com", "dashscope"),
        ("dashscope-us.aliyuncs.com", "dashscope"),
        ("eastus.api.cognitive.microsoft.com", "azure"),
    ],
)
def test_a_regional_host_names_its_provider(host, name):
    assert guess_provider(PROVIDERS, f"https://{host}").name == name


def test_a_redirect_is_explained(fleet, mocks):
    moved = {"location": "/new/v1/chat/completions"}
    mocks["vllm"].answer = lambda call: web.Response(status=307, headers=moved)
    message = fleet.chat().json()["error"]["message"]
    assert all(word in message for word in ("307", moved["location"], "base_url"))


def test_a_form_may_hold_an_empty_object_of_options(fleet):
    assert upload(fleet, "m", earpiece="{}").status_code == 200
