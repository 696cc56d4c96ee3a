"""A gateway's reports, plans and scores, over HTTP."""

import asyncio
import json
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from typing import Any, TypeVar

import httpx

from earpiece.errors import UsageError
from earpiece.providers.urls import proxy_for
from earpiece.settings import Settings
from earpiece.store.gaps.causes import Gap, read_gap_headers
from earpiece.wire.body import Json, as_dict, dicts, loads

BYTES_PER_POST = 1 << 19
CONNECT_SECONDS = 30
LOST_CONNECTIONS = 4  # that one call survives. The call itself may be what breaks them.
_POLL_SECONDS, _HEALTH_SECONDS = 0.5, 10

T = TypeVar("T")


class Refused(UsageError):
    """The gateway answered with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Away(UsageError):
    """The gateway did not answer."""


class GatewayClient:
    """Reads a running gateway's reports, and posts plans and scores to it."""

    def __init__(self, url: str, key: str | None = None) -> None:
        root, key = _root(url), (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError("The API key holds characters that cannot be sent in a header.")
        self.name = str(root.copy_with(userinfo=b"")).rstrip("/")
        self.headers = {"content-type": "application/json"}
        if root.userinfo:
            login = b64encode(f"{root.username}:{root.password}".encode()).decode()
            self.headers["authorization"] = f"Basic {login}"
        elif key:
            self.headers["authorization"] = f"Bearer {key}"
        self.proxy = proxy_for(self.name)
        # Certificates are slow to load, so all connections share them, and plain HTTP gets none.
        is_plain = root.scheme == "http" and not self.proxy
        self.tls = (
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else httpx.create_ssl_context()
        )
        self.own_settings: Settings | None = None  # if this command started it
        self.patience = 0.0  # how many seconds `wait_until_up` waits
        self.on_wait: Callable[[str], None] = lambda message: None

    def stats(
        self,
        run: str,
        model: str | None = None,
        tasks: bool = False,
        by: str | None = None,
        shared: bool = False,
        **directions: Any,
    ) -> Json:
        choices = {"model": model, "tasks": tasks or None, "by": by, "shared": shared or None}
        return self._json("GET", "/stats", run=run, **choices, **directions)

    def compare(self, run: str, **choices: Any) -> Json:
        return self._json("GET", "/stats/compare", run=run, **choices)

    def table(self, run: str, **choices: Any) -> Json:
        return self._json("GET", "/stats/table", run=run, **choices)

    def errors(self, run: str, **choices: Any) -> Json:
        return self._json("GET", "/stats/errors", run=run, **choices)

    def runs(self) -> list[str]:
        """Newest first."""
        return [entry["run"] for entry in self._json("GET", "/runs")["runs"]]

    def models(self) -> list[Json]:
        return dicts(self._json("GET", "/v1/models").get("data"))

    def records(self, run: str, scores: bool = False) -> tuple[list[Gap], Iterator[Json]]:
        """Returns the reasons why records may be missing, and the records."""
        lines = self._lines(run, scores)
        return next(lines), lines

    def _lines(self, run: str, scores: bool) -> Iterator[Any]:
        with self.call("GET", "/records", run=run, scores=scores or None) as reply:
            yield read_gap_headers(reply.headers)
            rest = b""
            for block in reply.iter_bytes():  # `iter_lines` would also split a name at U+2028
                *lines, rest = (rest + block).split(b"\n")
                yield from map(json.loads, lines)

    def post_scores(self, run: str, rows: Iterable[Json]) -> None:
        for batch in json_lists(map(_encode, rows)):
            self._json("POST", "/scores", batch, run=run)

    def post_plan(self, run: str, rows: Iterable[Json], *, replace: bool = False) -> None:
        """With `replace`, the rows must be one model's, and they void its earlier plan."""
        for number, batch in enumerate(json_lists(map(_encode, rows))):
            self._json("POST", "/plan", batch, run=run, replace=(replace and not number) or None)

    def drop_from_plan(self, run: str, model: str) -> None:
        self._json("POST", "/plan", b"[]", run=run, drop=model)

    def why_not_ready(self) -> str | None:
        try:
            self._json("GET", "/readyz")
        except Refused as error:
            return str(error)
        return None

    async def wait_until_up(self) -> None:
        """Waits for a gateway that restarts. Raises `Away` once `patience` has run out."""
        deadline, has_told = time.monotonic() + self.patience, False
        while fault := await in_thread(self._absence):
            if time.monotonic() >= deadline:
                raise fault
            if not has_told:
                self.on_wait(f"The gateway is away. Waiting up to {self.patience:g} s for it.")
                has_told = True
            await asyncio.sleep(_POLL_SECONDS)

    async def patiently(self, action: Callable[..., T], *arguments: Any) -> T:
        """Calls `action` in a thread, and again if the gateway restarts during it."""
        for _ in range(LOST_CONNECTIONS):
            try:
                return await in_thread(action, *arguments)
            except Away:
                await self.wait_until_up()
        return await in_thread(action, *arguments)

    def _absence(self) -> UsageError | None:
        try:
            with self.call("GET", "/healthz", seconds=_HEALTH_SECONDS):
                return None
        except UsageError as error:  # a proxy in front of it may answer with any status
            return Away(str(error))

    def _json(self, method: str, path: str, body: Any = None, **query: Any) -> Json:
        with self.call(method, path, body, **query) as reply:
            return as_dict(json.loads(reply.read()))

    @contextmanager
    def call(
        self, method: str, path: str, body: Any = None, seconds: float | None = None, **query: Any
    ) -> Iterator[httpx.Response]:
        params = {name: value for name, value in query.items() if value is not None}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        timeout = httpx.Timeout(seconds, connect=seconds or CONNECT_SECONDS)
        try:
            with httpx.stream(
                method,
                self.name + path,
                params=params,
                content=content,
                headers=self.headers,
                timeout=timeout,
                proxy=self.proxy,
                verify=self.tls,
                trust_env=False,
            ) as reply:
                if not reply.is_success:
                    status, raw = reply.status_code, reply.read()
                    message = describe_error(path, status, raw)
                    if status == 401:
                        message += " Give --api-key, or set EARPIECE_API_KEY."
                    raise Away(message) if is_away(status, raw) else Refused(message, status)
                yield reply
        except httpx.HTTPError as error:
            raise Away(self.describe_fault(error)) from None
        except json.JSONDecodeError:
            raise UsageError(f"{self.name} does not answer as an Earpiece gateway.") from None

    def describe_fault(self, error: Exception) -> str:
        cause = str(error).rstrip(".") or type(error).__name__
        return f"No answer from the gateway at {self.name}: {cause}. Is it running?"


def judge_run(run: str) -> str:
    """Names the run that holds the judge's requests, apart from the models' figures."""
    return f"{run}-judge"


def error_of(raw: bytes) -> Json:
    return as_dict(as_dict(loads(raw)).get("error"))


def is_away(status: int, raw: bytes) -> bool:
    """Is this the reply of a proxy that cannot reach the gateway? Ours always hold an `error`."""
    return status in (502, 503, 504) and not error_of(raw)


def describe_error(path: str, status: int, raw: bytes) -> str:
    text = " ".join(raw[:1000].decode(errors="replace").split())[:200]
    return str(error_of(raw).get("message") or f"{path} answered {status}: {text}")


def json_lists(rows: Iterable[bytes], most_bytes: int = BYTES_PER_POST) -> Iterator[bytes]:
    """Joins rows of JSON into lists. A row of more than `most_bytes` is alone in its list."""
    batch, size = list[bytes](), 0
    for row in rows:
        if batch and size + len(row) > most_bytes:
            yield b"[%s]" % b",".join(batch)
            batch, size = [], 0
        batch.append(row)
        size += len(row)
    if batch:
        yield b"[%s]" % b",".join(batch)


def _encode(row: Json) -> bytes:
    return json.dumps(row).encode()


async def in_thread(action: Callable[..., T], *arguments: Any) -> T:
    """As `asyncio.to_thread`, but Ctrl-C does not wait for a long download or a stalled call."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(action(*arguments))
        except Exception as error:
            result.set_exception(error)

    Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(result)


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
