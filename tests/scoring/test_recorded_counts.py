"""What a request's record says of its reply: each choice, reasoning, refusals and the queue."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from msgspec.json import encode

from tests.support.audio import speechlike
from tests.support.chat import audio_part
from tests.support.gateway import wait_for
from tests.support.upstream import chunk, completion, event, say, stream

RED_FOX = {"reference": "red fox"}


def choices(*texts):
    async def answer(call):
        if not call.json.get("stream"):
            said = [completion(text)["choices"][0] | {"index": i} for i, text in enumerate(texts)]
            return completion(choices=said)
        pieces = [
            chunk({"content": text[at : at + 3]}, index=index)
            for at in range(0, max(map(len, texts)), 3)
            for index, text in enumerate(texts)
        ]
        ends = [chunk(None, "stop", index) for index in range(len(texts))]
        return await stream(call, [*pieces[:1], 0.01, *pieces[1:], 0.01, *ends, event(b"[DONE]")])

    return answer


@pytest.mark.parametrize("streams", [False, True])
def test_each_choice_has_its_own_counts(gateway, backend, streams):
    backend.answer = choices("red box", "<think>Hm.</think>red fox", "<think>Hm")
    gateway.chat(n=3, stream=streams, earpiece=RED_FOX).raise_for_status()
    [record] = gateway.records()
    assert [one["word_errors"] for one in record["choices"]] == [1, 0, 2]
    assert [one.get("empty", False) for one in record["choices"]] == [False, False, True]
    assert (record["word_errors"], record["writing"]) == (1, "ascii")
    assert not record.get("empty")


@pytest.mark.parametrize("streams", [False, True])
def test_a_choice_that_is_carried_on_links_to_its_own_next_turn(gateway, backend, streams):
    backend.answer = choices("One moment.", "Right away.")
    gateway.chat("Go", n=2, stream=streams)
    turns = [("user", "Go"), ("assistant", "Right away."), ("user", "Well?")]
    gateway.chat(messages=[{"role": role, "content": text} for role, text in turns])
    first, second = gateway.records()
    links = [one["conversation"] == second["continues"] for one in first["choices"]]
    assert links == [False, True]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("form", ["Two words.\n</think>\n\n{}", "{}[THINK]Or was it"])
def test_each_chunk_loses_only_its_own_reasoning(gateway, backend, form, streams):
    backend.answer = lambda call: say(call, form.format("red fox"))
    content = [audio_part(speechlike(65)), {"type": "text", "text": "Transcribe the audio."}]
    options = {"reference": "red fox red fox red fox", "cut": "fixed", "chunk_seconds": 30}
    gateway.chat(content, stream=streams, earpiece=options).raise_for_status()
    [record] = gateway.records()
    assert (record["chunks"], record["word_errors"], record["intent"]) == (3, 0, "transcript")
    assert record["audio_digest"]


@pytest.mark.parametrize(
    ("status", "error", "is_refused"),
    [
        (400, {"message": "This model's maximum context length is 4096 tokens."}, True),
        (400, {"message": "No.", "code": "content_filter"}, True),
        (413, {"message": "Request Entity Too Large"}, True),
        (422, {"message": "Unprocessable"}, True),
        (403, {"message": "This model requires moderation, and your input was flagged."}, True),
        (400, {"message": "API key not valid. Please pass a valid API key."}, False),
        (400, {"message": "Invalid model: voxtral-nano"}, False),
        (400, {"message": "Audio file might be corrupted or unsupported"}, False),
        (413, {"message": "Too many tokens per minute", "code": "rate_limit_exceeded"}, False),
        (401, {"message": "No."}, False),
        (404, {"message": "The model `m` does not exist."}, False),
        (429, {"message": "No.", "code": "insufficient_quota"}, False),
        (500, {"message": "Oops"}, False),
    ],
)
def test_only_a_refused_sample_counts_as_an_empty_reply(
    gateway, backend, status, error, is_refused
):
    backend.answer = lambda call: web.json_response({"error": error}, status=status)
    reply = gateway.chat(earpiece=RED_FOX)
    [record] = gateway.records()
    assert ("x-earpiece-refused" in reply.headers) is is_refused is record.get("refused", False)
    assert record.get("word_errors") == (2 if is_refused else None)
    assert record["reference_digest"]


def test_the_gateways_own_refusal_counts_only_for_the_models_window(gateway):
    gateway.chat([audio_part(b"not audio")], earpiece=RED_FOX)
    gateway.chat([audio_part(speechlike(40))], earpiece=RED_FOX | {"long_audio": "refuse"})
    found = [(one["error"], one.get("refused", False)) for one in gateway.records()]
    assert found == [("invalid_audio", False), ("audio_too_long", True)]


def test_a_reference_of_too_many_characters_is_refused_before_the_model_is_asked(gateway, backend):
    reply = gateway.chat(earpiece={"reference": "语" * 300_000})
    assert (reply.json()["error"]["code"], backend.calls) == ("reference_too_long", [])


def long_text(seed, words=5000):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices("abcdefghij", k=6)) for _ in range(words))


@pytest.fixture
def busy(serve, upstream):
    """Starts a gateway whose model gives a long reply that is slow to score."""
    reply = completion(long_text(0))
    upstream.answer = lambda call: reply
    upstreams = {"u": {"base_url": upstream.url}}
    return lambda **settings: serve(upstreams=upstreams, api_keys=["key-a", "key-b"], **settings)


def ask(gateway, key, run="a"):
    options = {"reference": long_text(1), "run": run}
    return gateway.chat(earpiece=options, headers={"authorization": f"Bearer {key}"})


def records(gateway, run="a"):
    gateway.http.headers["authorization"] = "Bearer key-a"
    return gateway.records(run)


def test_keys_take_turns_at_a_bounded_queue(busy, upstream):
    gateway = busy(max_waiting=8)
    with ThreadPoolExecutor(12) as pool:
        flood = [pool.submit(ask, gateway, "key-a") for _ in range(12)]
        wait_for(lambda: len(upstream.calls) >= 8)
        started = time.monotonic()
        ask(gateway, "key-b", "b").raise_for_status()
        waited, left = time.monotonic() - started, sum(not one.done() for one in flood)
    statuses = [one.result().status_code for one in flood]
    assert left >= 3
    assert set(statuses) == {200, 429}
    assert len(upstream.calls) == statuses.count(200) + 1
    assert records(gateway, "b")[0]["latency_s"] > waited / 2


def test_a_client_that_hangs_up_is_not_scored_for(busy, upstream):
    gateway = busy()
    body = encode({"model": "m", "messages": [], "earpiece": {"reference": long_text(1)}})
    body = body.replace(b"[]", b'[{"role": "user", "content": "Hello"}]')
    head = (
        "POST /run/a/v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
        f"authorization: Bearer key-a\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    clients = [socket.create_connection(("127.0.0.1", gateway.port)) for _ in range(10)]
    for client in clients:
        client.sendall(head.encode() + body)
    wait_for(lambda: len(upstream.calls) == 10 and records(gateway))
    for client in clients:
        client.close()
    wait_for(lambda: len(records(gateway)) == 10)
    left = [one for one in records(gateway) if one["outcome"] == "hung_up"]
    assert len(left) >= 5
    assert not any("word_errors" in one for one in left)


def test_a_shutdown_marks_the_replies_that_it_leaves_uncounted(busy, upstream):
    gateway = busy(drain_seconds=1)
    with ThreadPoolExecutor(20) as pool:
        asked = [pool.submit(ask, gateway, "key-a") for _ in range(20)]
        wait_for(lambda: len(upstream.calls) == 20 and any(one.done() for one in asked))
        gateway.stop()
    answered = [one for one in records(gateway.start()) if one["outcome"] == "ok"]
    assert len(answered) == sum(one.result().is_success for one in asked)
    assert {("word_errors" in one, "unscored" in one) for one in answered} == {
        (True, False),
        (False, True),
    }
