"""A request's whole way through the gateway. Start reading at `Pipeline._serve`."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Iterator
from contextlib import aclosing
from types import TracebackType
from typing import TYPE_CHECKING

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
from earpiece.proxy.answers.explain import explain
from earpiece.proxy.answers.join import join
from earpiece.proxy.answers.models import list_models
from earpiece.proxy.answers.relay import relay
from earpiece.proxy.answers.speech import relay_speech
from earpiece.proxy.answers.transform import transform_for
from earpiece.proxy.audio.prepare import AudioPreparer
from earpiece.proxy.audio.read import ClipReader, Clips
from earpiece.proxy.audio.videos import check_videos, hears_videos
from earpiece.proxy.budget import Budget
from earpiece.proxy.exchange import EVENT_STREAM, Answer, Attempt, Exchange, FinalBody, Findings
from earpiece.proxy.loops.relayed import repair_relayed
from earpiece.proxy.pipeline.finish import ErrorCounter, capture, finish
from earpiece.proxy.pipeline.reading import RequestReader
from earpiece.proxy.plan import Plan, make_plan
from earpiece.proxy.routing import Router, Target
from earpiece.proxy.transcriber import transcribe_clips
from earpiece.proxy.translations.replies import for_client
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.upstream.upstream import is_transient
from earpiece.wire.body import dumps
from earpiece.wire.reply.errors import scrub
from earpiece.wire.request import Request
from earpiece.wire.request.options import UrlOptions


def deliver(exchange: Exchange, answer: Answer) -> Awaitable[FinalBody]:
    """Sends all but the final body. After a stream's first bytes, no fallback can take over."""
    delivery = _deliver(exchange, answer)
    # In a task of its own, each event of a stream resumes fewer coroutines.
    return asyncio.create_task(delivery) if exchange.stream else delivery


async def _deliver(exchange: Exchange, answer: Answer) -> FinalBody:
    client = exchange.client
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, bytes):
                if not client.is_streaming:
                    headers = exchange.reply_headers(exchange.attempt.stream_type)
                    await client.start(200, headers, None)
                await client.send(item)
            elif isinstance(item, Findings):
                exchange.note(item)
            else:
                body = item
    if exchange.attempt.caller.redacted:
        exchange.note(Findings(["redacted:key"]))
    return body


async def send_final_body(exchange: Exchange, body: FinalBody, error: GatewayError | None) -> None:
    if not exchange.client.is_streaming:
        headers = exchange.reply_headers(body.content_type) | (error.headers() if error else {})
        await exchange.client.start(error.status if error else 200, headers, len(body.data))
    elif error and exchange.attempt.stream_type != EVENT_STREAM:
        return  # the server closes the connection, so broken audio is not taken for complete
    await exchange.client.send(body.data, more=False)


# Takes a request from its model to that model's fallbacks, until one answers.


class Fallbacks:
    """The targets of one request, to iterate over. Try each inside `with`, which swallows an
    error if the next target may still answer."""

    def __init__(self, exchange: Exchange, targets: tuple[Target, ...]) -> None:
        self._exchange = exchange
        self._targets = targets[:1] if exchange.options.fallbacks is False else targets
        self._first_failure: tuple[Attempt, GatewayError] | None = None
        exchange.attempt.target = targets[0]

    def __iter__(self) -> Iterator[Target]:
        yield self._targets[0]
        for target in self._targets[1:]:
            self._exchange.begin_attempt(target)
            self._exchange.note(Findings([f"fallback:{target.label}"]))
            yield target

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        attempt = self._exchange.attempt
        if not isinstance(error, GatewayError) or self._exchange.client.is_streaming:
            return False
        if self._first_failure:
            assert attempt.target
            log.warning("The fallback '%s' failed with %d.", attempt.target.label, error.status)
        elif is_transient(error) and not isinstance(error, Unavailable | OutOfMemory):
            self._first_failure = attempt, error
        else:  # the request is wrong, or the fault is the gateway's own and would strike again
            return False
        release_frames(error)
        return True

    def first_error(self) -> GatewayError:
        """If no fallback answers, the request is recorded and refused as its model left it."""
        assert self._first_failure
        self._exchange.attempt, error = self._first_failure
        return error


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
        self._counter = ErrorCounter(math.ceil(settings.max_waiting / settings.workers))
        self._clips = ClipReader(settings)
        self._reader = RequestReader(settings, self._clips, self.captures)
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
        self._unfinished += 1
        try:
            body = await self._serve(exchange, in_url)
        except (Exception, asyncio.CancelledError) as fault:
            error = self._as_error(fault, exchange)
            exchange.note(Findings(upstream_headers=error.upstream_headers))
            release_frames(fault)
            event = exchange.client.is_streaming and exchange.route.error_event(error)
            body = FinalBody(event or dumps(error.body()))
        if exchange.captured:
            run, key = exchange.options.run, exchange.who.key
            self.captures.add(exchange.id, run, lambda: capture(exchange, body, error), key)
        try:
            record = await finish(exchange, error, self._store, self._metrics, self._counter)
        finally:
            self._unfinished -= 1
        if self._traces and span:
            target = exchange.attempt.target
            self._traces.end(span, record, target.upstream.provider.name if target else None)
        await send_final_body(exchange, body, error)
        if exchange.captured:
            await self.captures.wait_while_overfull()

    async def _serve(self, exchange: Exchange, in_url: UrlOptions) -> FinalBody:
        """Reads the request and routes it. Then plans and answers, for each model in turn."""
        self._reader.read_head(exchange, in_url)
        if exchange.route.asks_every_upstream:
            await exchange.client.read_body(exchange.lease)
            return await deliver(exchange, list_models(self.router, exchange.attempt.caller))

        request = await self._reader.read_body(exchange, in_url)
        if limit := exchange.who.requests_per_minute:
            await self._check_rate(exchange, limit)
        if exchange.options.reference is not None:
            await self._counter.admit(exchange)
        fallbacks = Fallbacks(exchange, self.router.route(exchange.model))
        clips = await self._reader.read_audio(exchange, request)
        for target in fallbacks:
            with fallbacks:
                asked = request
                if target.settings.transcriber and request.slots and not exchange.route.is_form:
                    asked = await self._transcribe(
                        exchange, request, clips, target.settings.transcriber
                    )
                plan = await self._plan(exchange, asked, clips, target)
                return await deliver(exchange, _answer(exchange, request, plan))
        raise fallbacks.first_error()

    async def _plan(
        self, exchange: Exchange, request: Request, clips: Clips, target: Target
    ) -> Plan:
        plan = await make_plan(exchange, request, clips, target, self._preparer)
        if exchange.options.ablate or hears_videos(plan.body):
            plan.changes += await check_videos(exchange, plan, self._clips)
        folder, audio = self._settings.audio_output_dir, plan.audio
        plan.transform = transform_for(exchange.id, plan.route, target, folder)
        exchange.note(
            Findings(
                plan.changes,
                chunks=audio.chunks,
                chunk_entries=audio.part_spans,
                upstream_route=plan.rules.route,
            )
        )
        return plan

    async def _transcribe(
        self, exchange: Exchange, request: Request, clips: Clips, model: str
    ) -> Request:
        """Returns the request with `model`'s transcripts in place of its clips."""

        async def serve(upload: Exchange, form: Request, clips: Clips) -> None:
            fallbacks = Fallbacks(upload, self.router.route(model))
            try:
                for target in fallbacks:
                    with fallbacks:
                        plan = await self._plan(upload, form, clips, target)
                        await deliver(upload, _answer(upload, form, plan))
                        exchange.uploads.append(upload)
                        return
                raise fallbacks.first_error()
            finally:
                exchange.callers += upload.callers

        request, findings = await transcribe_clips(exchange, request, clips, model, serve)
        exchange.note(findings)
        return request

    async def _check_rate(self, exchange: Exchange, limit: int) -> None:
        if wait := await self._store.take(exchange.who.bucket, limit):
            message = f"This key may send {limit} requests a minute. Wait {math.ceil(wait)} s."
            raise Overloaded(message, code="rate_limit_exceeded", retry_after=wait)

    def _show_load(self) -> None:
        budget, decoders = self.budget, self._clips.decoders
        waiting = {"memory": budget.waiting, "decoder": decoders.waiting}
        self._metrics.in_flight.set(self._unfinished)
        self._metrics.show_load(waiting, held=budget.held, spooled=decoders.spool_bytes)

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


def _answer(exchange: Exchange, request: Request, plan: Plan) -> Answer:
    answer = for_client(_upstreams_answer(exchange, plan), exchange, request, plan)
    if plan.guard == "repair" and not plan.is_joined:
        return repair_relayed(answer, exchange, plan)
    return answer


def _upstreams_answer(exchange: Exchange, plan: Plan) -> Answer:
    if exchange.route.dry_run_of:
        return explain(exchange, plan)
    if plan.route.replies_with_audio:
        return relay_speech(exchange, plan)
    return join(exchange, plan) if plan.is_joined else relay(exchange, plan)
