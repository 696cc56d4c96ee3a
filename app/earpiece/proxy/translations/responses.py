"""Serves a Responses request with audio through chat, if the provider takes it only there."""

from dataclasses import replace
from itertools import groupby
from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes, label
from earpiece.providers.fields import kinds
from earpiece.providers.model import Rules
from earpiece.providers.parameters import lift_extra_body
from earpiece.proxy.routing import Target
from earpiece.routes.base import Route, wrong_type
from earpiece.routes.chat import CHAT
from earpiece.wire.body import Json, as_dict, dicts, text_of
from earpiece.wire.reply.assembly import as_parts
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot

# These need state on the server, or ask for output that a response has no place for.
_REFUSED = (
    *("previous_response_id", "conversation", "prompt", "background", "background_options"),
    *("context_management", "max_tool_calls", "access_programs", "storage_routing", "image"),
    *("messages", "n", "audio", "modalities"),
)
_DROPPED = ("store", "truncation")
# The response repeats `metadata`, and a translated stream has none of the `stream_options`.
_NOT_SENT = ("input", "instructions", "metadata", "stream_options")
_LOGPROBS = "message.output_text.logprobs"
# Reasoning is returned as plain text, which a client can send back as it would the encrypted form.
_INCLUDED = (_LOGPROBS, "reasoning.encrypted_content")
_ON_CHAT = "once a request is translated to chat"
_ROLES = {"developer": "system", "system": "system", "user": "user", "assistant": "assistant"}
_MOVED_NOTE = "The result is in the next user message."


def needs_chat(route: Route, request: Request, target: Target) -> bool:
    if not request.slots:  # a transcriber may already have put text in place of the audio
        is_due = bool(target.settings.transcriber) and target.rules(route) is None
    # A user who sets either of these describes how the backend takes audio in chat.
    elif target.settings.audio_via == "transcriptions" or target.upstream.settings.audio_format:
        is_due = True
    else:
        is_due = not ((own := target.rules(route)) and own.audio)
    return is_due and target.rules(CHAT) is not None


def to_chat(
    route: Route, request: Request, fields: Json, rules: Rules, strict: bool
) -> tuple[Json, list[str]]:
    changes = Changes(rules, strict)
    changes.note("translated", route.name, rules.route.name)
    body = to_chat_body(lift_extra_body(fields, changes), changes)
    contents = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
    carried = {part for content in contents for part in content if isinstance(part, Slot)}
    if lost := next((slot for slot in request.slots if slot not in carried), None):
        raise _cannot_carry(lost.place, "audio outside a message or a tool's result")
    return body, changes.listed()


def stand_in(request: Request, chat: Json) -> Request:
    """A Responses stream always ends with the usage, even from a provider without this option."""
    asked = chat | {"stream_options": {"include_usage": True}}
    return replace(request, body=asked, messages_key="messages")


def to_chat_body(body: Json, changes: Changes) -> Json:
    """Returns the chat body. Fields that Responses does not define, such as `top_k`, stay."""
    chat = {name: value for name, value in body.items() if name not in _NOT_SENT}
    for name in (*_REFUSED, *_DROPPED):
        if kinds("responses")[name].is_neutral(chat.pop(name, None)):
            continue
        if name in _REFUSED:
            raise _cannot_carry(name)
        changes.lose("dropped", name, _ON_CHAT)
    if (limit := chat.pop("max_output_tokens", None)) is not None:
        chat[_token_limit_name(changes)] = limit
    chat |= _text_options(_take(chat, "text", dict), changes)
    chat |= _reasoning_options(_take(chat, "reasoning", dict), changes)
    included = _take(chat, "include", list)
    if _LOGPROBS in included or chat.get("top_logprobs"):
        chat["logprobs"] = True
    else:
        chat.pop("top_logprobs", None)
    if any(name not in _INCLUDED for name in included):
        changes.lose("dropped", "include", _ON_CHAT)
    tools, choice = _take(chat, "tools", list), chat.pop("tool_choice", None)
    if tools or choice not in (None, "auto", "none"):
        chat |= _tool_options(tools, choice)
    else:  # chat refuses this without tools
        chat.pop("parallel_tool_calls", None)
    return chat | {"messages": _messages(body, changes)}


def _take(fields: Json, name: str, kind: type) -> Any:
    """Removes a field that must be an object or a list, and returns it or an empty one."""
    value = fields.pop(name, None)
    if value is not None and not isinstance(value, kind):
        raise wrong_type(name, "an object" if kind is dict else "a list")
    return value or kind()


def _token_limit_name(changes: Changes) -> str:
    """The provider's own name, so that no rename is reported of a field that nobody sent."""
    return changes.rules.renames.get("max_completion_tokens", "max_completion_tokens")


def _text_options(text: Json, changes: Changes) -> Json:
    options = _only(text, "text", ("format", "verbosity"), changes)
    match options.pop("format", None):
        case None | {"type": "text"}:
            pass
        case {"type": "json_object"}:
            options["response_format"] = {"type": "json_object"}
        case {"type": "json_schema", **schema}:
            options["response_format"] = {"type": "json_schema", "json_schema": _given(schema)}
        case _:
            raise _cannot_carry("text.format")
    return options


def _reasoning_options(reasoning: Json, changes: Changes) -> Json:
    chosen = {name: value for name, value in reasoning.items() if value != "auto"}
    effort = _only(chosen, "reasoning", ("effort",), changes).get("effort")
    return {"reasoning_effort": effort} if effort else {}


def _only(options: Json, place: str, known: tuple[str, ...], changes: Changes) -> Json:
    """Returns the `known` members of `options`, and reports the others as dropped."""
    given = _given(options)
    for name in [name for name in given if name not in known]:
        changes.lose("dropped", f"{place}.{name}", _ON_CHAT)
        del given[name]
    return given


def _tool_options(tools: list[Any], choice: Any) -> Json:
    functions = [_function(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
    match choice:
        case None | str():
            pass
        case {"type": "function", "name": name}:
            choice = {"type": "function", "function": {"name": name}}
        case {"type": "allowed_tools", "mode": mode, "tools": allowed}:
            # Few chat servers know `allowed_tools`, so they are shown only those tools.
            names = {str(tool.get("name")) for tool in dicts(allowed)}
            functions, choice = [f for f in functions if str(f.get("name")) in names], mode
        case _:
            raise _cannot_carry("tool_choice")
    wrapped = [{"type": "function", "function": function} for function in functions]
    return _given({"tools": wrapped, "tool_choice": choice})


def _function(tool: Any, place: str) -> Json:
    kind = as_dict(tool).get("type")
    if kind != "function":
        raise _cannot_carry(place, f"a tool of type '{label(str(kind))}'")
    if tool.get("defer_loading"):
        raise _cannot_carry(f"{place}.defer_loading")
    if not isinstance(tool.get("name"), str):
        message = f"'{place}' needs a 'name' beside its 'type'."
        raise BadRequest(message, param=f"{place}.name", code="invalid_type")
    return _given({key: tool.get(key) for key in ("name", "description", "parameters", "strict")})


def _given(fields: dict[Any, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _messages(body: Json, changes: Changes) -> list[Json]:
    instructions = body.get("instructions")
    if not isinstance(instructions, str | None):
        raise wrong_type("instructions", "text")
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    items = body.get("input")
    if not isinstance(items, str | list):
        raise wrong_type("input", "text or a list of items")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    for index, item in enumerate(items):
        messages += _from_item(item, f"input[{index}]", changes)
    merged: list[Json] = []
    for role, run in groupby(messages, lambda message: message["role"]):
        merged += _MERGERS.get(role, list)(list(run))
    return merged


def _from_item(item: Any, place: str, changes: Changes) -> list[Json]:
    if not isinstance(item, dict):
        raise wrong_type(place, "an object")
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        if not (role := _ROLES.get(str(item.get("role")))):
            raise wrong_type(f"{place}.role", "user, assistant, system or developer")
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
    raise _cannot_carry(place, f"an item of type '{label(str(kind))}'")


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
        raise wrong_type(place, "text or a list of parts")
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
            raise _cannot_carry(f"{place}.{key}")
    raise _cannot_carry(place, f"a part of type '{label(str(as_dict(part).get('type')))}'")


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


def _cannot_carry(place: str, what: str = "") -> BadRequest:
    subject = f"'{place}' ({what})" if what else f"'{place}'"
    return BadRequest(
        f"This request's audio has to go to the provider's chat route, which cannot carry "
        f"{subject}. Remove it. A request can hold the whole conversation in 'input', and "
        "tools of type 'function'.",
        param=place,
        code="unsupported_parameter",
    )


_MERGERS = {"system": _merge_system, "assistant": _merge_assistant, "tool": _move_media}
