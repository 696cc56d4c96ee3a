"""The contract between the runner and a sender, and how a chat reply is read."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from earpiece.wire.reply.reasoning import said_text

Body = dict[str, Any]


class Failed(Exception):
    """One sample could not be run. `cause` is a short code, for the run's summary."""

    def __init__(self, message: str, cause: str = "failed") -> None:
        super().__init__(message)
        self.cause = cause


class Rejected(Failed):
    """The gateway answered with an error. `outage` means that others will fail too."""

    def __init__(self, message: str, cause: str, param: str | None, *, outage: bool) -> None:
        super().__init__(message, cause)
        self.param, self.outage = param, outage


class Declined(Failed):
    """The model or its server refused the sample, which therefore counts as wrong."""

    def __init__(self, message: str, request_id: str) -> None:
        super().__init__(message, "refused")
        self.request_id = request_id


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
            spoken = (message.get("audio") or {}).get("transcript")
            text = said_text(message.get("content")) or spoken
        except (LookupError, TypeError, AttributeError):
            fault = "The reply is not a chat completion from an Earpiece gateway."
            raise Failed(fault, "bad_reply") from None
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
