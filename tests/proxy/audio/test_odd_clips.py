"""Raw samples, repairs and voice activity detection, through a real gateway."""

import base64
import hashlib
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import pytest

from earpiece.audio.decoders.vad_model import find_vad_model
from earpiece.errors import BadRequest
from tests.support.audio import RATE, encode, samples, speechlike, to_wav
from tests.support.shared import missing

SIGNAL = samples(speechlike(2))
WORDS = samples((files("earpiece") / "recordings" / "check.wav").read_bytes())
HUM = 3000 * np.sin(np.arange(6 * RATE) / 6) + np.random.default_rng(0).normal(0, 300, 6 * RATE)


def part(data, format="wav", **beside):
    audio = {"data": base64.b64encode(data).decode(), "format": format, **beside}
    return [{"type": "input_audio", "input_audio": audio}]


def delivered(call):
    url = call.json["messages"][0]["content"][0]["audio_url"]["url"]
    return base64.b64decode(url.partition(",")[2])


def changes(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers.get("x-earpiece-changes", "").replace(" ", "").split(",")


def g711(codec):
    encoder = av.CodecContext.create(codec, "w")
    encoder.sample_rate, encoder.layout, encoder.format = 8000, "mono", "s16"
    frame = av.AudioFrame.from_ndarray(SIGNAL[None], "s16", "mono")
    frame.sample_rate = 8000
    return b"".join(map(bytes, encoder.encode(frame)))


@pytest.mark.parametrize(
    ("label", "data", "rate", "name"),
    [
        ("g711_ulaw", g711("pcm_mulaw"), 8000, "g711_ulaw"),
        ("audio/PCMU", g711("pcm_mulaw"), 8000, "g711_ulaw"),
        ("audio/x-mulaw;rate=16000", g711("pcm_mulaw"), 16000, "g711_ulaw"),
        ("G711_ALAW", g711("pcm_alaw"), 8000, "g711_alaw"),
        ("audio/L16;rate=16000", SIGNAL.astype(">i2").tobytes(), 16000, "l16"),
        ("audio/L16;codec=pcm;rate=24000", SIGNAL.astype("<i2").tobytes(), 24000, "l16"),
        ("audio/pcm; rate=16000", SIGNAL.astype("<i2").tobytes(), 16000, "pcm16"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_labelled_raw_samples_arrive_as_a_wav(gateway, backend, label, data, rate, name):
    uri = f"data:{label};base64,{base64.b64encode(data).decode()}"
    replies = [
        gateway.chat(part(data, label)),
        gateway.chat([{"type": "audio_url", "audio_url": {"url": uri}}]),
        gateway.http.post(
            "/v1/audio/transcriptions", data={"model": "m"}, files={"file": ("a", data, label)}
        ),
    ]
    for reply, call in zip(replies, backend.calls, strict=True):
        assert f"converted:{name}>wav" in changes(reply)
        wav = call.file[2] if call.file else delivered(call)
        assert wav[:44] == to_wav(SIGNAL, rate)[:44]
        error = np.abs(np.frombuffer(wav[44:], "<i2") - SIGNAL).max()
        assert error <= (200 if "g711" in name else 0)


def test_a_real_header_outranks_a_raw_label(gateway, backend):
    for data in (to_wav(SIGNAL), encode(to_wav(SIGNAL), "flac")):
        for label in ("pcm", "g711_ulaw"):
            gateway.chat(part(data, label)).raise_for_status()
            assert delivered(backend.calls[-1]) == data


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("audio/L16", "no rate"),
        ("audio/L16;rate=fast", "hertz"),
        ("audio/L16;rate=8000;channels=0", "channels"),
        ("audio/L16;rate=8000;channels=3", "cut short"),
        ("wav", "g711_ulaw"),
    ],
)
def test_raw_samples_that_cannot_be_read_for_sure_are_refused(gateway, label, words):
    reply = gateway.chat(part(SIGNAL.tobytes(), label))
    assert (reply.status_code, words in reply.json()["error"]["message"]) == (400, True)


def test_a_converted_file_reports_its_lost_rate_and_channels(gateway):
    reply = gateway.chat(part(encode(to_wav(SIGNAL), "aiff", rate=44100, channels=2)))
    assert changes(reply) == ["converted:aiff>wav", "resampled:44100>16000", "downmixed:2>1"]


def test_a_repair_is_made_and_reported(gateway, backend):
    reply = gateway.chat(part(to_wav(np.stack([SIGNAL, -SIGNAL], axis=1))))
    assert {"converted:wav>wav", "repaired:phase"} <= set(changes(reply))
    assert np.array_equal(np.abs(samples(delivered(backend.calls[0]))), np.abs(SIGNAL))


@pytest.fixture
def vad():
    if not find_spec("onnxruntime"):
        missing("needs the extra `vad`")
    return {"vad": True, "chunk_seconds": 6, "cut": "fixed"}


def test_vad_skips_the_chunks_with_no_speech(gateway, backend, vad):
    over_hum = HUM / 10 + np.pad(WORDS, (len(HUM) - len(WORDS), 0))
    clip = part(to_wav(np.concatenate([over_hum, HUM, over_hum])))
    reply = gateway.chat(clip, earpiece=vad)
    assert "skipped:no_speech" in changes(reply)
    assert [bool(chunk["text"]) for chunk in reply.json()["earpiece"]["chunks"]] == [1, 0, 1]
    assert len(backend.calls) == 2
    assert "skipped:no_speech" not in changes(gateway.chat(clip, earpiece=vad | {"vad": False}))
    assert len(backend.calls) == 5


def test_vad_skips_a_short_clip_only_if_it_has_no_speech(gateway, backend, vad):
    reply = gateway.chat(part(to_wav(HUM[: 3 * RATE])), earpiece=vad)
    assert changes(reply) == ["skipped:no_speech"]
    assert (reply.json()["choices"][0]["message"]["content"], backend.calls) == ("", [])
    flac = encode(to_wav(WORDS), "flac")
    gateway.chat(part(flac), earpiece=vad).raise_for_status()
    assert delivered(backend.calls[0]) == flac


def test_a_bad_vad_model_is_named(serve, upstream, vad, tmp_path):
    (tmp_path / "model.onnx").write_text("not a model")
    gateway = serve(upstream=upstream.url, vad_model=tmp_path / "model.onnx")
    error = gateway.chat(part(to_wav(WORDS)), earpiece=vad).json()["error"]
    assert (error["code"], "`vad_model`" in error["message"]) == ("vad_unavailable", True)


def test_without_the_extra_vad_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BadRequest, match=r"pip install .*\[vad\]"):
        find_vad_model(None)


def test_the_model_that_is_shipped_is_the_one_that_its_notice_names(vad):
    model = Path(find_vad_model(None))
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    assert digest in (model.parent / "README.md").read_text()
    assert "Silero Team" in (model.parent / "LICENSE").read_text()
