"""`earpiece local-model` with a real whisper-tiny, through the openai SDK."""

import base64
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionVerbose

from earpiece.cli import main
from earpiece.cli.demo import RECORDING
from earpiece.scoring.error_rates import normalise
from tests.support.audio import encode, samples, to_wav
from tests.support.gateway import clean_environment, wait_for

CLIP = RECORDING.with_name("check.wav").read_bytes()
WORDS = normalise(RECORDING.with_name("check.txt").read_text())


def wav(*pieces):
    return to_wav(np.concatenate(pieces))


def part(data=CLIP):
    audio = {"data": base64.b64encode(data).decode(), "format": "wav"}
    return {"type": "input_audio", "input_audio": audio}


def asking(*parts):
    return [{"role": "user", "content": list(parts or [part()])}]


@pytest.fixture
def chat(local_model):
    with local_model.sdk() as sdk:
        yield lambda *parts, **fields: sdk.chat.completions.create(
            model=local_model.model, messages=asking(*parts), **fields
        )


def texts(reply):
    return [choice.message.content for choice in reply.choices]


def test_it_lists_its_model_and_prints_no_noise(local_model):
    assert [model.id for model in local_model.sdk().models.list()] == [local_model.model]
    lines = local_model.log.splitlines()
    assert {line.split()[0] for line in lines} - {"Downloading"} == {"Loading", "Serving"}


def test_a_stream_has_the_words_and_usage_of_a_whole_reply(chat):
    whole = chat()
    assert normalise(texts(whole)[0]) == WORDS
    assert whole.choices[0].finish_reason == "stop"
    assert whole.usage.prompt_tokens == -(-len(samples(CLIP)) // 320) + 4
    *events, last = chat(stream=True, stream_options={"include_usage": True})
    pieces = [event.choices[0].delta.content for event in events if event.choices[0].delta.content]
    assert ["".join(pieces)] == texts(whole)
    assert len(pieces) == whole.usage.completion_tokens
    assert last.usage == whole.usage


def test_it_hears_each_clip_of_a_message_in_either_shape(chat):
    url = "data:audio/mpeg;base64," + base64.b64encode(encode(CLIP, "mp3")).decode()
    reply = chat(part(), {"type": "audio_url", "audio_url": {"url": url}})
    assert normalise(texts(reply)[0]) == f"{WORDS} {WORDS}"


def test_it_hears_only_the_first_30_seconds(chat):
    first = np.pad(samples(CLIP), (0, 30 * 16000 - len(samples(CLIP))))
    reply = chat(part(wav(first, samples(RECORDING.read_bytes())[:160000])))
    assert normalise(texts(reply)[0]) == WORDS
    assert reply.usage.prompt_tokens == 1504


def test_max_tokens_cuts_each_choice(chat):
    reply = chat(n=2, max_tokens=3)
    assert [normalise(text) for text in texts(reply)] == ["the yellow elephant"] * 2
    assert [choice.finish_reason for choice in reply.choices] == ["length"] * 2
    assert reply.usage.completion_tokens == 6


def test_a_seed_repeats_its_samples(chat):
    def sampled(seed):
        return texts(chat(n=2, temperature=2, max_tokens=6, seed=seed))

    first = sampled(1)
    assert sampled(1) == first
    assert len({*first, *sampled(2)}) == 4


def test_requests_in_one_batch_get_their_own_words(chat):
    story = samples(RECORDING.read_bytes())
    clips = [part(), part(wav(story[:48000])), part(wav(story[-80000:]))]
    alone = [texts(chat(clip)) for clip in clips]
    with ThreadPoolExecutor(3) as pool:
        assert [texts(reply) for reply in pool.map(chat, clips)] == alone
    assert len({text for [text] in alone}) == 3


def test_it_drops_the_work_of_a_client_that_hung_up(local_model):
    before = local_model.health()["clips_heard"]
    body = {"messages": asking(*[part()] * 200), "stream": True}
    with local_model.http.stream("POST", "/v1/chat/completions", json=body):
        assert local_model.health()["jobs"] > 0
    wait_for(lambda: local_model.health()["jobs"] == 0, 120)
    assert local_model.health()["clips_heard"] - before < 100


def test_transcriptions_in_each_format(local_model):
    audio, asked = local_model.sdk().audio, {"model": local_model.model, "file": ("a.wav", CLIP)}
    assert normalise(audio.transcriptions.create(**asked, language="English").text) == WORDS
    assert normalise(audio.translations.create(**asked, response_format="text")) == WORDS
    *deltas, done = audio.transcriptions.create(**asked, stream=True, prompt="A zoo.")
    assert "".join(event.delta for event in deltas) == done.text
    assert normalise(done.text) == WORDS


def test_segments_follow_the_clips_clock(local_model):
    clip = wav(samples(RECORDING.read_bytes())[: 12 * 16000])
    reply = local_model.sdk().audio.transcriptions.create(
        model=local_model.model, file=("a.wav", clip), response_format="verbose_json"
    )
    assert (reply.language, reply.duration) == ("english", 12)
    assert "".join(segment.text for segment in reply.segments).strip() == reply.text
    times = [time for segment in reply.segments for time in (segment.start, segment.end)]
    assert len(times) >= 4
    assert times == sorted(times)
    assert 10 < times[-1] <= 12


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ("{", 400, None),
        ([], 400, None),
        ({}, 400, "messages"),
        ({"messages": [{"role": "user", "content": "Hello"}]}, 400, "messages"),
        ({"messages": asking(part(b"<html>"))}, 400, "messages[0].content[0]"),
        ({"messages": asking({"type": "input_audio"})}, 400, "messages[0].content[0]"),
        (
            {"messages": asking({"type": "audio_url", "audio_url": {"url": "file:///a.wav"}})},
            400,
            "messages[0].content[0]",
        ),
        ({"messages": asking(), "n": 0}, 400, "n"),
        ({"messages": asking(), "temperature": "hot"}, 400, "temperature"),
        ({"messages": asking(), "language": "Klingon"}, 400, "language"),
        ({"messages": asking(), "model": "gpt-4o"}, 404, "model"),
    ],
)
def test_bad_requests_get_openai_errors(local_model, body, status, param):
    content = body if isinstance(body, str) else json.dumps(body)
    reply = local_model.http.post("/v1/chat/completions", content=content)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (status, param)
    assert set(error) == {"message", "type", "param", "code"}


def test_formats_and_routes_that_it_lacks_are_refused(local_model):
    sdk, asked = local_model.sdk(), {"model": local_model.model, "file": ("a.wav", CLIP)}
    with pytest.raises(openai.BadRequestError, match="response_format"):
        sdk.audio.transcriptions.create(**asked, response_format="srt")
    with pytest.raises(openai.BadRequestError, match="timestamp_granularities"):
        sdk.audio.transcriptions.create(**asked, timestamp_granularities=["word"])
    with pytest.raises(openai.NotFoundError, match="/v1/embeddings"):
        sdk.embeddings.create(model=local_model.model, input="Hello")


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["local-model"]) == 2
    assert "pip install '.[local]'" in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["local-model", "--port", str(taken.getsockname()[1])]) == 2
    assert "another --port" in capsys.readouterr().err


def test_a_model_that_cannot_be_downloaded_is_named():
    command = [sys.executable, "-m", "earpiece", "local-model", "--port=0", "--model=no/such"]
    env = clean_environment(HF_HUB_OFFLINE="1")
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Cannot download the model 'no/such'" in done.stderr
    assert "Traceback" not in done.stderr


def test_verbose_json_fits_the_sdks_type_and_tells_speech_from_silence(local_model):
    def no_speech_prob(clip):
        create = local_model.sdk().audio.transcriptions.with_raw_response.create
        reply = create(model=local_model.model, file=clip, response_format="verbose_json")
        whole = TranscriptionVerbose.model_validate_json(reply.content, strict=True)
        return whole.segments[0].no_speech_prob

    assert no_speech_prob(CLIP) < 0.2 < 0.6 < no_speech_prob(to_wav(np.zeros(48000)))
