"""Live sessions, through a real gateway."""

import asyncio
import base64
import threading
import time

import numpy as np
import pytest
from aiohttp import web
from websockets.exceptions import InvalidStatus

from earpiece.audio.raw import audioop
from tests.realtime.support import COMPLETED, FAILED, RATE, heard, kinds, quiet, session, voice
from tests.support.audio import samples
from tests.support.gateway import wait_for
from tests.support.shared import ROOT

ONE_TURN = ["speech_started", "speech_stopped", "committed", "added", "delta", "completed"]


def count_calls(backend):
    backend.answer = lambda call: {"text": f" Turn {len(backend.calls)}."}


def test_the_sdk_gets_a_transcript(gateway, backend):
    with gateway.sdk().realtime.connect(extra_query={"intent": "transcription"}) as connection:
        assert connection.recv().session.type == "transcription"
        asked = {"transcription": {"model": "whisper", "language": "en"}, "turn_detection": None}
        connection.session.update(session={"type": "transcription", "audio": {"input": asked}})
        connection.input_audio_buffer.append(audio=base64.b64encode(voice(1)).decode())
        connection.input_audio_buffer.commit()
        done = next(event for event in connection if event.type == COMPLETED)
    assert (done.transcript, done.usage.seconds) == ("Hi there.", 1)
    assert dict(backend.calls[0].form) == {"model": "openai/whisper-tiny", "language": "en"}
    assert heard(backend.calls[0]) == (RATE, voice(1))


def test_turns_are_found_and_each_is_recorded_once(gateway, backend):
    count_calls(backend)
    audio = quiet(1) + voice(1) + quiet(2) + voice(0.5) + quiet(1)
    with session(gateway) as live:
        live.append(audio[: 2 * 3 * RATE], size=1001)
        first = live.until("completed")
        live.append(audio[2 * 3 * RATE :])
        second = live.until("completed")
    assert kinds(first) == kinds(second) == ONE_TURN
    assert second[2]["previous_item_id"] == first[0]["item_id"] != second[0]["item_id"]
    records = gateway.records()
    assert len(records) == 2
    for number, (events, times) in enumerate([(first, (700, 2500)), (second, (3700, 5000))]):
        start, end = events[0]["audio_start_ms"], events[1]["audio_end_ms"]
        assert (start, end) == pytest.approx(times, abs=40)
        assert heard(backend.calls[number])[1] == audio[48 * start : 48 * end]
        assert events[-1]["transcript"] == events[-2]["delta"] == f"Turn {number + 1}."
        record = records[number]
        assert record["request_id"] == events[-1]["earpiece"]["request_id"]
        assert (record["route"], record["model"], record["outcome"]) == ("realtime", "m", "ok")
        assert record["audio_seconds"] == pytest.approx((end - start) / 1000)


def test_silero_finds_real_speech_and_no_tone(gateway, backend):
    speech = samples((ROOT / "app/earpiece/recordings/check.wav").read_bytes()).tobytes()
    speech = audioop.ratecv(speech, 2, 1, 16000, RATE, None)[0]
    with session(gateway, "/with/task=t/v1/realtime?model=m") as live:
        live.append(voice(2) + quiet(1) + speech + quiet(1))
        events = live.until("completed")
    assert 2500 < events[0]["audio_start_ms"] < 4000


@pytest.mark.parametrize(("name", "law"), [("audio/pcmu", "ulaw"), ("audio/pcma", "alaw")])
def test_g711_is_decoded(gateway, backend, name, law):
    coded = getattr(audioop, f"lin2{law}")(voice(1, 8000), 2)
    with session(gateway, manual=True) as live:
        live.update(format={"type": name})
        assert live.turn(coded)["usage"] == {"type": "duration", "seconds": 1}
    assert heard(backend.calls[0]) == (8000, getattr(audioop, f"{law}2lin")(coded, 2))


def test_semantic_vad_is_served_by_ours_and_reported(gateway):
    with session(gateway) as live:
        asked = {
            "turn_detection": {"type": "semantic_vad"},
            "noise_reduction": {"type": "far_field"},
        }
        updated = live.update(**asked)
        live.append(voice(1) + quiet(1))
        done = live.until("completed")[-1]
    assert updated["session"]["audio"]["input"]["turn_detection"]["type"] == "server_vad"
    changes = ["dropped:noise_reduction", "changed:semantic_vad>server_vad"]
    assert updated["earpiece"]["changes"] == done["earpiece"]["changes"] == changes
    assert gateway.records()[0]["changes"] == changes


def test_the_last_commit_of_a_client_sends_no_pause_to_the_model(gateway, backend):
    with session(gateway) as live:
        live.append(voice(1) + quiet(2))
        live.until("completed")
        live.commit()
        live.send("input_audio_buffer.clear")
        live.commit(event_id="last")
        events = live.until("error")
        events += [] if "completed" in kinds(events) else live.until("completed")
    assert kinds(events).index("committed") < kinds(events).index("cleared")
    by_kind = dict(zip(kinds(events), events, strict=True))
    error = by_kind["error"]["error"]
    assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "last")
    assert by_kind["completed"]["transcript"] == ""
    assert by_kind["completed"]["earpiece"]["changes"] == ["skipped:no_speech"]
    assert len(backend.calls) == 1


def test_a_commit_delivers_audio_in_which_no_turn_was_found(gateway, backend):
    faint = (np.frombuffer(voice(2), "<i2") // 30).tobytes()
    with session(gateway) as live:
        assert live.turn(faint)["transcript"] == "Hi there."
    assert "speech_started" not in kinds(live.events)
    assert heard(backend.calls[0])[1] == faint
    assert live.events[-1]["earpiece"]["changes"] == []


@pytest.mark.parametrize(
    ("settings", "seconds_sent"),
    [({}, 30), ({"turn_detection": None}, 31), ({"format": {"type": "audio/pcmu"}}, 6)],
)
def test_a_commit_that_leaves_audio_out_says_so(gateway, backend, settings, seconds_sent):
    faint = (np.frombuffer(voice(1), "<i2") // 30).tobytes()
    with session(gateway, "/with/vad=false,chunk_seconds=60/v1/realtime?model=m") as live:
        live.append(31 * faint, size=len(faint))
        live.update(**settings)
        last = b"\xf0\x70" * RATE if "format" in settings else faint
        lacking, whole = live.turn(last), live.turn(last)
    rate, sent = heard(backend.calls[0])
    assert len(sent) / (2 * rate) == pytest.approx(seconds_sent)
    assert lacking["earpiece"]["changes"] == ["skipped:no_speech"]
    assert gateway.records()[0]["changes"] == ["skipped:no_speech"]
    assert "skipped:no_speech" not in whole["earpiece"]["changes"]


def test_a_turn_that_is_found_after_a_long_pause_lacks_nothing(gateway):
    with session(gateway) as live:
        live.append(quiet(32) + voice(1) + quiet(1), size=2 * RATE)
        assert live.until("completed")[-1]["earpiece"]["changes"] == []


def test_an_option_in_the_query_string_refuses_the_session_and_its_secret(gateway):
    with pytest.raises(InvalidStatus) as refusal, session(gateway, "/v1/realtime?model=m&run=r"):
        pass
    assert refusal.value.response.status_code == 400
    assert b"/run/NAME/with/" in refusal.value.response.body
    reply = gateway.http.post("/v1/realtime/client_secrets?perturb=phone", json={})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "earpiece.perturb")


def test_audio_before_the_first_update_gets_its_settings(gateway, backend):
    with session(gateway, "/v1/realtime") as live:
        live.append(voice(1))
        updated = live.update(transcription={"model": "gpt-realtime-whisper"})
        assert updated["session"]["audio"]["input"]["turn_detection"] is None
        live.turn(quiet(1) + voice(1))
    (call,) = backend.calls
    assert dict(call.form)["model"] == "gpt-realtime-whisper"
    assert heard(call)[1] == voice(1) + quiet(1) + voice(1)


def test_cleared_audio_is_neither_sent_nor_recorded(gateway, backend):
    with session(gateway, manual=True) as live:
        live.append(voice(3))
        live.send("input_audio_buffer.clear")
        live.turn(voice(1))
    assert [heard(call)[1] for call in backend.calls] == [voice(1)]
    assert len(gateway.records()) == 1


def test_turns_end_in_order_and_a_failed_one_leaves_the_session_open(gateway, backend):
    async def answer(call):
        seconds = len(heard(call)[1]) // (2 * RATE)
        await asyncio.sleep(0.3 if seconds == 1 else 0)
        if seconds == 2:
            return web.json_response({"error": {"message": "Bad vllm-secret-key"}}, status=500)
        return {"text": f"{seconds} s"}

    backend.answer = answer
    with session(gateway, manual=True) as live:
        for seconds in (1, 2, 3):
            live.commit(voice(seconds))
        ends = [live.until("completed", "failed")[-1] for _ in range(3)]
    assert [event["type"] for event in ends] == [COMPLETED, FAILED, COMPLETED]
    assert [ends[0]["transcript"], ends[2]["transcript"]] == ["1 s", "3 s"]
    assert "Bad" in ends[1]["error"]["message"]
    assert "secret-key" not in ends[1]["error"]["message"]
    assert [record["outcome"] for record in gateway.records()] == ["ok", "failed", "ok"]


def test_a_long_turn_is_cut_at_pauses_while_it_goes_on_and_is_one_sample(gateway, backend):
    usage = {"type": "tokens", "input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    backend.answer = lambda call: {"text": f"Piece {len(backend.calls)}.", "usage": usage}
    audio = (voice(3) + quiet(0.3)) * 3
    path = "/with/chunk_seconds=4,capture=true,vad=false/v1/realtime?model=priced"
    with session(gateway, path) as live:
        live.append(audio)
        assert kinds(live.until("delta") + live.until("delta")) == [
            "speech_started",
            *["delta"] * 2,
        ]
        time.sleep(0.3)
        before_end = time.time()
        done = live.turn(b"")
        waited = time.time() - before_end
    assert done["transcript"] == "Piece 1. Piece 2. Piece 3."
    assert "".join(event.get("delta", "") for event in live.events) == done["transcript"]
    pieces = [heard(call)[1] for call in backend.calls]
    assert b"".join(pieces) == audio
    assert all(piece.endswith(quiet(0.1)) for piece in pieces)
    (record,) = gateway.records()
    assert (record["chunks"], record["tries"], record["audio_seconds"]) == (3, 3, 9.9)
    assert record["total_tokens"] == done["usage"]["total_tokens"] == 30
    assert record["cost"] == pytest.approx(3 * (7 * 2 + 3 * 10) / 1e6)
    assert record["latency_s"] <= waited
    assert "cut:pause" in record["changes"]
    url = f"/samples/{record['request_id']}"
    content = wait_for(lambda: gateway.http.get(url).json().get("capture"))
    assert content["reply"] == done["transcript"]
    assert [chunk["text"] for chunk in content["chunks"]] == ["Piece 1.", "Piece 2.", "Piece 3."]
    assert gateway.http.get(content["audio"][0]).content[44:] == audio


def test_a_long_turn_that_fails_says_so_after_its_commit(gateway, backend):
    backend.answer = lambda call: web.json_response({"error": {"message": "No."}}, status=400)
    with session(gateway, "/with/chunk_seconds=2/v1/realtime?model=m", manual=True) as live:
        live.append(voice(4))
        wait_for(lambda: backend.calls)
        live.commit(voice(4))
        assert kinds(live.until("failed")) == ["committed", "added", "failed"]
    assert [(r["status"], r["audio_seconds"]) for r in gateway.records()] == [(400, 8)]


@pytest.mark.parametrize("good", [0, 1, 3])
def test_a_failed_piece_names_the_seconds_that_have_no_text(gateway, backend, good):
    failure = web.json_response({"error": {"message": "No."}}, status=400)
    backend.answer = lambda call: failure if len(backend.calls) > good else {"text": "Yes."}
    path = "/with/chunk_seconds=2,cut=fixed/v1/realtime?model=m"
    with session(gateway, path, manual=True) as live:
        message = live.turn(voice(8))["error"]["message"]
    assert message == f"The turn has no text from {2 * good}.00 s to its end at 8.00 s: No."
    assert (kinds(live.events).count("delta"), len(backend.calls)) == (good, good + 1)


@pytest.mark.parametrize("how", ["clear", "hang up"])
def test_a_turn_that_nobody_waits_for_is_stopped_and_recorded(gateway, backend, how):
    backend.answer = lambda call: asyncio.sleep(60)
    with session(gateway, "/with/chunk_seconds=2/v1/realtime?model=m", manual=True) as live:
        live.append(voice(4))
        wait_for(lambda: backend.calls)
        if how == "clear":
            live.send("input_audio_buffer.clear")
            wait_for(lambda: backend.calls[0].cancelled)
            assert kinds(live.until("cleared")) == ["cleared"]
        else:
            live.commit()
            live.commit(voice(1))
    expected = ["hung_up"] if how == "clear" else ["hung_up"] * 2
    wait_for(lambda: [record["outcome"] for record in gateway.records()] == expected)
    wait_for(lambda: backend.calls[0].cancelled)
    assert len(backend.calls) == 1


def test_the_earlier_text_follows_the_prompt_where_the_model_takes_one(gateway, backend):
    count_calls(backend)
    with session(gateway, manual=True) as live:
        live.update(transcription={"prompt": "A bank."})
        changes = [live.turn(voice(1))["earpiece"]["changes"] for _ in range(3)]
        live.update(transcription={"model": "openai:gpt-4o-transcribe-diarize", "prompt": None})
        changes += [live.turn(voice(1))["earpiece"]["changes"] for _ in range(2)]
    prompts = [dict(call.form).get("prompt") for call in backend.calls]
    assert prompts == ["A bank.", "A bank. Turn 1.", "A bank. Turn 1. Turn 2.", None, None]
    assert changes == [[], ["added:prompt"], ["added:prompt"], [], []]
    assert len({record["task"] for record in gateway.records()[:3]}) == 1


def test_logprobs_and_languages_are_passed_on(gateway, backend):
    logprobs, languages = [{"token": "Hi", "logprob": -0.5}], [{"code": "en"}]
    backend.answer = lambda call: {"text": "Hi", "logprobs": logprobs, "languages": languages}
    with session(gateway, "/v1/realtime?model=openai:gpt-transcribe", manual=True) as live:
        live.update({"include": ["item.input_audio_transcription.logprobs"]})
        done = live.turn(voice(1))
    assert ("include[]", "logprobs") in backend.calls[0].form
    assert done["logprobs"] == [{"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}]
    assert done["languages"] == languages


def test_options_come_from_the_url_the_headers_and_an_update(gateway):
    path = f"/run/{gateway.run}/repeat/2/with/subset=calls/v1/realtime?model=m"
    with session(gateway, path, manual=True, headers={"x-earpiece-group": "g"}) as live:
        live.update({"earpiece": {"task": "t", "reference": "hi you"}})
        live.turn(voice(1))
    (record,) = gateway.records()
    names = ("repeat", "subset", "group", "task", "word_errors")
    assert [record[name] for name in names] == [2, "calls", "g", "t", 1]


def test_a_bad_event_is_named_and_changes_nothing(gateway, backend):
    def pcm(**fields):
        return {"session": {"audio": {"input": {"format": {"type": "audio/pcm", **fields}}}}}

    faults = [
        ("response.create", {}, "type"),
        ("transcription_session.update", {"session": {}}, "type"),
        ("input_audio_buffer.append", {"audio": "not base64!"}, "audio"),
        ("input_audio_buffer.append", {}, "audio"),
        ("session.update", {"model": "m"}, "session"),
        ("session.update", {"session": {"type": "realtime"}}, "session.type"),
        ("session.update", {"session": {"input_audio_format": "x"}}, "session.input_audio_format"),
        ("session.update", pcm(rate=16000), "session.audio.input.format.rate"),
        ("session.update", {"session": {"audio": 3}}, "session.audio"),
        ("session.update", {"session": {"earpiece": {"channels": "split"}}}, "earpiece.channels"),
        ("session.update", {"session": {"earpiece": {"rn": "x"}}}, "earpiece.rn"),
    ]
    with session(gateway, manual=True, headers={"x-earpiece-strict": "true"}) as live:
        live.append(voice(1))
        for number, (kind, fields, param) in enumerate(faults):
            live.send(kind, event_id=f"e{number}", **fields)
            error = live.receive()["error"]
            assert (error["param"], error["event_id"]) == (param, f"e{number}")
        for message in ("{", "[]", b"\xff\x00", '{"session":' + "[" * 100_000):
            live.socket.send(message)
            assert live.receive()["error"]["code"] == "invalid_json"
        refusal = live.update(noise_reduction={"type": "near_field"})
        assert refusal["error"]["param"] == "noise_reduction"
        assert live.turn(b"")["transcript"] == "Hi there."
    assert heard(backend.calls[0])[1] == voice(1)


def test_sigterm_finishes_the_turns_in_hand(serve, upstream):
    release = threading.Event()

    async def answer(call):
        await asyncio.to_thread(release.wait, 60)
        return {"text": f"Turn {len(upstream.calls)}."}

    upstream.answer = answer
    gateway = serve(upstream=upstream.url)
    with session(gateway) as live, session(gateway) as idle:
        live.append(voice(1) + quiet(1) + voice(1))
        live.until("speech_started"), live.until("speech_started")
        gateway.process.terminate()
        assert idle.closing_code() == 1012
        release.set()
        texts = [live.until("completed")[-1]["transcript"] for _ in range(2)]
        assert live.closing_code() == 1012
    assert texts == ["Turn 1.", "Turn 2."]
    assert gateway.process.wait(60) == 0
    assert [record["outcome"] for record in gateway.start().records()] == ["ok", "ok"]
