"""Sends single requests down the real pipeline from within the process, for `earpiece check`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from earpiece.errors import GatewayError
from earpiece.proxy.admission.budget import Budget, Lease
from earpiece.proxy.answers.models import models_of
from earpiece.proxy.exchange import Exchange, Identity
from earpiece.proxy.pipeline import Pipeline
from earpiece.routes import Route
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.upstream.upstream import Caller, Upstream
from earpiece.wire.body import Json, as_dict, dumps, loads
from earpiece.wire.reply.errors import scrub
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request.options import UrlOptions

_WAIT_SECONDS = 120


class ProbeResult(NamedTuple):
    """The gateway's answer to one request."""

    status: int
    body: Json
    was_sent: bool  # False if the gateway refused it before any call

    @property
    def text(self) -> str:
        """What the model said, on one line."""
        stats = ReplyStats()
        stats.add(self.body)
        return " ".join("".join(stats.texts).split())

    @property
    def message(self) -> str:
        """The error's message, if there is one."""
        return str(as_dict(self.body.get("error")).get("message", ""))


class Probe:
    """A client of a pipeline in this process, which needs no server."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self.router = pipeline, pipeline.router

    async def send(self, route: Route, body: Json) -> ProbeResult:
        client = _BufferClient(dumps(body))
        exchange = Exchange(route, {}, Identity(), client, Lease(Budget(0)))
        await self._pipeline.handle(exchange, UrlOptions())
        return ProbeResult(
            client.status, as_dict(loads(client.reply)), any(c.tries for c in exchange.callers)
        )

    async def models(self, upstream: Upstream) -> ProbeResult:
        try:
            served = await models_of(upstream, Caller(None, {}))
        except GatewayError as error:
            scrub(error, upstream.address.private_texts)
            return ProbeResult(error.status, error.body(), True)
        return ProbeResult(200, {"data": list(served.values())}, True)


@asynccontextmanager
async def open_probe(settings: Settings) -> AsyncIterator[Probe]:
    """The probe stores no records, does not wait for a loading upstream, and uses no fallbacks."""
    with TemporaryDirectory(prefix="earpiece-check-") as folder:
        settings = settings.model_copy(
            update={"data_dir": Path(folder), "redis_url": None}, deep=True
        )
        for model in settings.models.values():
            model.fallbacks = []
        store = Store(settings)
        pipeline = Pipeline(settings, store, Metrics((), has_redis=False), None)
        for upstream in pipeline.router.upstreams.values():
            upstream.settings.startup_wait_seconds = 0
            upstream.settings.retries = min(upstream.settings.retries, 1)
            upstream.settings.timeout_seconds = min(
                upstream.settings.timeout_seconds, _WAIT_SECONDS
            )
        await store.start()
        try:
            yield Probe(pipeline)
        finally:
            await pipeline.close()
            await store.close()


class _BufferClient:
    """A `Client` that is a pair of buffers."""

    is_streaming = has_left = False

    def __init__(self, request: bytes) -> None:
        self._request, self.status, self.reply = request, 0, b""

    async def read_body(self, lease: Lease) -> bytes:
        return self._request

    def stop_watching(self) -> None:
        pass

    async def start(self, status: int, headers: dict[str, str], length: int | None) -> None:
        self.status = status

    async def send(self, data: bytes, *, more: bool = True) -> None:
        self.reply += data
