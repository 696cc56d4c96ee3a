"""Bad input and upstream errors: one shape, the right class, and a record."""

import json

import openai
import pytest
from aiohttp import web

from tests.support.audio import tone
from tests.support.chat import audio_part, b64, user, with_audio
from tests.support.upstream import chunk, completion, event, stream

PART = "messages[0].content[0]"


def body(content="Hello", **fields):
    return json.dumps({"model": "m", "messages": user(content), **fields}).encode()


def by_path(path):
    return body([{"type": "audio_url", "audio_url": {"url": path}}])


BAD_INPUT = {
    "cut-off JSON": (b'{"model": "m", "messages": [', None),
    "not UTF-8": (b'{"model": "\xff"}', None),
    "a list": (b"[]", None),
    "empty": (b"", None),
    "no messages": (b'{"model": "m"}', "messages"),
    "messages as text": (body(messages="Hi"), "messages"),
    "a message as text": (body(messages=["Hi"]), "messages[0]"),
    "content as an object": (body(audio_part(tone(1))), "messages[0].content"),
    "model as a number": (body(model=5), "model"),
    "stream as text": (body(stream="yes"), "stream"),
    "an unknown option": (body(earpiece={"repaet": 1}), "earpiece.repaet"),
    "a negative repeat": (body(earpiece={"repeat": -1}), "earpiece.repeat"),
    "a tiny chunk": (body(earpiece={"chunk_seconds": 0.1}), "earpiece.chunk_seconds"),
    "a long label": (body(earpiece={"task": "x" * 257}), "earpiece.task"),
    "bad base64": (body([{"type": "input_audio", "input_audio": {"data": "*" * 9000}}]), PART),
    "base64 in two pieces": (
        body([{"input_audio": b64(tone(1)[:1000]) + b64(tone(1)[1000:])}]),
        PART,
    ),
    "not audio": (body(with_audio(b"<html>Not found</html>")), PART),
    "no data": (body([{"type": "input_audio", "input_audio": {"format": "wav"}}]), PART),
    "no ;base64": (by_path("data:audio/wav,abc"), PART),
    "another scheme": (by_path("s3://bucket/a.wav"), PART),
    "a path above the root": (by_path("../outside.wav"), PART),
    "a link out of the root": (by_path("link.wav"), PART),
    "audio beside the messages": (body(audios=["a.wav"]), "audios"),
    "a clip in place of a voice": (body(audio={"path": "a.wav"}), "audio"),
    "audio in a literal extra_body": (body(extra_body={"audios": ["a.wav"]}), "audios"),
    "parts in a list of their own": (body([with_audio(tone(1))]), PART),
    "audio in a text part": (body([audio_part(tone(1)) | {"type": "text", "text": "x"}]), PART),
    "too many clips": (body([audio_part(tone(0.01))] * 65), "messages[0].content[64]"),
    "too deep": (body(deep=json.loads("[" * 70 + "]" * 70)), None),
    "far too deep": (b'{"a":' + b"[" * 100_000, None),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_is_a_400_that_is_counted(gateway, backend, audio_root, case):
    (audio_root.parent / "outside.wav").write_bytes(tone(1))
    if not (link := audio_root / "link.wav").is_symlink():
        link.symlink_to(audio_root.parent / "outside.wav")
    content, param = BAD_INPUT[case]
    reply = gateway.http.post("/v1/chat/completions", content=content)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (400, param)
    assert set(error) == {"message", "type", "param", "code"}
    assert len(error["message"]) < 300
    assert not backend.calls
    assert gateway.stats()["requests"]["failed"] == 1


def test_a_dead_upstream_is_a_502_that_is_counted(serve, make_upstream):
    dead = {"base_url": make_upstream(start=False).url, "startup_wait_seconds": 0, "retries": 0}
    gateway = serve(upstreams={"dead": dead})
    reply = gateway.chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert gateway.stats()["requests"]["failed"] == 1


GEMINI = [{"error": {"code": 400, "message": "No good", "status": "INVALID_ARGUMENT"}}]
UPSTREAM_ERRORS = {
    "usual": (400, {"error": {"message": "No good", "code": "x"}}, openai.BadRequestError),
    "array": (400, GEMINI, openai.BadRequestError),
    "text": (401, {"error": "No good"}, openai.AuthenticationError),
    "detail": (404, {"detail": "No good"}, openai.NotFoundError),
    "title": (429, {"status": 429, "title": "No good"}, openai.RateLimitError),
    "flat": (422, {"message": {"detail": [{"msg": "No good"}]}}, openai.UnprocessableEntityError),
    "html": (
        503,
        "<html><head><title>x</title></head><h1>No good</h1>",
        openai.InternalServerError,
    ),
    "in a 200": (200, {"error": {"code": 403, "message": "No good"}}, openai.PermissionDeniedError),
    "array in a 200": (200, GEMINI, openai.BadRequestError),
    "in a choice": (
        200,
        {"choices": [{"error": {"message": "No good"}}]},
        openai.InternalServerError,
    ),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("case", UPSTREAM_ERRORS)
def test_an_upstream_error_of_any_shape_raises_the_right_class(gateway, backend, case, streamed):
    status, said, expected = UPSTREAM_ERRORS[case]
    text = said if isinstance(said, str) else json.dumps(said)
    backend.answer = lambda call: web.Response(status=status, text=text)
    with pytest.raises(expected) as caught:
        gateway.sdk().chat.completions.create(model="m", messages=user(), stream=streamed)
    assert "No good" in caught.value.body["message"]
    assert "<" not in caught.value.body["message"]
    assert gateway.records()[0]["outcome"] == "failed"


@pytest.mark.parametrize(
    "said",
    ["<html>Welcome</html>", "", "{}", '{"choices": []}', json.dumps(completion("Hal", "abort"))],
)
def test_a_200_that_is_no_answer_is_a_502(gateway, backend, said):
    backend.answer = lambda call: web.Response(text=said)
    assert gateway.chat().status_code == 502


def test_an_error_in_the_first_event_gets_its_own_status(gateway, backend):
    error = {"error": {"message": "Too many logprobs", "type": "BadRequestError", "code": 400}}
    backend.answer = lambda call: stream(call, [b": ping\n\n", error, event(b"[DONE]")])
    reply = gateway.chat(stream=True)
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, "Too many logprobs")


def test_keys_and_audio_that_an_upstream_quotes_reach_no_error_log_or_record(gateway, backend):
    def quote(call):
        audio = call.json["messages"][0]["content"][0]["audio_url"]["url"]
        said = (
            f"Bad {call.headers['authorization']} for '{audio[:60]}...{audio[-30:]}', {audio[900:]}"
        )
        error = {"error": {"message": said, "code": call.headers["authorization"]}}
        if call.json.get("stream"):
            return stream(call, [chunk({"content": "a"}), error])
        return web.json_response(error, status=401)

    backend.answer, wav = quote, tone(1)
    seen = "".join(gateway.chat(with_audio(wav), stream=on).text for on in (False, True))
    assert seen.count("Bad Bearer [key] for 'data:audio/wav;base64,[base64]', [base64]") == 2
    assert "secret-key" not in seen + gateway.log + json.dumps(gateway.records())
