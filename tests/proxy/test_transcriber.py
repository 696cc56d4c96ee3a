"""A model with a `transcriber` reads another model's transcript in each clip's place."""

import pytest
from aiohttp import web

from earpiece.cli.demo import RECORDING
from earpiece.errors import UsageError
from earpiece.proxy.routing import Router
from earpiece.settings import load_settings
from tests.support.audio import seconds, speechlike, tone
from tests.support.chat import audio_part, changes, streamed_text, user, with_audio
from tests.support.upstream import polite, say

TOOLS = [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def _servers(servers):
    backend = servers.upstream()
    upstreams = {
        "own": {"provider": "vllm", "base_url": backend.url, "retries": 0},
        "deaf": {"provider": "anthropic", "base_url": backend.url, "api_key": "k", "retries": 0},
    }
    prices = {"input_per_million": 1e6, "audio_per_minute": 600}
    models = {
        "ears": {"prices": {"audio_per_minute": 60}},
        "reader": {
            "upstream": "deaf",
            "transcriber": "ears",
            "prices": prices,
            "fallbacks": ["spare"],
        },
        "spare": {"transcriber": "ears"},
    }
    return servers.gateway(upstreams=upstreams, default_upstream="own", models=models), backend


@pytest.fixture
def backend(_servers):
    async def answer(call):
        return {"text": f"{seconds(call.file[2]):.0f} s."} if call.file else await say(call)

    return _servers[1].as_new(answer)


@pytest.fixture
def gateway(_servers, backend):
    return _servers[0].in_new_run()


def read(call):
    return [part["text"] for part in call.json["messages"][0]["content"]]


def test_each_clip_becomes_text_and_one_record_has_both_calls(gateway, backend):
    content = [audio_part(tone(1)), {"type": "text", "text": "Or"}, audio_part(tone(2))]
    reply = gateway.chat(content, model="reader")
    assert reply.json()["choices"][0]["message"]["content"] == "Hi there."
    assert read(backend.calls[-1]) == ["1 s.", "Or", "2 s."]
    assert [dict(call.form)["model"] for call in backend.calls[:-1]] == ["ears"] * 2
    assert changes(reply) == ["transcribed:ears"]
    [record] = gateway.records()
    assert (record["model"], record["audio_seconds"], record["tries"]) == ("reader", 3, 3)
    assert record["cost"] == pytest.approx(3 + 7)  # the ears' seconds, and the reader's tokens


def test_a_long_clip_works_with_tools_and_a_stream(gateway, backend):
    options = {"cut": "fixed", "task_type": "qa"}
    reply = gateway.chat(
        with_audio(speechlike(70)), model="reader", tools=TOOLS, stream=True, earpiece=options
    )
    asked = backend.calls[-1]
    assert (streamed_text(reply), read(asked)[0]) == ("Hi there.", "30 s. 30 s. 10 s.")
    assert (asked.json["tools"], asked.json["stream"]) == (TOOLS, True)
    [record] = gateway.records()
    assert (record["chunks"], record.get("joined", False)) == (3, False)


@pytest.mark.parametrize(
    ("heard", "options", "text", "flags"),
    [
        ("language English<asr_text>Hello.", {}, "Hello.", None),
        (" ", {}, "[no speech]", None),
        ("Yes. " * 40, {}, ("Yes. " * 40).strip(), "loop"),
        ("Hello. " + "Yes. " * 40, {"guard": "repair"}, "Hello.", "loop"),
    ],
    ids=["header", "nothing", "loop", "repaired"],
)
def test_the_transcript_is_guarded_and_tidied(gateway, backend, heard, options, text, flags):
    backend.answer = lambda call: {"text": heard} if call.file else say(call)
    reply = gateway.chat(with_audio(tone(1)), model="reader", earpiece=options)
    assert (read(backend.calls[-1])[0], reply.headers.get("x-earpiece-flags")) == (text, flags)


def test_a_fallback_reads_the_same_transcript(gateway, backend):
    def answer(call):
        is_down = call.json and call.json["model"] == "reader"
        return web.Response(status=503) if is_down else polite(call)

    backend.answer = answer
    reply = gateway.chat(with_audio(tone(1)), model="reader")
    assert changes(reply) == ["fallback:spare", "transcribed:ears"]
    assert [bool(call.file) for call in backend.calls] == [True, False, False]


def test_the_model_is_not_asked_if_its_transcriber_fails(gateway, backend):
    backend.answer = lambda call: web.json_response({"error": {"message": "No."}}, status=400)
    reply = gateway.chat(with_audio(tone(1)), model="reader")
    assert (reply.status_code, len(backend.calls)) == (400, 1)
    assert reply.json()["error"]["message"] == "The transcriber 'ears' failed: No."


def test_text_alone_and_a_dry_run_call_no_transcriber(gateway, backend):
    assert changes(gateway.chat(model="reader")) == []
    body = {"model": "reader", "messages": user(with_audio(tone(1)))}
    shown = gateway.http.post("/explain", json=body).json()
    assert shown["body"]["messages"][0]["content"][0]["text"] == "[the transcript by ears]"
    assert (shown["changes"], len(backend.calls)) == (["transcribed:ears"], 1)


def test_a_responses_request_is_transcribed_too(gateway, backend):
    reply = gateway.sdk().responses.create(model="reader", input=user([audio_part(tone(2))]))
    assert reply.output_text == "Hi there."
    assert backend.calls[-1].json["messages"][0]["content"] in (
        "2 s.",
        [{"type": "text", "text": "2 s."}],
    )


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("{transcriber: a}", "has a transcriber too"),
        ("{transcriber: b, audio_via: transcriptions}", "reads no text"),
    ],
)
def test_a_transcriber_that_cannot_work_stops_the_start(home, model, said):
    (home / "e.yaml").write_text(f"models: {{a: {model}}}")
    with pytest.raises(UsageError, match=said):
        Router(load_settings(home / "e.yaml"))


def test_a_text_model_reads_what_a_real_whisper_heard(serve, upstream, local_model):
    upstreams = {"text": {"base_url": upstream.url}, "local": {"base_url": local_model.url}}
    models = {"m": {"upstream": "text", "transcriber": f"local:{local_model.model}"}}
    gateway = serve(upstreams=upstreams, models=models)
    gateway.chat(with_audio(RECORDING.with_name("check.wav").read_bytes())).raise_for_status()
    assert "yellow elephant" in read(upstream.calls[0])[0]
