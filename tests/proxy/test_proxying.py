"""Plain requests: routes, labels, relaying and the record."""

import asyncio
import json

import aiohttp
import httpx
import pytest
from aiohttp import web

from tests.support.audio import tone
from tests.support.chat import b64, changes, clips_in, user, with_audio
from tests.support.gateway import wait_for
from tests.support.upstream import completion


def test_the_reply_goes_back_byte_for_byte(gateway, backend):
    raw = b'{ "choices": [{"message": {"content": "\\u00e9"}}],\n "novel": -Infinity }'
    headers = {"x-request-id": "up-1", "x-ratelimit-remaining-requests": "9", "set-cookie": "a=b"}
    backend.answer = lambda call: web.Response(body=raw, headers=headers)
    reply = gateway.chat(top_k=5, novel={"a": [1]}, earpiece={"task": "t"})
    assert reply.content == raw
    assert backend.calls[0].json == {
        "model": "m",
        "messages": user(),
        "top_k": 5,
        "novel": {"a": [1]},
    }
    assert reply.headers["x-request-id"] == "up-1"
    assert reply.headers["x-ratelimit-remaining-requests"] == "9"
    assert "set-cookie" not in reply.headers
    assert "x-earpiece-changes" not in reply.headers
    assert "total_tokens" not in gateway.records()[0]


def test_the_record_has_counts_and_no_text(gateway):
    options = {"repeat": 2, "task_type": "asr", "reference": "hi, you"}
    reply = gateway.chat(with_audio(tone(2)), model="priced", seed=7, earpiece=options)
    (record,) = gateway.records()
    assert record["request_id"] == reply.headers["x-earpiece-request-id"]
    assert record["task"] == reply.headers["x-earpiece-task"]
    expected = {"model": "priced", "upstream": "vllm", "repeat": 2, "seed": 7, "total_tokens": 10}
    expected |= {"audio_seconds": 2, "chunks": 1, "word_errors": 1, "reference_words": 2}
    assert {key: record[key] for key in expected} == expected
    assert record["cost"] == pytest.approx((7 * 2 + 3 * 10) / 1e6)
    assert not any(word in json.dumps(record) for word in ("Write down", "Hi there", "UklGR"))


def test_vllm_only_parameters_are_stripped_and_reported_for_others(gateway, backend):
    reply = gateway.chat(model="openai:gpt-4o", top_k=20, min_p=0)
    assert backend.calls[0].json == {"model": "gpt-4o", "messages": user()}
    assert changes(reply) == ["dropped:top_k"]
    assert gateway.stats()["requests"]["changes"] == {"dropped:top_k": 1}
    refusal = gateway.chat(model="openai:gpt-4o", top_k=20, headers={"x-earpiece-strict": "true"})
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "top_k")


@pytest.mark.parametrize(
    ("model", "upstream_name", "sent"),
    [
        ("openai/whisper-tiny", "vllm", "openai/whisper-tiny"),
        ("openai:ft:gpt:1", "openai", "ft:gpt:1"),
        ("llama3:8b", "vllm", "llama3:8b"),
    ],
)
def test_routing(gateway, backend, model, upstream_name, sent):
    assert gateway.chat(model=model).headers["x-earpiece-upstream"] == upstream_name
    assert backend.calls[0].json["model"] == sent
    assert backend.calls[0].headers["authorization"] == f"Bearer {upstream_name}-secret-key"


@pytest.mark.parametrize(
    ("path", "upstream_path", "model"),
    [
        ("/chat/completions", "/v1/chat/completions", "m"),
        ("/v1/completions/", "/v1/completions", "m"),
        ("/openai/v1/responses", "/v1/responses", "m"),
        ("/openai/deployments/a/b/embeddings?api-version=1", "/v1/embeddings", "a/b"),
        ("/run/r/repeat/1/openai/deployments/d/chat/completions", "/v1/chat/completions", "d"),
        ("/repeat/1/v1/chat/completions", "/v1/chat/completions", "m"),
        ("/tokenize", "/tokenize", "m"),
        ("/run/r/v1/detokenize", "/detokenize", "m"),
    ],
)
def test_each_route_under_each_prefix(gateway, backend, path, upstream_path, model):
    assert gateway.http.post(path, json={"model": "m", "messages": user()}).status_code == 200
    assert (backend.calls[0].path, backend.calls[0].json["model"]) == (upstream_path, model)


@pytest.mark.parametrize("path", ["/invocations", "/v1/files", "/v1/chat/completions/x"])
def test_unlisted_routes_are_not_forwarded(gateway, backend, path):
    reply = gateway.http.post(path, json={"messages": user()})
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "not_found")
    assert reply.headers["x-earpiece-request-id"]
    assert not backend.calls


def test_body_beats_header_beats_url(gateway):
    url, run = (
        f"{gateway.url}/run/{gateway.run}%2Fé/repeat/1/v1/chat/completions",
        f"{gateway.run}/é",
    )
    body, header = {"model": "m", "messages": user()}, {"x-earpiece-repeat": "2"}
    httpx.post(url, json=body)
    httpx.post(url, json=body, headers=header)
    reply = httpx.post(
        url, json=body | {"earpiece": {"repeat": 3, "task": "日\n本"}}, headers=header
    )
    assert sorted(record["repeat"] for record in gateway.records(run)) == [1, 2, 3]
    assert reply.headers["x-earpiece-task"] == "%E6%97%A5%0A%E6%9C%AC"


def test_the_task_is_the_same_in_any_shape_and_differs_with_the_audio(gateway, audio_root):
    wav = tone(1)
    (audio_root / "a.wav").write_bytes(wav)
    text = {"type": "text", "text": "Write down what is said."}
    as_url = {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{b64(wav)}"}}
    beside = [{"content": text["text"], "role": "user", "audio": {"path": "a.wav"}}]
    same = [
        gateway.chat(with_audio(wav)),
        gateway.chat([as_url, text]),
        gateway.chat(messages=beside),
    ]
    tasks = {reply.headers["x-earpiece-task"] for reply in same}
    assert len(tasks) == 1
    assert gateway.chat(with_audio(tone(1.5))).headers["x-earpiece-task"] not in tasks


def test_a_message_with_no_role_or_no_content_is_no_crash(gateway, backend, audio_root):
    (audio_root / "b.wav").write_bytes(tone(1))
    messages = [{"content": "Hi"}, {"role": "assistant"}, {"audio": {"path": "b.wav"}}]
    assert gateway.chat(messages=messages).status_code == 200
    sent = backend.calls[0].json["messages"]
    assert sent[:2] == messages[:2]
    assert [part["type"] for part in sent[2]["content"]] == ["audio_url"]


def test_models_are_listed_under_names_that_route(gateway):
    models = {model["id"]: model for model in gateway.http.get("/v1/models").json()["data"]}
    assert {"whisper", "m", "openai:m"} <= set(models)
    assert models["m"]["max_model_len"] == 2048
    assert gateway.records() == []


def test_a_dead_upstream_is_left_out_of_the_list_and_reported(serve, upstream, make_upstream):
    dead = make_upstream(start=False)
    upstreams = {"up": {"base_url": upstream.url}, "down": {"base_url": dead.url}}
    gateway = serve(upstreams=upstreams, models={"q": {"upstream": "up", "name": "m"}})
    reply = gateway.http.get("/v1/models")
    assert [(m["id"], m["max_model_len"]) for m in reply.json()["data"]] == [
        ("q", 2048),
        ("up:m", 2048),
    ]
    assert changes(reply) == ["unlisted:down"]
    unrouted = gateway.chat(model="other")
    assert (unrouted.status_code, unrouted.json()["error"]["code"]) == (404, "model_not_found")


@pytest.mark.parametrize(
    ("stream", "size"), [(False, 1), (True, 1), (False, 70_000), (False, 3 << 20)]
)
def test_a_hang_up_cancels_the_upstream_and_is_counted(gateway, backend, stream, size):
    backend.answer = lambda call: asyncio.sleep(60)
    with pytest.raises(httpx.ReadTimeout):
        gateway.http.post(
            "/v1/chat/completions", json={"messages": user("x" * size), "stream": stream}, timeout=2
        )
    wait_for(lambda: backend.calls and backend.calls[0].cancelled)
    (record,) = wait_for(gateway.records)
    assert (record["outcome"], record["status"]) == ("hung_up", 499)


async def test_512_requests_in_flight_all_succeed(gateway, backend):
    all_there = asyncio.Event()

    async def answer(call):
        if backend.in_flight == 512:
            all_there.set()
        await all_there.wait()
        return completion(call.json["messages"][0]["content"])

    async def ask(session, number):
        async with session.post(
            "/v1/chat/completions", json={"messages": user(str(number))}
        ) as reply:
            return (await reply.json())["choices"][0]["message"]["content"]

    backend.answer, headers = answer, {"x-earpiece-run": gateway.run}
    unlimited = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(gateway.url, connector=unlimited, headers=headers) as session:
        said = await asyncio.gather(*(ask(session, number) for number in range(512)))
    assert said == [str(number) for number in range(512)]
    assert gateway.stats()["requests"]["ok"] == 512


def test_explain_shows_the_call_without_audio_or_keys_and_makes_none(gateway, backend):
    body = {"model": "openai:gpt-audio", "messages": user(with_audio(tone(5))), "top_k": 3}
    reply = gateway.http.post(
        "/explain", json=body | {"earpiece": {"chunk_seconds": 2, "cut": "fixed"}}
    )
    shown = reply.json()
    assert shown["changes"] == ["cut:fixed", "dropped:top_k"]
    assert [(chunk["start"], chunk["end"]) for chunk in shown["chunks"]] == [(0, 2), (2, 4), (4, 5)]
    assert shown["body"]["messages"][0]["content"][0]["input_audio"]["data"].endswith("left out]")
    assert shown["url"] == f"{backend.url}/chat/completions"
    assert "secret-key" not in reply.text
    assert len(reply.content) < 2000
    assert (backend.calls, gateway.records()) == ([], [])


def test_gym_audio_in_metadata_is_delivered_or_refused(gateway, backend):
    wav = tone(1)
    metadata = {"audio_data": f"data:audio/wav;base64,{b64(wav)}", "id": "7"}
    assert gateway.chat("Transcribe.", metadata=metadata).status_code == 200
    assert clips_in(backend.calls[0]) == [wav]
    assert backend.calls[0].json["metadata"] == {"id": "7"}
    for body, param in [
        ({"input": "Transcribe.", "metadata": metadata}, "metadata.audio_data"),
        ({"input": user(with_audio(wav))}, "input[0].content[0]"),
        ({"input": with_audio(wav)[:1]}, "input[0].content[0]"),
    ]:
        reply = gateway.http.post("/v1/responses", json={"model": "groq:m", **body})
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
        assert gateway.http.post("/v1/responses", json={"model": "m", **body}).status_code == 200
        assert clips_in(backend.calls[-1]) == [wav]
    assert len(backend.calls) == 4


def test_a_field_of_another_route_does_not_hide_the_audio(gateway, backend):
    reply = gateway.chat(with_audio(tone(1)), model="groq:m", input="x")
    assert (reply.json()["error"]["code"], backend.calls) == ("audio_not_supported", [])


def test_audio_in_a_place_that_a_backend_would_ignore_is_moved(gateway, backend):
    wav, voice = tone(1), {"voice": "alloy", "format": "wav"}
    uri = f"data:audio/wav;base64,{b64(wav)}"
    for message in [
        {"content": "x", "audio_url": {"url": uri}},
        {"content": "x", "input_audio": {"data": b64(wav)}},
        {"content": [{"type": "video_url", "video_url": {"url": uri}}]},
    ]:
        assert gateway.chat(messages=[{"role": "user", **message}], audio=voice).status_code == 200
    assert [clips_in(call) for call in backend.calls] == [[wav]] * 3
    assert backend.calls[0].json["audio"] == voice


def test_a_url_is_fetched_only_from_audio_hosts(serve, upstream, make_upstream):
    wav = tone(1)
    allowed, other = (make_upstream(lambda call: web.Response(body=wav)) for _ in range(2))
    upstreams = {name: {"provider": name, "base_url": upstream.url} for name in ("vllm", "openai")}
    gateway = serve(upstreams=upstreams, audio_hosts=[f"127.0.0.1:{allowed.port}"])

    def ask(model, host):
        part = {"type": "audio_url", "audio_url": {"url": f"{host.url}/a.wav"}}
        return gateway.chat([part], model=model, earpiece={"long_audio": "whole"})

    assert ask("openai:m", allowed).status_code == 200
    assert clips_in(upstream.calls[0]) == [wav]
    assert changes(ask("vllm:m", other)) == ["unchecked:audio_url"]
    assert (
        upstream.calls[1].json["messages"][0]["content"][0]["audio_url"]["url"].endswith("/a.wav")
    )
    assert ask("openai:m", other).json()["error"]["param"] == "messages[0].content[0]"
    assert not other.calls
