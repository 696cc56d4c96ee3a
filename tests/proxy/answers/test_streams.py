"""Streams and their quirks, and the replies that are edited or rebuilt."""

import time
from pathlib import Path

import openai
import pytest

from tests.support.audio import tone
from tests.support.chat import b64, changes, events, streamed_text, user
from tests.support.gateway import wait_for
from tests.support.upstream import USAGE, chunk, completion, event, say, stream

DONE = event(b"[DONE]")
HELLO = [chunk({"content": "Hel"}), chunk({"content": "lo"})]


def test_usage_is_recorded_and_shown_only_when_asked_for(gateway):
    unasked = events(gateway.chat(stream=True))
    asked = events(gateway.chat(stream=True, stream_options={"include_usage": True}))
    assert asked == [*unasked[:-1], chunk(choices=[], usage=USAGE), "[DONE]"]
    assert [record["total_tokens"] for record in gateway.records()] == [10, 10]
    assert all(0 < record["ttft_s"] <= record["latency_s"] for record in gateway.records())


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_quirks_pass_byte_for_byte_however_they_are_split(gateway, backend, size):
    totals = [{**USAGE, "total_tokens": total} for total in (8, 9)]
    raw = b"".join(
        [
            b": PROCESSING\n\n",
            event({"id": "", "choices": [], "prompt_filter_results": []}),
            event(chunk({"content": "aXb"}, usage=totals[0])).replace(b"X", "\u2028".encode()),
            event(chunk({"content": 'data: [DONE] "error"'}, "length", usage=totals[1])),
            DONE,
        ]
    ).replace(b"\n", b"\r\n")
    pieces = [piece for at in range(0, len(raw), size) for piece in (raw[at : at + size], 0)]
    backend.answer = lambda call: stream(call, pieces)
    assert gateway.chat(stream=True).content == raw
    (record,) = gateway.records()
    assert (record["total_tokens"], record["finish_reason"]) == (9, "length")


def test_events_flow_before_the_end_and_a_hang_up_stops_them(gateway, backend):
    backend.answer = lambda call: stream(call, [HELLO[0], 60])
    with gateway.sdk().chat.completions.create(model="m", messages=user(), stream=True) as reply:
        assert next(iter(reply)).choices[0].delta.content == "Hel"
    wait_for(lambda: backend.calls[0].cancelled)
    assert wait_for(gateway.records)[0]["outcome"] == "hung_up"


def test_a_reader_that_keeps_falling_behind_gets_every_event_in_order(gateway, backend):
    sent = [event(chunk({"content": f"{number:>20000}"})) for number in range(1000)] + [DONE]
    backend.answer = lambda call: stream(call, [piece for one in sent for piece in (one, 0)])
    body, read = {"model": "m", "messages": user(), "stream": True}, bytearray()
    with gateway.http.stream("POST", "/v1/chat/completions", json=body) as reply:
        for number, data in enumerate(reply.iter_raw(1 << 20)):
            read += data
            time.sleep(0.3 if number % 10 == 0 else 0)  # the sockets between fill up
    assert read == b"".join(sent)


def test_the_record_is_there_when_done_arrives(gateway, backend):
    backend.answer = lambda call: stream(call, [*HELLO, chunk(None, "stop"), DONE, 60])
    with gateway.http.stream(
        "POST", "/v1/chat/completions", json={"messages": user(), "stream": True}
    ) as reply:
        assert any(line == "data: [DONE]" and gateway.records() for line in reply.iter_lines())


async def _cut_off(call):
    call.request.transport.abort()


@pytest.mark.parametrize(
    "ending",
    [
        lambda call: [],
        lambda call: [b'data: {"choices": [{"del'],
        lambda call: [0.2, lambda: _cut_off(call)],
        lambda call: [{"error": {"message": "Out of memory", "code": 500}}, DONE],
        lambda call: [b"event: error\ndata: Out of memory\n\n"],
        lambda call: [chunk(None, "error"), DONE],
        lambda call: [chunk(None, None, x_groq={"error": "over capacity"}), DONE],
    ],
)
def test_a_stream_that_breaks_ends_in_an_error_and_is_not_retried(gateway, backend, ending):
    backend.answer = lambda call: stream(call, [*HELLO, *ending(call)])
    reply = gateway.sdk().chat.completions.create(model="retrying:m", messages=user(), stream=True)
    pieces = iter(reply)
    assert [next(pieces).choices[0].delta.content for _ in HELLO] == ["Hel", "lo"]
    with pytest.raises(openai.APIError):
        next(pieces)
    assert len(backend.calls) == 1
    assert gateway.records()[0]["outcome"] == "failed"


@pytest.mark.parametrize(("n", "outcome"), [(1, "ok"), (2, "failed")])
def test_a_stream_without_done_is_whole_once_each_choice_has_finished(gateway, backend, n, outcome):
    backend.answer = lambda call: stream(call, [*HELLO, chunk(None, "stop")])
    gateway.chat(stream=True, n=n)
    assert gateway.records()[0]["outcome"] == outcome


def test_a_responses_stream_is_relayed_and_counted(gateway, backend):
    said = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    usage = {"input_tokens": 4, "output_tokens": 1, "total_tokens": 5}
    response = {"status": "completed", "error": None, "output": [said], "usage": usage}
    delta = b"event: response.output_text.delta\n" + event(
        {"type": "response.output_text.delta", "delta": "Hi"}
    )
    last = b"event: response.completed\n" + event(
        {"type": "response.completed", "response": response}
    )
    body = {"model": "m", "input": "Hello", "stream": True}
    backend.answer = lambda call: stream(call, [delta, last])
    assert gateway.http.post("/v1/responses", json=body).content == delta + last
    assert [gateway.records()[0].get(key) for key in ("prompt_tokens", "empty")] == [4, None]
    backend.answer = lambda call: stream(call, [delta])
    assert events(gateway.http.post("/v1/responses", json=body))[-1]["type"] == "error"


def test_a_stream_only_model_answers_whole_with_all_that_it_said(gateway, backend):
    call_start = {"index": 0, "id": "c1", "function": {"name": "f", "arguments": '{"a"'}}
    pieces = [
        chunk({"role": "assistant", "reasoning_content": "Let ", "novel": "a"}, extra={"k": 1}),
        chunk({"reasoning_content": "me", "novel": "b", "tool_calls": [call_start]}),
        chunk({"tool_calls": [{"index": 0, "id": "", "function": {"arguments": ":1}"}}]}),
        chunk({"audio": {"data": b64(b"a"), "transcript": "x"}}, index=1),
        chunk({"audio": {"data": b64(b"bc"), "transcript": "y"}}, "stop", index=1),
        chunk(None, "tool_calls"),
        chunk(choices=[], usage=USAGE),
    ]
    backend.answer = lambda call: stream(call, [*pieces, DONE])
    reply = gateway.chat(model="dashscope:qwen3-omni-flash")
    first, second = reply.json()["choices"]
    assert first["message"] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Let me",
        "novel": "ab",
        "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": '{"a":1}'}}],
    }
    assert second["message"]["audio"] == {"data": b64(b"abc"), "transcript": "xy"}
    assert (reply.json()["usage"], reply.json()["extra"]) == (USAGE, {"k": 1})
    assert (backend.calls[0].json["stream"], changes(reply)) == (True, ["changed:stream"])


def test_a_whole_reply_to_a_stream_request_is_streamed(gateway, backend):
    backend.answer = lambda call: completion(" Hi ")
    reply = gateway.chat(stream=True)
    assert (streamed_text(reply), events(reply)[-1]) == (" Hi ", "[DONE]")


def test_debug_info_moves_out_of_the_text_only_when_set(gateway, backend):
    text = 'One < two.\n<debug_info>{"steps": 3}</debug_info>'
    backend.answer = lambda call: say(call, text)
    assert gateway.chat().json()["choices"][0]["message"]["content"] == text
    whole = gateway.chat(model="debug").json()
    assert whole["choices"][0]["message"]["content"] == "One < two."
    assert whole["earpiece"] == {"debug_info": {"steps": 3}}
    streamed = gateway.chat(model="debug", stream=True)
    assert streamed_text(streamed) == "One < two."
    assert events(streamed)[-2]["earpiece"] == {"debug_info": {"steps": 3}}


async def _speak(call, wav):
    if call.json.get("stream"):  # OpenAI's spoken streams may have no finish reason
        halves = [chunk({"audio": {"data": b64(half)}}) for half in (wav[:100], wav[100:])]
        return await stream(call, [*halves, DONE])
    reply = completion(None)
    reply["choices"][0]["message"]["audio"] = {
        "id": "../../x",
        "data": b64(wav),
        "transcript": "Hi",
    }
    return reply


def test_returned_audio_passes_through_or_is_saved(gateway, backend, serve, tmp_path):
    wav = tone(1)
    backend.answer = lambda call: _speak(call, wav)
    assert gateway.chat().json()["choices"][0]["message"]["audio"]["data"] == b64(wav)

    saving = serve(upstream=backend.url, audio_output_dir=tmp_path / "out")
    whole = saving.chat().json()["choices"][0]["message"]["audio"]
    streamed = saving.chat(stream=True)
    last = events(streamed)[-2]["choices"][0]["delta"]["audio"]
    assert set(whole) == {"id", "transcript", "path"}
    assert '"data"' not in streamed.text
    for path in (Path(whole["path"]), Path(last["path"])):
        assert (path.parent, path.suffix, path.read_bytes()) == (tmp_path / "out", ".wav", wav)


def test_audio_that_cannot_be_saved_stays_in_the_reply(backend, serve, tmp_path):
    backend.answer = lambda call: _speak(call, tone(1))
    (tmp_path / "file").touch()
    reply = serve(upstream=backend.url, audio_output_dir=tmp_path / "file").chat()
    assert reply.json()["choices"][0]["message"]["audio"]["data"] == b64(tone(1))
