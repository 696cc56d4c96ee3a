"""Builds chat requests with audio, and reads what comes back."""

import base64
import json


def b64(data):
    return base64.b64encode(data).decode()


def audio_part(data, format="wav", **extras):
    return {"type": "input_audio", "input_audio": {"data": b64(data), "format": format}, **extras}


def with_audio(data, format="wav", **extras):
    return [
        audio_part(data, format, **extras),
        {"type": "text", "text": "Write down what is said."},
    ]


def user(content="Hello"):
    return [{"role": "user", "content": content}]


def clips_in(call):
    """The bytes of each clip that an upstream call carries."""
    if call.file:
        return [call.file[2]]
    parts = [
        p for m in call.json["messages"] if isinstance(m["content"], list) for p in m["content"]
    ]
    held = [part[part["type"]] for part in parts if "audio" in part["type"]]
    texts = [one if isinstance(one, str) else one.get("url") or one["data"] for one in held]
    return [base64.b64decode(text.rpartition(",")[2], validate=True) for text in texts]


def changes(reply):
    return list(filter(None, reply.headers.get("x-earpiece-changes", "").split(",")))


def events(reply):
    """A stream's events, with "[DONE]" as it is."""
    data = [line[6:] for line in reply.content.splitlines() if line.startswith(b"data: ")]
    return ["[DONE]" if one == b"[DONE]" else json.loads(one) for one in data]


def streamed_text(reply, index=0, key="content"):
    choices = [c for event in events(reply) if event != "[DONE]" for c in event.get("choices", [])]
    return "".join(c["delta"].get(key) or "" for c in choices if c.get("index", 0) == index)
