"""Audio that the gateway cannot cut or measure: by URL or id, as embeddings, or in a video."""

import io

import av
import numpy as np
import pytest

from tests.support.audio import tone
from tests.support.chat import audio_part, b64, changes, with_audio

WHOLE = {"long_audio": "whole"}
HEARD = {"mm_processor_kwargs": {"use_audio_in_video": True}}
BY_URL = {"type": "audio_url", "audio_url": {"url": "https://audio.example/a.wav"}}
VIDEO_BY_URL = {"type": "video_url", "video_url": {"url": "https://audio.example/a.mp4"}}
EMBEDS = {"type": "audio_embeds", "audio_embeds": "AAAA"}


def file(**fields):
    return {"type": "file", "file": fields}


def video(sound_seconds):
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as file:
        pictures = file.add_stream("mpeg4", rate=1, width=32, height=32)
        if sound_seconds:
            sound = file.add_stream("aac", rate=8000, layout="mono")
            wave = np.sin(np.arange(8000 * sound_seconds, dtype=np.float32))[None] / 4
            frame = av.AudioFrame.from_ndarray(wave, "flt", "mono")
            frame.sample_rate = 8000
            file.mux([*sound.encode(frame), *sound.encode(None)])
        picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
        file.mux([*pictures.encode(picture), *pictures.encode(None)])
    uri = f"data:video/mp4;base64,{b64(out.getvalue())}"
    return {"type": "video_url", "video_url": {"url": uri}}


@pytest.mark.parametrize(
    ("part", "fix", "change"),
    [
        (BY_URL, "audio_hosts", "unchecked:audio_url"),
        (VIDEO_BY_URL, "audio_hosts", "unchecked:video"),
        ({"type": "audio_url", "audio_url": None, "uuid": "clip-1"}, "base64", "unchecked:uuid"),
        ({"type": "video_url", "video_url": None, "uuid": "clip-1"}, "base64", "unchecked:video"),
        (EMBEDS, "base64", "unchecked:audio_embeds"),
        ({"audio_embeds": {"features": "A" * 100_000}}, "base64", "unchecked:audio_embeds"),
        (EMBEDS | {"audio_embeds": None, "uuid": "clip-1"}, "base64", "unchecked:uuid"),
        (file(file_id="file-1", filename="a.MP3"), "base64", "unchecked:file_id"),
        (file(file_id="file-1", format="audio/wav"), "base64", "unchecked:file_id"),
        (file(file_id="file-1", format="flac"), "base64", "unchecked:file_id"),
        (file(file_id="file-1", filename="a.mp4"), "base64", "unchecked:video"),
    ],
)
def test_it_is_refused_unless_the_user_says_whole(gateway, backend, part, fix, change):
    for mode in (None, "join", "parts", "refuse"):
        error = gateway.chat([part], earpiece={"long_audio": mode}, **HEARD).json()["error"]
        assert (error["code"], error["param"]) == ("audio_not_measured", "messages[0].content[0]")
        assert fix in error["message"]
        assert "'whole'" in error["message"]
    ablated = gateway.chat([part], earpiece=WHOLE | {"ablate": "silence"})
    assert "`ablate`" in ablated.json()["error"]["message"]
    assert not backend.calls
    assert changes(gateway.chat([part], earpiece=WHOLE, **HEARD)) == [change]
    assert backend.calls[0].json["messages"][0]["content"] == [part]


@pytest.mark.parametrize("key", ["file_data", "file_url", "file_id"])
def test_an_audio_url_in_a_file_part_is_a_url_like_any_other(gateway, backend, key):
    part = file(**{key: BY_URL["audio_url"]["url"]})
    assert gateway.chat([part]).json()["error"]["code"] == "audio_not_measured"
    assert changes(gateway.chat([part], earpiece=WHOLE)) == ["unchecked:audio_url"]
    assert [call.json["messages"][0]["content"] for call in backend.calls] == [[BY_URL]]


def test_a_document_by_id_or_url_is_not_audio(gateway, backend):
    parts = [file(file_id="file-1", filename="a.pdf"), file(file_data="https://a.example/a.pdf")]
    assert not changes(gateway.chat(parts))
    assert backend.calls[0].json["messages"][0]["content"] == parts


@pytest.mark.parametrize(
    ("model", "part"),
    [("openai:m", EMBEDS), ("whisper", EMBEDS), ("whisper", file(file_id="f", filename="a.wav"))],
)
def test_it_never_goes_to_a_backend_that_cannot_read_it(gateway, backend, model, part):
    reply = gateway.chat([part], model=model, earpiece=WHOLE)
    assert (reply.status_code, backend.calls) == (400, [])
    assert reply.json()["error"]["param"].startswith("messages[0].content[0]")


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        (video(3), HEARD),
        (video(0), {"earpiece": {"ablate": "silence"}}),
        (VIDEO_BY_URL, HEARD | {"earpiece": WHOLE}),
        (EMBEDS, {"earpiece": WHOLE}),
    ],
)
def test_a_video_or_embeddings_lose_their_uuid_too(gateway, backend, part, fields):
    assert "dropped:uuid" in changes(gateway.chat([part | {"uuid": "clip-1"}], **fields))
    assert backend.calls[0].json["messages"][0]["content"] == [part]


def test_an_upload_by_url_is_refused_too(gateway, backend):
    body = {"model": "groq:m", "url": BY_URL["audio_url"]["url"]}
    reply = gateway.http.post("/v1/audio/transcriptions", json=body)
    assert (reply.json()["error"]["code"], backend.calls) == ("audio_not_measured", [])


def test_a_clip_never_goes_with_a_uuid_that_a_cache_could_answer(gateway, backend):
    inline = gateway.chat(with_audio(tone(1), uuid="clip-1"))
    by_url = gateway.chat([BY_URL | {"uuid": "clip-1"}], earpiece=WHOLE)
    assert all("dropped:uuid" in changes(reply) for reply in (inline, by_url))
    assert [b"clip-1" in call.raw for call in backend.calls] == [False, False]


@pytest.mark.parametrize("fields", [HEARD, {"extra_body": HEARD}])
def test_a_video_is_refused_if_the_model_is_to_hear_more_than_it_can(gateway, backend, fields):
    error = gateway.chat([video(40)], **fields).json()["error"]
    assert (error["code"], backend.calls) == ("audio_too_long", [])
    for part, asked in [(video(3), fields), (video(0), fields), (video(40), {})]:
        gateway.chat([part], **asked).raise_for_status()
        assert backend.calls[-1].json["messages"][0]["content"] == [part]


def test_ablation_is_refused_while_a_video_may_have_sound(gateway, backend):
    as_file = {"type": "file", "file": {"file_data": video(3)["video_url"]["url"]}}
    for part in (video(3), as_file, VIDEO_BY_URL):
        reply = gateway.chat([part], earpiece={"ablate": "silence"})
        assert "video's sound" in reply.json()["error"]["message"]
    assert not backend.calls
    reply = gateway.chat([video(0), audio_part(tone(1))], earpiece={"ablate": "silence"})
    assert changes(reply) == ["ablated:silence"]


def test_a_clip_has_one_digest_in_any_shape_and_under_ablation(gateway):
    as_uri = {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{b64(tone(1))}"}}
    gateway.chat(with_audio(tone(1)))
    gateway.chat([as_uri], earpiece={"ablate": "noise"})
    gateway.sdk().audio.transcriptions.create(model="m", file=("a.wav", tone(1)))
    gateway.chat(with_audio(tone(2)))
    digests = [record["audio_digest"] for record in gateway.records()]
    assert sorted(map(digests.count, set(digests))) == [1, 3]
