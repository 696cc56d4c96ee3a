"""What a real gateway keeps of each kind of request."""

import pytest
from aiohttp import web

from earpiece.capture.reader import CaptureReader
from earpiece.settings import load_settings
from tests.support.audio import encode, speechlike, tone
from tests.support.chat import audio_part, b64, with_audio
from tests.support.gateway import wait_for
from tests.support.upstream import completion

ASK = {"x-earpiece-capture": "true"}
CLIP = tone(1)


def reader_of(gateway):
    return CaptureReader(load_settings(gateway.config))


def capture_of(gateway, reply):
    request_id = reply.headers["x-earpiece-request-id"]
    return wait_for(lambda: reader_of(gateway).read(request_id), what="the capture")


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_is_kept_only_if_it_asks(gateway, backend, stream):
    flac = encode(CLIP, "flac")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + b64(bytes(6000))}}
    content = [*with_audio(CLIP), audio_part(flac, "flac"), image]
    plain = gateway.chat(content)
    options = {"capture": True, "reference": "Guten Tag", "language": "de"}
    kept = capture_of(gateway, gateway.chat(content, stream=stream, earpiece=options))
    assert kept.messages[0]["content"] == [
        {"type": "audio", "clip": 0},
        {"type": "text", "text": "Write down what is said."},
        {"type": "audio", "clip": 1},
        {"type": "image_url", "image_url": {"url": "[8,022 bytes, not kept]"}},
    ]
    assert kept.reply == plain.json()["choices"][0]["message"]["content"]
    assert (kept.reference, kept.language, kept.error) == ("Guten Tag", "de", None)
    reader = reader_of(gateway)
    clips = [(a.media_type, a.seconds, reader.audio_path(a).read_bytes()) for a in kept.audio]
    assert clips == [("audio/wav", 1, CLIP), ("audio/flac", 1, flac)]
    assert reader.read(plain.headers["x-earpiece-request-id"]) is None
    assert [record.get("captured") for record in gateway.records()] == [None, True]
    assert all("earpiece" not in call.json for call in backend.calls)


def test_a_streams_text_is_kept_with_no_reference(gateway):
    said = gateway.chat().json()["choices"][0]["message"]["content"]
    assert capture_of(gateway, gateway.chat(stream=True, headers=ASK)).reply == said


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_clip_is_kept_whole_with_its_cuts(gateway, stream):
    clip = speechlike(40)
    sent = gateway.chat(with_audio(clip)).json()["earpiece"]["chunks"]
    kept = capture_of(gateway, gateway.chat(with_audio(clip), stream=stream, headers=ASK))
    cuts = [[(c["start"], c["end"], c["text"]) for c in chunks] for chunks in (kept.chunks, sent)]
    assert (cuts[0], len(sent)) == (cuts[1], 2)
    assert reader_of(gateway).audio_path(kept.audio[0]).read_bytes() == clip


def test_an_upload_reads_as_a_message(gateway):
    reply = gateway.http.post(
        "/v1/audio/transcriptions",
        data={"model": "m", "prompt": "Names: Zoë"},
        files={"file": ("a.wav", CLIP)},
        headers=ASK,
    )
    kept = capture_of(gateway, reply)
    parts = [{"type": "audio", "clip": 0}, {"type": "text", "text": "Names: Zoë"}]
    assert (kept.messages, kept.reply) == (
        [{"role": "user", "content": parts}],
        reply.json()["text"],
    )


@pytest.mark.parametrize(
    ("route", "body", "messages"),
    [
        ("completions", {"prompt": "Once"}, [("user", "Once")]),
        ("embeddings", {"input": ["a"]}, [("user", [{"type": "text", "text": "a"}])]),
        (
            "responses",
            {"instructions": "Be brief", "input": "Hi"},
            [("system", "Be brief"), ("user", "Hi")],
        ),
    ],
)
def test_other_prompts_read_as_messages(gateway, route, body, messages):
    reply = gateway.http.post(f"/v1/{route}", json={"model": "m", **body}, headers=ASK)
    assert [(m["role"], m["content"]) for m in capture_of(gateway, reply).messages] == messages


def test_tool_calls_stand_for_the_reply(gateway, backend):
    body = completion()
    body["choices"][0]["message"] |= {"content": None, "tool_calls": [{"id": "call_7"}]}
    backend.answer = lambda _: body
    assert capture_of(gateway, gateway.chat(headers=ASK)).reply == '[{"id":"call_7"}]'


def test_a_failure_keeps_its_message_without_the_upstreams_key(gateway, backend):
    error = {"error": {"message": "Too long for vllm-secret-key"}}
    backend.answer = lambda _: web.json_response(error, status=400)
    kept = capture_of(gateway, gateway.chat(with_audio(CLIP), headers=ASK))
    assert (kept.reply, len(kept.audio)) == (None, 1)
    assert "Too long" in kept.error
    assert "secret" not in kept.error


def test_refused_audio_keeps_the_prompt_and_the_reason(gateway):
    reply = gateway.chat(with_audio(b"not audio" * 1000), headers=ASK)
    kept = capture_of(gateway, reply)
    assert (kept.error, kept.audio) == (reply.json()["error"]["message"], [])
    assert kept.messages[0]["content"][0] == {"type": "audio", "clip": None, "address": ""}


def test_never_refuses_the_option(serve, upstream):
    gateway = serve(upstream=upstream.url, capture="never")
    refused = gateway.chat(headers=ASK)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "capture")
    assert (gateway.chat().status_code, len(upstream.calls)) == (200, 1)
    assert not (gateway.folder / "data" / "capture").exists()


def test_a_full_folder_refuses_new_captures_until_a_run_is_deleted(serve, upstream):
    gateway = serve(upstream=upstream.url, capture_max_mb=1)

    def send(run, seed):
        return gateway.chat(with_audio(speechlike(8, seed)), earpiece={"run": run, "capture": True})

    kept = [send("first", 0), send("first", 1), send("second", 2)]
    refused = send("second", 3)
    assert (refused.status_code, len(upstream.calls)) == (400, 3)
    assert refused.json()["error"]["code"] == "capture_full"
    assert "'first' (2 captured), 'second' (1 captured)" in refused.json()["error"]["message"]
    assert [record.get("captured") for record in gateway.records("second")] == [True, None]
    assert all(capture_of(gateway, reply).audio for reply in kept)
    assert gateway.chat().is_success
    too_large = gateway.chat(with_audio(speechlike(40, 0)), headers=ASK).json()["error"]
    assert (too_large["code"], "delete" in too_large["message"]) == ("capture_full", False)
    assert "raise capture_max_mb, which is 1" in too_large["message"]
    gateway.http.delete("/runs/first").raise_for_status()
    assert capture_of(gateway, send("second", 3).raise_for_status())


def test_always_keeps_all_outside_the_records_until_the_run_goes(
    serve, upstream, redis_server, tmp_path
):
    folder = tmp_path / "content"
    settings = {"capture": "always", "capture_dir": folder, "redis_url": redis_server.url}
    gateway = serve(upstream=upstream.url, workers=2, **settings)
    close = {"connection": "close"}  # so that both workers get some
    replies = [gateway.chat(with_audio(CLIP), headers=close) for _ in range(12)]
    assert all(capture_of(gateway, reply) for reply in replies)
    assert len(list(folder.glob("audio/*/*"))) == 1
    wait_for(lambda: redis_server.entries() == 12)
    stored = [path.read_bytes() for path in (gateway.folder / "data").glob("journal*")]
    stored.append(repr(redis_server.client.xrange("earpiece:v1:{default}:entries")).encode())
    assert not any(b"Write down" in data for data in stored)
    assert gateway.http.delete("/runs/default").is_success
    wait_for(lambda: not list(folder.glob("audio/*/*")))


def test_a_folder_that_cannot_be_written_costs_a_count_and_no_reply(serve, upstream, tmp_path):
    (tmp_path / "file").touch()
    gateway = serve(upstream=upstream.url, capture_dir=tmp_path / "file" / "content")
    assert [gateway.chat(headers=ASK).status_code for _ in range(3)] == [200] * 3
    counted = 'earpiece_captures_dropped_total{reason="error"} 3.0'
    wait_for(lambda: counted in gateway.http.get("/metrics").text)
    assert gateway.log.count("Content is not captured") == 1
