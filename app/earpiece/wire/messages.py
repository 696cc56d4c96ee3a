"""Reads the text of chat messages."""

from typing import Any

from earpiece.wire.body import dicts


def text_of(content: Any) -> str:
    """Returns a message's text, whether its content is a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(text for part in dicts(content) if isinstance(text := part.get("text"), str))
