"""The Responses API."""

import time

from earpiece.errors import GatewayError
from earpiece.routes.base import BOOLEAN, MESSAGES, TEXT, Route, either, object_of
from earpiece.routes.chat import CHAT
from earpiece.wire.body import Json, as_dict, dicts, parse_body, text_of
from earpiece.wire.reply.chat import ChatJoiner
from earpiece.wire.reply.joining import Addition
from earpiece.wire.reply.sse import write_event
from earpiece.wire.reply.timing import Sound
from earpiece.wire.request import Request


class ResponsesRoute(Route):
    """A route that keeps its messages in `input`, and names each event of its stream."""

    joins_chunks = True

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        return Request(parse_body(raw, max_depth), messages_key="input")

    def error_event(self, error: GatewayError) -> bytes:
        body = error.body()  # its clients look for the error's fields at the top level
        code = None if error.code is None else str(error.code)
        own = {"type": "error", "code": code, "sequence_number": error.sequence_number}
        return write_event({**body["error"], **own, **body}, b"error")

    def unjoinable(self, body: Json) -> str | None:
        if body.get("background"):
            return "'background'"
        text_format = as_dict(body.get("text")).get("format")
        return CHAT.unjoinable(body | {"response_format": text_format})

    def joiner(self, body: Json, request_id: str, model: str | None) -> ChatJoiner:
        head = {"id": f"joined-{request_id}", "created": int(time.time()), "model": model}
        return ResponsesJoiner(head, with_usage=True)


class ResponsesJoiner(ChatJoiner):
    """Joins responses into one chat reply, from which the client's response is then built.

    It has an id of its own: no response that the provider has stored holds the whole answer.
    """

    def add(self, reply: Json, start: float, end: float | None, sound: Sound = ()) -> Addition:
        items = dicts(reply.get("output"))
        parts = [p for i in items if i.get("type") == "message" for p in dicts(i.get("content"))]
        thoughts = [
            i.get("content") or i.get("summary") for i in items if i.get("type") == "reasoning"
        ]
        message = {
            "content": text_of(parts),
            "refusal": "".join(text_of(part.get("refusal")) for part in parts) or None,
            "reasoning": "".join(map(text_of, thoughts)) or None,
        }
        logprobs = [entry for part in parts for entry in dicts(part.get("logprobs"))]
        reason = as_dict(reply.get("incomplete_details")).get("reason")
        choice = {"message": message, "logprobs": {"content": logprobs}, "finish_reason": reason}
        usage = {
            name.replace("input_", "prompt_").replace("output_", "completion_"): value
            for name, value in as_dict(reply.get("usage")).items()
        }
        chat = {"model": reply.get("model"), "choices": [choice], "usage": usage or None}
        return super().add(chat, start, end)


RESPONSES = ResponsesRoute(
    "responses",
    "/responses",
    "Create a response",
    object_of(input=either(TEXT, MESSAGES), stream=BOOLEAN),
)
