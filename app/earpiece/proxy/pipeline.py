"""A request's whole way through the gateway. Start reading at `Pipeline._serve`."""

import asyncio
import logging
import math
import time
from contextlib import aclosing
from typing import TYPE_CHECKING

from earpiece.audio.formats.headers import sniff
from earpiece.capture.writer import CaptureWriter
from earpiece.errors import (
    GatewayError,
    HungUp,
    OutOfMemory,
    Overloaded,
    Unavailable,
    out_of_handles,
    release_frames,
)
from earpiece.proxy.audio.prepare import AudioPreparer
from earpiece.proxy.audio.read import ClipReader, Clips
from earpiece.proxy.budget import Budget
from earpiece.proxy.exchange import EVENT_STREAM, Answer, Attempt, Exchange, FinalBody, Findings
from earpiece.proxy.explain import explain
from earpiece.proxy.finish import capture, finish
from earpiece.proxy.join import join
from earpiece.proxy.models import list_models
from earpiece.proxy.offload import offload
from earpiece.proxy.parse import parse_request
from earpiece.proxy.plan import Plan, make_plan
from earpiece.proxy.relay import relay
from earpiece.proxy.routing import Router
from earpiece.proxy.speech import relay_speech
from earpiece.proxy.transform import transform_for
from earpiece.proxy.translations.answers import for_client
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.upstream.retry import is_transient
from earpiece.wire.body import dumps
from earpiece.wire.conversation import read_conversation
from earpiece.wire.reply.errors import scrub
from earpiece.wire.request import Request
from earpiece.wire.request.options import UrlOptions, apply_options, check_label, from_headers
from earpiece.wire.request.sampling import read_sampling, scores_its_prompt

if TYPE_CHECKING:
    from earpiece.telemetry.traces import Traces

log = logging.getLogger(__name__)

_LAST_RECORDS_SECONDS = 5


class Pipeline:
    """Takes each proxied request through its phases, and writes down what the steps report."""

    def __init__(
        self, settings: Settings, store: Store, metrics: Metrics, traces: "Traces | None"
    ) -> None:
        self._settings, self._store, self._metrics, self._traces = settings, store, metrics, traces
        self.router = Router(settings)
        self.captures = CaptureWriter(settings, metrics.drop_capture)
        self.budget = Budget(
            int(settings.max_inflight_mb * 2**20 / settings.workers),
            math.ceil(settings.max_waiting / settings.workers),
        )
        self._clips = ClipReader(settings)
        self._preparer = AudioPreparer(self._clips.decoders)
        self._secrets = [
            key for u in self.router.upstreams.values() for key in u.address.private_texts
        ]
        self._unfinished = 0
        metrics.watch(self._show_load)

    async def close(self) -> None:
        """Lets the requests that a shutdown has cancelled write their records first."""
        deadline = time.monotonic() + _LAST_RECORDS_SECONDS
        while self._unfinished and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self.router.close()
        await self._clips.close()

    async def handle(self, exchange: Exchange, in_url: UrlOptions) -> None:
        """Serves one request. Whatever happens, it is counted once, before its last byte leaves."""
        span = self._traces and self._traces.start(exchange.route.name, exchange.passed_headers)
        error = None
        self._count_unfinished(+1)
        try:
            body = await self._serve(exchange, in_url)
        except (Exception, asyncio.CancelledError) as fault:
            error = self._as_error(fault, exchange)
            exchange.note(Findings(upstream_headers=error.upstream_headers))
            release_frames(fault)
            event = exchange.client.is_streaming and exchange.route.error_event(error)
            body = FinalBody(event or dumps(error.body()))
        exchange.client.stop_watching()
        if exchange.captured:
            self.captures.add(
                exchange.id, exchange.options.run, lambda: capture(exchange, body, error)
            )
        try:
            record = await finish(exchange, error, self._store, self._metrics)
        finally:
            self._count_unfinished(-1)
        if self._traces and span:
            target = exchange.attempt.target
            self._traces.end(span, record, target.upstream.provider.name if target else None)
        await _send_last(exchange, body, error)

    async def _serve(self, exchange: Exchange, in_url: UrlOptions) -> FinalBody:
        """Reads, routes, plans and answers. If no fallback answers, the first error stands."""
        self._read_head(exchange, in_url)
        if exchange.route.asks_every_upstream:
            await exchange.client.read_body(exchange.lease)
            return await _deliver(exchange, list_models(self.router, exchange.attempt.caller))

        request = await self._read_request(exchange, in_url)
        await self._check_rate(exchange)
        targets = self.router.route(exchange.model)
        exchange.attempt.target = targets[0]
        clips = await self._read_audio(exchange, request)

        folder = self._settings.audio_output_dir
        failures: list[tuple[Attempt, GatewayError]] = []
        for target in targets:
            if failures:
                exchange.begin_attempt(target)
                exchange.note(Findings([f"fallback:{target.label}"]))
            try:
                plan = await make_plan(exchange, request, clips, target, self._preparer)
                plan.transform = transform_for(exchange.id, plan.route, target, folder)
                exchange.note(
                    Findings(
                        plan.changes, chunks=plan.audio.chunks, upstream_route=plan.rules.route
                    )
                )
                answer = for_client(_answer(exchange, plan), exchange, request, plan)
                delivery = _deliver(exchange, answer)
                # In a task of its own, each event of a stream resumes fewer coroutines.
                return await (asyncio.create_task(delivery) if exchange.stream else delivery)
            except GatewayError as error:
                if exchange.client.is_streaming or not (failures or _allows_fallback(error)):
                    raise
                if failures:
                    log.warning("The fallback '%s' failed with %d.", target.label, error.status)
                release_frames(error)
                failures.append((exchange.attempt, error))
        exchange.attempt, first_error = failures[0]
        raise first_error

    def _read_head(self, exchange: Exchange, in_url: UrlOptions) -> None:
        """A header's option wins over the URL's."""
        options, max_length = exchange.options, self._settings.max_label_length
        try:
            if in_url.labels or in_url.listed:
                in_url.apply(options, max_length)
        finally:  # a header may name the run that the refusal belongs in
            apply_options(options, from_headers(exchange.headers), max_length)
        exchange.lease.owner = (exchange.who.key or "", options.run)

    async def _read_request(self, exchange: Exchange, in_url: UrlOptions) -> Request:
        """The body's options are applied last, so they win."""
        settings, options, route = self._settings, exchange.options, exchange.route
        raw = await exchange.client.read_body(exchange.lease)
        content_type = exchange.headers.get("content-type", "")
        request = await parse_request(route, raw, content_type, exchange.lease, settings)
        if in_url.model:
            request.body["model"] = in_url.model
        if (given := request.take_options()) is not None:
            apply_options(options, given, settings.max_label_length)
            exchange.lease.owner = (exchange.who.key or "", options.run)
        if isinstance(model := request.body.get("model"), str) and model:
            exchange.model = check_label(model, "model", settings.max_label_length)
        if self.captures.wanted(options.capture) and route.is_recorded:
            exchange.captured = request, {}
        await offload(exchange.lease.held, route.check, request.body)
        exchange.stream, exchange.seed = request.stream or route.replies_with_audio, request.seed
        return request

    async def _check_rate(self, exchange: Exchange) -> None:
        limit = exchange.who.requests_per_minute
        if limit and (wait := await self._store.take(exchange.who.bucket, limit)):
            message = f"This key may send {limit} requests a minute. Wait {math.ceil(wait)} s."
            raise Overloaded(message, code="rate_limit_exceeded", retry_after=wait)

    async def _read_audio(self, exchange: Exchange, request: Request) -> Clips:
        route, lease = exchange.route.dry_run_of or exchange.route, exchange.lease
        try:
            request.slots = await offload(lease.held, route.find_audio, request, sniff)
            clips = await self._clips.read(request.slots, lease, exchange.options.ablate)
        finally:  # a task whose audio is refused is still a task of its run
            await offload(lease.held, _identify, exchange, request, route.name)
        if clips:
            exchange.captured = exchange.captured and (request, clips)
            exchange.audio_seconds = round(sum(clip.info.seconds for clip in clips.values()), 3)
        return clips

    def _show_load(self) -> None:
        budget, decoders = self.budget, self._clips.decoders
        waiting = {"memory": budget.waiting, "decoder": decoders.waiting}
        self._metrics.show_load(waiting, held=budget.held, spooled=decoders.spool_bytes)

    def _count_unfinished(self, step: int) -> None:
        self._unfinished += step
        self._metrics.in_flight.set(self._unfinished)

    def _as_error(self, fault: BaseException, exchange: Exchange) -> GatewayError:
        if isinstance(fault, GatewayError):
            scrub(fault, [*self._secrets, exchange.who.key or ""])
            return fault
        if isinstance(fault, asyncio.CancelledError):
            if exchange.client.has_left:
                return HungUp("The client hung up.")
            return Unavailable("The gateway is shutting down. Send the request again.")
        if error := out_of_handles(fault):
            return error
        log.error("Request %s failed.", exchange.id, exc_info=fault)
        return GatewayError(f"The gateway failed. Its log has the cause, under {exchange.id}.")


def _identify(exchange: Exchange, request: Request, route_name: str) -> None:
    """Notes what ties the request to its task, to its earlier turns and to a harness's output."""
    options, body = exchange.options, request.body
    exchange.task = options.task or request.digest(route_name)
    labels = f"{exchange.model}\0{options.task}\0{options.repeat}"
    exchange.conversation = read_conversation(body, labels)
    exchange.sampling, exchange.loglikelihood = read_sampling(body), scores_its_prompt(body)


def _answer(exchange: Exchange, plan: Plan) -> Answer:
    if exchange.route.dry_run_of:
        return explain(exchange, plan)
    if plan.route.replies_with_audio:
        return relay_speech(exchange, plan)
    return join(exchange, plan) if plan.is_joined else relay(exchange, plan)


def _allows_fallback(error: GatewayError) -> bool:
    """The gateway's own faults, such as a dead decoder or full memory, would strike again."""
    return is_transient(error) and not isinstance(error, Unavailable | OutOfMemory)


async def _deliver(exchange: Exchange, answer: Answer) -> FinalBody:
    """Once a stream's first bytes are sent, the request can no longer go to a fallback."""
    client = exchange.client
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, bytes):
                if not client.is_streaming:
                    await client.start(
                        200, exchange.reply_headers(exchange.attempt.stream_type), None
                    )
                await client.send(item)
            elif isinstance(item, Findings):
                exchange.note(item)
            else:
                body = item
    return body


async def _send_last(exchange: Exchange, body: FinalBody, error: GatewayError | None) -> None:
    if not exchange.client.is_streaming:
        headers = exchange.reply_headers(body.content_type) | (error.headers() if error else {})
        await exchange.client.start(error.status if error else 200, headers, len(body.data))
    elif error and exchange.attempt.stream_type != EVENT_STREAM:
        return  # the server closes the connection, so broken audio is not taken for complete
    await exchange.client.send(body.data, more=False)
