"""`perturb`: the model hears the clip with noise, over a telephone line, or at another speed."""

import numpy as np
import pytest

from tests.support.audio import RATE, bursts, encode, samples, speechlike, to_wav, tone
from tests.support.chat import b64, changes, clips_in, with_audio


def heard(backend):
    calls, backend.calls = backend.calls, []
    return [samples(clips_in(call)[0]).astype(float) for call in calls]


def perturb(gateway, clip, kind, **options):
    return gateway.chat(with_audio(clip), earpiece={"perturb": kind, **options}).raise_for_status()


def strength(signal, hertz):
    return abs(np.fft.rfft(signal)[round(hertz * len(signal) / RATE)]) * 2 / len(signal)


@pytest.mark.parametrize(("decibels", "seconds"), [(10, 3), (-5, 3), (30, 70)])
def test_noise_lies_below_the_speech_however_long_the_pauses(gateway, backend, decibels, seconds):
    signal = bursts([(1, 2)], seconds).astype(np.int16)
    perturb(gateway, to_wav(signal), f"noise:{decibels}")
    chunks = heard(backend)
    assert sum(map(len, chunks)) == len(signal)
    for chunk in chunks:  # each has as much noise, with speech in it or none
        speech = signal[: len(chunk)] if strength(chunk[RATE : 2 * RATE], 440) > 2500 else 0
        ratio = signal[RATE : 2 * RATE].std() / (chunk - speech).std()
        assert 20 * np.log10(ratio) == pytest.approx(decibels, abs=0.3)


def test_a_clip_always_gets_the_same_noise_and_another_clip_gets_other_noise(gateway, backend):
    for seconds in (2, 2, 3):
        perturb(gateway, to_wav(bursts([(1, 2)], seconds)), "noise:10")
    first, again, other = (clip[:8000] for clip in heard(backend))
    assert np.array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.1


def test_a_telephone_line_loses_high_sounds_and_adds_the_noise_of_its_coding(gateway, backend):
    low = bursts([(0, 2)], 2, pitch=1010)
    perturb(gateway, to_wav(low + bursts([(0, 2)], 2, pitch=6000)), "phone")
    [sent] = heard(backend)
    assert len(sent) == len(low)
    assert 33 < 20 * np.log10(low.std() / (sent - low)[500:-500].std()) < 43


@pytest.mark.parametrize("speed", [0.5, 0.9, 1.25, 2])
def test_speed_changes_the_length_and_keeps_the_pitch_and_the_end(gateway, backend, speed):
    reply = perturb(gateway, tone(4), f"speed:{speed}")
    [sent] = heard(backend)
    assert len(sent) == round(4 * RATE / speed)
    assert float(reply.headers["x-earpiece-audio-seconds"]) == round(4 / speed, 3)
    assert strength(sent[-RATE // 4 :], 440) > 6000


def test_a_clip_that_slowing_takes_past_the_window_is_cut(gateway, backend):
    reply = perturb(gateway, speechlike(28), "speed:0.8")
    lengths = [len(chunk) / RATE for chunk in heard(backend)]
    assert (len(lengths), sum(lengths)) == (2, pytest.approx(35))
    assert max(lengths) <= 30
    assert changes(reply)[:2] == ["perturbed:speed", "cut:pause"]


@pytest.mark.parametrize(
    ("kind", "recorded"), [("Noise:10.0", "noise:10"), ("phone", "phone"), ("speed:1.5",) * 2]
)
def test_it_is_reported_and_the_task_stays_the_originals(gateway, backend, kind, recorded):
    clip = encode(speechlike(2), "flac")
    gateway.chat(with_audio(clip, "flac"))
    reply = gateway.chat(with_audio(clip, "flac"), headers={"x-earpiece-perturb": kind})
    assert f"perturbed:{recorded.partition(':')[0]}" in changes(reply)
    clean, perturbed = gateway.records()
    assert (clean.get("perturb"), perturbed["perturb"]) == (None, recorded)
    assert all(clean[name] == perturbed[name] for name in ("task", "audio_digest"))


def test_every_route_with_audio_is_perturbed_from_the_url(gateway, backend):
    sdk, clip = gateway.sdk(path="/with/perturb=speed:2/v1"), tone(2)
    sdk.audio.transcriptions.create(model="m", file=("a.wav", clip))
    sdk.audio.translations.create(model="m", file=("a.wav", clip))
    sdk.chat.completions.create(
        model="whisper", messages=[{"role": "user", "content": with_audio(clip)}]
    )
    part = {"type": "input_audio", "input_audio": {"data": b64(clip), "format": "wav"}}
    sdk.responses.create(model="m", input=[{"role": "user", "content": [part]}])
    assert [len(sent) for sent in heard(backend)] == [RATE] * 4


@pytest.mark.parametrize("kind", ["noise:10", "phone", "speed:2", "speed:0.5"])
def test_a_clip_of_a_few_samples_is_still_sent(gateway, backend, kind):
    perturb(gateway, tone(0.001), kind)
    assert 0 < len(heard(backend)[0]) < 50


@pytest.mark.parametrize(
    "kind", ["noise", "noise:loud", "noise:nan", "noise:500", "phone:1", "speed:0", "echo:1", 3]
)
def test_a_bad_value_is_refused_by_name(gateway, backend, kind):
    error = gateway.chat(with_audio(tone(1)), earpiece={"perturb": kind}).json()["error"]
    assert (error["param"], backend.calls) == ("earpiece.perturb", [])
    assert "speed:1.25" in error["message"]


@pytest.mark.parametrize(("option", "value"), [("perturb", "phone"), ("channels", 0)])
@pytest.mark.parametrize("kind", ["audio_url", "video_url"])
def test_sound_that_only_the_backend_can_get_is_refused(gateway, backend, option, value, kind):
    part = {"type": kind, kind: {"url": "https://audio.example/a"}}
    reply = gateway.chat([part], earpiece={option: value, "long_audio": "whole"})
    assert (reply.status_code, backend.calls) == (400, [])
    assert f"`{option}`" in reply.json()["error"]["message"]
