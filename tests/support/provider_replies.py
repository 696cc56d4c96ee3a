"""Replies and stream events in each provider's own form, for the mocks to send."""

import numpy as np
from aiohttp import web

from tests.support import audio
from tests.support.upstream import USAGE, event

SPOKEN = audio.tone(0.2)  # what every speech route answers, unless it is asked for a rate

RESPONSE_USAGE = {
    "input_tokens": 7,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 3,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 10,
}


def named(data):
    return b"event: %s\n" % data["type"].encode() + event(data)


def response(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
    tools = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    output = [item | {"content": [part]}]
    return {**head, **tools, "status": "completed", "output": output, "usage": RESPONSE_USAGE}


def response_events(text):
    whole = response(text)
    item = whole["output"][0]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events = {
        "created": {"response": whole | {"status": "in_progress", "output": [], "usage": None}},
        "output_item.added": {"output_index": 0, "item": item | {"content": []}},
        "content_part.added": place | {"part": item["content"][0] | {"text": ""}},
        "output_text.delta": place | {"delta": text, "logprobs": []},
        "output_text.done": place | {"text": text, "logprobs": []},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": whole},
    }
    return [
        named({"type": f"response.{name}", "sequence_number": number, **fields})
        for number, (name, fields) in enumerate(events.items())
    ]


def transcript_events(style, text, fields):
    pieces = text[:9], text[9:]
    if style == "openai":
        deltas = [{"type": "transcript.text.delta", "delta": piece} for piece in pieces]
        return [*deltas, {"type": "transcript.text.done", "text": text}, event(b"[DONE]")]
    if style == "mistral":
        language = {"type": "transcription.language", "audio_language": "en"}
        deltas = [{"type": "transcription.text.delta", "text": piece} for piece in pieces]
        done = {"type": "transcription.done", "text": text, "language": "en", "usage": USAGE}
        return [named(one) for one in (language, *deltas, done)]
    head = {"id": "trsc-1", "object": "transcription.chunk", "created": 1, "model": "m"}
    choices = [{"delta": {"content": piece}} for piece in pieces]
    choices[-1]["finish_reason"] = "stop"
    usage = [head | {"choices": [], "usage": USAGE}] if "stream_include_usage" in fields else []
    return [*(head | {"choices": [choice]} for choice in choices), *usage, event(b"[DONE]")]


def transcript(provider, text, seconds, fields):
    """A transcript of one segment, with no more fields than the provider's own has."""
    form, span = fields.get("response_format"), {"start": 0.0, "end": seconds, "text": text}
    diarizes = fields.get("diarize") in ("true", True)
    if provider == "mistral":
        segment = span | {
            "type": "transcription_segment",
            "speaker_id": "speaker_1" if diarizes else None,
        }
        segments = [segment] if "timestamp_granularities" in fields else []
        return {"model": "m", "text": text, "language": None, "segments": segments, "usage": USAGE}
    usage = {"type": "duration", "seconds": round(seconds)}
    if form == "diarized_json":
        turn = span | {"type": "transcript.text.segment", "id": "seg_0", "speaker": "A"}
        return {"task": "transcribe", "duration": seconds, "text": f"A: {text}", "segments": [turn]}
    if form in ("srt", "vtt"):
        cue = f"00:00:00.000 --> 00:00:{seconds:06.3f}"
        head = f"1\n{cue.replace('.', ',')}" if form == "srt" else f"WEBVTT\n\n{cue}"
        return web.Response(text=f"{head}\n{text}\n\n")
    if form != "verbose_json":
        return {"text": text, "usage": usage}
    verbose = {"text": text, "duration": seconds, "language": "en", "segments": [span | {"id": 0}]}
    if diarizes and provider == "together":
        verbose["speaker_segments"] = [span | {"id": 0, "speaker_id": "SPEAKER_00", "words": []}]
    elif diarizes:
        verbose["segments"][0]["speaker"] = 0
    return verbose


def speech(provider, form, body):
    """A tone, in the rate and the kind of sample that the provider has unless told otherwise."""
    if form not in ("pcm", "raw"):
        return audio.tone(0.2, body["sample_rate"]) if "sample_rate" in body else SPOKEN
    usual_rate = 44100 if provider == "together" else 24000
    samples = np.frombuffer(audio.tone(0.2, body.get("sample_rate", usual_rate))[44:], "<i2")
    is_float = provider in ("mistral", "together") and body.get("response_encoding") != "pcm_s16le"
    return ((samples / 32767).astype("<f4") if is_float else samples).tobytes()
