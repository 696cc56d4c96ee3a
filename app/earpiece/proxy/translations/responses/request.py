"""Rewrites a Responses request's fields as those of a chat request."""

from typing import Any

from earpiece.errors import BadRequest
from earpiece.providers.changes import Changes, label
from earpiece.providers.fields import kinds
from earpiece.proxy.translations.responses.items import cannot_carry, to_messages
from earpiece.wire.body import Json, as_dict, dicts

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


def to_chat_body(body: Json, changes: Changes) -> Json:
    """Returns the chat body. Fields that Responses does not define, such as `top_k`, stay."""
    chat = {name: value for name, value in body.items() if name not in _NOT_SENT}
    for name in (*_REFUSED, *_DROPPED):
        if kinds("responses")[name].is_neutral(chat.pop(name, None)):
            continue
        if name in _REFUSED:
            raise cannot_carry(name)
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
    return chat | {"messages": to_messages(body, changes)}


def _take(fields: Json, name: str, kind: type) -> Any:
    """Removes a field that must be an object or a list, and returns it or an empty one."""
    value = fields.pop(name, None)
    if value is not None and not isinstance(value, kind):
        wanted = "an object" if kind is dict else "a list"
        raise BadRequest(f"'{name}' must be {wanted}.", param=name, code="invalid_type")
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
            raise cannot_carry("text.format")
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
            raise cannot_carry("tool_choice")
    wrapped = [{"type": "function", "function": function} for function in functions]
    return _given({"tools": wrapped, "tool_choice": choice})


def _function(tool: Any, place: str) -> Json:
    kind = as_dict(tool).get("type")
    if kind != "function":
        raise cannot_carry(place, f"a tool of type '{label(str(kind))}'")
    if tool.get("defer_loading"):
        raise cannot_carry(f"{place}.defer_loading")
    if not isinstance(tool.get("name"), str):
        message = f"'{place}' needs a 'name' beside its 'type'."
        raise BadRequest(message, param=f"{place}.name", code="invalid_type")
    return _given({key: tool.get(key) for key in ("name", "description", "parameters", "strict")})


def _given(fields: dict[Any, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
