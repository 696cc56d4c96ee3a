"""A gateway's reports and scores, over HTTP."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from earpiece.errors import UsageError
from earpiece.providers.urls import is_loopback

SCORES_PER_POST = 5000
JSON = {"content-type": "application/json"}


class Refused(UsageError):
    """The gateway answered with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class GatewayClient:
    """Reads a running gateway's reports, and posts scores to it."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = _root(url)
        self.key = key.strip() if key else None
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise UsageError("The API key holds characters that cannot be sent in a header.")
        self.options: dict[str, Any] = {
            "base_url": self.url,
            "headers": {"authorization": f"Bearer {self.key}"} if self.key else {},
            # No read timeout: the gateway applies its own to the upstream.
            "timeout": httpx.Timeout(None, connect=30),
            "verify": httpx.create_ssl_context(),  # slow to make, so all clients share one
            "trust_env": not is_loopback(self.url.host),  # HTTP_PROXY is for other machines
        }

    @property
    def name(self) -> str:
        return str(self.url.copy_with(userinfo=b"")).rstrip("/")

    def stats(
        self, run: str, model: str | None = None, tasks: bool = False, by: str | None = None
    ) -> dict[str, Any]:
        return self._json("GET", "/stats", run=run, model=model, tasks=tasks or None, by=by)

    def compare(self, run: str, **choices: str | None) -> dict[str, Any]:
        return self._json("GET", "/stats/compare", run=run, **choices)

    def runs(self) -> list[str]:
        """Newest first."""
        return [entry["run"] for entry in self._json("GET", "/runs")["runs"]]

    def records(self, run: str, scores: bool = False) -> tuple[list[str], Iterator[dict[str, Any]]]:
        """Returns the reasons why records may be missing, and the records."""
        lines = self._lines(run, scores)
        return next(lines), lines

    def _lines(self, run: str, scores: bool) -> Iterator[Any]:
        with self.call("GET", "/records", run=run, scores=scores or None) as reply:
            gaps = json.loads(reply.headers.get("x-earpiece-gaps", "[]"))
            yield gaps or ["Redis is down"] * ("x-earpiece-partial" in reply.headers)
            rest = b""
            for block in reply.iter_bytes():  # `iter_lines` would also split a name at U+2028
                *lines, rest = (rest + block).split(b"\n")
                yield from map(json.loads, lines)

    def post_scores(self, run: str, rows: list[dict[str, Any]]) -> None:
        for start in range(0, len(rows), SCORES_PER_POST):
            self._json("POST", "/scores", rows[start : start + SCORES_PER_POST], run=run)

    def why_not_ready(self) -> str | None:
        try:
            self._json("GET", "/readyz")
        except Refused as error:
            return str(error)
        return None

    def _json(self, method: str, path: str, body: Any = None, **query: Any) -> dict[str, Any]:
        with self.call(method, path, body, **query) as reply:
            return dict(json.loads(reply.read()))

    @contextmanager
    def call(
        self, method: str, path: str, body: Any = None, **query: Any
    ) -> Iterator[httpx.Response]:
        params = {name: value for name, value in query.items() if value is not None}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        try:
            with (
                httpx.Client(**self.options) as client,
                client.stream(method, path, params=params, content=content, headers=JSON) as reply,
            ):
                if not reply.is_success:
                    reply.read()
                    hint = " Give --api-key, or set EARPIECE_API_KEY." * (reply.status_code == 401)
                    raise Refused(describe_error(reply) + hint, reply.status_code)
                yield reply
        except httpx.HTTPError as error:
            raise UsageError(self.describe_fault(error)) from None
        except json.JSONDecodeError:
            raise UsageError(f"{self.name} does not answer as an Earpiece gateway.") from None

    def describe_fault(self, error: httpx.HTTPError) -> str:
        cause = str(error).rstrip(".") or type(error).__name__
        return f"No answer from the gateway at {self.name}: {cause}. Is it running?"


def error_of(reply: httpx.Response) -> dict[str, Any]:
    try:
        return dict(reply.json()["error"])
    except (ValueError, LookupError, TypeError):
        return {}


def describe_error(reply: httpx.Response) -> str:
    if message := error_of(reply).get("message"):
        return str(message)
    text = " ".join(reply.text.split())[:200]
    return f"{reply.url.path} answered {reply.status_code} {reply.reason_phrase}: {text}"


def _root(text: str) -> httpx.URL:
    """Takes the address with or without `http://` and `/v1`."""
    text = text.strip().rstrip("/").removesuffix("/v1")
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 65536:
            return url
    except httpx.InvalidURL:
        pass
    raise UsageError("--gateway must be an address such as http://127.0.0.1:8080.")
