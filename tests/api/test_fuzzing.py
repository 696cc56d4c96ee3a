"""Generated requests and replies never give a 500 or a hang, and never lose audio silently."""

import json
import subprocess
import sys

from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.audio import tone
from tests.support.chat import b64, clips_in, user, with_audio
from tests.support.upstream import completion, event

WAV = tone(0.2)
QUICK = settings(max_examples=200, suppress_health_check=list(HealthCheck))


def shaped(keys, words):
    """JSON made of the names that the gateway looks for, in any arrangement."""
    leaves = st.sampled_from([None, True, 0, -1, 2, 1.5, 10**30, "", "x", *words])
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner, max_size=4)
        ),
        max_leaves=10,
    )


PART_KEYS = [
    "type",
    "audio",
    "audios",
    "audio_url",
    "input_audio",
    "data",
    "url",
    "path",
    "format",
    "sample_rate",
    "uuid",
    "file",
]
PART_KEYS += [
    "file_data",
    "filename",
    "image_url",
    "id",
    "role",
    "content",
    "source",
    "text",
    "audio_data",
    "audio_path",
]
PART_WORDS = ["audio", "input_audio", "audio_url", "file", "image_url", "pcm16", "a.wav", "user"]
PARTS = shaped(PART_KEYS, [*PART_WORDS, b64(WAV), f"data:audio/wav;base64,{b64(WAV)}", "A" * 5000])
OBJECTS = st.dictionaries(st.sampled_from(PART_KEYS), PARTS, max_size=4)
FIELDS = [
    "metadata",
    "extra_body",
    "earpiece",
    "n",
    "seed",
    "stream",
    "stream_options",
    "response_format",
    "input",
    "tools",
]
ROUTES = [
    "chat/completions",
    "responses",
    "embeddings",
    "audio/transcriptions",
    "explain",
    "tokenize",
]


@QUICK
@given(
    st.sampled_from(ROUTES),
    st.sampled_from(["m", "openai:m", "whisper", "openrouter:m"]),
    st.lists(
        OBJECTS | st.builds(lambda parts: user(parts)[0], st.lists(OBJECTS, max_size=2)), max_size=2
    ),
    st.dictionaries(st.sampled_from([*FIELDS, "file", "input_audio", "prompt"]), PARTS, max_size=2),
)
def test_any_request(gateway, route, model, messages, fields):
    reply = gateway.http.post(f"/v1/{route}", json={"model": model, "messages": messages, **fields})
    assert reply.status_code != 500, gateway.log[-3000:]
    assert b"internal_error" not in reply.content


CLIP = tone(0.3)  # no other generated value holds this one
CLIP_TEXTS = st.sampled_from([b64(CLIP), f"data:audio/wav;base64,{b64(CLIP)}"])
HOLDERS = CLIP_TEXTS | st.builds(
    lambda key, text, others: others | {key: text},
    st.sampled_from(["data", "url"]),
    CLIP_TEXTS,
    st.dictionaries(
        st.sampled_from(["format", "id", "filename", "sample_rate"]), PARTS, max_size=2
    ),
)
EXTRAS = st.dictionaries(st.sampled_from(["type", "role", "uuid", "text", "id"]), PARTS, max_size=2)


@QUICK
@given(
    st.sampled_from(["chat/completions", "embeddings", "audio/transcriptions"]),
    st.sampled_from(["m", "openai:gpt-audio", "whisper", "openrouter:m"]),
    st.sampled_from(["part", "message", "body", "extra_body"]),
    st.sampled_from(["input_audio", "audio_url", "audio"]),
    HOLDERS,
    EXTRAS,
)
def test_a_200_means_that_the_upstream_got_the_audio(
    gateway, backend, route, model, place, key, holder, extras
):
    backend.calls = []
    backend.answer = lambda call: {**completion(), "text": "Hi"}
    carrier = extras | {key: holder}
    fields = {
        "part": {"messages": user([{"type": key} | carrier])},
        "message": {"messages": [user()[0] | carrier]},
        "body": {"messages": user(), key: holder},
        "extra_body": {"messages": user(), "extra_body": {key: holder}},
    }[place]
    reply = gateway.http.post(f"/v1/{route}", json={"model": model, **fields})
    assert reply.status_code in (200, 400), reply.text
    if reply.status_code == 200:
        (call,) = backend.calls
        as_json = call.json and call.json.get("input_audio")  # how OpenRouter takes an upload
        assert as_json["data"] == b64(CLIP) if as_json else clips_in(call) == [CLIP]


REPLY_KEYS = [
    "choices",
    "message",
    "delta",
    "content",
    "index",
    "finish_reason",
    "usage",
    "total_tokens",
    "error",
    "code",
]
REPLY_KEYS += [
    "audio",
    "data",
    "tool_calls",
    "text",
    "segments",
    "start",
    "words",
    "logprobs",
    "output",
    "response",
    "type",
    "id",
]
SAID = shaped(REPLY_KEYS, ["stop", "error", "<debug_info>1</debug_info>", "A==="])
SAID_OBJECTS = st.dictionaries(st.sampled_from(REPLY_KEYS), SAID, max_size=4)
CHOICES = st.builds(
    lambda said, rest: rest | {"message": said, "delta": said}, SAID_OBJECTS, SAID_OBJECTS
)
REPLIES = st.builds(
    lambda rest, one: {"text": "a", "choices": [one], **rest}, SAID_OBJECTS, CHOICES
)


@QUICK
@given(
    st.lists(REPLIES, min_size=2, max_size=2),
    st.sampled_from(["m", "debug", "whisper", "dashscope:qwen3-omni-flash", "srt"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_any_reply(gateway, backend, replies, model, choices):
    is_long, asks_stream, gets_stream = choices
    events = b"".join([*map(event, replies), event(b"[DONE]")])
    backend.answer = lambda call: (
        web.Response(body=events, content_type="text/event-stream")
        if gets_stream
        else web.Response(text=json.dumps(replies[len(backend.calls) % 2]))
    )
    audio, headers = tone(4) if is_long else WAV, {"x-earpiece-chunk-seconds": "2"}
    if model == "srt":
        form = {"files": {"file": audio}, "data": {"response_format": "srt"}}
        reply = gateway.http.post("/v1/audio/transcriptions", headers=headers, **form)
    else:
        reply = gateway.chat(with_audio(audio), model=model, stream=asks_stream, headers=headers)
    assert b"internal_error" not in reply.content, gateway.log[-3000:]


def test_schemathesis_finds_no_500(serve, upstream, tmp_path):
    answer = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "text": "Hi"}
    spoken = {"audio_data": "SUQz"}
    upstream.answer = lambda call: spoken if call.path.endswith("/speech") else answer
    gateway = serve(upstream=upstream.url)
    gateway.chat()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--phases=fuzzing", "--max-examples=30", "--seed=1"]
    result = subprocess.run(
        [*command, "--request-timeout=60"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    assert len(upstream.calls) > 20
