"""Exchanges recorded from vLLM 0.32.0, played through the gateway with stand-ins for the audio."""

import base64
import json
import re
from pathlib import Path

import openai
import pytest
from aiohttp import web

from tests.support import audio

FOLDER = Path(__file__).parents[1] / "data/vllm/exchanges"
EXCHANGES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
FILES = {
    "short.wav": audio.speechlike(3.5),
    "long.mp3": audio.encode(audio.speechlike(37.4), "mp3"),
    "not_audio.txt": b"This is not an audio file",
}
WHOLE = {"x-earpiece-long-audio": "whole"}

NOT_FORWARDED = {
    "version": 404,
    "invocations_without_key": 404,
    "error_malformed_json": 400,
    "audio_chat_error_not_audio": 400,
    "whisper_error_bad_file": 400,
    "whisper_error_no_file": 400,
}
MENDED = [
    "audio_chat_error_bare_audio_url",
    "audio_chat_error_data_uri_in_data",
    "audio_chat_error_type_audio",
]
MODELS = ["models", "whisper_models"]
IN_TESTS_OF_THEIR_OWN = [
    "health",
    "audio_chat_uuid_2_reused",
    "chat_legacy_guided_choice_ignored",
    "error_in_stream_status_200",
    "whisper_error_srt",
    "whisper_long_verbose_json",
    "whisper_text",
]
REST = sorted(EXCHANGES.keys() - {*NOT_FORWARDED, *MENDED, *MODELS, *IN_TESTS_OF_THEIR_OWN})
ANSWERED = [name for name in REST if EXCHANGES[name]["response"]["status"] == 200]
REFUSED = [name for name in REST if name not in ANSWERED]


def recorded(name):
    return EXCHANGES[name]["response"]["body"]


def request_body(name):
    text = json.dumps(EXCHANGES[name]["request"]["body"])
    marker = r"\{\{base64:(.+?)\}\}"
    return json.loads(re.sub(marker, lambda m: base64.b64encode(FILES[m[1]]).decode(), text))


class Replay:
    def __init__(self, gateway, upstream):
        self.gateway, self.upstream = gateway, upstream

    def answer_with(self, name):
        response = EXCHANGES[name]["response"]
        headers = {"content-type": response["headers"].get("content-type", "text/plain")}
        self.upstream.calls.clear()
        self.upstream.answer = lambda call: web.Response(
            body=response["body"].encode(), status=response["status"], headers=headers
        )

    def __call__(self, name, *, answer=None, headers=None):
        """Sends the request `name`, while the upstream gives the reply of `answer` or `name`."""
        self.answer_with(answer or name)
        request = EXCHANGES[name]["request"]
        headers, payload = {**request["headers"], **(headers or {})}, {}
        if "form" in request:
            del headers["content-type"]
            payload["files"] = {key: _form_part(value) for key, value in request["form"].items()}
        elif "body" in request or "body_text" in request:
            payload["content"] = request.get("body_text") or json.dumps(request_body(name))
        http = self.gateway.http
        return http.request(request["method"], request["path"], headers=headers, **payload)


def _form_part(value):
    if isinstance(value, str):
        return None, value
    return value["filename"], FILES[value["filename"]], value["content_type"]


def as_vllm_is_sent(body):
    """A recorded request changes only in its audio, which becomes `audio_url` with no `uuid`."""
    for message in body.get("messages", []):
        for part in message["content"] if isinstance(message["content"], list) else []:
            part.pop("uuid", None)
            if clip := part.pop("input_audio", None):
                media = {"wav": "wav", "mp3": "mpeg"}[clip["format"]]
                url = f"data:audio/{media};base64,{clip['data']}"
                part.update(type="audio_url", audio_url={"url": url})
    return body


def without_openai_events(text):
    """Takes out all that the gateway adds to a streamed transcription."""
    text = re.sub(r'data: \{"type":"transcript.text.done".*\n\n', "", text)
    return re.sub(r',"type":"transcript.text.delta","delta":".*"\}\n', "}\n", text)


@pytest.fixture(scope="module")
def replay(servers):
    upstream = servers.upstream()
    return Replay(servers.gateway(upstream=upstream.url), upstream)


@pytest.mark.parametrize("name", ANSWERED)
def test_an_answer_comes_back_byte_for_byte(replay, name):
    reply, request = replay(name, headers=WHOLE), EXCHANGES[name]["request"]
    assert (reply.status_code, without_openai_events(reply.text)) == (200, recorded(name))
    (call,) = replay.upstream.calls
    assert call.path == request["path"]
    assert call.headers.get("authorization") == request["headers"].get("authorization")
    if "form" in request:
        form = dict(request["form"])
        assert call.file[2] == FILES[form.pop("file")["filename"]]
        assert form.items() <= dict(call.form).items()
    else:
        expected = as_vllm_is_sent(request_body(name))
        if expected.get("stream"):
            expected.setdefault("stream_options", {"include_usage": True})
        assert call.json == expected


@pytest.mark.parametrize("name", [n for n in ANSWERED if '"total_tokens"' in recorded(n)])
def test_the_record_has_the_last_usage(replay, name):
    replay(name, headers={**WHOLE, "x-earpiece-run": name})
    (record,) = replay.gateway.records(name)
    assert record["outcome"] == "ok"
    assert record["total_tokens"] == int(re.findall(r'"total_tokens":(\d+)', recorded(name))[-1])
    assert (record.get("finish_reason") == "length") == ('"length"' in recorded(name))


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_keeps_its_status_and_wording(replay, name):
    reply, said = replay(name), json.loads(recorded(name))
    said = said.get("error") or said["detail"]
    error = reply.json()["error"]
    assert reply.status_code == EXCHANGES[name]["response"]["status"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert (said if isinstance(said, str) else said["message"]) in error["message"]
    assert len(replay.upstream.calls) == 1


@pytest.mark.parametrize(("name", "status"), NOT_FORWARDED.items())
def test_what_the_gateway_refuses_by_itself(replay, name, status):
    assert replay(name).status_code == status
    assert replay.upstream.calls == []


def test_health_is_answered_as_vllm_answers_it(replay):
    reply = replay("health")
    assert (reply.status_code, reply.text) == (200, recorded("health"))


@pytest.mark.parametrize("name", MENDED)
def test_a_shape_that_vllm_refuses_is_sent_in_one_that_it_takes(replay, name):
    assert replay(name, answer="audio_chat_audio_url").status_code == 200
    assert replay.upstream.calls[0].json == request_body("audio_chat_audio_url")


def test_audio_that_vllm_quotes_is_kept_out_of_the_error(replay):
    reply = replay("audio_chat_audio_url", answer="audio_chat_error_bare_audio_url")
    assert reply.status_code == 400
    assert "Input should be a valid dictionary" in reply.text
    assert "AAAAAAAAAAAAAAAAAAAAAA=" not in reply.text


@pytest.mark.parametrize("name", ["audio_chat_long_clip_cut", "audio_chat_uuid_2_reused"])
def test_a_clip_that_vllm_would_cut_goes_in_chunks_without_its_uuid(replay, name):
    reply = replay(name, headers={"x-earpiece-task-type": "asr"})
    assert reply.json()["earpiece"]["num_audio_chunks"] == 2
    parts = [call.json["messages"][0]["content"][0] for call in replay.upstream.calls]
    clips = [base64.b64decode(part["audio_url"]["url"].partition(",")[2]) for part in parts]
    lengths = [audio.seconds(clip) for clip in clips]
    assert max(lengths) <= 30
    assert sum(lengths) == pytest.approx(37.4, abs=0.1)
    assert not any("uuid" in part for part in parts)


def test_a_uuid_that_stood_for_other_audio_is_not_sent(replay):
    replay("audio_chat_uuid_1_first")
    reply = replay("audio_chat_uuid_2_reused", headers=WHOLE)
    assert reply.text == recorded("audio_chat_uuid_2_reused")
    assert "dropped:uuid" in reply.headers["x-earpiece-changes"]
    assert "uuid" not in replay.upstream.calls[0].json["messages"][0]["content"][0]


def test_a_legacy_constraint_is_sent_in_the_form_that_vllm_obeys(replay):
    reply = replay("chat_legacy_guided_choice_ignored", answer="chat_structured_outputs_choice")
    assert replay.upstream.calls[0].json == request_body("chat_structured_outputs_choice")
    assert reply.headers["x-earpiece-changes"] == "translated:guided_choice>structured_outputs"


def test_an_error_in_a_200_stream_is_raised_by_the_sdk(replay):
    replay.answer_with("error_in_stream_status_200")
    body = request_body("error_in_stream_status_200")
    with replay.gateway.sdk() as client, pytest.raises(openai.APIError, match="logprobs of 50"):
        list(client.chat.completions.create(**body, extra_headers={"x-earpiece-run": "in-stream"}))
    assert replay.gateway.records("in-stream")[0]["outcome"] == "failed"


def test_the_formats_that_vllm_lacks_are_built(replay):
    words = json.loads(recorded("whisper_text"))["text"].strip()
    assert replay("whisper_text").text.strip() == words
    subtitles = replay("whisper_error_srt", answer="whisper_verbose_json").text
    lines = words.replace(", ", ",\n")
    assert subtitles.strip() == f"1\n00:00:00,000 --> 00:00:03,000\n{lines}"
    assert dict(replay.upstream.calls[0].form)["response_format"] == "verbose_json"


def test_the_29_seconds_that_vllms_verbose_json_lost_are_recovered(replay):
    timed, plain = (
        json.loads(recorded(f"whisper_long_{form}")) for form in ("verbose_json", "json")
    )
    replay.upstream.answer = lambda call: (
        plain if ("response_format", "json") in call.form else timed
    )
    whole = replay.gateway.sdk().audio.transcriptions.create(
        model="m", file=FILES["long.mp3"], response_format="verbose_json", extra_headers=WHOLE
    )
    assert whole.text.split()[:20] == plain["text"].split()[:20]
    assert abs(len(whole.text.split()) - len(plain["text"].split())) <= 2  # two decodings
    assert " ".join(segment.text for segment in whole.segments).split() == whole.text.split()
    assert (whole.segments[0].start, whole.segments[-1].start) == (0, 29.3)


@pytest.mark.parametrize("name", MODELS)
def test_the_list_of_models_keeps_vllms_fields(replay, name):
    replay.upstream.models = json.loads(recorded(name))["data"]
    assert replay(name).json()["data"] == replay.upstream.models
