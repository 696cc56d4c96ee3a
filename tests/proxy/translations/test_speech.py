"""/v1/audio/speech and /tokenizer_info, which are relayed."""

import asyncio
import base64
import threading

import httpx
import pytest
from aiohttp import web

from tests.support import audio
from tests.support.chat import events
from tests.support.gateway import wait_for
from tests.support.heard import b64, changes
from tests.support.provider_facts import FACTS
from tests.support.provider_replies import SPOKEN
from tests.support.providers import key_of
from tests.support.upstream import event, stream

ASK = {"model": "openai:tts", "voice": "ash", "input": "Hello."}
DENIED = {"detail": f"denied Bearer {key_of('openai')}"}
SPEAKING = [name for name, facts in FACTS.items() if facts.speech]
PCM = audio.tone(0.2, 24000)[44:]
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


@pytest.mark.parametrize("provider", SPEAKING)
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


@pytest.mark.parametrize("provider", SPEAKING)
def test_pcm_has_16_bits_at_24_khz_as_bytes_or_as_events(fleet, provider):
    ask = ASK | {"model": f"{provider}:tts", "response_format": "pcm", "voice": {"id": "v1"}}
    assert fleet.sdk().audio.speech.create(**ask).read() == PCM
    reply = fleet.http.post("/v1/audio/speech", json=ask | {"stream_format": "sse"})
    *deltas, done = events(reply)
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == PCM
    assert (deltas[0]["type"], done["type"]) == ("speech.audio.delta", "speech.audio.done")
    assert reply.headers["content-type"].startswith("text/event-stream")


@pytest.mark.parametrize("stated", [0, 2**32 - 1, len(PCM)])
def test_a_wavs_header_is_taken_off_however_it_arrives(fleet, mocks, stated):
    head = audio.tone(0.2, 24000)[:36] + b"LIST\4\0\0\0INFOdata" + stated.to_bytes(4, "little")
    tail = b"LIST\4\0\0\0INFO" if stated == len(PCM) else b""
    pause = lambda _: asyncio.sleep(0.01)  # noqa: E731
    mocks["groq"].answer = speaks(
        head[:30], pause, head[30:], pause, PCM[:99], pause, PCM[99:] + tail
    )
    ask = ASK | {"model": "groq:tts", "response_format": "pcm"}
    assert fleet.http.post("/v1/audio/speech", json=ask).content == PCM
    mocks["groq"].answer = speaks(SPOKEN)
    assert "16000 Hz" in fleet.http.post("/v1/audio/speech", json=ask).json()["error"]["message"]


def test_mistral_gets_its_language_and_locale(fleet, mocks):
    own = {"language": "fr", "voice_locale": "fr"}
    fleet.http.post("/v1/audio/speech", json=ASK | {"model": "mistral:m", **own}).raise_for_status()
    assert own.items() <= mocks["mistral"].calls[0].json.items()


def test_openrouters_link_is_passed_on_if_it_was_asked_for(fleet, mocks):
    mocks["openrouter"].answer = lambda _: {"url": "https://files.example/a.mp3"}
    ask = ASK | {"model": "openrouter:m"}
    assert fleet.http.post("/v1/audio/speech", json=ask).status_code == 502
    assert (
        "url" in fleet.http.post("/v1/audio/speech", json=ask | {"output_delivery": "url"}).json()
    )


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
        lambda _: {"status": "queued"},
        lambda _: {"audio_data": ""},
        lambda _: DENIED,
        lambda _: web.json_response(DENIED, content_type="application/octet-stream"),
        lambda _: web.json_response(DENIED, content_type="application/problem+json"),
        lambda _: web.Response(text=DENIED["detail"]),
        lambda call: stream(call, [DENIED, event(b"[DONE]")]),
        lambda call: stream(call, [{"type": "speech.audio.done"}]),
    ],
)
def test_a_200_without_audio_is_an_error(fleet, mocks, answer):
    mocks["openai"].answer = answer
    reply = fleet.http.post("/v1/audio/speech", json=ASK, headers={"accept": "application/json"})
    assert (reply.status_code, key_of("openai") in reply.text) == (502, False)
    assert fleet.records()[0]["outcome"] == "failed"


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
