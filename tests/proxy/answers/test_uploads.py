"""The transcription routes, and chat by way of them."""

import pytest
from aiohttp import web

from tests.support.audio import encode, seconds, tone
from tests.support.chat import b64, changes, events, streamed_text, user, with_audio
from tests.support.upstream import event, stream

FIXED = {"x-earpiece-chunk-seconds": "4", "x-earpiece-cut": "fixed"}


def whisper(call):
    """Like vLLM: JSON even for `text`, and no subtitles."""
    form = dict(call.form)
    if form.get("response_format") in ("srt", "vtt"):
        return web.json_response({"error": {"message": "Not supported"}}, status=400)
    if form.get("response_format") != "verbose_json":
        return {
            "text": " a < b",
            "usage": {"type": "duration", "seconds": round(seconds(call.file[2]))},
        }
    segment = {"id": 0, "seek": 0, "start": 0.5, "end": 1.5, "text": " a < b"}
    words = [{"word": "a", "start": 0.5, "end": 1}]
    return {
        "text": " a < b",
        "language": "en",
        "duration": 1,
        "segments": [segment],
        "words": words,
    }


def upload(gateway, audio, path="/v1/audio/transcriptions", headers=FIXED, **fields):
    files = {"file": ("misnamed.txt", audio, "text/plain")}
    return gateway.http.post(path, files=files, data={"model": "m", **fields}, headers=headers)


def test_an_upload_gets_a_true_name_and_type_and_every_field_arrives(gateway, backend):
    mp3 = encode(tone(2), "mp3")
    fields = {
        "language": "en",
        "prompt": 'Ünï "x"\r\ny',
        "timestamp_granularities": ["word", "segment"],
    }
    extra = {"top_k": 3, "vllm_xargs": {"a": 1}, "earpiece": {"task": "t1"}}
    create = gateway.sdk().audio.transcriptions.create
    assert create(model="m", file=("a.wav", mp3), extra_body=extra, **fields).text == "Hi there."
    (call,) = backend.calls
    assert call.file == ("audio.mp3", "audio/mpeg", mp3)
    assert sorted(call.form) == [
        ("language", "en"),
        ("model", "m"),
        ("prompt", 'Ünï "x"\r\ny'),
        ("timestamp_granularities[]", "segment"),
        ("top_k", "3"),
        ("vllm_xargs[a]", "1"),
    ]
    assert gateway.records()[0]["changes"] == ["changed:timestamp_granularities"]  # no word times
    assert gateway.records()[0]["task"] == "t1"


@pytest.mark.parametrize("route", ["transcriptions", "translations"])
def test_a_long_file_is_joined_on_the_whole_clips_clock(gateway, backend, route):
    backend.answer = whisper
    whole = upload(gateway, tone(10), f"/v1/audio/{route}", response_format="verbose_json").json()
    assert (whole["text"], whole["duration"], whole["language"]) == ("a < b a < b a < b", 10, "en")
    assert [(s["id"], s["start"], s["end"], s["seek"]) for s in whole["segments"]] == [
        (0, 0.5, 1.5, 0),
        (1, 4.5, 5.5, 400),
        (2, 8.5, 9.5, 800),
    ]
    assert [word["start"] for word in whole["words"]] == [0.5, 4.5, 8.5]
    assert {call.path for call in backend.calls} == {f"/v1/audio/{route}"}
    assert upload(gateway, tone(10)).json()["usage"] == {"type": "duration", "seconds": 10}


CUES = ["00:00:00,500 --> 00:00:01,500\na < b\n\n", "00:00:04,500 --> 00:00:05,500\na < b\n\n"]


@pytest.mark.parametrize(
    ("length", "form", "expected"),
    [
        (2, "text", "a < b\n"),
        (6, "text", "a < b a < b\n"),
        (2, "srt", f"1\n{CUES[0]}"),
        (6, "srt", f"1\n{CUES[0]}2\n{CUES[1]}"),
        (6, "vtt", "WEBVTT\n\n" + "".join(CUES).replace(",", ".").replace(" < ", " &lt; ")),
    ],
)
def test_formats_that_the_backend_lacks_are_built(gateway, backend, length, form, expected):
    backend.answer = whisper
    reply = upload(gateway, tone(length), response_format=form)
    assert reply.text == expected
    assert reply.headers["content-type"].startswith("text/")
    assert "changed:response_format" in changes(reply)


def test_a_format_that_the_backend_has_passes_untouched(gateway, backend):
    backend.answer = lambda call: web.Response(text=f"1\n{CUES[0]}")
    options = '{"reference": "a b"}'
    reply = upload(
        gateway, tone(2), model="openai:whisper-1", response_format="srt", earpiece=options
    )
    assert (reply.text, changes(reply)) == (f"1\n{CUES[0]}", [])
    assert gateway.records()[0]["word_errors"] == 0


def test_text_that_verbose_json_loses_is_asked_for_again(gateway, backend):
    lost = {"text": "", "segments": []}
    backend.answer = lambda call: (
        lost if ("response_format", "verbose_json") in call.form else {"text": "Hi"}
    )
    reply = upload(gateway, tone(2), response_format="verbose_json")
    assert [(s["start"], s["end"], s["text"]) for s in reply.json()["segments"]] == [(0, 2, "Hi")]
    assert changes(reply) == ["estimated:timestamps"]


def test_a_file_past_the_providers_size_limit_is_cut_to_fit(gateway, backend):
    reply = upload(gateway, tone(900), model="openai:whisper-1", headers={})
    assert reply.json()["text"] == "Hi there. Hi there."
    assert max(len(call.file[2]) for call in backend.calls) < 25 * 2**20
    assert sum(seconds(call.file[2]) for call in backend.calls) == pytest.approx(900)


def test_json_in_and_json_out(gateway, backend):
    wav = tone(1)
    body = {"model": "m", "input_audio": {"data": b64(wav), "format": "mp3"}, "temperature": 0}
    assert gateway.http.post("/v1/audio/transcriptions", json=body).json() == {"text": "Hi there."}
    assert (backend.calls[0].file[2], dict(backend.calls[0].form)["temperature"]) == (wav, "0")
    backend.answer = lambda call: {"text": "Hi"}
    upload(gateway, wav, model="openrouter:w")
    assert backend.calls[1].json["input_audio"] == {"data": b64(wav), "format": "wav"}


@pytest.mark.parametrize(
    "request_",
    [
        {"files": {"audio": ("a.wav", tone(1))}},
        {"files": {"model": (None, "m")}},
        {"files": [("file", ("a.wav", tone(1)))] * 2},
        {"files": {"file": ("a.wav", b"")}},
        {
            "content": b"--x\r\nbroken",
            "headers": {"content-type": "multipart/form-data; boundary=x"},
        },
        {"content": b"abc", "headers": {"content-type": "multipart/form-data"}},
    ],
)
def test_a_bad_form_is_a_400(gateway, backend, request_):
    assert gateway.http.post("/v1/audio/transcriptions", **request_).status_code == 400
    assert not backend.calls


def test_a_streamed_upload_is_relayed_if_short_and_built_if_long(gateway, backend):
    raw = event({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}) + event(
        b"[DONE]"
    )
    usage = {"choices": [], "usage": {"total_tokens": 9}}
    backend.answer = lambda call: stream(call, [usage, raw])
    relayed = upload(gateway, tone(2), stream="true")
    assert (streamed_text(relayed), "usage" in relayed.text) == ("Hi", False)
    assert ("stream_include_usage", "true") in backend.calls[0].form
    assert gateway.records()[0]["total_tokens"] == 9
    backend.answer, create = whisper, gateway.sdk().audio.transcriptions.create
    *deltas, done = create(model="m", file=tone(6), stream=True, extra_headers=FIXED)
    assert "".join(delta.delta for delta in deltas) == done.text == "a < b a < b"
    assert streamed_text(upload(gateway, tone(2), model="groq:w", stream="true")) == " a < b"


def test_a_chat_client_can_use_a_model_that_only_transcribes(gateway, backend):
    backend.answer, wav = whisper, tone(2)
    reply = gateway.chat(with_audio(wav), model="whisper", temperature=0, max_tokens=50, n=1)
    (call,) = backend.calls
    assert reply.json()["choices"][0]["message"] == {"role": "assistant", "content": "a < b"}
    assert (call.path, call.file[2]) == ("/v1/audio/transcriptions", wav)
    assert dict(call.form) == {
        "model": "openai/whisper-tiny",
        "temperature": "0",
        "max_completion_tokens": "50",
    }
    assert changes(reply) == ["dropped:messages.text", "renamed:max_tokens>max_completion_tokens"]
    streamed = gateway.chat(with_audio(tone(6)), model="whisper", stream=True, headers=FIXED)
    assert (streamed_text(streamed), events(streamed)[-1]) == ("a < b a < b", "[DONE]")


@pytest.mark.parametrize(
    "fields",
    [{"messages": user()}, {"messages": user(with_audio(tone(1)) * 2)}, {"n": 2}, {"tools": [{}]}],
)
def test_what_such_a_model_cannot_do_is_refused(gateway, backend, fields):
    assert gateway.chat(with_audio(tone(1)), model="whisper", **fields).status_code == 400
    assert not backend.calls
