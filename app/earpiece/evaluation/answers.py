"""The contract between the runner and a sender, and how a chat reply is read."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from earpiece.wire.messages import text_of

Body = dict[str, Any]


class Failed(Exception):
    """One sample failed. `outage` means that the model is down, so others will fail too."""

    def __init__(self, message: str, *, outage: bool = False) -> None:
        super().__init__(message)
        self.outage = outage


@dataclass(frozen=True)
class Answer:
    """A model's reply to one request."""

    request_id: str
    text: str
    changes: list[str]
    reply: Body  # without its audio

    @classmethod
    def read(cls, reply: Any, headers: Mapping[str, str]) -> Self:
        try:
            request_id = headers["x-earpiece-request-id"]
            message = reply["choices"][0]["message"]
            text = text_of(message.get("content")) or (message.get("audio") or {}).get("transcript")
        except (LookupError, TypeError, AttributeError):
            raise Failed("The reply is not a chat completion from an Earpiece gateway.") from None
        changes = [c.strip() for c in headers.get("x-earpiece-changes", "").split(",") if c]
        return cls(request_id, str(text or ""), changes, _without_audio(reply))


Send = Callable[[Body], Awaitable[Answer]]
"""Sends a chat request through a gateway. Raises `Failed`."""


def _without_audio(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        kept = (name for name in value if not (name == "data" and "audio" in key))
        return {name: _without_audio(value[name], name) for name in kept}
    if isinstance(value, list):
        return [_without_audio(item, key) for item in value]
    return None if isinstance(value, str) and value.startswith("data:audio/") else value
