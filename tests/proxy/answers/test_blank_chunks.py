"""A chunk that has sound and gets no text leaves no unmarked hole in a joined transcript."""

import numpy as np
import pytest

from tests.support.audio import RATE, seconds, speechlike, to_wav
from tests.support.chat import audio_part, clips_in, events, user
from tests.support.upstream import completion

CLIP = speechlike(40)
OPTIONS = {"x-earpiece-cut": "fixed", "x-earpiece-task-type": "asr"}
NO_TRANSCRIPT = [
    {"content": None},
    {"content": None, "reasoning_content": "The last words."},
    {"content": "", "reasoning": "The last words."},
    {"content": "<think>The last words.</think>"},
    {"content": [{"type": "thinking", "thinking": "The last words."}]},
]


def last_chunk_gets(backend, *messages):
    """The 30 s chunk gets a text. Each call for the 10 s chunk gets the next of the messages."""
    left = list(messages)

    def answer(call):
        wav = call.file[2] if call.file else clips_in(call)[0]
        message = {"content": "Start."} if seconds(wav) > 20 else left.pop(0)
        if call.file:
            return {"text": message["content"]}
        reply = completion()
        reply["choices"][0]["message"] |= message
        return reply

    backend.answer = answer
    return left


def chat(gateway, clip=CLIP, **fields):
    return gateway.chat([audio_part(clip)], headers=OPTIONS, **fields)


def upload(gateway, **fields):
    data, files = {"model": "m", **fields}, {"file": CLIP}
    return gateway.http.post("/v1/audio/transcriptions", data=data, files=files, headers=OPTIONS)


def respond(gateway):
    body = {"model": "m", "input": user([audio_part(CLIP)])}
    return gateway.http.post("/v1/responses", json=body, headers=OPTIONS)


@pytest.mark.parametrize(
    ("send", "message"),
    [
        *((chat, message) for message in NO_TRANSCRIPT),
        (respond, NO_TRANSCRIPT[1]),
        (upload, NO_TRANSCRIPT[0]),
        (upload, NO_TRANSCRIPT[3]),
    ],
)
def test_no_transcript_twice_fails_and_names_the_times(gateway, backend, send, message):
    left = last_chunk_gets(backend, *[message] * 3)
    reply = send(gateway)
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "no_transcript")
    assert "from 30.0 s to 40.0 s" in reply.json()["error"]["message"]
    assert len(left) == 1


def test_a_second_try_fills_the_hole_and_is_counted(gateway, backend):
    last_chunk_gets(backend, {"content": None}, {"content": "End."})
    reply = chat(gateway)
    assert reply.json()["choices"][0]["message"]["content"] == "Start. End."
    assert reply.json()["usage"]["prompt_tokens"] == 3 * completion()["usage"]["prompt_tokens"]
    assert "x-earpiece-flags" not in reply.headers


@pytest.mark.parametrize("send", [chat, upload, respond])
@pytest.mark.parametrize("text", ["", " \n", "language None<asr_text>"])
def test_an_empty_text_is_kept_and_flagged(gateway, backend, send, text):
    last_chunk_gets(backend, {"content": text})
    reply = send(gateway)
    assert reply.headers["x-earpiece-flags"] == "empty_chunk"
    flags = [entry.get("flags") for entry in reply.json()["earpiece"]["chunks"]]
    assert flags == [None, ["empty_chunk"]]
    assert gateway.records()[0]["flags"] == ["empty_chunk"]


def test_subtitles_and_streams_carry_the_flag(gateway, backend):
    last_chunk_gets(backend, *[{"content": ""}] * 3)
    assert upload(gateway, response_format="srt").headers["x-earpiece-flags"] == "empty_chunk"
    abouts = [event.get("earpiece") for event in events(chat(gateway, stream=True))[:-1]]
    assert [about["flags"] for about in abouts if about] == [["empty_chunk"]]


@pytest.mark.parametrize("content", [None, ""])
def test_silence_needs_no_text(gateway, backend, content):
    last_chunk_gets(backend, {"content": content})
    reply = chat(gateway, to_wav(np.zeros(40 * RATE)))  # a run's silent chunks are sent
    assert (reply.status_code, len(backend.calls)) == (200, 2)
    assert "x-earpiece-flags" not in reply.headers
