"""No reply, log, record, capture or trace holds a key or a secret from a URL, on any route."""

import asyncio
import contextlib
import json
import re

import httpx
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from earpiece.routes import ROUTES
from earpiece.wire.reply.sse import write_event
from earpiece.wire.secrets import Redactor, spellings, without_url_secrets
from tests.realtime.support import session, voice
from tests.support.audio import speechlike, tone
from tests.support.chat import changes, user
from tests.support.routes import can_stream, own_routes, request_for
from tests.support.upstream import chunk, completion, event, stream

# Every secret has this word in it, and nothing else does.
WORD = "hush"
CLIENT = {"authorization": "Bearer client-hush-key"}


def quoted(call):
    """All that an upstream knows of the keys."""
    sent = (call.headers.get(name, "") for name in ("authorization", "x-api-token"))
    return f"Denied {' '.join(sent)} {call.request.query.get('key')} at {call.request.raw_path}"


def quoting(call, **reply):
    return web.Response(headers={"x-request-id": quoted(call)}, **reply)


def success(call):
    said = quoted(call)
    body = completion(said, said, id=said, output=[], detail=said) | {"text": said}
    return quoting(call, text=json.dumps(body).replace("/", "\\/"), content_type="application/json")


def refusal(call, status=401):
    error = dict.fromkeys(("message", "type", "code", "param"), quoted(call))
    return quoting(call, status=status, text=json.dumps({"error": error}))


async def in_pieces(call):
    reply = web.StreamResponse(headers={"content-type": "audio/mpeg"})
    await reply.prepare(call.request)
    first, key, rest = quoted(call).partition(WORD)
    for piece in (first, key + rest):
        await reply.write(piece.encode())
        await asyncio.sleep(0.01)
    return reply


ANSWERS = [
    success,
    refusal,
    in_pieces,
    lambda call: refusal(call, 200),
    lambda call: quoting(call, text=quoted(call)),
    lambda call: quoting(call, status=502, text=f"<p>{quoted(call)}", content_type="text/html"),
    lambda call: web.Response(status=307, headers={"location": "http://a:hush@b/c?hush"}),
    lambda call: stream(call, [chunk({"content": quoted(call)}, "stop"), event(b"[DONE]")]),
    lambda call: stream(call, [chunk({"content": "a"}), 0.01, {"error": quoted(call)}]),
]


def test_no_route_shows_or_keeps_a_secret(serve, upstream, make_upstream):
    collector = make_upstream(lambda call: web.Response())
    media = make_upstream(lambda call: web.Response(body=tone(1), status=int(call.path[1:4])))
    keyless = make_upstream(lambda call: upstream.answer(call))
    keyed = {"api_key": "upstream/hush+key", "headers": {"x-api-token": "header-hush-key"}}
    common = {"provider": "openai-compatible", "retries": 0}
    gateway = serve(
        upstreams={
            "keyed": {"base_url": f"{upstream.url}?key=query-hush-key", **keyed, **common},
            "open": {"base_url": keyless.url, "forward_auth": True, **common},
        },
        default_upstream="keyed",
        capture="always",
        audio_hosts=[f"127.0.0.1:{media.port}"],
        log_level="debug",
        tracing=True,
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}"},
    )
    shown = {}

    def look(name, **request):
        with gateway.http.stream(**request, headers=CLIENT) as reply:
            shown[name] = str(reply.headers.raw).encode()
            with contextlib.suppress(httpx.RemoteProtocolError):  # broken audio ends like this
                for piece in reply.iter_bytes():
                    shown[name] += piece
        return reply

    upstream.models = [{"id": "m", "owned_by": "upstream/hush+key"}]
    cases = [(route, {}) for route in ROUTES.values()]
    cases += [(route, {"stream": True}) for route in ROUTES.values() if can_stream(route)]
    cases += [(ROUTES["chat"], {"clip": speechlike(4), "earpiece": {"chunk_seconds": 2}})]
    for route, fields in cases:
        for model in ("keyed:m", "open:m"):
            for number, upstream.answer in enumerate(ANSWERS):
                request = request_for(route, **{"clip": tone(1), "model": model, **fields})
                look(f"{route.name} {list(fields)} {model} {number}", **request)
    for model in ("keyed:m", "open:m"):
        with session(gateway, f"/v1/realtime?model={model}", headers=CLIENT, manual=True) as live:
            for upstream.answer in ANSWERS:
                live.turn(voice(1))
        shown[f"live {model}"] = str(live.events).encode()
    assert {"client-hush-key", "upstream/hush+key"} <= {
        call.headers["authorization"].split()[1] for call in upstream.calls + keyless.calls
    }

    upstream.answer = lambda call: web.Response(status=400, text=f"Cannot get {call.raw.decode()}")
    for place in (f"127.0.0.1:{media.port}/200", f"127.0.0.1:{media.port}/403", "media.invalid"):
        url = f"http://ann:hush@{place}/a.wav?X-Amz-Id=hush#hush"
        parts = [{"type": kind, kind: {"url": url}} for kind in ("audio_url", "image_url")]
        parts.append({"type": "text", "text": f"From https://ann:hush@{place}/?v=1&token=hush"})
        for name in ("chat", "responses", "tokenize", "explain"):
            body = {"input" if name == "responses" else "messages": user(parts)}
            request = request_for(ROUTES[name], model="keyed:m", **body)
            request["json"]["earpiece"] = {"long_audio": "whole"}
            look(f"{name} {place}", **request)
    look("own key", **request_for(ROUTES["chat"], "My key is client-hush-key", model="open:m"))

    ids = [record["request_id"] for record in gateway.records()]
    for method, path in own_routes():
        for request_id in ids[::-7] if path == "/samples/{request_id}" else ids[:1]:
            url = path.format(request_id=request_id, number=0, name="app.js", run="none")
            look(url, method=method, url=url)
    assert b"From https://media.invalid/?v=1&token=[key]" in b"".join(
        look(one, method="GET", url=f"/samples/{one}") and shown[one] for one in ids[-3:]
    )

    assert gateway.stop() == 0
    kept = [path for path in gateway.folder.rglob("*") if path.is_file() and path != gateway.config]
    shown |= {str(path): path.read_bytes() for path in kept}
    shown["traces"] = b"".join(call.raw for call in collector.calls)
    assert {"log", "journal.sqlite3", "index.sqlite3"} <= {path.name for path in kept}
    assert shown["traces"]
    assert [name for name, data in shown.items() if WORD.encode() in data] == []


def test_a_key_in_an_answer_is_replaced_and_that_is_reported(gateway, backend):
    backend.answer = lambda call: completion(f"Use {call.headers['authorization']}.")
    reply = gateway.chat()
    assert reply.json()["choices"][0]["message"]["content"] == "Use Bearer [key]."
    assert changes(reply) == gateway.records()[0]["changes"] == ["redacted:key"]


KEY = "sk-abab/12+34"


def spelling(call):
    """The key that the upstream was sent, in pieces: as a stream, or as the parts of one reply."""
    key = call.headers["authorization"].split()[1]
    pieces = ["Use ", key[:5], key[5:9], f"{key[9:]}."]
    if call.json and not call.json.get("stream"):
        return completion([{"type": "text", "text": piece} for piece in pieces])
    events = [one for piece in pieces for one in (chunk({"content": piece}), 0.005)]
    return stream(call, [*events, chunk(None, "stop"), event(b"[DONE]")])


def test_a_key_in_pieces_or_in_a_prompt_is_neither_joined_nor_captured(serve, upstream):
    upstream.answer = spelling
    gateway = serve(
        upstreams={"u": {"base_url": upstream.url, "api_key": "upstream-hush-key"}},
        api_keys=["client-hush-key", "another-hush-key"],
        capture="always",
    )
    prompt = "I know upstream-hush-key and another-hush-key."
    cases = [("chat", True), ("chat", False), ("responses", True), ("responses", False)]
    for name, streams in [*cases, ("transcriptions", True)]:
        clip = None if name == "chat" else tone(1)
        request = request_for(ROUTES[name], prompt, clip, stream=streams)
        reply = gateway.http.request(**request, headers=CLIENT)
        sample = f"/samples/{reply.headers['x-earpiece-request-id']}"
        captured = gateway.http.get(sample, headers=CLIENT).text
        assert "[key]." in reply.text
        assert "Use [key]." in captured
        assert "hush" not in reply.text + captured, name
    assert gateway.stop() == 0
    for path in gateway.folder.rglob("*.sqlite3*"):
        assert b"hush" not in path.read_bytes()


def event_redactor():
    redactor = Redactor(spellings([KEY]))
    redactor.expect_events(1 << 20)
    return redactor


DELTAS = {
    "content": lambda text: {"content": text},
    "reasoning": lambda text: {"reasoning": text, "reasoning_content": text},
    "parts": lambda text: {"content": [{"type": "text", "text": text}]},
    "call": lambda text: {"tool_calls": [{"index": 0, "function": {"arguments": text}}]},
    "speech": lambda text: {"audio": {"transcript": text}},
}
SAID = st.lists(st.sampled_from([KEY, "sk-ab", "s", " is ", '"', "é"]), max_size=6).map("".join)


@given(SAID, st.integers(1, 15), st.integers(1, 400), st.sampled_from(list(DELTAS)))
def test_a_key_is_found_however_events_divide_it(text, letters, size, kind):
    def texts(value):
        if isinstance(value, dict):
            return texts(list(value.values())[-1])
        return "".join(map(texts, value)) if isinstance(value, list) else value

    pieces = [text[at : at + letters] for at in range(0, len(text), letters)]
    sent = [chunk(DELTAS[kind](piece), index=index) for piece in pieces for index in (0, 1)]
    data, redactor = b"".join(map(event, sent)).replace(b"/", b"\\/"), event_redactor()
    packets = [data[at : at + size] for at in range(0, len(data), size)]
    got = b"".join(map(redactor.feed, [*packets, b""]))
    choices = [json.loads(one[6:])["choices"][0] for one in got.split(b"\n\n")[:-1]]
    hidden = r"(?:s|sk|sk-)?\[key\]".join(map(re.escape, text.split(KEY)))
    for index in (0, 1):
        assert re.fullmatch(hidden, "".join(texts(choice["delta"]) for choice in choices[index::2]))
    assert redactor.has_found == (KEY in text) == (got != data)


def test_only_events_that_may_start_a_key_wait():
    redactor = event_redactor()
    for text in ("It is", " a risk", "-", "free task"):
        assert redactor.feed(said := event(chunk({"content": text}))) == said
    for last in (chunk({"content": "c"}), chunk({"refusal": "No"}), chunk(None, "stop"), b"[DONE]"):
        assert redactor.feed(start := event(chunk({"content": " sk-ab"}))) == b""
        assert redactor.feed(event(last)) == start + event(last)


def test_named_events_keep_their_names_and_lose_the_tokens_of_a_key():
    def delta(text, logprobs):
        own = {"type": "response.output_text.delta", "delta": text, "logprobs": logprobs}
        return write_event(own, b"response.output_text.delta")

    sent = b"".join(delta(text, [{"token": text}]) for text in (f"a {KEY[:6]}", f"{KEY[6:]} b"))
    assert event_redactor().feed(sent) == delta("a ", []) + delta("[key] b", [])


@pytest.mark.parametrize("stand_in", ["EMPTY", "ollama", "not-needed", "12345678"])
def test_a_stand_in_for_a_key_may_be_part_of_an_answer(stand_in):
    said = f"It is {stand_in}.".encode()
    assert Redactor(spellings([stand_in])).redact(said) == said


@given(st.lists(st.sampled_from([b"sk-abab-1234", b"sk-ab", b"ab", b"\n"])), st.integers(1, 20))
def test_a_key_is_found_however_the_reply_is_split(words, size):
    data, redactor = b"".join(words), Redactor(spellings(["sk-abab-1234"]))
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    assert b"".join(map(redactor.feed, [*pieces, b""])) == data.replace(b"sk-abab-1234", b"[key]")


def test_a_prompts_own_words_are_kept():
    said = {"text": "Is https://video.example/watch?v=abc#t=3 by ann@example.org? Say x=1."}
    assert without_url_secrets(said) == said
