"""Turns an upstream's error, in any of its shapes, into one `UpstreamError`."""

import html
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from earpiece.errors import GatewayError, UpstreamError
from earpiece.wire.body import Json, as_dict, dicts, dumps, loads
from earpiece.wire.secrets import without_queries

_MAX_MESSAGE, _SEARCHED = 4000, 16_000  # characters
_BASE64 = re.compile(
    r"(?:(?<=base64,)|UklGR|SUQz)[\w+/=.-]+"  # servers shorten a quote with dots
    r"|(?=[A-Za-z0-9+/]{0,47}[A-Z+])[A-Za-z0-9+/]{48,}={0,2}(?:\.{3}[A-Za-z0-9+/=]*)?"
)
_MARKUP = re.compile(r"<(script|style|head)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
}
_STATUSES = {
    **{kind: status for status, kind in _TYPES.items()},
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "invalid_api_key": 401,
    "not_found_error": 404,
    "model_not_found": 404,
    "insufficient_quota": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 503,
}
_BROKEN_OFF = ("error", "abort")


def from_status(status: int, raw: bytes, headers: Mapping[str, str]) -> UpstreamError:
    """The error of a reply whose status is not 200."""
    parsed = loads(raw)
    if 300 <= status < 400:
        where = headers.get("location", "").partition("?")[0][:200] or "no address"
        parsed = {
            "message": f"The upstream answered {status}, a redirect to {where}. Redirects are not "
            "followed, since they could leak a key: set its base_url to the final address."
        }
    elif not isinstance(parsed, dict | list):
        words = html.unescape(_MARKUP.sub(" ", raw[:16384].decode(errors="replace"))).split()
        parsed = {"message": " ".join(words)[:500]} if words else {}
    error = _build(_unwrap(parsed), status)
    error.retry_after = _retry_after(headers) or error.retry_after
    if error.should_retry is None:
        error.should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return error


def raise_if_error(reply: Any) -> None:
    """Raises the error that a body or event holds although its status was 200."""
    reply = reply[0] if isinstance(reply, list) and reply else reply
    if not isinstance(reply, dict):
        return
    if reply.get("error") or "error" in (reply.get("object"), reply.get("type")):
        raise _build(_unwrap(reply), None)
    holders = dicts(reply.get("choices"))
    if "x_groq" in reply or "response" in reply:
        holders += dicts([reply.get("x_groq"), reply.get("response")])
    for holder in holders:
        if holder.get("error"):
            raise _build(_unwrap(holder), None)
        if (reason := holder.get("finish_reason")) in _BROKEN_OFF:
            message = f"The upstream broke off its answer (finish_reason '{reason}')."
            raise UpstreamError(message, code="answer_broken_off")


def _unwrap(body: Any) -> Json:
    body = as_dict(body[0] if isinstance(body, list) and body else body)
    inner = body.get("error")
    if isinstance(inner, str) and inner:
        return {**body, "message": body.get("message") or inner}
    return as_dict(inner) or body


def _build(fields: Json, status: int | None) -> UpstreamError:
    said = next(filter(None, map(fields.get, ("message", "detail", "title"))), fields or None)
    message = said if isinstance(said, str | None) else dumps(said).decode()
    if isinstance(behind := as_dict(fields.get("metadata")).get("raw"), str):
        message = f"{message}: {behind}"  # OpenRouter keeps the real provider's words here
    error = UpstreamError(message or f"The upstream answered with status {status}.")
    kind, param, code = map(fields.get, ("type", "param", "code"))
    status = status or _status_within(fields)
    error.status = status if 400 <= status <= 599 else 502
    usual = "upstream_error" if error.status >= 500 else "invalid_request_error"
    error.type = kind if kind and isinstance(kind, str) else _TYPES.get(error.status, usual)
    error.param = param if isinstance(param, str) else None
    error.code = code if type(code) in (str, int) else None
    if _is_out_of_quota(error, fields):
        error.should_retry = False  # waiting does not refill it, and an SDK would retry a 429
    for detail in dicts(fields.get("details")):  # Gemini's stand-in for retry-after
        error.retry_after = error.retry_after or _seconds(str(detail.get("retryDelay")).rstrip("s"))
    return error


def _is_out_of_quota(error: UpstreamError, fields: Json) -> bool:
    """Gemini has one code for all its limits, and names a daily one only in the details."""
    limits = (
        one for detail in dicts(fields.get("details")) for one in dicts(detail.get("violations"))
    )
    is_daily = any("PerDay" in str(limit.get("quotaId")) for limit in limits)
    return is_daily or error.status == 402 or "insufficient_quota" in (error.code, error.type)


def _status_within(fields: Json) -> int:
    for hint in map(str, map(fields.get, ("code", "status", "status_code", "type"))):
        if re.fullmatch(r"[45][0-9][0-9]", hint):
            return int(hint)
        if hint in _STATUSES:
            return _STATUSES[hint]
    return 502


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if milliseconds := _seconds(headers.get("retry-after-ms", "")):
        return milliseconds / 1000
    text = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        return _seconds(text) or max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


def _seconds(text: str) -> float | None:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    return None


def scrub(error: GatewayError, secrets: Iterable[str]) -> None:
    """Takes keys, the secrets in URLs and quoted audio out of an error."""
    # A shorter key, such as "EMPTY" or "x", guards nothing and would match ordinary words.
    keys = sorted((key for key in secrets if len(key) > 5), key=len, reverse=True)

    def clean(text: str) -> str:
        for key in keys:
            text = text.replace(key, "[key]")
        if len(text) > 2 * _SEARCHED:  # the cause stands at either end of a long quote
            text = text[:_SEARCHED] + text[-_SEARCHED:]
        return _BASE64.sub("[base64]", without_queries(text))[:_MAX_MESSAGE]

    error.message, error.type = clean(error.message), clean(error.type)
    error.param = error.param and clean(error.param)
    error.code = clean(error.code) if isinstance(error.code, str) else error.code
