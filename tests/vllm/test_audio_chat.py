"""The model's words are noise. Its prompt tokens, 25 a second, show how much it was given."""

import base64
import json

import pytest

from tests.support.audio import encode, speechlike

pytestmark = pytest.mark.timeout(1800)

TOKENS_A_SECOND = 25
TEMPLATE_TOKENS = 45  # at most, around each clip


def ask(data, **part):
    clip = {"data": base64.b64encode(data).decode(), "format": "wav"}
    content = [{"type": "input_audio", "input_audio": clip, **part}]
    return {"model": "m", "messages": [{"role": "user", "content": content}], "max_tokens": 2}


def assert_heard(client, body, seconds, clips=1):
    reply = client.post("/v1/chat/completions", json=body)
    assert reply.status_code == 200, reply.text
    tokens = reply.json()["usage"]["prompt_tokens"]
    print(f"{tokens} prompt tokens")
    assert 0 < tokens - seconds * TOKENS_A_SECOND <= TEMPLATE_TOKENS * clips


def test_vllm_alone_drops_all_after_30_seconds(audio_chat):
    assert_heard(audio_chat.direct, ask(speechlike(70)), 30)


@pytest.mark.parametrize("mode", ["join", "parts"])
def test_all_of_a_long_clip_is_heard(audio_chat, mode):
    assert_heard(audio_chat.http, ask(speechlike(70)) | {"earpiece": {"long_audio": mode}}, 70, 3)


def test_chunks_do_not_share_their_clips_uuid(audio_chat):
    # With one uuid, vLLM would take the first chunk's 30 s for the second's 10 s too.
    body = ask(speechlike(40), uuid="clip") | {"earpiece": {"cut": "fixed"}}
    assert_heard(audio_chat.http, body, 40, 2)


@pytest.mark.parametrize("container", ["mp3", "webm", "ogg", "flac", "m4a"])
def test_each_container_is_heard_at_full_length(audio_chat, container):
    assert_heard(audio_chat.http, ask(encode(speechlike(10), container)), 10)


def test_base64_with_line_breaks_works_only_through_the_gateway(audio_chat):
    body = ask(b"")
    wrapped = base64.encodebytes(speechlike(5)).decode()
    body["messages"][0]["content"][0]["input_audio"]["data"] = wrapped
    assert audio_chat.direct.post("/v1/chat/completions", json=body).status_code == 400
    assert_heard(audio_chat.http, body, 5)


def on_responses(seconds):
    url = "data:audio/wav;base64," + base64.b64encode(speechlike(seconds)).decode()
    content = [{"type": "input_audio", "audio_url": url}]
    return {"model": "m", "input": [{"role": "user", "content": content}], "max_output_tokens": 2}


@pytest.mark.parametrize(("seconds", "clips"), [(5, 1), (70, 3)])
def test_audio_on_responses_is_heard_whole_or_streamed(audio_chat, seconds, clips):
    whole = audio_chat.sdk().responses.create(**on_responses(seconds), temperature=0)
    events = list(
        audio_chat.sdk().responses.create(**on_responses(seconds), temperature=0, stream=True)
    )
    assert 0 < whole.usage.input_tokens - seconds * TOKENS_A_SECOND <= TEMPLATE_TOKENS * clips
    assert events[-1].response.usage.input_tokens == whole.usage.input_tokens
    assert (events[-1].type, whole.status) == ("response.incomplete", "incomplete")
    assert "".join(getattr(event, "delta", "") for event in events) == whole.output_text


def test_vllm_alone_refuses_audio_on_responses(audio_chat):
    assert audio_chat.direct.post("/v1/responses", json=on_responses(1)).status_code == 400


def test_structured_output_on_responses(audio_chat):
    city = {"type": "string", "enum": ["Rome"]}  # in an object, it might write white space forever
    ask = on_responses(1) | {"max_output_tokens": 200, "temperature": 0}
    wanted = {"format": {"type": "json_schema", "name": "city", "schema": city}}
    reply = audio_chat.sdk().responses.create(**ask, text=wanted)
    assert json.loads(reply.output_text) == "Rome"


def test_an_upload_reaches_the_chat_route(audio_chat):
    reply = audio_chat.sdk().audio.transcriptions.create(
        model="transcriber", file=("a.wav", speechlike(40)), extra_body={"max_tokens": 2}
    )
    assert reply.usage.input_tokens > 40 * TOKENS_A_SECOND
    assert reply.usage.output_tokens == 4
