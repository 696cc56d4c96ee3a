"""Loops, flagged or repaired. And what else a joined transcript is rid of."""

import asyncio

import numpy as np
import pytest
from aiohttp import web

from tests.support.audio import samples, to_wav, tone
from tests.support.chat import (
    audio_part,
    changes,
    clips_in,
    events,
    streamed_text,
    user,
    with_audio,
)
from tests.support.upstream import completion, event, say
from tests.support.upstream import stream as send_events

LOOP = "Good morning. " + " ".join(["Thank you."] * 40)
FIXED = {"chunk_seconds": 2, "cut": "fixed"}
SHORT = tone(1)
THREE = to_wav(np.repeat([1000, 2000, 3000], 32000))  # a chunk's level tells which one it is


def number(call):
    return max(0, int(samples(clips_in(call)[-1])[0]) // 1000 - 1)


def temperature(call):
    return float(
        dict(call.form).get("temperature", 0) if call.file else call.json.get("temperature", 0)
    )


def says(*texts, retried=None):
    """Answers each chunk with its text. A try at a higher temperature gets `retried`."""

    async def answer(call):
        text = retried if retried and temperature(call) else texts[number(call)]
        return {"text": text} if call.file else await say(call, text)

    return answer


def upload(gateway, data, options=None, **fields):
    headers = {f"x-earpiece-{k.replace('_', '-')}": str(v) for k, v in (options or {}).items()}
    files, fields = {"file": ("a.wav", data)}, {"model": "m", **fields}
    return gateway.http.post("/v1/audio/transcriptions", files=files, data=fields, headers=headers)


def text(reply):
    return reply.json()["choices"][0]["message"]["content"]


def flags(reply):
    return reply.headers.get("x-earpiece-flags")


def stored_flags(gateway):
    return [record.get("flags", []) for record in gateway.records()]


def test_a_looping_chunk_is_flagged_and_left_as_it_is(gateway, backend):
    backend.answer = says("One.", LOOP, "Three.")
    reply = gateway.chat(with_audio(THREE), earpiece=FIXED)
    assert (text(reply), flags(reply)) == (f"One. {LOOP} Three.", "loop")
    assert [chunk.get("flags") for chunk in reply.json()["earpiece"]["chunks"]] == [
        None,
        ["loop"],
        None,
    ]
    stream = gateway.chat(with_audio(THREE), earpiece=FIXED, stream=True)
    assert events(stream)[-2]["earpiece"]["flags"] == ["loop"]
    assert flags(upload(gateway, THREE, FIXED, response_format="srt")) == "loop"
    assert (stored_flags(gateway), len(backend.calls)) == ([["loop"]] * 3, 9)
    assert gateway.stats()["requests"]["flags"] == {"loop": 3}


def test_a_debug_block_is_no_loop(gateway, backend):
    backend.answer = lambda call: completion(f"Hi. <debug_info>{[0] * 50}</debug_info>")
    reply = gateway.chat(with_audio(THREE), model="debug", earpiece=FIXED)
    assert (text(reply), flags(reply)) == ("Hi. Hi. Hi.", None)


def test_chunks_that_say_the_same_are_no_loop(gateway, backend):
    backend.answer = lambda call: completion("Please hold the line, and we will answer soon.")
    assert flags(gateway.chat(with_audio(tone(20)), earpiece=FIXED)) is None


@pytest.mark.parametrize(
    ("prompt", "fields", "is_flagged"),
    [
        ("Transcribe this.", {}, True),
        ("", {}, True),
        ("Go.", {"earpiece": {"task_type": "ASR"}}, True),
        ("Go.", {"earpiece": {"reference": "Good morning."}}, True),
        ("Go.", {"earpiece": {"guard": "flag"}}, True),
        ("Go.", {"model": "whisper"}, True),
        ("Thank the speaker forty times.", {}, False),
        ("Transcribe this.", {"earpiece": {"task_type": "qa"}}, False),
        ("Transcribe this.", {"earpiece": {"guard": "off"}}, False),
    ],
)
def test_a_short_clip_is_flagged_if_it_is_a_transcription(
    gateway, backend, prompt, fields, is_flagged
):
    backend.answer = says(LOOP)
    content = [audio_part(SHORT), {"type": "text", "text": prompt}]
    reply = gateway.chat(content, **fields)
    assert (text(reply), bool(flags(reply))) == (LOOP, is_flagged)
    assert streamed_text(gateway.chat(content, stream=True, **fields)) == LOOP
    assert stored_flags(gateway) == [["loop"] * is_flagged] * 2


@pytest.mark.parametrize("kind", ["openai", "vllm"])
def test_a_relayed_upload_stream_is_flagged_in_its_record(gateway, backend, kind):
    words = [f"{word} " for word in LOOP.split()]
    sent = {
        "openai": [{"type": "transcript.text.delta", "delta": word} for word in words]
        + [{"type": "transcript.text.done", "text": LOOP}],
        "vllm": [{"choices": [{"delta": {"content": word}}]} for word in words],
    }
    backend.answer = lambda call: send_events(call, [*sent[kind], b"data: [DONE]\n\n"])
    upload(gateway, SHORT, stream="true").raise_for_status()
    assert stored_flags(gateway) == [["loop"]]


def test_a_short_upload_is_flagged_and_text_alone_is_not(gateway, backend):
    backend.answer = lambda call: {"text": LOOP} if call.file else completion(LOOP)
    assert flags(upload(gateway, SHORT)) == "loop"
    assert flags(gateway.chat("Transcribe.", earpiece={"task_type": "asr"})) is None


@pytest.mark.parametrize("stream", [False, True])
def test_a_repair_asks_again_and_counts_both_tries(gateway, backend, stream):
    backend.answer = says("One.", LOOP, "Three.", retried="Two.")
    options = FIXED | {"guard": "repair"}
    reply = gateway.chat(with_audio(THREE), earpiece=options, stream=stream, seed=4, temperature=0)
    about = (events(reply)[-2] if stream else reply.json())["earpiece"]
    assert (streamed_text if stream else text)(reply) == "One. Two. Three."
    assert about["chunks"][1] == {"start": 2, "end": 4, "text": "Two.", "first_answer": LOOP}
    assert "repaired:loop" in (about["changes"] if stream else changes(reply))
    assert [(c.json["temperature"], c.json["seed"]) for c in backend.calls if number(c) == 1] == [
        (0, 4),
        (0.2, 5),
    ]
    [record] = gateway.records()
    assert (record["total_tokens"], record["tries"], stored_flags(gateway)) == (40, 4, [[]])


@pytest.mark.parametrize("retry_fails", [False, True])
def test_a_loop_that_stays_is_taken_out_and_still_flagged(gateway, backend, retry_fails):
    looping = says("One.", LOOP, "Three.")
    backend.answer = lambda call: (
        web.Response(status=500) if retry_fails and temperature(call) else looping(call)
    )
    reply = gateway.chat(with_audio(THREE), earpiece=FIXED | {"guard": "repair"})
    assert (text(reply), flags(reply)) == ("One. Good morning. Three.", "loop")
    assert reply.json()["earpiece"]["chunks"][1]["first_answer"] == LOOP
    assert reply.json()["usage"]["total_tokens"] == (30 if retry_fails else 40)
    assert "repaired:loop" in changes(reply)


def test_a_short_clip_is_repaired_on_every_route(gateway, backend):
    backend.answer, repair = says(LOOP, retried="Hello."), {"guard": "repair"}
    reply = gateway.chat(with_audio(SHORT), earpiece=repair)
    assert (text(reply), changes(reply)) == ("Hello.", ["repaired:loop"])
    assert reply.json()["earpiece"]["chunks"][0]["first_answer"] == LOOP
    assert streamed_text(gateway.chat(with_audio(SHORT), earpiece=repair, stream=True)) == "Hello."
    assert text(gateway.chat(with_audio(SHORT), earpiece=repair, model="whisper")) == "Hello."
    assert upload(gateway, SHORT, repair, response_format="text").text == "Hello.\n"
    assert streamed_text(upload(gateway, SHORT, repair, stream="true")) == "Hello."


@pytest.mark.parametrize("is_native", [False, True])
def test_responses_are_flagged_and_repaired(gateway, backend, is_native):
    def response(call):
        part = {"type": "output_text", "text": "Hello." if temperature(call) else LOOP}
        return {"status": "completed", "output": [{"type": "message", "content": [part]}]}

    backend.answer = response if is_native else says(LOOP, retried="Hello.")
    body = {"model": "openrouter:m" if is_native else "m", "input": user([audio_part(SHORT)])}
    assert flags(gateway.http.post("/v1/responses", json=body)) == "loop"
    assert backend.calls[0].path.endswith("/responses") == is_native
    repaired = gateway.sdk().responses.create(**body, extra_body={"earpiece": {"guard": "repair"}})
    assert repaired.output_text == "Hello."


def test_a_request_with_tools_is_flagged_and_not_repaired(gateway, backend):
    backend.answer = says(LOOP)
    tools = [{"type": "function", "function": {"name": "note"}}]
    reply = gateway.chat(with_audio(SHORT), tools=tools, earpiece={"guard": "repair"})
    assert (text(reply), flags(reply), len(backend.calls)) == (LOOP, "loop", 1)


def test_only_the_choice_that_loops_is_replaced(gateway, backend):
    def answer(call):
        texts = ["Other.", "Mended."] if temperature(call) else ["Fine.", LOOP]
        choices = [completion(one)["choices"][0] | {"index": i} for i, one in enumerate(texts)]
        return completion() | {"choices": choices}

    backend.answer = answer
    assert flags(gateway.chat(with_audio(SHORT), n=2)) == "loop"
    reply = gateway.chat(with_audio(SHORT), n=2, earpiece={"guard": "repair"})
    assert [one["message"]["content"] for one in reply.json()["choices"]] == ["Fine.", "Mended."]


def test_repair_as_a_setting_leaves_good_answers_alone_and_prices_the_retry(serve, upstream):
    models = {"m": {"guard": "repair", "prices": {"audio_per_minute": 60}}}
    gateway = serve(upstream=upstream.url, models=models)
    assert (upload(gateway, SHORT).json(), len(upstream.calls)) == ({"text": "Hi there."}, 1)
    upstream.answer = says(LOOP, retried="Hello.")
    assert upload(gateway, SHORT).json()["text"] == "Hello."
    assert upload(gateway, SHORT, {"guard": "flag"}).json()["text"] == LOOP
    assert [record["cost"] for record in gateway.records()] == [1, 2, 1]


@pytest.fixture
def plain(gateway):
    """The gateway, for someone who names no run."""
    del gateway.http.headers["x-earpiece-run"]
    return gateway


@pytest.mark.parametrize("format", ["json", "text", "verbose_json", "srt", "vtt"])
@pytest.mark.parametrize(("clip", "calls"), [(SHORT, 2), (THREE, 4)], ids=["short", "long"])
def test_a_plain_upload_is_repaired(plain, backend, clip, calls, format):
    texts = says(LOOP, "Two.", "Three.", retried="Hello.")

    async def answer(call):
        reply = await texts(call)
        if dict(call.form).get("response_format") == "text":
            return web.Response(text=reply["text"])
        return reply | {"segments": [{"start": 0, "end": 2, **reply}]}

    backend.answer = answer
    reply = upload(plain, clip, FIXED, response_format=format)
    said = reply.json()["text"] if "json" in format else reply.text
    assert ("Hello." in said, "Thank" in said, flags(reply)) == (True, False, None)
    assert ("repaired:loop" in changes(reply), len(backend.calls)) == (True, calls)


def test_a_plain_upload_with_no_loop_is_relayed_as_it_came(plain, backend):
    backend.answer = lambda call: web.json_response(text='{"text":  " Hi. ", "duration": 1}')
    assert upload(plain, SHORT).text == '{"text":  " Hi. ", "duration": 1}'


def test_chat_and_a_measured_upload_keep_the_models_loop(plain, backend):
    backend.answer = says(LOOP, retried="Hello.")
    assert text(plain.chat(with_audio(SHORT))) == LOOP
    assert upload(plain, SHORT, earpiece='{"reference": "Hi."}').json()["text"] == LOOP
    assert upload(plain, SHORT, {"run": "looping"}).json()["text"] == LOOP
    assert len(backend.calls) == 3


def test_a_chorus_is_kept_and_a_loop_is_not(plain, backend):
    chorus = " ".join(["We will sail away tonight."] * 6)
    backend.answer = says(chorus)
    reply = upload(plain, tone(15))
    assert (reply.json()["text"], flags(reply), changes(reply)) == (chorus, "loop", [])
    backend.answer = says(LOOP)
    assert upload(plain, tone(15)).json()["text"] == "Good morning."


@pytest.mark.parametrize(
    ("said", "retried", "most_copies"),
    [
        (LOOP, "Good morning. Thank you. Thank you. Goodbye.", 2),
        (LOOP, LOOP, 3),
        (LOOP, "Something else.", 3),
        ("Good morning. Thank you. Thank you. Thank you.", None, 3),
    ],
)
def test_a_plain_stream_flows_and_holds_no_loop(plain, backend, said, retried, most_copies):
    async def answer(call):
        if temperature(call):
            return {"text": retried}
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(call.request)
        for word in said.split():
            await response.write(event({"choices": [{"delta": {"content": f"{word} "}}]}))
            await asyncio.sleep(0.05 if word == "Good" else 0.002)
        await response.write(b"data: [DONE]\n\n")
        return response

    backend.answer = answer
    sdk = plain.sdk(default_headers={"x-earpiece-run": "default"})
    *deltas, done = sdk.audio.transcriptions.create(model="m", file=("a.wav", SHORT), stream=True)
    whole = "".join(one.delta for one in deltas).strip()
    assert (deltas[0].delta, whole) == ("Good ", done.text.strip())
    assert whole.count("Thank") <= most_copies
    assert retried or whole == said
    assert len(backend.calls) == (2 if retried else 1)


def test_qwens_header_stands_once(gateway, backend):
    english = "language English<asr_text>"
    backend.answer = says("language None<asr_text>", f"{english}Two.", f"{english}Three.")
    reply = gateway.chat(with_audio(THREE), earpiece=FIXED)
    stream = gateway.chat(with_audio(THREE), earpiece=FIXED, stream=True)
    uploaded = upload(gateway, THREE, FIXED).json()
    assert text(reply) == streamed_text(stream) == uploaded["text"] == f"{english}Two. Three."
    assert "stripped:asr_header" in changes(reply)


@pytest.mark.parametrize("over_music", ["Thank you.", LOOP])
def test_the_language_is_that_of_most_of_the_speech(gateway, backend, over_music):
    said = [("english", over_music), ("german", "Guten Morgen, Frau Weber."), ("french", "Oui.")]
    backend.answer = lambda call: dict(zip(("language", "text"), said[number(call)], strict=True))
    reply = upload(gateway, THREE, FIXED, response_format="verbose_json").json()
    others = [chunk.get("unmerged") for chunk in reply["earpiece"]["chunks"]]
    assert reply["language"] == "german"
    assert others == [{"language": "english"}, None, {"language": "french"}]
