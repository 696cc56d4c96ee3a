"""What a way of sending must return, and how a chat reply is read."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

Body = dict[str, Any]


class Failed(Exception):
    """One sample failed. With `outage`, the cause is not the task's, so the next will fail too."""

    def __init__(self, message: str, *, outage: bool = False) -> None:
        super().__init__(message)
        self.outage = outage


@dataclass(frozen=True)
class Answer:
    request_id: str
    text: str
    changes: list[str]
    reply: Body  # without its audio

    @classmethod
    def read(cls, reply: Any, headers: Mapping[str, str]) -> Self:
        try:
            request_id = headers["x-earpiece-request-id"]
            text = _text(reply["choices"][0]["message"])
        except (LookupError, TypeError, AttributeError):
            raise Failed("The reply is not a chat completion from an Earpiece gateway.") from None
        changes = [c.strip() for c in headers.get("x-earpiece-changes", "").split(",") if c]
        return cls(request_id, text, changes, _without_audio(reply))


Send = Callable[[Body], Awaitable[Answer]]
"""Sends a chat request through a gateway. Raises `Failed`."""


def _text(message: Body) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content)
    return str(content or (message.get("audio") or {}).get("transcript") or "")


def _without_audio(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        kept = (name for name in value if not (name == "data" and "audio" in key))
        return {name: _without_audio(value[name], name) for name in kept}
    if isinstance(value, list):
        return [_without_audio(item, key) for item in value]
    return None if isinstance(value, str) and value.startswith("data:audio/") else value
