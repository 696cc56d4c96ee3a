"""Long clips in chat: the modes, the cuts, and what joining keeps."""

import asyncio

import httpx
import numpy as np
import openai
import pytest
from aiohttp import web

from tests.support.audio import encode, samples, seconds, speechlike, to_wav, tone
from tests.support.chat import (
    audio_part,
    changes,
    clips_in,
    events,
    streamed_text,
    user,
    with_audio,
)
from tests.support.gateway import wait_for
from tests.support.upstream import completion

FIXED = {"chunk_seconds": 2, "cut": "fixed"}
LONG = speechlike(70)


def steps(*levels):
    """Two seconds at each level, so that a chunk tells which one it is. Level 0 is silence."""
    return with_audio(to_wav(np.repeat(np.array(levels) * 1000, 32000)))


def level(call):
    return int(samples(clips_in(call)[-1])[0]) // 1000


def text(reply, index=0):
    return reply.json()["choices"][index]["message"]["content"]


def test_chunks_cover_each_sample_once_and_usage_is_summed(gateway, backend):
    reply = gateway.chat(with_audio(LONG, uuid="clip"))
    about, heard = reply.json()["earpiece"], [samples(clips_in(call)[0]) for call in backend.calls]
    whole = samples(LONG)
    spans = [whole[round(c["start"] * 16000) : round(c["end"] * 16000)] for c in about["chunks"]]
    assert sorted(map(bytes, heard)) == sorted(map(bytes, spans))
    assert np.array_equal(np.concatenate(spans), whole)
    assert max(map(len, heard)) <= 30 * 16000
    assert (about["num_audio_chunks"], about["audio_duration"]) == (3, 70)
    assert reply.json()["usage"] == {
        "prompt_tokens": 21,
        "completion_tokens": 9,
        "total_tokens": 30,
    }
    assert (reply.headers["x-earpiece-chunks"], changes(reply)) == (
        "3",
        ["cut:pause", "dropped:uuid"],
    )
    assert not any(b"uuid" in call.raw for call in backend.calls)
    assert [(r["chunks"], r["total_tokens"], r["joined"]) for r in gateway.records()] == [
        (3, 30, True)
    ]


@pytest.mark.parametrize(("length", "count"), [(30.05, 1), (30.2, 2)])
def test_a_clip_is_long_once_it_passes_the_limit_by_a_tenth(gateway, backend, length, count):
    gateway.chat(with_audio(tone(length)))
    assert len(backend.calls) == count


def test_chunks_run_side_by_side_and_join_in_order(gateway, backend):
    eight_there = asyncio.Event()

    async def answer(call):
        if backend.in_flight == 8:
            eight_there.set()
        await eight_there.wait()
        await asyncio.sleep((13 - level(call)) / 100)
        return completion(f" w{level(call)}\n", "length" if level(call) == 2 else "stop")

    backend.answer = answer
    reply = gateway.chat(steps(*range(1, 13)), earpiece=FIXED)
    assert text(reply) == " ".join(f"w{number}" for number in range(1, 13))
    assert reply.json()["choices"][0]["finish_reason"] == "length"
    assert backend.most_in_flight == 8


def test_parts_sends_one_request_with_consecutive_parts(gateway, backend):
    reply = gateway.chat(with_audio(LONG), earpiece={"long_audio": "parts"}, tools=[{"type": "x"}])
    (call,) = backend.calls
    assert np.array_equal(np.concatenate([samples(clip) for clip in clips_in(call)]), samples(LONG))
    assert call.json["messages"][0]["content"][-1]["type"] == "text"
    assert reply.headers["x-earpiece-chunks"] == "3"


def test_whole_and_refuse(gateway, backend):
    refusal = gateway.chat(with_audio(LONG), headers={"x-earpiece-long-audio": "refuse"})
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (
        400,
        "messages[0].content[0]",
    )
    reply = gateway.chat(with_audio(LONG), headers={"x-earpiece-long-audio": "whole"})
    assert [clips_in(call) for call in backend.calls] == [[LONG]]
    assert changes(reply) == ["unchecked:over_limit"]


def test_fixed_cuts_merge_a_short_tail_and_report_it(gateway, backend):
    reply = gateway.chat(with_audio(tone(60.5)), earpiece={"cut": "fixed"})
    assert sorted(seconds(clips_in(call)[0]) for call in backend.calls) == [30, 30.5]
    assert changes(reply) == ["cut:fixed", "unchecked:over_limit"]


@pytest.mark.parametrize(("task_type", "calls"), [("asr", 3), ("ASR-PC", 3), ("qa", 1), (None, 3)])
def test_only_listed_task_types_are_cut(gateway, backend, task_type, calls):
    reply = gateway.chat(with_audio(LONG), model="asr-only", earpiece={"task_type": task_type})
    assert len(backend.calls) == calls
    assert ("unchecked:over_limit" in changes(reply)) == (calls == 1)


@pytest.mark.parametrize(
    ("options", "parts_by_call"),
    [
        ({"task_type": "qa"}, [3]),
        ({"task_type": "Summarization", "reference": "A talk."}, [3]),
        ({"task_type": "MCQ", "long_audio": "join"}, [1, 1, 1]),
        ({"task_type": "ASR"}, [1, 1, 1]),
        ({"task_type": "lyrics"}, [1, 1, 1]),
    ],
)
def test_a_question_gets_one_answer(gateway, backend, options, parts_by_call):
    reply = gateway.chat(with_audio(LONG), earpiece=options)
    assert [len(clips_in(call)) for call in backend.calls] == parts_by_call
    assert text(reply).count("Hi there.") == len(parts_by_call)


def ask(prompt, clip=LONG):
    return user([audio_part(clip), {"type": "text", "text": prompt}])


EARLIER = [*ask("Transcribe."), {"role": "assistant", "content": "Words."}]


@pytest.mark.parametrize(
    ("messages", "parts_by_call", "intent"),
    [
        (ask("Summarise this recording in one sentence."), [3], "answer"),
        (ask("Traduis en anglais."), [1, 1, 1], "translation"),
        ([{"role": "system", "content": "Transcribe."}, *ask("")], [1, 1, 1], "transcript"),
        ([*EARLIER, *user("What is 2+2?")], [3], "answer"),
        ([*EARLIER, *ask("Transcribe this one.", tone(1))], [4], "transcript"),
    ],
)
def test_only_a_transcript_or_a_translation_of_the_last_clip_is_joined(
    gateway, backend, messages, parts_by_call, intent
):
    reply = gateway.chat(messages=messages)
    assert [len(clips_in(call)) for call in backend.calls] == parts_by_call
    assert text(reply).count("Hi there.") == len(parts_by_call)
    assert gateway.records()[0]["intent"] == intent


def test_a_question_on_responses_gets_one_answer(gateway, backend):
    reply = gateway.sdk().responses.create(
        model="m", instructions="Summarise the call.", input=user([audio_part(LONG)])
    )
    assert (reply.output_text, len(backend.calls)) == ("Hi there.", 1)


def test_a_question_is_refused_where_a_request_holds_only_one_part(gateway, backend):
    reply = gateway.chat(messages=ask("Which animal?"), model="dashscope:m", earpiece=FIXED)
    assert (reply.status_code, backend.calls) == (400, [])
    assert "task_type" in reply.json()["error"]["message"]


def test_a_setting_overrules_the_task_type(serve, upstream):
    models = {"joins": {"long_audio": "join"}}
    gateway = serve(upstream=upstream.url, models=models)
    gateway.chat(with_audio(LONG), model="joins", earpiece={"task_type": "qa"})
    assert len(upstream.calls) == 3


def test_the_nearest_setting_wins_and_the_request_beats_them_all(serve, upstream):
    upstreams = {
        "a": {"base_url": upstream.url},
        "b": {"base_url": upstream.url, "chunk_seconds": 4},
    }
    models = {"own": {"upstream": "b", "chunk_seconds": 3}}
    gateway = serve(upstreams=upstreams, models=models, chunk_seconds=6, cut="fixed")
    asked = [("a:m", None), ("b:m", None), ("own", None), ("own", 2)]
    replies = [
        gateway.chat(with_audio(tone(12)), model=m, earpiece={"chunk_seconds": s}) for m, s in asked
    ]
    assert [reply.headers["x-earpiece-chunks"] for reply in replies] == ["2", "3", "4", "6"]


def test_a_limit_in_bytes_converts_first_and_cuts_if_it_must(serve, upstream):
    small = {"extends": "openai", "routes": {"chat": {"audio": {"max_bytes": 200_000}}}}
    gateway = serve(upstream=upstream.url, provider="small", providers={"small": small})
    fits = gateway.chat(with_audio(tone(5, 44100, 2)))
    assert changes(fits) == ["resampled:44100>16000", "downmixed:2>1"]
    assert len(upstream.calls) == 1
    gateway.chat(with_audio(tone(12.9)), earpiece={"cut": "fixed"})
    assert sum(seconds(clips_in(call)[0]) for call in upstream.calls[1:]) == pytest.approx(12.9)
    assert max(len(clips_in(call)[0]) for call in upstream.calls) <= 200_000


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "json_object"}},
        {"guided_json": {"type": "object"}},
        {"return_token_ids": True},
        {"extra_body": {"prompt_logprobs": 0}},
        {"logprobs": True, "return_tokens_as_token_ids": True},
        {"content": [audio_part(LONG)] * 2},
    ],
)
def test_what_cannot_be_joined_is_a_400_that_names_the_other_modes(gateway, backend, fields):
    reply = gateway.chat(**{"content": with_audio(LONG), **fields})
    assert reply.status_code == 400
    assert all(mode in reply.json()["error"]["message"] for mode in ("parts", "whole", "refuse"))
    assert not backend.calls


def test_short_examples_go_with_every_chunk(gateway, backend):
    example = encode(tone(1), "mp3")
    shots = [*user(with_audio(example)), {"role": "assistant", "content": "A tone."}]
    gateway.chat(messages=[*shots, *user(steps(1, 2, 3))], earpiece=FIXED)
    assert [clips_in(call)[0] for call in backend.calls] == [example] * 3


def rich_answer(call):
    number = level(call)
    choices = [
        {
            "index": index,
            "message": {
                "role": "assistant",
                "content": said,
                "reasoning": f"r{number}",
                "novel": [number],
            },
            "logprobs": {"content": [{"token": said}]},
            "finish_reason": "stop",
            "confidence": number / 10,
        }
        for index, said in enumerate([f"a{number}", "日本語"])
    ]
    usage = {"total_tokens": 5, "prompt_tokens_details": {"audio_tokens": 2}}
    return completion(id=f"id-{number}", choices=choices, usage=usage)


def test_joining_keeps_choices_reasoning_logprobs_and_unknown_fields(gateway, backend):
    backend.answer = rich_answer
    reply = gateway.chat(steps(1, 2), n=2, earpiece=FIXED)
    first = reply.json()["choices"][0]
    assert (text(reply, 0), text(reply, 1)) == ("a1 a2", "日本語日本語")
    assert (first["message"]["reasoning"], first["message"]["novel"]) == ("r1 r2", [1, 2])
    assert first["logprobs"] == {"content": [{"token": "a1"}, {"token": "a2"}]}
    assert reply.json()["usage"] == {
        "total_tokens": 10,
        "prompt_tokens_details": {"audio_tokens": 4},
    }
    later = reply.json()["earpiece"]["chunks"][1]["unmerged"]["choices"][0]
    assert (first["confidence"], later["confidence"]) == (0.1, 0.2)


def test_a_joined_stream_has_one_id_one_finish_and_one_usage(gateway, backend):
    backend.answer = rich_answer
    options = {"include_usage": True}
    reply = gateway.chat(steps(1, 2, 3), n=2, stream=True, stream_options=options, earpiece=FIXED)
    *data, done = events(reply)
    finishes = [c["index"] for event in data for c in event["choices"] if c["finish_reason"]]
    assert (streamed_text(reply, 0), streamed_text(reply, 1)) == ("a1 a2 a3", "日本語" * 3)
    assert streamed_text(reply, key="reasoning") == "r1 r2 r3"
    assert ({event["id"] for event in data}, finishes, done) == ({"id-1"}, [0, 1], "[DONE]")
    assert [event["usage"]["total_tokens"] for event in data if "usage" in event] == [15]
    assert reply.headers["x-earpiece-chunks"] == "3"


def test_the_first_text_flows_while_later_chunks_run_and_a_hang_up_stops_them(gateway, backend):
    backend.answer = lambda call: asyncio.sleep(0 if level(call) == 1 else 60, completion("first"))
    request = {"messages": user(steps(*range(1, 21))), "extra_body": {"earpiece": FIXED}}
    with gateway.sdk().chat.completions.create(model="m", stream=True, **request) as reply:
        assert next(iter(reply)).choices[0].delta.content == "first"
        wait_for(lambda: backend.in_flight == 8)
    assert wait_for(gateway.records)[0]["outcome"] == "hung_up"
    wait_for(lambda: backend.in_flight == 0)
    assert len(backend.calls) == 9


def test_digital_silence_is_not_sent_and_is_reported(gateway, backend):
    backend.answer = lambda call: completion(f"w{level(call)}")
    del gateway.http.headers["x-earpiece-run"]
    reply = gateway.chat(steps(1, 0, 3), earpiece=FIXED)
    assert (text(reply), len(backend.calls)) == ("w1 w3", 2)
    assert reply.json()["earpiece"]["chunks"][1] == {
        "start": 2,
        "end": 4,
        "text": "",
        "silent": True,
    }
    assert "skipped:silent_chunk" in changes(reply)
    assert (text(gateway.chat(steps(0, 0), earpiece=FIXED)), len(backend.calls)) == ("", 2)


@pytest.mark.parametrize(
    ("options", "parts_by_call"),
    [
        ({"reference": ""}, [1, 1]),
        ({"run": "silent-clips"}, [1, 1]),
        ({"task_type": "qa"}, [2]),
    ],
)
def test_silence_is_sent_if_it_is_measured_or_asked_about(gateway, backend, options, parts_by_call):
    del gateway.http.headers["x-earpiece-run"]
    reply = gateway.chat(steps(0, 0), earpiece=FIXED | options)
    assert [len(clips_in(call)) for call in backend.calls] == parts_by_call
    assert (text(reply).count("Hi there."), changes(reply)) == (len(parts_by_call), ["cut:fixed"])


def test_a_failed_chunk_is_retried_alone(gateway, backend):
    def answer(call):
        is_first_try = [level(one) for one in backend.calls].count(2) == 1
        if level(call) == 2 and is_first_try:
            return web.Response(status=500)
        return completion(f"w{level(call)}")

    backend.answer = answer
    assert text(gateway.chat(steps(1, 2, 3), model="retrying:m", earpiece=FIXED)) == "w1 w2 w3"
    assert sorted(map(level, backend.calls)) == [1, 2, 2, 3]


@pytest.mark.parametrize("stream", [False, True])
def test_a_chunk_that_fails_for_good_fails_the_request(gateway, backend, stream):
    refusal = web.json_response({"error": {"message": "No good"}}, status=400)
    backend.answer = lambda call: asyncio.sleep(0.3, refusal) if level(call) == 2 else completion()
    request = {"messages": user(steps(1, 2, 3)), "extra_body": {"earpiece": FIXED}}
    with pytest.raises(openai.APIError, match="No good"):
        list(gateway.sdk().chat.completions.create(model="m", stream=stream, **request))
    assert [record["outcome"] for record in gateway.records()] == ["failed"]


def test_a_long_clip_does_not_starve_another_client(serve, upstream):
    upstream.answer = lambda call: asyncio.sleep(0.05, completion())
    gateway = serve(upstreams={"u": {"base_url": upstream.url, "max_concurrency": 1}})
    body = {"messages": user(steps(*[1] * 200)), "earpiece": FIXED, "stream": True}
    with httpx.stream("POST", f"{gateway.url}/v1/chat/completions", json=body, timeout=60):
        assert gateway.chat().status_code == 200
        assert len(upstream.calls) < 200


def test_a_small_file_that_unpacks_past_the_limit_is_a_413(serve, upstream):
    gateway = serve(upstream=upstream.url, max_audio_seconds=60)
    for clip in (encode(to_wav(np.zeros(16000 * 120)), "flac"), tone(61)):
        reply = gateway.chat(with_audio(clip))
        assert (reply.status_code, reply.json()["error"]["param"]) == (
            413,
            "messages[0].content[0]",
        )
    assert not upstream.calls
