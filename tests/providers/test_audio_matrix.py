"""Every shape and container reaches every provider whole, or is refused before it is called."""

import base64
import copy
import json
import struct
from functools import cache
from pathlib import Path

import pytest

from tests.support import audio
from tests.support.provider_facts import FACTS
from tests.support.providers import PROVIDERS, MockProvider, Refused, reports
from tests.support.shared import shared

CASES = json.loads((Path(__file__).parents[1] / "data/audio-shapes.json").read_text())
WITH_AUDIO = {c["name"]: c for c in CASES if c["expect"] != "no input audio"}
WITHOUT_AUDIO = {c["name"]: c for c in CASES if c["expect"] == "no input audio"}
DEAF = {"anthropic", "groq"}
HEARING = [name for name in PROVIDERS if name not in DEAF]
ONE_FOR_EACH_SHAPE = ["openai", "dashscope", "mistral", "vllm"]
TRANSCRIBERS = [name for name, facts in FACTS.items() if facts.uploads]
SECONDS = 1.5
WAV = audio.speechlike(SECONDS)
PADDING = 0.15  # what a lossy codec may add


def b64(data):
    return base64.b64encode(data).decode()


def part(data, label="wav"):
    return {"type": "input_audio", "input_audio": {"data": b64(data), "format": label}}


def heard(text):
    return [seconds for report in reports(text) for seconds in report["heard"]]


def heard_in(reply):
    assert reply.status_code == 200, reply.text
    body = reply.json()
    return heard(body["text"] if "text" in body else body["choices"][0]["message"]["content"])


def upload(fleet, provider, data, route="transcriptions", **fields):
    """The name and type are wrong on purpose: the bytes decide."""
    file = {"file": ("clip.bin", data, "application/octet-stream")}
    form = {"model": f"{provider}:m", **fields}
    return fleet.http.post(f"/v1/audio/{route}", data=form, files=file)


def wav_of(tag, width, samples):
    layout = struct.pack("<IHHIIHH", 16, tag, 1, audio.RATE, audio.RATE * width, width, 8 * width)
    rest = b"WAVEfmt " + layout + b"data" + struct.pack("<I", len(samples)) + samples
    return b"RIFF" + struct.pack("<I", len(rest)) + rest


def with_sizes(wav, size):
    return wav[:4] + size + wav[8:40] + size + wav[44:]


@cache
def made_files():
    """name: (bytes, seconds), with None for the seconds of what must be refused."""
    files = {name: audio.encode(WAV, name) for name in audio.ENCODINGS}
    signal = audio.samples(WAV)
    files["mulaw"] = wav_of(7, 1, (signal >> 8).astype("i1").tobytes())
    files["pcm32"] = wav_of(1, 4, (signal.astype("<i4") << 16).tobytes())
    files["float32"] = wav_of(3, 4, (signal / 32768).astype("<f4").tobytes())
    files["44k_stereo"] = audio.tone(SECONDS, rate=44100, channels=2)
    files["size_0"] = with_sizes(WAV, b"\0" * 4)
    files["size_unknown"] = with_sizes(WAV, b"\xff" * 4)
    refused = {"empty": b"", "html": b"<html>Not Found</html>", "header_only": WAV[:44]}
    return (
        {name: (data, SECONDS) for name, data in files.items()}
        | {"cut_off": (WAV[: 44 + 32000], 1.0)}
        | {name: (data, None) for name, data in refused.items()}
    )


def recorded_files():
    folder = shared("containers")
    return {
        entry["file"]: (
            (folder / entry["file"]).read_bytes(),
            entry["duration_s"] if entry.get("expect_unlabelled", "") != "refuse" else None,
        )
        for entry in json.loads((folder / "manifest.json").read_text())["files"]
    }


@pytest.fixture(scope="module")
def fill(audio_root):
    """Puts real audio in the place of a case's markers."""
    (audio_root / "clip.wav").write_bytes(WAV)
    values = {
        "$WAV_B64": b64(WAV),
        "$MP3_B64": b64(made_files()["mp3"][0]),
        "$WEBM_B64": b64(made_files()["webm"][0]),
        "$PCM16_B64": b64(audio.tone(SECONDS, rate=24000)[44:]),
        "$PATH": str(audio_root / "clip.wav"),
    }

    def filled(message):
        text = json.dumps(message)
        for marker, value in values.items():
            text = text.replace(marker, value)
        return json.loads(text)

    return filled


def test_without_the_gateway_the_mocks_refuse_or_miss_audio():
    def hears(provider, clip):
        body = {"model": "m", "messages": [{"role": "user", "content": [clip]}]}
        return MockProvider(provider).hear_chat(body)["heard"]

    assert hears("openai", part(WAV)) == [SECONDS]
    assert hears("anthropic", part(WAV)) == []
    assert hears("vllm", part(audio.tone(31))) == [30]
    assert hears("vllm", part(made_files()["size_0"][0])) == [0]
    assert hears("ollama", part(made_files()["44k_stereo"][0])) == [0]
    for provider in ("mistral", "dashscope", "sglang", "groq"):
        with pytest.raises(Refused, match="unsupported content"):
            hears(provider, part(WAV))
    for name, label in (("flac", "flac"), ("mp3", "wav")):
        with pytest.raises(Refused, match="Invalid audio format"):
            hears("gemini", part(made_files()[name][0], label))


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("shape", WITH_AUDIO)
def test_shapes(fleet, mocks, fill, shape, provider):
    case, before = WITH_AUDIO[shape], len(mocks[provider].calls)
    clips = 2 if case["expect"] == "two clips" else 1
    reply = fleet.chat(model=f"{provider}:m", messages=[fill(case["message"])])
    if provider in DEAF or clips > FACTS[provider].max_clips:
        assert reply.status_code == 400, reply.text
        assert reply.json()["error"]["param"].startswith("messages[0].")
        assert len(mocks[provider].calls) == before
    else:
        assert heard_in(reply) == pytest.approx([SECONDS] * clips, abs=PADDING)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("shape", WITHOUT_AUDIO)
def test_what_is_not_input_audio_passes(fleet, mocks, shape, provider):
    message = copy.deepcopy(WITHOUT_AUDIO[shape]["message"])
    reply = fleet.chat(model=f"{provider}:m", messages=[message])
    if message.get("audio") and provider in ("mistral", "fireworks", "groq"):
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, "messages[0].audio")
        return
    assert heard_in(reply) == []
    assert "x-earpiece-changes" not in reply.headers
    (sent,) = mocks[provider].calls[-1].json["messages"]
    assert {key: sent.get(key) for key in message} == message


@pytest.mark.parametrize(
    ("files", "provider"),
    [(made_files, name) for name in HEARING] + [(recorded_files, n) for n in ONE_FOR_EACH_SHAPE],
)
def test_containers_in_chat(fleet, mocks, files, provider):
    for name, (data, seconds) in files().items():
        before = len(mocks[provider].calls)
        reply = fleet.chat([{"type": "text", "text": "Hi"}, part(data)], model=f"{provider}:m")
        if seconds:
            assert heard_in(reply) == pytest.approx([seconds], abs=PADDING), name
        else:
            assert reply.status_code == 400, name
            assert reply.json()["error"]["param"] == "messages[0].content[1]", name
            assert len(mocks[provider].calls) == before, name


@pytest.mark.parametrize(
    ("files", "provider"),
    [(made_files, name) for name in TRANSCRIBERS] + [(recorded_files, "openai")],
)
def test_containers_as_uploads(fleet, mocks, files, provider):
    for name, (data, seconds) in files().items():
        before = len(mocks[provider].calls)
        reply = upload(fleet, provider, data)
        if seconds:
            assert heard_in(reply) == pytest.approx([seconds], abs=PADDING), name
        else:
            assert reply.status_code == 400, name
            assert len(mocks[provider].calls) == before, name


@pytest.mark.parametrize("provider", ONE_FOR_EACH_SHAPE)
def test_a_format_that_the_provider_takes_goes_byte_for_byte(fleet, mocks, provider):
    mp3, aiff = made_files()["mp3"][0], made_files()["aiff"][0]
    kept = fleet.chat([part(mp3)], model=f"{provider}:m")
    assert b64(mp3).encode() in mocks[provider].calls[-1].raw
    assert "converted" not in kept.headers.get("x-earpiece-changes", "")
    converted = fleet.chat([part(aiff)], model=f"{provider}:m")
    assert "converted:aiff>wav" in converted.headers["x-earpiece-changes"]


@pytest.mark.parametrize("provider", HEARING)
def test_a_clip_past_the_window_is_heard_whole(fleet, provider):
    clips = heard_in(fleet.chat([part(audio.speechlike(41))], model=f"{provider}:m"))
    assert sum(clips) == pytest.approx(41, abs=0.01)
    assert len(clips) == (2 if FACTS[provider].window == 30 else 1)


@pytest.mark.parametrize("provider", ["azure", "gemini", "dashscope", "fireworks"])
def test_a_clip_past_the_size_limit_is_heard_whole(fleet, provider):
    seconds = FACTS[provider].max_bytes // 32000 + 5
    clips = heard_in(fleet.chat([part(audio.tone(seconds))], model=f"{provider}:m"))
    assert sum(clips) == pytest.approx(seconds, abs=0.01)


def test_an_upload_past_the_size_limit_is_heard_whole(fleet):
    assert sum(heard_in(upload(fleet, "groq", audio.tone(800)))) == pytest.approx(800, abs=0.01)


@pytest.mark.parametrize(
    "model", [*(f"{name}:m" for name in HEARING), "nvidia:nemotron-omni", "dashscope:qwen3-omni"]
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_sdk_gets_the_answer_and_the_record_its_usage(fleet, model, stream):
    run, messages = f"{model}-{stream}", [{"role": "user", "content": [part(WAV)]}]
    with fleet.sdk() as client:
        reply = client.chat.completions.create(
            model=model, messages=messages, stream=stream, extra_body={"earpiece": {"run": run}}
        )
        if stream:
            text = "".join(c.delta.content or "" for piece in reply for c in piece.choices)
        else:
            text = reply.choices[0].message.content
    assert heard(text) == [SECONDS]
    (record,) = fleet.records(run)
    assert record["total_tokens"] == 10


def test_audio_in_a_role_that_cannot_hold_it_is_refused(fleet, mocks):
    before = len(mocks["openai"].calls)
    reply = fleet.chat(model="openai:m", messages=[{"role": "system", "content": [part(WAV)]}])
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "messages[0].content[0]")
    assert len(mocks["openai"].calls) == before


@pytest.mark.parametrize("provider", TRANSCRIBERS)
def test_upload_fields_arrive_or_are_reported(fleet, provider):
    fields = {"language": "en", "temperature": "0.2", "top_k": "5", "min_p": "0"}
    reply = upload(fleet, provider, WAV, response_format="text", **fields)
    assert reply.status_code == 200, reply.text
    (report,) = reports(reply.text)
    assert report["heard"] == [SECONDS]
    assert not {"language", "top_k", "min_p"} & set(report["ignored"])
    changes = reply.headers.get("x-earpiece-changes", "")
    assert ("dropped:top_k" in changes) == (FACTS[provider].uploads.fields is not None)
    assert "min_p" not in changes


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("route", ["transcriptions", "translations"])
def test_an_upload_is_refused_where_the_route_is_missing(fleet, mocks, provider, route):
    uploads, before = FACTS[provider].uploads, len(mocks[provider].calls)
    reply = upload(fleet, provider, WAV, route)
    if uploads and (uploads.translates or route == "transcriptions"):
        assert heard_in(reply) == [SECONDS]
    else:
        assert reply.status_code in (400, 404)
        assert provider in reply.json()["error"]["message"]
        assert len(mocks[provider].calls) == before


@pytest.mark.parametrize(
    ("provider", "field"),
    [("groq", "url"), ("mistral", "file_url"), ("together", "file"), ("openai", None)],
)
def test_an_upload_by_url_goes_only_to_those_that_fetch_it(
    fleet, mocks, monkeypatch, provider, field
):
    mock = mocks[provider]
    url, before = f"{mock.url}/clip.wav", len(mock.calls)
    monkeypatch.setattr(mock, "answer", lambda call: {"text": "Hi."})
    body = {"model": f"{provider}:m", "url": url, "earpiece": {"long_audio": "whole"}}
    reply = fleet.http.post("/v1/audio/transcriptions", json=body)
    sent = [dict(call.form) for call in mock.calls[before:]]
    assert (reply.status_code, sent) == (
        (200, [{"model": "m", field: url}]) if field else (400, [])
    )
