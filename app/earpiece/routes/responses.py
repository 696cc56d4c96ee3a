"""The Responses API. A response that the gateway builds is made from a chat reply."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from earpiece.errors import GatewayError, ReplyTooLarge
from earpiece.routes.base import BOOLEAN, MESSAGES, TEXT, Body, Reply, Rewriter, Route, either
from earpiece.routes.chat import CHAT
from earpiece.wire.body import Json, as_dict, dicts, dumps, loads, parse_body, text_of, write_body
from earpiece.wire.reply.chat import ChatJoiner, reasoning_of, token_usage
from earpiece.wire.reply.joining import Addition, LinesOf
from earpiece.wire.reply.reasoning import said_text
from earpiece.wire.reply.sse import write_event
from earpiece.wire.reply.stats import gravest
from earpiece.wire.reply.timing import Sound
from earpiece.wire.request import Request

_SEQUENCE_NUMBER = re.compile(rb'"sequence_number":\s*(\d{1,15})')
# The request's fields that a response repeats, with their defaults.
_REPEATED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "reasoning", "temperature", "top_p")),
    "metadata": {},
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "text": {"format": {"type": "text"}},
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc"}
_COUNTS = ("prompt_tokens", "completion_tokens")
_ARGUMENTS = "function_call_arguments"
# For each kind of text, as events name it, the key that holds it once it is whole.
_TEXT_KEYS = {
    "reasoning_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    _ARGUMENTS: "arguments",
}


class Items(Body):
    """A body that keeps its messages in `input`."""

    def parse(self, raw: bytes | bytearray, content_type: str, max_depth: int) -> Request:
        return Request(parse_body(raw, max_depth), messages_key="input")


class Response(Reply):
    """A reply of output items, whose stream names and numbers each event."""

    number_key = b'"sequence_number"'

    def error_event(self, error: GatewayError, last_numbered: bytes) -> bytes:
        body = error.body()  # its clients look for the error's fields at the top level
        numbers = _SEQUENCE_NUMBER.findall(last_numbered)
        own = {
            "type": "error",
            "code": None if error.code is None else str(error.code),
            "sequence_number": int(numbers[-1]) + 1 if numbers else 0,
        }
        return write_event({**body["error"], **own, **body}, b"error")

    def unjoinable(self, fields: Json) -> str | None:
        if fields.get("background"):
            return "'background'"
        text_format = as_dict(fields.get("text")).get("format")
        return CHAT.reply.unjoinable(fields | {"response_format": text_format})

    def joiner(self, asked: Json, request_id: str, model: str | None) -> ChatJoiner:
        head = {"id": f"joined-{request_id}", "created": int(time.time()), "model": model}
        return _Joiner(head, with_usage=True)

    def as_choices(self, reply: Json) -> list[Json]:
        return dicts(_as_chat(reply)["choices"])

    def from_built(self, asked: Json, max_bytes: int) -> Rewriter:
        return _FromChat(asked, max_bytes)


RESPONSES = Route(
    "responses",
    "/responses",
    Items(input=either(TEXT, MESSAGES), stream=BOOLEAN),
    Response(),
    summary="Create a response",
    operation="chat",
)


class _Joiner(ChatJoiner):
    """Joins responses into one chat reply, from which the client's response is then built.

    It has an id of its own: no response that the provider has stored holds the whole answer.
    """

    def add(self, reply: Json, start: float, end: float | None, sound: Sound = ()) -> Addition:
        return super().add(_as_chat(reply), start, end)

    def add_lines(self, reply: Json, lines_of: LinesOf) -> Addition:
        return super().add_lines(_as_chat(reply), lines_of)


def _as_chat(reply: Json) -> Json:
    items = dicts(reply.get("output"))
    parts = [p for i in items if i.get("type") == "message" for p in dicts(i.get("content"))]
    thoughts = [i.get("content") or i.get("summary") for i in items if i.get("type") == "reasoning"]
    message = {
        "content": text_of(parts) if parts else None,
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
    return {"model": reply.get("model"), "choices": [choice], "usage": usage or None}


class _FromChat(Rewriter):
    """Rewrites a chat answer as a response, whose stream has no `[DONE]`."""

    def __init__(self, request: Json, max_bytes: int) -> None:
        super().__init__()
        self._builder, self._max_bytes = ResponseBuilder(request), max_bytes

    def rewrite(self, event: Json) -> Iterator[bytes]:
        self._builder.add(event)
        if self._builder.size > self._max_bytes:
            raise ReplyTooLarge(self._max_bytes)
        return self._written()

    def end(self, done: bytes) -> Iterator[bytes]:
        self._builder.finish()
        return self._written()

    def whole(self, data: bytes) -> bytes:
        self._builder.add(loads(data))
        return dumps(self._builder.finish())

    def _written(self) -> Iterator[bytes]:
        """Four events repeat the whole text, so each is written only when it can be sent."""
        return (write_event(e, e["type"].encode()) for e in self._builder.take_events())


@dataclass(slots=True)
class _OpenItem:
    """An output item whose text is still arriving."""

    index: int
    kind: str  # a key of _TEXT_KEYS
    fields: Json
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    @property
    def place(self) -> Json:
        place = {"item_id": self.fields["id"], "output_index": self.index}
        return place if self.kind == _ARGUMENTS else place | {"content_index": 0}

    def text(self) -> Json:
        self.pieces = ["".join(self.pieces)]  # every event that repeats it shares this copy
        text: Json = {_TEXT_KEYS[self.kind]: self.pieces[0]}
        return text | {"logprobs": list(self.logprobs)} if self.kind == "output_text" else text

    def part(self) -> Json:
        part = {"type": self.kind, **self.text()}
        return part | {"annotations": []} if self.kind == "output_text" else part

    def item(self, status: str) -> Json:
        body = self.text() if self.kind == _ARGUMENTS else {"content": [self.part()]}
        return {**self.fields, **body, "status": status}


class ResponseBuilder:
    """A response in the making. It takes a whole chat reply, or a chat stream's events in order.

    `take_events()` returns the Responses events that are due since it was last called.
    """

    def __init__(self, request: Json) -> None:
        repeated = {k: v if request.get(k) is None else request[k] for k, v in _REPEATED.items()}
        self._response: Json = {
            **loads(b"".join(write_body(repeated))),  # with no views of the request's bytes
            "object": "response",
            "model": request.get("model") or "",
            "store": False,
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
        }
        self._output: list[Json] = []
        self._open: dict[str, _OpenItem] = {}  # by kind of text
        self._calls: dict[str, _OpenItem] = {}  # the last call at each of the stream's indexes
        self._all_calls: list[_OpenItem] = []
        self._finish_reason: str | None = None
        self._events: list[Json] = []
        self._event_count = 0
        self.size = 0  # about the bytes that it keeps

    def add(self, chat: Json) -> None:
        choices = dicts(chat.get("choices"))
        if choices:  # Azure's first event has neither choices nor an id
            self._start(chat)
            self._add_choice(choices[0])
        # Some providers repeat a running total in each event, so the last one counts.
        if usage := token_usage(chat) or token_usage(as_dict(chat.get("x_groq"))):
            self._response["usage"] = _usage(usage)
        if about := as_dict(chat.get("earpiece")):
            self._response["earpiece"] = self._response.get("earpiece", {}) | about

    def finish(self) -> Json:
        """Returns the whole response."""
        self._start({})
        reason = _INCOMPLETE.get(self._finish_reason or "")
        status = "incomplete" if reason else "completed"
        if not (self._output or reason):
            self._open_text("output_text")
        for item in (*self._open.values(), *self._all_calls):
            self._close(item, status)
        self._response["incomplete_details"] = reason and {"reason": reason}
        return self._emit_response(status, status)

    def take_events(self) -> list[Json]:
        events, self._events = self._events, []
        return events

    def _start(self, chat: Json) -> None:
        if "id" in self._response:
            return
        self._response |= {
            "id": chat.get("id") or _new_id("resp"),
            "created_at": chat.get("created") or int(time.time()),
            "model": chat.get("model") or self._response["model"],
        }
        self._emit_response("created", "in_progress")
        self._emit_response("in_progress", "in_progress")

    def _add_choice(self, choice: Json) -> None:
        said = as_dict(choice.get("message") or choice.get("delta"))
        logprobs = [_logprob(one) for one in dicts(as_dict(choice.get("logprobs")).get("content"))]
        self.size += len(dumps(logprobs)) if logprobs else 0
        if reasoning := reasoning_of(said):
            self._append(self._open_text("reasoning_text"), reasoning)
        if text := said_text(said.get("content")):
            self._append(self._open_text("output_text"), text, logprobs)
        elif logprobs and "output_text" in self._open:  # a token that is part of a character
            self._open["output_text"].logprobs += logprobs
        if refusal := text_of(said.get("refusal")):
            self._append(self._open_text("refusal"), refusal)
        for call in dicts(said.get("tool_calls")):
            self._add_call(call, is_whole="message" in choice)
        self._finish_reason = gravest(self._finish_reason, str(choice.get("finish_reason") or ""))

    def _open_text(self, kind: str) -> _OpenItem:
        if kind != "reasoning_text" and (reasoning := self._open.pop("reasoning_text", None)):
            self._close(reasoning, "completed")
        if kind not in self._open:
            is_reasoning = kind == "reasoning_text"
            fields: Json = {"summary": []} if is_reasoning else {"role": "assistant"}
            item = self._add_item("reasoning" if is_reasoning else "message", kind, fields)
            self._emit("response.content_part.added", **item.place, part=item.part())
            self._open[kind] = item
        return self._open[kind]

    def _add_call(self, call: Json, *, is_whole: bool) -> None:
        index, function = str(call.get("index")), as_dict(call.get("function"))
        item = self._calls.get(index)
        # Gemini gives every call the same index, so a new id also starts a new call.
        if is_whole or not item or call.get("id") not in (None, "", item.fields["call_id"]):
            while self._open:
                self._close(self._open.pop(next(iter(self._open))), "completed")
            fields = {
                "call_id": call.get("id") or _new_id("call"),
                "name": text_of(function.get("name")),
            }
            fields |= {"extra_content": call["extra_content"]} if "extra_content" in call else {}
            item = self._calls[index] = self._add_item("function_call", _ARGUMENTS, fields)
            self._all_calls.append(item)
        item.fields["name"] = item.fields["name"] or text_of(function.get("name"))
        if arguments := text_of(function.get("arguments")):
            self._append(item, arguments)

    def _add_item(self, item_type: str, kind: str, fields: Json) -> _OpenItem:
        fields = {"id": _new_id(_ID_PREFIXES[item_type]), "type": item_type, **fields}
        item = _OpenItem(len(self._output), kind, fields)
        empty: Json = item.item("in_progress") | ({} if kind == _ARGUMENTS else {"content": []})
        self._output.append(empty)
        self.size += len(dumps(empty))
        self._emit("response.output_item.added", output_index=item.index, item=empty)
        return item

    def _append(self, item: _OpenItem, text: str, logprobs: list[Json] | None = None) -> None:
        item.pieces.append(text)
        self.size += len(text.encode(errors="replace"))
        item.logprobs += logprobs or ()
        more = {} if logprobs is None else {"logprobs": logprobs}
        self._emit(f"response.{item.kind}.delta", **item.place, delta=text, **more)

    def _close(self, item: _OpenItem, status: str) -> None:
        done = self._output[item.index] = item.item(status)
        self._emit(f"response.{item.kind}.done", **item.place, **item.text())
        if item.kind != _ARGUMENTS:
            self._emit("response.content_part.done", **item.place, part=item.part())
        self._emit("response.output_item.done", output_index=item.index, item=done)

    def _emit_response(self, name: str, status: str) -> Json:
        response = {**self._response, "status": status, "output": list(self._output)}
        self._emit(f"response.{name}", response=response)
        return response

    def _emit(self, event_type: str, **fields: Any) -> None:
        self._events.append({"type": event_type, "sequence_number": self._event_count, **fields})
        self._event_count += 1


def _logprob(entry: Json) -> Json:
    """Chat may leave `bytes` null, but Responses requires them."""

    def with_bytes(one: Json) -> Json:
        token = str(one.get("token")).encode(errors="replace")
        return {**one, "bytes": one.get("bytes") or list(token)}

    others = [with_bytes(one) for one in dicts(entry.get("top_logprobs"))]
    return with_bytes(entry) | {"top_logprobs": others}


def _usage(usage: Json) -> Json:
    """Clients read the details without checking for them, so they are always present."""
    renamed: Json = {name: value for name, value in usage.items() if not name.startswith(_COUNTS)}
    for old, new, zeros in (
        ("prompt_tokens", "input_tokens", {"cached_tokens": 0, "cache_write_tokens": 0}),
        ("completion_tokens", "output_tokens", {"reasoning_tokens": 0}),
    ):
        details = {k: v for k, v in as_dict(usage.get(f"{old}_details")).items() if v is not None}
        renamed |= {new: usage.get(old), f"{new}_details": zeros | details}
    return renamed


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(16).hex()}"
