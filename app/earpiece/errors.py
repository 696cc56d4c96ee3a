"""The errors that a user can meet. Faults of libraries become one of these at the boundary."""

import errno
import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any


class UsageError(Exception):
    """A command cannot go on: a bad setting, file or argument. The text names cause and fix."""


class GatewayError(Exception):
    """A request fails, and the client gets an OpenAI error body."""

    status = 500
    type = "server_error"
    code: str | int | None = "internal_error"
    extra_headers: tuple[tuple[str, str], ...] = ()

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code or self.code
        self.retry_after = retry_after
        # The value of `x-should-retry`; None leaves the choice to the client.
        self.should_retry: bool | None = None
        self.upstream_headers: Mapping[str, str] = {}  # of the reply that caused it, if any

    def body(self) -> dict[str, Any]:
        fields = {"message": self.message, "type": self.type, "param": self.param}
        # Some upstreams give a number, but OpenAI's type of `code` is a string.
        return {"error": {**fields, "code": None if self.code is None else str(self.code)}}

    def headers(self) -> dict[str, str]:
        headers = dict(self.extra_headers)
        if wait := self.retry_after or (1 if self.status == 429 else None):
            headers["retry-after"] = str(math.ceil(wait))
        if self.should_retry is not None:
            headers["x-should-retry"] = str(self.should_retry).lower()
        return headers


class BadRequest(GatewayError):
    status, type, code = 400, "invalid_request_error", "invalid_request"


class BadAudio(BadRequest):
    code = "invalid_audio"


class Unauthorized(GatewayError):
    status, type, code = 401, "authentication_error", "invalid_api_key"


class Forbidden(GatewayError):
    status, type, code = 403, "permission_error", "origin_not_allowed"


class NotFound(GatewayError):
    status, type, code = 404, "invalid_request_error", "not_found"


class WrongMethod(GatewayError):
    status, type, code = 405, "invalid_request_error", "method_not_allowed"

    def __init__(self, allowed: str) -> None:
        super().__init__(f"This route takes only {allowed}.")
        self.extra_headers = (("allow", allowed),)


class SlowSender(GatewayError):
    status, type, code = 408, "invalid_request_error", "body_timeout"
    extra_headers = (("connection", "close"),)


class TooLarge(GatewayError):
    status, type, code = 413, "invalid_request_error", "too_large"


class Overloaded(GatewayError):
    status, type, code = 429, "rate_limit_error", "overloaded"


class OutOfMemory(Overloaded):
    def __init__(self) -> None:
        super().__init__(
            "Too many requests are waiting for memory. Send fewer at once, or raise "
            "max_inflight_mb or max_waiting."
        )


class HungUp(GatewayError):
    """The client left before its answer. Nobody receives this; it is only recorded."""

    status, type, code = 499, "client_error", "client_disconnected"


class Unreachable(GatewayError):
    status, type, code = 502, "upstream_error", "upstream_unreachable"


class BadReply(GatewayError):
    status, type, code = 502, "upstream_error", "bad_upstream_reply"


class ReplyTooLarge(BadReply):
    code = "reply_too_large"

    def __init__(self, max_bytes: int) -> None:
        super().__init__(
            f"The upstream's reply, or one event of its stream, is over {max_bytes / 2**20:g} MiB. "
            "Ask for less, or raise max_reply_mb."
        )
        self.should_retry = False


class Unavailable(GatewayError):
    status, type, code = 503, "server_error", "unavailable"


class TimedOut(GatewayError):
    status, type, code = 504, "upstream_error", "upstream_timeout"


class UpstreamError(GatewayError):
    """The upstream's own refusal. Its status, type and code are set on the instance."""

    status, type, code = 502, "upstream_error", None


def out_of_handles(fault: BaseException) -> Unavailable | None:
    """Returns the error to report, if `fault` comes from the limit on open files."""
    if getattr(fault, "errno", None) not in (errno.EMFILE, errno.ENFILE):
        return None
    return Unavailable(
        "The gateway has too many open files. Send fewer requests at once, or raise its limit "
        "with 'ulimit -n'.",
        code="too_many_open_files",
    )


def release_frames(fault: BaseException | None) -> None:
    """A traceback is a cycle that holds a request's audio until the next full collection."""
    while fault is not None:
        fault.__traceback__, fault = None, fault.__context__


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name or lists them all."""
    names = sorted(known)
    if nearest := get_close_matches(name.lower().replace("-", "_"), names, n=1):
        return f" Did you mean '{nearest[0]}'?"
    return f" Use one of: {', '.join(names)}." if names else ""
