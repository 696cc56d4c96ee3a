"""`ablate`: the model hears silence or noise of the same length, and the task stays the same."""

import io
import wave

import pytest

from tests.support.audio import encode, speechlike, tone
from tests.support.chat import changes, clips_in, with_audio


def samples_sent(backend):
    frames = []
    for call in backend.calls:
        with wave.open(io.BytesIO(clips_in(call)[0])) as wav:
            frames.append(wav.readframes(wav.getnframes()))
    return b"".join(frames)


@pytest.mark.parametrize("kind", ["silence", "noise"])
@pytest.mark.parametrize(("seconds", "format"), [(3, "wav"), (3, "flac"), (70, "wav")])
def test_a_clip_is_replaced_by_one_of_its_length_and_always_sent(
    gateway, backend, kind, seconds, format
):
    original = speechlike(seconds)
    content = with_audio(original if format == "wav" else encode(original, format))
    plain = gateway.chat(content)
    backend.calls = []
    ablated = gateway.chat(content, headers={"x-earpiece-ablate": kind})
    sent = samples_sent(backend)
    assert len(sent) == seconds * 32_000
    assert any(sent) == (kind == "noise")
    assert original[10_000:10_200] not in sent or not any(original[10_000:10_200])
    assert f"ablated:{kind}" in changes(ablated)
    assert ablated.headers["x-earpiece-task"] == plain.headers["x-earpiece-task"]
    assert sorted(record.get("ablate", "") for record in gateway.records()) == ["", kind]


def test_an_upload_is_ablated_from_the_url(gateway, backend):
    sdk = gateway.sdk(path="/with/ablate=silence/v1")
    sdk.audio.transcriptions.create(model="m", file=("a.wav", tone(2)))
    assert samples_sent(backend) == bytes(2 * 32_000)


def test_each_repeat_hears_the_same_noise(gateway, backend):
    for _ in range(2):
        gateway.chat(with_audio(tone(1)), earpiece={"ablate": "noise"})
    assert clips_in(backend.calls[0]) == clips_in(backend.calls[1])


def test_a_uuid_cannot_bring_the_original_back_from_vllms_cache(gateway, backend):
    gateway.chat(with_audio(tone(1), uuid="ablated-clip"), earpiece={"ablate": "silence"})
    assert b"ablated-clip" not in backend.calls[0].raw


def test_audio_that_only_the_backend_can_fetch_is_refused(gateway, backend):
    part = {"type": "audio_url", "audio_url": {"url": "https://audio.example/a.wav"}}
    reply = gateway.chat([part], earpiece={"ablate": "silence"})
    assert (reply.status_code, backend.calls) == (400, [])
