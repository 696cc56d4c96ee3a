"""A request's whole way through the gateway. Start reading at `Pipeline.serve`."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from copy import copy
from functools import partial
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
from earpiece.proxy.answers.rewrite import for_client
from earpiece.proxy.answers.speech import relay_speech
from earpiece.proxy.answers.transform import transform_for
from earpiece.proxy.audio.prepare import AudioPreparer
from earpiece.proxy.audio.read import ClipReader, Clips, changes_sound
from earpiece.proxy.audio.videos import check_videos, hears_videos
from earpiece.proxy.budget import Budget, Lease
from earpiece.proxy.exchange import (
    EVENT_STREAM,
    Answer,
    Attempt,
    Client,
    Exchange,
    FinalBody,
    Findings,
    Identity,
    Outcome,
)
from earpiece.proxy.loops.relayed import repair_relayed
from earpiece.proxy.pipeline.finish import ErrorCounter, Recorder, capture
from earpiece.proxy.pipeline.reading import RequestReader
from earpiece.proxy.plan import Plan, make_plan
from earpiece.proxy.routing import Router, Target
from earpiece.proxy.transcriber import transcribe_clips
from earpiece.routes import Route
from earpiece.routes.chat import LIVE_CLIP, Heard
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.telemetry.metrics import Metrics
from earpiece.upstream.upstream import is_transient
from earpiece.wire.body import dumps
from earpiece.wire.reply.errors import scrub
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.request import Request
from earpiece.wire.request.options import Options, UrlOptions

if TYPE_CHECKING:
    from earpiece.telemetry.traces import Traces

log = logging.getLogger(__name__)

_LAST_RECORDS_SECONDS = 5

Send = Callable[[bytes], Awaitable[None]]
OpenStream = Callable[[], Awaitable[Send]]  # called before a stream's first bytes


class Pipeline:
    """Takes each request through its phases, and writes down what the steps report.

    `serve` takes a request from a client's connection, and `run` one with no socket behind it.
    """

    def __init__(
        self, settings: Settings, store: Store, metrics: Metrics, traces: "Traces | None"
    ) -> None:
        self._settings, self._store, self._metrics, self._traces = settings, store, metrics, traces
        self.router = Router(settings)
        self.captures = CaptureWriter(settings, metrics.drop_capture, self.router.keys)
        self.budget = Budget(
            int(settings.max_inflight_mb * 2**20 / settings.workers),
            math.ceil(settings.max_waiting / settings.workers),
        )
        self._counter = ErrorCounter(math.ceil(settings.max_waiting / settings.workers))
        self._recorder = Recorder(store, metrics, self._counter)
        self._clips = ClipReader(settings)
        self._reader = RequestReader(settings, self._clips, self.captures)
        self._preparer = AudioPreparer(self._clips.decoders)
        self._unfinished: set[Exchange] = set()
        metrics.watch(self._show_load)

    def with_router(self, router: Router) -> "Pipeline":
        """For a reload. The two share all else, and what has begun stays with this one."""
        pipeline = copy(self)
        pipeline.router = router
        return pipeline

    async def close(self) -> None:
        """Lets the requests that a shutdown has cancelled write their records first."""
        deadline = time.monotonic() + _LAST_RECORDS_SECONDS
        while self._unfinished and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self.router.close()
        await self._clips.close()

    async def serve(self, client: Client, exchange: Exchange, in_url: UrlOptions) -> None:
        """Whatever happens, the request is counted once, before its last byte leaves."""
        _, body, error = await self._count(exchange, self._serve(client, exchange, in_url), client)
        if not exchange.is_streaming:
            headers = exchange.reply_headers(body.content_type)
            if error:
                headers |= error.headers()
            await client.reply(error.status if error else 200, headers, body.data)
        # Audio that broke off gets no end. The server closes the connection, so the client knows.
        elif not error or exchange.attempt.stream_type == EVENT_STREAM:
            await client.send(body.data, more=False)
        if exchange.captured:
            await self.captures.wait_while_overfull()

    async def run(
        self,
        request: Request,
        clips: Clips | None = None,
        *,
        route: Route,
        options: Options | None = None,
        who: Identity | None = None,
        part_of: Exchange | None = None,
        send: Send | None = None,
        recorded_as: str | None = None,
    ) -> Outcome:
        """Serves a request as a client's would be: with aliases, fallbacks, guards and cutting.

        `clips` are those of `request.slots`. Without them, the audio is found in the request.
        The request is recorded and captured once, under `recorded_as` or its route's name, even if
        the call is cancelled. A request that is `part_of` another is not: it uses that one's key
        and memory, and adds its tries and its cost to that one's record.
        `send` gets a stream's bytes as they are ready, up to the outcome's closing `body`.
        Without it, `body` holds the whole stream.
        """
        if part_of:
            headers = {**part_of.headers, **part_of.passed_headers}  # with the gateway's own span
            exchange = Exchange(route, headers, part_of.who, part_of.lease)
        else:
            exchange = Exchange(route, {}, who or Identity(), Lease(self.budget))
        exchange.options = copy(options) or Options()  # the request's own are applied to it
        exchange.recorded_as = recorded_as or route.name
        streamed = bytearray()

        async def keep(data: bytes) -> None:
            streamed.extend(data)

        async def open_stream() -> Send:
            return send or keep

        if part_of:
            outcome = await self._run_part(part_of, exchange, request, clips, open_stream)
        else:
            outcome = await self._run_alone(exchange, request, clips, open_stream)
        if not streamed:
            return outcome
        whole = FinalBody(bytes(streamed) + outcome.body.data, exchange.attempt.stream_type)
        return outcome._replace(body=whole)

    async def run_live(
        self,
        exchange: Exchange,
        request: Request,
        size: int,
        answer: Callable[[], Awaitable[FinalBody]],
        wait_for_end: Callable[[], Awaitable[None]],
    ) -> Outcome:
        """Admits and counts a request whose audio may still be arriving; `size` bytes of it have.

        `answer` gets the reply, as by running pieces that are `part_of` it. However that goes,
        `wait_for_end` is awaited before the record is written, and notes the whole audio.
        """

        async def answer_to_the_end() -> FinalBody:
            try:
                await self._reader.read_fields(exchange, request, size)
                await self._admit(exchange)
                return await answer()
            finally:
                await wait_for_end()
                await self._reader.read_audio(exchange, request, {})

        outcome = await self._count(exchange, answer_to_the_end(), None)
        if exchange.captured:
            await self.captures.wait_while_overfull()
        return outcome

    async def _run_part(
        self,
        whole: Exchange,
        exchange: Exchange,
        request: Request,
        clips: Clips | None,
        open_stream: OpenStream,
    ) -> Outcome:
        try:
            await self._reader.read_fields(exchange, request, None)
            body = await self._answer(exchange, request, clips, open_stream)
        except GatewayError as error:
            return self._failure(exchange, error, None)
        finally:
            whole.callers += exchange.callers
        whole.parts.append(exchange)
        return Outcome(exchange, body)

    async def _run_alone(
        self, exchange: Exchange, request: Request, clips: Clips | None, open_stream: OpenStream
    ) -> Outcome:
        async def answer() -> FinalBody:
            size = sum(clip.content.size for clip in (clips or {}).values())
            size += len(request.upload.data) if request.upload else 0
            await self._reader.read_fields(exchange, request, size)
            await self._admit(exchange)
            return await self._answer(exchange, request, clips, open_stream)

        exchange.lease.owner = (exchange.who.key or "", exchange.options.run)
        try:
            outcome = await self._count(exchange, answer(), None)
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # it was held back until the record was written
            if exchange.captured:
                await self.captures.wait_while_overfull()
            return outcome
        finally:
            exchange.lease.release()

    async def _count(
        self, exchange: Exchange, answer: Awaitable[FinalBody], client: Client | None
    ) -> Outcome:
        """Awaits the answer. However that ends, there is one record, one capture and one span."""
        span = self._traces and self._traces.start(exchange.route.name, exchange.passed_headers)
        self._unfinished.add(exchange)
        try:
            outcome = Outcome(exchange, await answer)
        except (Exception, asyncio.CancelledError) as fault:
            outcome = self._failure(exchange, fault, client)
        if exchange.captured:
            draft = partial(capture, *outcome)
            self.captures.add(exchange.id, exchange.options.run, draft, exchange.who.key)
        try:
            record = await self._recorder.finish(exchange, outcome.error, client)
        finally:
            self._unfinished.remove(exchange)
        if self._traces and span:
            target = exchange.attempt.target
            self._traces.end(span, record, target.upstream.provider.name if target else None)
        return outcome

    async def _serve(self, client: Client, exchange: Exchange, in_url: UrlOptions) -> FinalBody:
        open_stream = partial(_open_stream, client, exchange)
        self._reader.read_head(exchange, in_url)
        if exchange.route.asks_every_upstream:
            await client.read_body(exchange.lease)
            models = list_models(self.router, exchange.attempt.caller)
            return await _deliver(exchange, models, open_stream)
        request = await self._reader.read_body(client, exchange, in_url)
        await self._admit(exchange)
        return await self._answer(exchange, request, None, open_stream)

    async def check_rate(self, who: Identity) -> None:
        limit = who.requests_per_minute
        if limit and (wait := await self._store.take(who.bucket, limit)):
            message = f"This key may send {limit} requests a minute. Wait {math.ceil(wait)} s."
            raise Overloaded(message, code="rate_limit_exceeded", retry_after=wait)

    async def _admit(self, exchange: Exchange) -> None:
        if exchange.who.requests_per_minute:
            await self.check_rate(exchange.who)
        if (reference := exchange.options.reference) is not None:
            await self._counter.admit(exchange, reference)

    async def _answer(
        self, exchange: Exchange, request: Request, clips: Clips | None, open_stream: OpenStream
    ) -> FinalBody:
        """Routes the request and reads its audio, then tries each model in turn."""
        fallbacks = _Fallbacks(exchange, self.router.route(exchange.model))
        heard = Heard.read(request.body.pop("heard", None)) if exchange.route is LIVE_CLIP else None
        clips = await self._reader.read_audio(exchange, request, clips)
        if heard:
            return _as_heard(exchange, heard, clips)
        for target in fallbacks:
            with fallbacks:
                asked, transcriber = request, target.settings.transcriber
                if transcriber and exchange.route.body.slots_in_messages(request):
                    asked, found = await transcribe_clips(
                        self.run, exchange, request, clips, transcriber
                    )
                    exchange.note(found)
                plan = await self._plan(exchange, asked, clips, target)
                delivery = _deliver(exchange, _answer_for(exchange, request, plan), open_stream)
                # In a task of its own, each event of a stream resumes fewer coroutines.
                return await (asyncio.create_task(delivery) if exchange.stream else delivery)
        raise fallbacks.first_error()

    async def _plan(
        self, exchange: Exchange, request: Request, clips: Clips, target: Target
    ) -> Plan:
        plan = await make_plan(exchange, request, clips, target, self._preparer)
        if changes_sound(exchange.options) or hears_videos(plan.body):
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

    def _show_load(self) -> None:
        budget, decoders = self.budget, self._clips.decoders
        waiting = {"memory": budget.waiting, "decoder": decoders.waiting}
        self._metrics.in_flight.set(len(self._unfinished))
        self._metrics.show_load(waiting, held=budget.held, spooled=decoders.spool_bytes)

    def _failure(self, exchange: Exchange, fault: BaseException, client: Client | None) -> Outcome:
        error = self._as_error(fault, exchange, client)
        exchange.note(Findings(upstream_headers=error.upstream_headers))
        release_frames(fault)
        if exchange.is_streaming:
            data = exchange.route.reply.error_event(error, exchange.last_numbered)
        else:
            data = dumps(error.body())
        return Outcome(exchange, FinalBody(data), error)

    def _as_error(
        self, fault: BaseException, exchange: Exchange, client: Client | None
    ) -> GatewayError:
        if isinstance(fault, GatewayError):
            scrub(fault, [*self.router.private_texts, exchange.who.key or ""])
            return fault
        if isinstance(fault, asyncio.CancelledError):
            if client is None or client.has_left:
                return HungUp("The client hung up.")
            return Unavailable("The gateway is shutting down. Send the request again.")
        if error := out_of_handles(fault):
            return error
        log.error("Request %s failed.", exchange.id, exc_info=fault)
        return GatewayError(f"The gateway failed. Its log has the cause, under {exchange.id}.")


def _as_heard(exchange: Exchange, heard: Heard, clips: Clips) -> FinalBody:
    """No model is asked, since the client brings the text."""
    exchange.heard, exchange.recorded_as = heard, "realtime"
    stats, edits = ReplyStats(), [change for clip in clips.values() for change in clip.changes]
    stats.add({"text": heard.text})
    exchange.note(Findings([*edits, *heard.changes], heard.flags, heard.turns, stats=stats))
    message = {"role": "assistant", "content": heard.text}
    return FinalBody(dumps({"choices": [{"index": 0, "message": message}]}))


def _from_model(exchange: Exchange, plan: Plan) -> Answer:
    return join(exchange, plan) if plan.is_joined else relay(exchange, plan)


_SOURCES = {"model": _from_model, "speech": relay_speech, "plan": explain}


def _answer_for(exchange: Exchange, request: Request, plan: Plan) -> Answer:
    reply = exchange.route.reply
    source = _SOURCES[reply.source](exchange, plan)
    answer = for_client(source, exchange, request, plan)
    if plan.guard == "repair" and not plan.is_joined:
        return repair_relayed(answer, exchange, plan)
    plan.may_send_now = answer is source and not reply.number_key
    return answer


async def _deliver(exchange: Exchange, answer: Answer, open_stream: OpenStream) -> FinalBody:
    """Sends all but the final body."""
    send, number_key = None, exchange.route.reply.number_key
    try:  # `aclosing` would cost each request three more calls
        async for item in answer:
            if isinstance(item, bytes):
                if send is None:
                    exchange.is_streaming = True
                    send = await open_stream()
                if number_key and number_key in item:
                    exchange.last_numbered = item
                await send(item)
            elif isinstance(item, Findings):
                exchange.note(item)
            else:
                body = item
    finally:
        await answer.aclose()
    if exchange.attempt.caller.redacted:
        exchange.note(Findings(["redacted:key"]))
    return body


async def _open_stream(client: Client, exchange: Exchange) -> Send:
    await client.start(200, exchange.reply_headers(exchange.attempt.stream_type))
    exchange.send_now = client.send_now
    return client.send


class _Fallbacks:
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

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        attempt = self._exchange.attempt
        if not isinstance(error, GatewayError) or self._exchange.is_streaming:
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
