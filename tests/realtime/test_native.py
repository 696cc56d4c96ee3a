"""`realtime: native`: OpenAI's socket is relayed, and vLLM's is translated."""

import json
import signal
import uuid
from dataclasses import replace

import numpy as np
import pytest
import yaml
from aiohttp import web
from yarl import URL

from earpiece.settings import Settings
from earpiece.upstream.address import resolve_addresses
from earpiece.upstream.http import Connections
from tests.realtime.support import COMPLETED, FAILED, kinds, quiet, session, voice
from tests.support.gateway import free_port, wait_for
from tests.support.sockets import OpenAI, Vllm

KEY = "upstream-secret-key-1"
ANY = "/v1/realtime"
VLLM, OPENAI = f"{ANY}?model=voxtral", f"{ANY}?model=gpt"


def settings(url):
    common = {"api_key": KEY, "retries": 0, "headers": {"x-team": "a"}, "startup_wait_seconds": 0}
    upstreams = {
        "vllm": {"provider": "vllm", "base_url": url, "max_concurrency": 1},
        "openai": {"provider": "openai", "base_url": url},
        "hasty": {"provider": "openai", "base_url": url, "timeout_seconds": 1},
        "groq": {"provider": "groq", "base_url": url},
        "pair": {"provider": "vllm", "base_urls": [f"http://127.0.0.1:{free_port()}/v1", url]},
    }
    models = {
        "voxtral": {"upstream": "vllm"},
        "unserved": {"upstream": "vllm", "fallbacks": ["voxtral"]},
        "replicated": {"upstream": "pair", "name": "voxtral"},
        "gpt": {"upstream": "openai", "name": "gpt-transcribe"},
        "hasty": {"upstream": "hasty", "name": "gpt-transcribe"},
        "socketless": {"upstream": "groq"},
    }
    return {
        "upstreams": {name: one | common for name, one in upstreams.items()},
        "models": {name: one | {"realtime": "native"} for name, one in models.items()},
        "default_upstream": "vllm",
    }


@pytest.fixture(scope="module")
def _native(servers):
    backend = servers.upstream()
    return servers.gateway(**settings(backend.url)), backend


@pytest.fixture
def backend(_native):
    _native[1].calls = []
    return _native[1]


@pytest.fixture
def gateway(_native):
    gateway = _native[0]
    gateway.run = uuid.uuid4().hex
    yield gateway
    assert "Traceback" not in gateway.log


def recorded(gateway, count):
    wait_for(lambda: len(gateway.records()) >= count)
    return [(one["outcome"], one["audio_seconds"]) for one in gateway.records()]


def test_vllm_hears_each_turn_at_16_khz_while_it_is_spoken(gateway, backend):
    backend.answer = Vllm.answer
    with session(gateway, VLLM, manual=True) as live:
        live.update(transcription={"languages": ["de"], "prompt": "Greetings"})
        live.append(voice(1.5))
        assert live.until("delta")[-1]["delta"] == "Hello"  # before the commit
        first, second = live.turn(voice(1)), live.turn(voice(1.5))
    assert (first["transcript"], second["transcript"]) == ("Hello there", "Hello")
    assert first["usage"]["total_tokens"] == 11
    assert "converted:16khz" in first["earpiece"]["changes"]
    call, mock = backend.calls[0], backend.calls[0].session
    assert (call.headers["authorization"], call.headers["x-team"]) == (f"Bearer {KEY}", "a")
    hints = {"model": "voxtral", "language": "de", "prompt": "Greetings"}
    assert (mock.got[0], mock.errors) == ({"type": "session.update", **hints}, [])
    heard, spoken = np.frombuffer(mock.audio, "<i2"), np.frombuffer(voice(2.5, 16000), "<i2")
    assert len(heard) == len(spoken)
    assert np.abs(heard - spoken)[100:-100].max() < 60
    assert recorded(gateway, 2) == [("ok", 2.5), ("ok", 1.5)]
    record = gateway.records()[0]
    assert (record["route"], record["upstream"], record["tries"]) == ("realtime", "vllm", 1)
    assert record["completion_tokens"] == 2


def test_our_detector_finds_the_turns_for_vllm(gateway, backend):
    backend.answer = Vllm.answer
    with session(gateway, VLLM) as live:
        live.append((quiet(2) + voice(1)) * 2 + quiet(2))
        events = live.until("completed") + live.until("completed")
    assert [one["transcript"] for one in events if one["type"] == COMPLETED] == ["Hello"] * 2
    assert kinds(events).count("speech_stopped") == len(backend.calls) == 2


def test_g711_reaches_vllm_as_16_khz(gateway, backend):
    backend.answer = Vllm.answer
    with session(gateway, VLLM, manual=True) as live:
        live.update(format={"type": "audio/pcmu"})
        assert live.turn(b"\x20\xa0" * 6000)["transcript"] == "Hello"
    assert len(backend.calls[0].session.audio) == 48000


def test_a_header_of_qwen_is_in_no_delta_and_no_transcript(gateway, backend):
    header = ("language", " English", "<asr_text>")

    class Qwen(Vllm):
        words = (*header, "A", " language", "".join(header), "test.", "")

    backend.answer = Qwen.answer
    with session(gateway, VLLM, manual=True) as live:
        assert live.turn(voice(7.5))["transcript"] == "A language test."
    assert "".join(one.get("delta", "") for one in live.events).split() == [
        "A",
        "language",
        "test.",
    ]


class Dying(Vllm):
    async def generate(self):
        await self.socket.close()


class Faulty(Vllm):
    async def generate(self):
        await self.refuse(f"Engine died for {KEY}", "processing_error")


class Full(Vllm):
    words = ("Hello",)


@pytest.mark.parametrize(
    ("mock", "code"),
    [(Dying, "stream_broken"), (Faulty, "processing_error"), (Full, "transcript_cut_off")],
)
def test_a_turn_that_vllm_loses_fails_and_the_next_is_heard(gateway, backend, mock, code):
    backend.answer = mock.answer
    with session(gateway, VLLM, manual=True) as live:
        live.append(voice(1.5))
        wait_for(lambda: backend.calls and not backend.in_flight)
        failed = live.turn(voice(0.5))
        backend.answer = Vllm.answer
        assert live.turn(voice(1.5))["transcript"] == "Hello"
    assert (failed["type"], failed["error"]["code"]) == (FAILED, code)
    assert KEY not in json.dumps(live.events)
    assert recorded(gateway, 2) == [("failed", 2), ("ok", 1.5)]


def test_a_clear_stops_the_turn_at_vllm_and_frees_its_place(gateway, backend):
    backend.answer = Vllm.answer
    with session(gateway, VLLM, manual=True) as live:
        live.append(voice(1.5))
        live.until("delta")
        live.send("input_audio_buffer.clear")
        live.until("cleared")
        assert live.turn(voice(2.5))["transcript"] == "Hello there"
    assert recorded(gateway, 2) == [("hung_up", 1.5), ("ok", 2.5)]


def test_a_replica_that_is_down_is_passed_over(gateway, backend):
    backend.answer = Vllm.answer
    with session(gateway, f"{ANY}?model=replicated", manual=True) as live:
        assert [live.turn(voice(1.5))["transcript"] for _ in range(2)] == ["Hello"] * 2


def test_what_cannot_apply_is_reported_or_refused(gateway, backend):
    backend.answer = Vllm.answer
    with session(gateway, ANY, manual=True) as live:
        hints = {"model": "unserved", "keywords": ["Earpiece"]}
        updated = live.update({"earpiece": {"cut": "fixed"}}, transcription=hints)
        dropped = ["dropped:cut", "dropped:fallbacks", "dropped:keywords"]
        assert updated["earpiece"]["changes"] == dropped
        assert live.turn(voice(1))["error"]["code"] == "model_not_found"
        for options in ({"strict": True}, {"perturb": "phone"}, {"ablate": "noise"}):
            assert live.update({"earpiece": options})["error"]["code"] == "unsupported_parameter"
        refused = live.update(transcription={"model": "socketless"})
        assert "providers.groq.realtime" in refused["error"]["message"]
    assert list(gateway.records()[0]["changes"][:3]) == dropped


def test_a_refused_handshake_gives_its_cause_and_no_key(gateway, backend):
    body = {"error": {"message": f"Wrong key {KEY}", "code": "invalid_api_key"}}
    backend.answer = lambda call: web.json_response(body, status=401)
    with session(gateway, ANY) as live:
        error = live.update(transcription={"model": "gpt"})["error"]
    assert (error["message"], error["code"]) == ("Wrong key [key]", "invalid_api_key")


def test_a_key_in_a_transcript_is_hidden_and_reported(gateway, backend):
    class Telling(OpenAI):
        async def transcribe(self, item, text):
            await super().transcribe(item, f"Say {KEY}")

    backend.answer = Telling.answer
    with session(gateway, OPENAI, manual=True) as live:
        done = live.turn(voice(1))
    assert (done["transcript"], done["earpiece"]["changes"]) == ("Say [key]", ["redacted:key"])
    assert KEY not in json.dumps(live.events)


async def test_the_socket_goes_through_the_upstreams_proxy(upstream):
    upstream.answer, closed = Vllm.answer, URL(f"http://127.0.0.1:{free_port()}{ANY}")
    address = resolve_addresses(Settings())[0]["default"]
    connections = Connections(replace(address, proxy=upstream.url.removesuffix("/v1")))
    socket = await connections.open_socket(closed, {})
    assert (await socket.receive())["type"] == "session.created"
    await socket.aclose()
    await connections.close()
    assert upstream.calls[0].headers["host"] == closed.authority


def test_a_redirect_is_not_followed(gateway, backend):
    backend.answer = lambda call: web.Response(status=307, headers={"location": "/elsewhere"})
    with session(gateway, VLLM, manual=True) as live:
        assert "Redirects are not followed" in live.turn(voice(1))["error"]["message"]
    assert [call.path for call in backend.calls] == [ANY]


def test_openai_gets_the_settings_and_the_audio_as_they_are(gateway, backend):
    backend.answer = OpenAI.answer
    asked = {"turn_detection": {"type": "semantic_vad"}, "noise_reduction": {"type": "far_field"}}
    audio = quiet(1) + voice(1) + quiet(0.5) + voice(2) + quiet(0.5)
    with session(gateway, ANY) as live:
        updated = live.update(transcription={"model": "gpt", "prompt": "Hi"}, **asked)
        live.append(audio)
        events = live.until("completed") + live.until("completed")
        live.update(transcription={"prompt": None})
    assert updated["earpiece"]["changes"] == []
    shown = asked | {"transcription": {"model": "gpt", "prompt": "Hi"}}
    assert updated["session"]["audio"]["input"] == shown
    (call,) = backend.calls
    assert (call.headers["authorization"], call.session.audio) == (f"Bearer {KEY}", audio)
    last = call.session.got[-1]["session"]["audio"]["input"]
    assert last["transcription"] == {"model": "gpt-transcribe", "prompt": None}
    assert all("theirs" in one["item_id"] and "theirs" in one["event_id"] for one in events)
    done = [one for one in events if one["type"] == COMPLETED]
    assert [one["transcript"] for one in done] == ["1.1 seconds", "2.1 seconds"]
    assert recorded(gateway, 2) == [("ok", 1.1), ("ok", 2.1)]
    records = gateway.records()
    assert [one["request_id"] for one in records] == [one["earpiece"]["request_id"] for one in done]
    assert (records[0]["model"], records[0]["total_tokens"]) == ("gpt", 9)


def test_commits_and_clears_are_relayed_with_their_own_audio(gateway, backend):
    backend.answer = OpenAI.answer
    with session(gateway, ANY) as live:
        live.append(quiet(0.5))  # before the model is known
        live.update(transcription={"model": "gpt"}, turn_detection=None)
        live.commit(voice(1))
        live.append(voice(3))
        live.send("input_audio_buffer.clear")
        live.commit(voice(2))
        live.commit(event_id="last")
        while kinds(live.events).count("completed") < 2 or "error" not in kinds(live.events):
            live.receive()
    (error,) = (one["error"] for one in live.events if one["type"] == "error")
    assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "last")
    assert recorded(gateway, 2) == [("ok", 1.5), ("ok", 2)]


def test_an_update_that_cannot_be_served_leaves_the_session_as_it_was(gateway, backend):
    backend.answer = OpenAI.answer
    with session(gateway, OPENAI, manual=True) as live:
        assert live.update(transcription={"language": "xx"})["error"]["code"] == "invalid_value"
        assert "cannot move" in live.update(transcription={"model": "voxtral"})["error"]["message"]
        assert live.turn(voice(1))["transcript"] == "1 seconds"
    wait_for(lambda: not backend.in_flight)  # the upstream's socket closes with the client's


class Mute(OpenAI):
    async def transcribe(self, item, text):
        if text == "1 seconds":
            await self.tell("failed", item, error={"message": f"Bad {KEY}", "code": "inaudible"})
        elif text == "3 seconds":
            await super().transcribe(item, text)
            await super().transcribe(item, text)
        elif text == "4 seconds":
            await self.socket.close()


def test_turns_that_openai_fails_forgets_or_repeats_are_each_recorded_once(gateway, backend):
    backend.answer = Mute.answer
    with session(gateway, f"{ANY}?model=hasty", manual=True) as live:
        failed, forgotten, answered = (live.turn(voice(seconds)) for seconds in (1, 2, 3))
        live.update()
    assert (failed["error"]["message"], failed["error"]["code"]) == ("Bad [key]", "inaudible")
    assert (forgotten["error"]["code"], answered["type"]) == ("upstream_timeout", COMPLETED)
    assert recorded(gateway, 3) == [("failed", 1), ("failed", 2), ("ok", 3)]


def test_a_lost_socket_fails_the_turns_in_hand_and_says_why_the_session_ends(gateway, backend):
    backend.answer = Mute.answer
    with session(gateway, OPENAI, manual=True) as live:
        live.commit(voice(2))
        live.commit(voice(4))
        assert live.closing_code() == 1011
    assert kinds(live.events)[-3:] == ["failed", "failed", "error"]
    assert {one["error"]["code"] for one in live.events[-3:]} == {"stream_broken"}
    assert recorded(gateway, 2) == [("failed", 2), ("failed", 4)]


def test_a_turn_is_recorded_when_its_client_leaves(gateway, backend):
    backend.answer = OpenAI.answer
    with session(gateway, OPENAI) as live:
        live.append(voice(0.1))
        live.until("speech_started")
    assert recorded(gateway, 1) == [("hung_up", 0.1)]


def test_sigterm_finishes_the_turn_that_openai_is_hearing(serve, upstream):
    upstream.answer = OpenAI.answer
    gateway = serve(**settings(upstream.url))
    with session(gateway, OPENAI) as live:
        live.append(voice(1))
        live.update()
        gateway.process.terminate()
        assert live.closing_code() == 1012
    assert live.events[-1]["transcript"] == "1 seconds"


def test_no_audio_is_relayed_for_a_key_that_a_reload_has_removed(serve, upstream):
    upstream.answer = OpenAI.answer
    gateway = serve(**settings(upstream.url), api_keys=["kept-key", "revoked-key"])
    with session(gateway, OPENAI, key="revoked-key", manual=True) as live:
        assert live.turn(voice(1))["type"] == COMPLETED
        reloaded = yaml.safe_load(gateway.config.read_text()) | {"api_keys": ["kept-key"]}
        gateway.config.write_text(yaml.safe_dump(reloaded))
        gateway.process.send_signal(signal.SIGHUP)
        revoked = {"authorization": "Bearer revoked-key"}
        wait_for(lambda: gateway.http.get("/stats", headers=revoked).status_code == 401)
        got = upstream.calls[0].session.got
        before = list(got)
        live.append(voice(5), size=1 << 20)
        assert (live.closing_code(), got) == (1008, before)
