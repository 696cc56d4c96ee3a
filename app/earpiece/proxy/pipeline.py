"""A request's whole way: read, label, route, find audio, prepare, send, relay or join, finish."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from earpiece.audio.formats.headers import sniff
from earpiece.errors import GatewayError, HungUp, Overloaded, Unavailable, release_frames
from earpiece.proxy.answering import Answerer
from earpiece.proxy.clips import Clip, ClipReader
from earpiece.proxy.exchange import JSON, Exchange, Last
from earpiece.proxy.finish import finish
from earpiece.proxy.fitting import Fitter
from earpiece.proxy.models import list_models
from earpiece.proxy.offload import offload
from earpiece.proxy.routing import Router
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.wire.body import dumps
from earpiece.wire.reply.errors import scrub
from earpiece.wire.reply.streams import error_event
from earpiece.wire.request import Request, read_request
from earpiece.wire.request.options import apply_options, check_label, from_headers
from earpiece.wire.request.shapes import Slot

if TYPE_CHECKING:
    from earpiece.telemetry.traces import Traces

log = logging.getLogger(__name__)

_LAST_RECORDS_SECONDS = 5


class Pipeline:
    def __init__(
        self, settings: Settings, store: Store, metrics: Metrics, traces: "Traces | None"
    ) -> None:
        self._settings, self._store, self._metrics, self._traces = settings, store, metrics, traces
        self.router = Router(settings)
        self._clips = ClipReader(settings)
        self._answerer = Answerer(Fitter(self._clips.decoders), settings.audio_output_dir)
        self._secrets = [key for u in self.router.upstreams.values() for key in u.address.secrets]
        self._unfinished = 0

    async def close(self) -> None:
        """Lets the requests that a shutdown has cancelled write their records first."""
        deadline = time.monotonic() + _LAST_RECORDS_SECONDS
        while self._unfinished and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self.router.close()
        await self._clips.close()

    async def handle(self, exchange: Exchange, in_url: Mapping[str, str]) -> None:
        """Serves one request. Whatever happens, it is counted once, before its last byte leaves."""
        span = self._traces and self._traces.start(exchange.route, exchange.passed_headers)
        error = None
        self._count_unfinished(+1)
        try:
            last = await self._serve(exchange, in_url)
        except (Exception, asyncio.CancelledError) as fault:
            error = self._as_error(fault, exchange)
            release_frames(fault)
        exchange.client.stop_watching()
        try:
            record = await finish(exchange, error, self._store, self._metrics)
        finally:
            self._count_unfinished(-1)
        if span:
            span.end(record)
        await (_fail(exchange, error) if error else _succeed(exchange, last))

    async def _serve(self, exchange: Exchange, in_url: Mapping[str, str]) -> Last:
        if exchange.route == "models":
            await exchange.client.read_body(exchange.lease)
            return await list_models(exchange, self.router)
        request = await self._read_and_label(exchange, in_url)
        await self._check_rate(exchange)
        targets = self.router.route(exchange.model)
        exchange.attempt.target = targets[0]
        clips = await self._find_audio(exchange, request)
        return await self._answerer.answer(exchange, request, clips, targets)

    async def _read_and_label(self, exchange: Exchange, in_url: Mapping[str, str]) -> Request:
        """Labels go on in the order URL, header, body, so the last wins."""
        settings, options = self._settings, exchange.options
        labels = {name: value for name, value in in_url.items() if name != "model"}
        apply_options(options, labels | from_headers(exchange.headers), settings.max_label_length)
        raw = await exchange.client.read_body(exchange.lease)
        route = "chat" if exchange.route == "explain" else exchange.route
        content_type = exchange.headers.get("content-type", "")
        request = await offload(
            len(raw), read_request, route, raw, content_type, settings.max_json_depth
        )
        if "model" in in_url:
            request.body["model"] = in_url["model"]
        if (given := request.take_options()) is not None:
            apply_options(options, given, settings.max_label_length)
        if isinstance(model := request.body.get("model"), str) and model:
            exchange.model = check_label(model, "model", settings.max_label_length)
        request.check_types()
        exchange.stream, exchange.seed = request.stream, request.seed
        return request

    async def _check_rate(self, exchange: Exchange) -> None:
        limit = exchange.who.requests_per_minute
        if limit and (wait := await self._store.take(exchange.who.bucket, limit)):
            message = f"This key may send {limit} requests a minute. Wait {math.ceil(wait)} s."
            raise Overloaded(message, code="rate_limit_exceeded", retry_after=wait)

    async def _find_audio(self, exchange: Exchange, request: Request) -> dict[Slot, Clip]:
        try:
            request.find_audio(sniff)
            clips = await self._clips.read(request.slots, exchange.lease) if request.slots else {}
        finally:  # a task whose audio is refused is still a task of its run
            exchange.task = exchange.options.task or request.digest()
        if clips:
            exchange.audio_seconds = round(sum(clip.info.seconds for clip in clips.values()), 3)
        return clips

    def _count_unfinished(self, step: int) -> None:
        self._unfinished += step
        self._metrics.in_flight.set(self._unfinished)

    def _as_error(self, fault: BaseException, exchange: Exchange) -> GatewayError:
        if isinstance(fault, GatewayError):
            scrub(fault, [*self._secrets, exchange.client_key or ""])
            return fault
        if isinstance(fault, asyncio.CancelledError):
            if exchange.client.has_left:
                return HungUp("The client hung up.")
            return Unavailable("The gateway is shutting down. Send the request again.")
        log.error("Request %s failed.", exchange.id, exc_info=fault)
        return GatewayError(f"The gateway failed. Its log has the cause, under {exchange.id}.")


async def _succeed(exchange: Exchange, last: Last) -> None:
    if not exchange.client.is_streaming:
        await exchange.client.start(200, exchange.reply_headers(last.content_type), len(last.data))
    await exchange.client.send(last.data, more=False)


async def _fail(exchange: Exchange, error: GatewayError) -> None:
    if exchange.client.is_streaming:
        data = error_event(error, exchange.route)
    else:
        data = dumps(error.body())
        headers = exchange.reply_headers(JSON) | error.headers()
        await exchange.client.start(error.status, headers, len(data))
    await exchange.client.send(data, more=False)
