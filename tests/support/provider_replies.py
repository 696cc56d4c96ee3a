"""Replies and stream events in each provider's own form, for the mocks to send."""

from tests.support.upstream import USAGE, event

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
