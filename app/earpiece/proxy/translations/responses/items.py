"""Rewrites the items of a Responses request's `input` as chat messages."""

from itertools import groupby
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes, label
from earpiece.wire.body import Json, as_dict, dicts, text_of
from earpiece.wire.reply.assembly import as_parts
from earpiece.wire.request.shapes import Slot

_ROLES = {"developer": "system", "system": "system", "user": "user", "assistant": "assistant"}
_MOVED_NOTE = "The result is in the next user message."


def cannot_carry(place: str, what: str = "") -> BadRequest:
    subject = f"'{place}' ({what})" if what else f"'{place}'"
    return BadRequest(
        f"This request's audio has to go to the provider's chat route, which cannot carry "
        f"{subject}. Remove it. A request can hold the whole conversation in 'input', and "
        "tools of type 'function'.",
        param=place,
        code="unsupported_parameter",
    )


def to_messages(body: Json, changes: Changes) -> list[Json]:
    instructions = body.get("instructions")
    if not isinstance(instructions, str | None):
        raise _wrong_type("instructions", "text")
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    items = body.get("input")
    if not isinstance(items, str | list):
        raise _wrong_type("input", "text or a list of items")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    for index, item in enumerate(items):
        messages += _from_item(item, f"input[{index}]", changes)
    merged: list[Json] = []
    for role, run in groupby(messages, lambda message: message["role"]):
        merged += _MERGERS.get(role, list)(list(run))
    return merged


def _from_item(item: Any, place: str, changes: Changes) -> list[Json]:
    if not isinstance(item, dict):
        raise _wrong_type(place, "an object")
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        if not (role := _ROLES.get(str(item.get("role")))):
            raise _wrong_type(f"{place}.role", "user, assistant, system or developer")
        return [{"role": role, "content": _content(item.get("content"), f"{place}.content")}]
    if kind == "function_call":
        function = {"name": item.get("name"), "arguments": item.get("arguments")}
        call = {"id": item.get("call_id"), "type": "function", "function": function}
        # Gemini needs the signature back that it gave the call.
        call |= {"extra_content": item["extra_content"]} if item.get("extra_content") else {}
        return [{"role": "assistant", "tool_calls": [call]}]
    if kind == "function_call_output":
        content = _content(item.get("output"), f"{place}.output")
        if not isinstance(content, str):
            changes.note("moved", "input[].output")
        return [{"role": "tool", "tool_call_id": item.get("call_id"), "content": content}]
    if kind == "reasoning":
        return _from_reasoning(item, changes)
    raise cannot_carry(place, f"an item of type '{label(str(kind))}'")


def _from_reasoning(item: Json, changes: Changes) -> list[Json]:
    """SDKs send earlier reasoning back unasked, so it is dropped where chat would refuse it."""
    rules, text = changes.rules, text_of(item.get("content")) or text_of(item.get("summary"))
    for key in ("reasoning", "reasoning_content"):
        if text and (rules.takes_all or key in rules.message_keys["assistant"]):
            return [{"role": "assistant", key: text}]
    if text or item.get("encrypted_content"):
        changes.lose("dropped", "input[].reasoning", "in chat")
    return []


def _content(content: Any, place: str) -> str | list[Any]:
    """Text alone becomes one string, the only form that every server takes in every role."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise _wrong_type(place, "text or a list of parts")
    parts = [_part(part, f"{place}[{index}]") for index, part in enumerate(content)]
    texts = [part["text"] for part in dicts(parts) if part["type"] == "text"]
    return "\n".join(texts) if len(texts) == len(parts) else parts


def _part(part: Any, place: str) -> Json | Slot:
    match part:
        case Slot():
            return part
        case {"type": "input_text" | "output_text" | "text", "text": str(text)} | {
            "type": "refusal",
            "refusal": str(text),
        }:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": url} if url:
            detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": url, **detail}}
        case {"type": "input_file", "file_data": data} if data:
            name = {"filename": part["filename"]} if part.get("filename") else {}
            return {"type": "file", "file": {"file_data": data, **name}}
    for key in ("file_id", "file_url"):
        if as_dict(part).get(key):
            raise cannot_carry(f"{place}.{key}")
    raise cannot_carry(place, f"a part of type '{label(str(as_dict(part).get('type')))}'")


def _merge_system(run: list[Json]) -> list[Json]:
    """Many chat templates allow only one system message."""
    return [{"role": "system", "content": _joined([message["content"] for message in run])}]


def _merge_assistant(run: list[Json]) -> list[Json]:
    """A turn's reasoning, text and tool calls are separate items, but one chat message."""
    turn: Json = {"role": "assistant", "content": None}
    for key in ("content", "reasoning", "reasoning_content"):
        if values := [message[key] for message in run if message.get(key)]:
            turn[key] = _joined(values)
    if calls := [call for message in run for call in message.get("tool_calls", ())]:
        return [turn | {"tool_calls": calls}]
    return [turn | {"content": turn["content"] or ""}]


def _move_media(run: list[Json]) -> list[Json]:
    """A tool message holds only text, so a result with media follows in a user message."""
    moved: list[Any] = []
    for message in run:
        if isinstance(message["content"], list):
            heading = f"The result of tool call {message['tool_call_id']}:"
            moved += {"type": "text", "text": heading}, *message["content"]
            message["content"] = _MOVED_NOTE
    return [*run, {"role": "user", "content": moved}] if moved else run


def _joined(contents: list[Any]) -> str | list[Any]:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    return [part for content in contents for part in as_parts(content)]


def _wrong_type(place: str, wanted: str) -> BadRequest:
    return BadRequest(f"'{place}' must be {wanted}.", param=place, code="invalid_type")


_MERGERS = {"system": _merge_system, "assistant": _merge_assistant, "tool": _move_media}
