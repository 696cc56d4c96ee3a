"""Streams whose events differ from OpenAI's: transcriptions, and running totals of usage."""

import json

import pytest

from tests.support import audio
from tests.support.heard import changes, heard
from tests.support.provider_facts import FACTS
from tests.support.upstream import USAGE

FILE = ("a.wav", audio.speechlike(8))


def events_of(reply):
    return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]


def stream_upload(fleet, model, headers=None):
    form = {"model": model, "stream": "true"}
    return fleet.http.post(
        "/v1/audio/transcriptions", data=form, files={"file": FILE}, headers=headers
    )


def sdk_text(fleet, model, seconds, **fields):
    events = fleet.sdk().audio.transcriptions.create(
        model=model,
        file=FILE,
        stream=True,
        extra_headers={"x-earpiece-chunk-seconds": seconds},
        **fields,
    )
    *deltas, done = events
    assert {delta.type for delta in deltas} == {"transcript.text.delta"}
    assert (done.type, done.text) == ("transcript.text.done", "".join(d.delta for d in deltas))
    return done.text


@pytest.mark.parametrize("provider", [name for name, facts in FACTS.items() if facts.uploads])
@pytest.mark.parametrize("seconds", ["30", "5"])
def test_the_sdk_gets_the_text_at_any_length(fleet, provider, seconds):
    assert sum(heard(sdk_text(fleet, f"{provider}:m", seconds))) == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize("provider", ["vllm", "sglang", "mistral"])
@pytest.mark.parametrize("response_format", ["text", "verbose_json", "srt"])
def test_the_sdk_gets_the_text_whatever_the_format(fleet, provider, response_format):
    assert heard(sdk_text(fleet, f"{provider}:m", "30", response_format=response_format)) == [8]


def test_a_client_of_vllm_still_reads_choices(fleet):
    reply = stream_upload(fleet, "m")
    choices = [event["choices"][0] for event in events_of(reply)]
    assert heard("".join(choice["delta"]["content"] for choice in choices)) == [8]
    assert [choice["finish_reason"] for choice in choices if "finish_reason" in choice] == ["stop"]
    assert (changes(reply), reply.text.endswith("data: [DONE]\n\n")) == (
        {"translated:events"},
        True,
    )


def test_openais_events_and_those_for_mistrals_sdk_are_left_alone(fleet):
    assert changes(stream_upload(fleet, "openai:m")) == set()
    reply = stream_upload(fleet, "mistral:m", {"user-agent": "mistral-client-python/3.12.0"})
    assert events_of(reply)[-1]["type"] == "transcription.done"


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_client_that_adds_up_geminis_usage_gets_the_total(fleet, is_asked):
    reply = fleet.chat(model="gemini:m", stream=True, stream_options={"include_usage": is_asked})
    events = events_of(reply)
    assert [event["usage"] for event in events if "usage" in event] == [USAGE]
    assert ("usage" in events[-1], events[-1]["choices"] == []) == (True, is_asked)
    assert (changes(reply), fleet.records()[0]["total_tokens"]) == ({"moved:usage"}, 10)
