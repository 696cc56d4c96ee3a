"""Text with a real model. With audio the words are noise, but prompt tokens show what arrived."""

import json

import openai
import pytest

from tests.support.audio import encode, speechlike
from tests.support.heard import b64

pytestmark = pytest.mark.timeout(900)

QUESTION = "What is the capital of France?"
ASK = {"model": "m", "messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
WINDOW_TOKENS = 750  # llama.cpp pads a clip to whole windows of 30 s
WAV = speechlike(2)


def clip(data, label="wav"):
    return {"type": "input_audio", "input_audio": {"data": b64(data), "format": label}}


def test_chat_whole_and_streamed(chat):
    whole = chat.sdk().chat.completions.create(**ASK, max_tokens=16)
    events = chat.sdk(path="/run/s/v1").chat.completions.create(**ASK, max_tokens=16, stream=True)
    text = "".join(event.choices[0].delta.content or "" for event in events)
    assert text == whole.choices[0].message.content
    assert "Paris" in text
    assert chat.records("s")[0]["total_tokens"] == whole.usage.total_tokens


def test_vllms_fields_are_translated(chat):
    city = {"type": "object", "properties": {"city": {"enum": ["Rome"]}}, "required": ["city"]}
    extra = {"guided_json": city | {"additionalProperties": False}, "repetition_penalty": 1.1}
    reply = chat.sdk().chat.completions.create(**ASK, max_tokens=40, extra_body=extra)
    assert json.loads(reply.choices[0].message.content) == {"city": "Rome"}


def test_responses_without_audio_and_tokenize(chat):
    reply = chat.sdk().responses.create(
        model="m", input=QUESTION, temperature=0, max_output_tokens=16
    )
    assert "Paris" in reply.output_text
    tokens = chat.http.post("/tokenize", json={"prompt": QUESTION}).json()
    assert chat.http.post("/detokenize", json=tokens).json() == {"content": QUESTION}


def test_audio_for_a_model_without_an_encoder_is_an_error(chat):
    with pytest.raises(openai.APIStatusError, match="audio"):
        chat.sdk().chat.completions.create(
            model="m", messages=[{"role": "user", "content": [clip(WAV)]}]
        )


@pytest.mark.parametrize("container", ["wav", "mp3", "flac", "webm"])
def test_each_container_arrives(audio_chat, container):
    part = clip(encode(WAV, container), container)
    reply = audio_chat.chat([part], max_tokens=1)
    assert reply.status_code == 200, reply.text
    assert reply.json()["usage"]["prompt_tokens"] > WINDOW_TOKENS


def test_a_long_clip_on_responses_works_only_through_the_gateway(audio_chat):
    said = [{"role": "user", "content": [clip(speechlike(40))]}]
    ask = {"model": "m", "input": said, "max_output_tokens": 1}
    assert audio_chat.direct.post("/v1/responses", json=ask).status_code == 400
    *_, last = audio_chat.sdk().responses.create(**ask, stream=True)
    assert last.response.earpiece["num_audio_chunks"] == 2
    assert last.response.usage.input_tokens > 2 * WINDOW_TOKENS


@pytest.mark.parametrize("model", ["m", "transcriber"])
def test_uploads_whole_streamed_and_as_subtitles(audio_chat, model):
    ask = {
        "model": model,
        "file": ("a.wav", WAV),
        "temperature": 0,
        "extra_body": {"max_tokens": 2},
    }
    create = audio_chat.sdk().audio.transcriptions.create
    whole, (*_, done) = create(**ask), create(**ask, stream=True)
    assert whole.usage.input_tokens == done.usage.input_tokens > WINDOW_TOKENS
    assert (done.type, done.text) == ("transcript.text.done", whole.text)
    assert create(**ask, response_format="vtt").startswith("WEBVTT")
