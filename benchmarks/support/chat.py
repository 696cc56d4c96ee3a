"""Chat requests for the mock upstream, and the reading of its replies."""

import base64
import io
import random
import wave

import msgspec

from benchmarks.support.load import status_fault

SAMPLE_RATE = 16000


def text_body(model="instant", **fields):
    """About 1 KB."""
    prompt = "Summarise the following notes in one sentence. " * 20
    return {"model": model, "messages": [{"role": "user", "content": prompt}], **fields}


def audio_body(encoded, model="instant", audio_format="wav"):
    clip = {"type": "input_audio", "input_audio": {"data": encoded, "format": audio_format}}
    content = [{"type": "text", "text": "Transcribe this."}, clip]
    return {"model": model, "messages": [{"role": "user", "content": content}]}


def noise(seconds):
    """A 16 kHz mono WAV file, as base64 text."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(random.Random(0).randbytes(2 * round(seconds * SAMPLE_RATE)))
    return base64.b64encode(file.getvalue()).decode()


def text_fault(reply, *right):
    """What is wrong with a chat reply, streamed or not, that should say one of `right`."""
    if reply.status != 200:
        return status_fault(reply)
    try:
        text = text_of(reply.body)
    except (LookupError, TypeError, ValueError):
        return f"not a whole chat reply: {reply.body[-160:]!r}"
    return None if text in right else f"wrong text: {text!r:.160}"


def text_of(body):
    if not body.startswith(b"data:"):
        return msgspec.json.decode(body)["choices"][0]["message"]["content"]
    *events, last = (event.removeprefix(b"data: ") for event in body.strip().split(b"\n\n"))
    if last != b"[DONE]":
        raise ValueError("the stream has no end")
    choices = (choice for event in events for choice in msgspec.json.decode(event)["choices"])
    return "".join(choice["delta"].get("content") or "" for choice in choices)
