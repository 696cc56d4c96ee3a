"""Every reply and event that the gateway builds fits the OpenAI SDK's own types.

The table of routes drives this test. A route fails it until it has a check here, or is shown to be
passed on byte for byte.
"""

import itertools
import json

import pytest
from aiohttp import web
from openai.types import Completion, ErrorObject, Model
from openai.types import audio as types
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from earpiece.routes import ROUTES
from tests.support import audio
from tests.support.chat import audio_part, events, user
from tests.support.heard import changes
from tests.support.provider_facts import FACTS
from tests.support.provider_replies import response_events
from tests.support.subtitles import usable_cues
from tests.support.upstream import USAGE, chunk, completion, stream

WAV, SILENCE = audio.speechlike(5), audio.to_wav([0] * 5 * audio.RATE)
CUT = {"x-earpiece-chunk-seconds": "3", "x-earpiece-cut": "fixed"}
CLIPS = [(WAV, {}), (WAV, CUT), (SILENCE, CUT | {"x-earpiece-run": "default"})]
HEARING = [f"{name}:m" for name, facts in FACTS.items() if facts.shapes]
TALKING = [*HEARING, "dashscope:qwen3-omni-flash", "whisper", "transcribe", "debug"]
RESPONSE_EVENT = TypeAdapter(ResponseStreamEvent)
TRANSCRIPT_EVENT = TypeAdapter(types.TranscriptionStreamEvent)
TRANSCRIPTS = {
    "transcriptions": {"json": types.Transcription, "verbose_json": types.TranscriptionVerbose},
    "translations": {"json": types.Translation, "verbose_json": types.TranslationVerbose},
}
TOKEN = {"token": "Hi", "logprob": -0.1, "bytes": None}


def streamed(reply):
    reply.raise_for_status()
    found = [event for event in events(reply) if event != "[DONE]"]
    assert found
    return found


def odd_replies(call):
    """What providers answer in their own ways, all at once."""
    if call.file:
        return {"text": "Hi", "logprobs": [TOKEN], "usage": {"type": "duration", "seconds": 3}}
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    reply = completion([thought, {"type": "text", "text": "Hi"}], "eos", model=None)
    reply["choices"][0]["logprobs"] = {"content": [TOKEN | {"top_logprobs": []}]}
    return reply | {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def conversations(fleet, mocks, route, key):
    """Yields whether it streams and the reply, for each way in which such a reply is built."""

    def ask(model, wav, headers, streams):
        body = {"model": model, key: user([audio_part(wav)]), "stream": streams}
        body |= {"stream_options": {"include_usage": True}} if streams and key == "messages" else {}
        return streams, fleet.http.post(route.public_path, json=body, headers=headers)

    for model, clip, streams in itertools.product(TALKING, CLIPS, (False, True)):
        yield ask(model, *clip, streams)
    mocks["vllm"].answer = odd_replies
    for model, streams in itertools.product(("m", "whisper"), (False, True)):
        yield ask(model, WAV, CUT, streams)
    yield ask("m", WAV, {}, True)  # the upstream does not stream


def check_chat(fleet, mocks, route):
    for streams, reply in conversations(fleet, mocks, route, "messages"):
        if not streams:
            ChatCompletion.model_validate(reply.json(), strict=True)
        for event in streamed(reply) if streams else ():
            if event["object"]:  # Azure's own first event is blank
                ChatCompletionChunk.model_validate(event, strict=True)


def check_responses(fleet, mocks, route):
    def check_stream(reply):
        found = [RESPONSE_EVENT.validate_python(event, strict=True) for event in streamed(reply)]
        assert [event.sequence_number for event in found] == list(range(len(found)))
        return found[-1].type

    for streams, reply in conversations(fleet, mocks, route, "input"):
        if streams:
            assert check_stream(reply) == "response.completed"
        else:
            Response.model_validate(reply.json(), strict=True)
    broken = {"error": {"message": "Out of memory.", "code": 500}}
    call = {"tool_calls": [{"index": 0, "id": "c", "function": {"arguments": "{"}}]}
    mocks["vllm"].answer = lambda c: stream(
        c, [chunk({"content": "Hi"}), chunk(call), 0.02, broken]
    )
    mocks["openai"].answer = lambda c: stream(c, [*response_events("Hi")[:4], 0.02])
    for model in ("m", "openai:m"):
        body = {"model": model, "input": user([audio_part(WAV)]), "stream": True}
        assert check_stream(fleet.http.post(route.public_path, json=body)) == "error"


def check_uploads(fleet, mocks, route):
    uploads = {name: facts.uploads for name, facts in FACTS.items() if facts.uploads}
    del uploads["azure"], uploads["nim"]  # they answer as openai and vllm do
    models = [
        f"{name}:m"
        for name, own in uploads.items()
        if route.name == "transcriptions" or (own.translates and name == "vllm")
    ]
    models = [*models, "gemini-chat", "my-asr", "openai:gpt-transcribe"]
    formats = route.body.schema["properties"]["response_format"]["enum"]
    by_format = TRANSCRIPTS[route.name] | {"diarized_json": types.TranscriptionDiarized}
    checked = set()
    for model, form, (wav, headers), streams in itertools.product(
        models, formats, CLIPS, (False, True)
    ):
        data = {"model": model, "response_format": form, "stream": json.dumps(streams)}
        reply = fleet.http.post(route.public_path, data=data, files={"file": wav}, headers=headers)
        if reply.status_code != 200:
            assert (reply.status_code, form) == (400, "diarized_json"), (data, reply.text)
        elif streams:
            found = [
                TRANSCRIPT_EVENT.validate_python(event, strict=True) for event in streamed(reply)
            ]
            assert found[-1].type == "transcript.text.done"
        elif form in ("srt", "vtt"):
            usable_cues(reply.text, form, 5)
        elif form != "text" and changes(reply):  # with none, the reply is the upstream's own
            by_format[form].model_validate(reply.json(), strict=True)
            checked.add(form)
    assert checked == by_format.keys()


def check_completions(fleet, mocks, route):
    choice = {"index": 0, "text": "Hi", "finish_reason": "stop"}
    mocks["vllm"].answer = lambda call: completion(object="text_completion", choices=[choice])
    body = {"model": "m", "prompt": "Hi", "stream": True, "stream_options": {"include_usage": True}}
    found = [
        Completion.model_validate(e, strict=True)
        for e in streamed(fleet.http.post(route.public_path, json=body))
    ]
    assert found[-1].usage.total_tokens == USAGE["total_tokens"]


def check_models(fleet, mocks, route):
    listed = fleet.http.get(route.public_path).json()["data"]
    assert "mistral:m" in [Model.model_validate(model, strict=True).id for model in listed]


def check_relayed(fleet, mocks, route):
    """The gateway builds nothing here. The SDK has no types for speech, whose tests are apart."""
    raw = b"ID3" if route.name == "speech" else b'{ "own": 1 }'
    mocks["vllm"].answer = lambda call: web.Response(body=raw)
    body = {"model": "m", "input": "Hi"} if route.method == "POST" else None
    assert route.reply.unjoinable({})
    assert fleet.http.request(route.method, route.public_path, json=body).content == raw


CHECKS = {
    "chat": check_chat,
    "completions": check_completions,
    "responses": check_responses,
    "transcriptions": check_uploads,
    "translations": check_uploads,
    "models": check_models,
}


@pytest.mark.parametrize("name", [name for name, route in ROUTES.items() if not route.dry_run_of])
def test_what_the_gateway_builds_fits_the_sdks_types(fleet, mocks, name):
    CHECKS.get(name, check_relayed)(fleet, mocks, ROUTES[name])


@pytest.mark.parametrize(
    ("usage", "total"),
    [
        ({"prompt_tokens": 7, "total_tokens": 10}, 20),
        ({"prompt_tokens": None, "completion_tokens": 3, "total_tokens": 10}, 20),
    ],
)
def test_two_token_counts_give_the_third(fleet, mocks, usage, total):
    mocks["vllm"].answer = lambda call: completion(usage=usage)
    for name, key, kind in (("chat", "messages", ChatCompletion), ("responses", "input", Response)):
        body = {"model": "m", key: user([audio_part(WAV)])}
        reply = fleet.http.post(ROUTES[name].public_path, json=body, headers=CUT)
        counted = kind.model_validate(reply.json(), strict=True).usage
        assert counted.total_tokens == total


def test_an_upstreams_numeric_code_becomes_a_string(fleet, mocks):
    broken = {"error": {"message": "Out of memory.", "code": 400}}
    mocks["vllm"].answer = lambda call: broken
    whole = fleet.chat(model="m").json()
    mocks["vllm"].answer = lambda call: stream(call, [chunk({"content": "Hi"}), 0.02, broken])
    for body in (whole, events(fleet.chat(model="m", stream=True))[-1]):
        assert ErrorObject.model_validate(body["error"], strict=True).code == "400"
