"""/v1/audio/speech and /tokenizer_info, which are relayed."""

import asyncio
import threading

import httpx
import pytest
from aiohttp import web

from tests.support.gateway import wait_for
from tests.support.heard import b64, changes
from tests.support.provider_facts import FACTS
from tests.support.providers import SPOKEN
from tests.support.upstream import stream

ASK = {"model": "openai:tts", "voice": "ash", "input": "Hello."}
DELTA = {"type": "speech.audio.delta", "audio": b64(b"pcm")}


def speaks(*steps):
    """Sends bytes as they are, and awaits anything else."""

    async def answer(call):
        reply = web.StreamResponse(headers={"content-type": "audio/pcm"})
        await reply.prepare(call.request)
        for step in steps:
            await (reply.write(step) if isinstance(step, bytes) else step(call))
        return reply

    return answer


@pytest.mark.parametrize("provider", [name for name, facts in FACTS.items() if facts.speech])
def test_the_sdk_gets_the_audio_from_each_provider_that_speaks(fleet, provider):
    ask = ASK | {"model": f"{provider}:tts", "instructions": "Slowly.", "response_format": "wav"}
    with fleet.sdk().audio.speech.with_streaming_response.create(**ask) as reply:
        assert (reply.read(), reply.headers["content-type"]) == (SPOKEN, "audio/wav")
    assert ("dropped:instructions" in changes(reply)) != ("instructions" in FACTS[provider].speech)
    [record] = fleet.records()
    assert (record["route"], record["outcome"], record.get("empty", False)) == (
        "speech",
        "ok",
        False,
    )
    assert 0 < record["ttft_s"] <= record["latency_s"]


def test_a_provider_that_does_not_speak_is_not_called(fleet):
    reply = fleet.http.post("/v1/audio/speech", json=ASK | {"model": "gemini:m"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "route_not_supported")


def test_mistrals_json_stays_for_a_client_that_asks_for_json(fleet):
    ask, headers = ASK | {"model": "mistral:m"}, {"accept": "application/json"}
    reply = fleet.http.post("/v1/audio/speech", json=ask, headers=headers)
    assert reply.json() == {"audio_data": b64(SPOKEN)}


def test_the_first_bytes_arrive_before_the_last_are_made(fleet, mocks):
    has_first = threading.Event()
    mocks["openai"].answer = speaks(b"one", lambda _: asyncio.to_thread(has_first.wait, 30), b"two")
    with fleet.sdk().audio.speech.with_streaming_response.create(**ASK) as reply:
        pieces = reply.iter_bytes()
        assert next(pieces) == b"one"
        has_first.set()
        assert b"".join(pieces) == b"two"


def test_audio_that_breaks_off_does_not_look_whole(fleet, mocks):
    async def hang_up(call):
        await asyncio.sleep(0.05)
        call.request.transport.close()

    mocks["openai"].answer = speaks(b"one", hang_up)
    with pytest.raises(httpx.TransportError):
        fleet.http.post("/v1/audio/speech", json=ASK)
    assert [(r["outcome"], r["error"]) for r in fleet.records()] == [("failed", "stream_broken")]


def test_a_client_that_leaves_stops_the_upstream(fleet, mocks):
    mocks["openai"].answer = speaks(b"one", lambda _: asyncio.sleep(60))
    with fleet.http.stream("POST", "/v1/audio/speech", json=ASK) as reply:
        next(reply.iter_bytes())
    wait_for(lambda: mocks["openai"].calls[0].cancelled)
    assert wait_for(fleet.records)[0]["outcome"] == "hung_up"


@pytest.mark.parametrize(
    "answer",
    [
        lambda _: web.Response(body=b"", content_type="audio/mpeg"),
        lambda _: web.Response(text="<html>Log in</html>", content_type="text/html"),
        lambda _: {"error": {"message": "No such voice."}},
    ],
)
def test_a_200_without_audio_is_an_error(fleet, mocks, answer):
    mocks["openai"].answer = answer
    assert fleet.http.post("/v1/audio/speech", json=ASK).status_code == 502


def test_events_are_relayed_and_their_usage_is_recorded(fleet, mocks):
    done = {"type": "speech.audio.done", "usage": {"input_tokens": 2, "output_tokens": 40}}
    mocks["openai"].answer = lambda call: stream(call, [DELTA, 0.01, DELTA, done])
    reply = fleet.http.post("/v1/audio/speech", json=ASK | {"stream_format": "sse"})
    assert (reply.text.count("speech.audio.delta"), reply.text.count("speech.audio.done")) == (2, 1)
    mocks["openai"].answer = lambda call: stream(call, [DELTA, 0.01])
    assert "stream_broken" in fleet.http.post("/v1/audio/speech", json=ASK).text
    assert [(r["outcome"], r.get("completion_tokens")) for r in fleet.records()] == [
        ("ok", 40),
        ("failed", None),
    ]


@pytest.mark.parametrize("prefix", ["", "/run/x"])
def test_tokenizer_info_is_a_get_beside_v1_and_is_in_no_run(fleet, mocks, prefix):
    mocks["vllm"].answer = lambda call: {"eos_token": "</s>"}
    assert fleet.http.get(f"{prefix}/tokenizer_info").json() == {"eos_token": "</s>"}
    [call] = mocks["vllm"].calls
    assert (call.request.method, call.path) == ("GET", "/tokenizer_info")
    assert fleet.records() == []
