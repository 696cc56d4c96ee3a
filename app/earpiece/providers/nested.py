"""Adapts the keys below the top level: of messages, tools and `stream_options`.

Each function returns a new object. A message's `content` is never looked into.
"""

from typing import Any

from earpiece.providers.changes import Changes

# Two names for the reasoning of an earlier turn.
_SYNONYMS = {"reasoning": "reasoning_content", "reasoning_content": "reasoning"}


def apply(fields: dict[str, Any], changes: Changes) -> None:
    if isinstance(messages := fields.get("messages"), list):
        fields["messages"] = [_message(m, index, changes) for index, m in enumerate(messages)]
    if isinstance(tools := fields.get("tools"), list):
        fields["tools"] = [_tool(tool, f"tools[{i}]", changes) for i, tool in enumerate(tools)]
    if "stream_options" in fields:
        options = fields["stream_options"]
        fields["stream_options"] = _members(options, "stream_options", "stream_options", changes)


def _message(message: Any, index: int, changes: Changes) -> Any:
    if not isinstance(message, dict):
        return message
    by_role = changes.rules.message_keys
    allowed = by_role.get(str(message.get("role")), by_role["user"])
    kept: dict[str, Any] = {}
    for key, value in message.items():
        if value is None and not changes.rules.nulls:
            continue
        other = _SYNONYMS.get(key, key)
        if key in ("role", "content") or key in allowed:
            kept.setdefault(key, value)
        elif value and other in allowed and message.get(other) in (None, "", value):
            kept[other] = value
            changes.note("renamed", f"messages[].{key}", other)
        else:
            changes.leave_out(f"messages[].{key}", value, place=f"messages[{index}].{key}")
    return kept


def _tool(tool: Any, place: str, changes: Changes) -> Any:
    tool = _members(tool, "tools[]", place, changes)
    if isinstance(tool, dict) and "function" in tool:
        function = tool["function"]
        tool["function"] = _members(function, "tools[].function", f"{place}.function", changes)
    return tool


def _members(value: Any, name: str, place: str, changes: Changes) -> Any:
    """Removes the members that only vLLM knows, and leaves all others."""
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, member in value.items():
        path = f"{name}.{key}"
        if changes.kind(path).vllm_only and not changes.rules.allows(path):
            changes.leave_out(path, member, place=f"{place}.{key}")
        elif member is not None or changes.rules.nulls:
            kept[key] = member
    return kept
