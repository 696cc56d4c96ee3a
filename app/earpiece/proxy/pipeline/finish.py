"""The one place where a request is counted: its record, its metrics and its log line."""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from operator import attrgetter

from earpiece.audio.fairness import Scheduler
from earpiece.capture.content import Draft, draft_capture
from earpiece.errors import GatewayError, HungUp, Overloaded
from earpiece.proxy.exchange import Client, Exchange, FinalBody
from earpiece.proxy.routing import UNNAMED
from earpiece.records import Choice, Record, reference_digest
from earpiece.scoring.error_rates import ErrorCounts, check_reference, count_errors
from earpiece.scoring.writing import writing_of
from earpiece.store.store import Store
from earpiece.telemetry.logs import log_requests
from earpiece.telemetry.metrics import Metrics
from earpiece.wire.conversation import Conversation, kept_id
from earpiece.wire.reply.dialogue import without_labels
from earpiece.wire.reply.refusals import is_refusal
from earpiece.wire.reply.stats import ChoiceStats, counts_in

# A long text takes seconds to score, so those have a thread of their own.
_LONG_CHARACTERS = 20_000
_SHORT_THREAD, _LONG_THREAD = ThreadPoolExecutor(1, "scorer"), ThreadPoolExecutor(1, "long-scorer")
_TRIES, _RETRIES = attrgetter("tries"), attrgetter("retries")


class ErrorCounter:
    """Counts replies' errors outside the event loop. Keys take turns, as they do at the decoders.

    A full queue refuses a request before its model is asked, so no answer is lost.
    """

    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._scheduler = Scheduler(2, sys.maxsize)
        self._places: defaultdict[str, set[Exchange]] = defaultdict(set)  # by key

    async def admit(self, exchange: Exchange, reference: str) -> None:
        """A long reference takes its place in the queue here, and a short one once answered."""
        key = exchange.lease.owner[0]
        if len(self._places.get(key, ())) >= self._max_waiting:
            raise Overloaded(
                f"{self._max_waiting} of your requests already wait for their errors to be "
                "counted. Send fewer at once, or raise `max_waiting`."
            )
        if len(reference) > _LONG_CHARACTERS // 2:
            self._places[key].add(exchange)
            async with self._scheduler.slot(exchange.lease.owner, len(reference), long=False):
                await asyncio.wrap_future(_SHORT_THREAD.submit(check_reference, reference))

    async def count(self, exchange: Exchange, replies: list[str]) -> list[ErrorCounts]:
        """Each different reply waits for a turn of its own. If cancelled, the rest are dropped."""
        reference, language = exchange.options.reference or "", exchange.options.language
        self._places[exchange.lease.owner[0]].add(exchange)
        chunks = _chunk_texts(exchange) if len(replies) == 1 and replies[0] else []
        if exchange.options.channels == "split":  # its entries are turns, and its labels no words
            reference, replies = without_labels(reference), list(map(without_labels, replies))
            chunks = []
        counts = {}
        for reply in dict.fromkeys(replies):
            size = len(reference) + len(reply)
            is_long = size > _LONG_CHARACTERS
            cost = 100 + size + len(reference) * len(reply) / 100_000
            async with self._scheduler.slot(exchange.lease.owner, cost, long=is_long):
                thread = _LONG_THREAD if is_long else _SHORT_THREAD
                counting = thread.submit(count_errors, reference, reply, language, chunks)
                counts[reply] = await asyncio.wrap_future(counting)
        return [counts[reply] for reply in replies]

    def release(self, exchange: Exchange) -> None:
        key = exchange.lease.owner[0]
        self._places[key].discard(exchange)
        if not self._places[key]:
            del self._places[key]


class Recorder:
    """Ends each request with its record, its metrics and its log line."""

    def __init__(self, store: Store, metrics: Metrics, counter: ErrorCounter) -> None:
        self._store, self._metrics, self._counter = store, metrics, counter
        self._unreported: list[tuple[Exchange, Record]] = []

    async def finish(
        self, exchange: Exchange, error: GatewayError | None, client: Client | None
    ) -> Record:
        """The client is watched until its errors are counted, so a hang-up ends that work."""
        is_answered, is_refused = error is None, error is not None and is_refusal(error)
        reference = exchange.options.reference
        counts: list[ErrorCounts] = []
        if reference is not None:
            try:
                if is_answered or is_refused:
                    replies = [one.text for one in _choices(exchange)] if is_answered else [""]
                    counts = await self._counter.count(exchange, replies)
            except asyncio.CancelledError:  # a shutdown costs the counts, and not the answer
                if is_answered and client and client.has_left:
                    error = HungUp("The client hung up.")
            finally:
                self._counter.release(exchange)
        if client:
            client.stop_watching()

        record = _record(exchange)
        if error:
            _add_error(record, error, is_refused=is_refused)
        else:
            _add_reply(record, exchange, counts)
        if reference is not None:
            _add_reference(record, reference, counts)
        if exchange.heard:  # its turns have the cost
            record.latency_s = exchange.heard.latency_s
        elif is_answered:
            record.cost = _cost(exchange)
        await self._write(exchange, record)
        return record

    def _write(self, exchange: Exchange, record: Record) -> Awaitable[object]:
        """Like the journal, the metrics and the log take all of one turn of the loop together."""
        if not self._unreported:
            asyncio.get_running_loop().call_soon(self._report)
        self._unreported.append((exchange, record))
        return self._store.append(record) if exchange.route.is_recorded else asyncio.sleep(0)

    def _report(self) -> None:
        finished, self._unreported = self._unreported, []
        for exchange, record in finished:
            if not exchange.heard:  # else its turns are in the metrics
                self._metrics.count(record, sum(map(_RETRIES, exchange.callers)))
        log_requests([record for _, record in finished])


def capture(exchange: Exchange, body: FinalBody, error: GatewayError | None) -> Draft:
    """Returns what is kept of a request that is captured, with its audio as the client sent it."""
    assert exchange.captured
    request, clips = exchange.captured
    return draft_capture(
        request,
        {slot: (clip.content, clip.info.format, clip.info.seconds) for slot, clip in clips.items()},
        reply="".join(exchange.attempt.stats.texts),
        final_body=b"" if error else body.data,
        error=error.message if error else None,
        reference=exchange.options.reference,
        language=exchange.options.language,
        chunks=exchange.attempt.chunk_entries,
        choices=[choice.text for choice in _choices(exchange)],
    )


def _record(exchange: Exchange) -> Record:
    """Its fields are set one by one, since a call with fifty keywords takes twice as long."""
    attempt, options = exchange.attempt, exchange.options
    record = Record(
        request_id=exchange.id,
        run=options.run,
        time=exchange.arrived,
        route=exchange.recorded_as,
        status=200,
        outcome="ok",
    )
    _add_request(record, exchange)

    if target := attempt.target:
        record.model, record.upstream_model = target.label, target.name
        record.upstream = target.upstream.name
        if target.label not in (exchange.model, UNNAMED):
            record.fallback_from = exchange.model or UNNAMED
    if attempt.upstream_route and attempt.upstream_route is not exchange.route:
        record.upstream_route = attempt.upstream_route.name
    record.tries = sum(map(_TRIES, exchange.callers)) or None
    record.chunks, record.joined = attempt.chunks, attempt.joined
    record.changes, record.flags = tuple(attempt.changes), tuple(attempt.flags)

    stats = attempt.stats
    record.reply_id, record.finish_reason = stats.reply_id, stats.finish_reason
    record.prompt_tokens, record.completion_tokens, record.total_tokens = counts_in(stats.usage)
    record.latency_s = round(time.monotonic() - exchange.started, 6)
    if exchange.stream and stats.first_token_at:
        record.ttft_s = round(stats.first_token_at - exchange.started, 6)
    return record


def _add_request(record: Record, exchange: Exchange) -> None:
    options, conversation = exchange.options, exchange.conversation
    record.model, record.task = exchange.model, exchange.task or options.task
    record.repeat, record.step, record.seed = options.repeat, options.step, exchange.seed
    record.task_type, record.intent = options.task_type, exchange.intent
    record.language, record.subset, record.group = options.language, options.subset, options.group
    record.ablate, record.perturb = options.ablate, options.perturb
    if options.channels not in (None, "mix"):
        record.channels = str(options.channels)
    record.audio_seconds, record.audio_digest = exchange.audio_seconds, exchange.audio_digest
    record.stream, record.captured = exchange.stream, exchange.captured is not None
    record.sampling, record.loglikelihood = exchange.sampling, exchange.loglikelihood
    record.prompts, record.prompt_digest = conversation.prompts, conversation.prompt_digest
    record.continues, record.client = conversation.continues, exchange.who.name
    if exchange.passed_headers:
        record.client_request_id = kept_id(exchange.passed_headers.get("x-request-id"))
    if (retry := exchange.headers.get("x-stainless-retry-count", "")).isdecimal():
        record.client_retry = int(retry) if len(retry) < 6 else 0


def _add_error(record: Record, error: GatewayError, *, is_refused: bool) -> None:
    record.status = error.status
    record.error = (error.code if isinstance(error.code, str) else error.type)[:64]
    if isinstance(error, HungUp):
        record.outcome = "hung_up"
    else:
        record.outcome = "failed"
        record.refused = is_refused  # without a `False`, reports would guess from the error's code
    if is_refused:
        error.extra_headers += (("x-earpiece-refused", "true"),)


def _chunk_texts(exchange: Exchange) -> list[str]:
    """The texts that the reply was joined from. Other chunks are a transcriber's, or parts."""
    entries = exchange.attempt.chunk_entries if exchange.attempt.joined else ()
    return [entry.get("text", "") for entry in entries]


def _choices(exchange: Exchange) -> list[ChoiceStats]:
    """The choices of a batch answer different prompts, so they are no samples of one task."""
    choices = exchange.attempt.stats.choices()
    return choices[:1] if exchange.conversation.prompts else choices


def _add_reply(record: Record, exchange: Exchange, counts: list[ErrorCounts]) -> None:
    """The record's own fields are those of the first choice."""
    if not exchange.route.reply.generates:
        return
    choices, conversation = _choices(exchange), exchange.conversation
    record.reply_digest = choices[0].digest()
    record.conversation = conversation.with_reply(record.reply_digest)
    if exchange.route.is_recorded and choices[0].is_empty():
        record.empty = exchange.route.reply.is_empty(exchange.attempt.stats)
    if len(choices) > 1:
        record.choices = tuple(
            _as_choice(said, conversation, found) for said, found in zip_longest(choices, counts)
        )


def _as_choice(said: ChoiceStats, conversation: Conversation, found: ErrorCounts | None) -> Choice:
    choice = Choice(said.finish_reason, said.is_empty(), reply_digest=said.digest())
    choice.conversation = conversation.with_reply(choice.reply_digest)
    if found:
        choice.word_errors, choice.whisper_errors = found.word_errors, found.whisper_errors
        choice.char_errors, choice.char_split = found.char_errors, found.char_split
        choice.word_split, choice.whisper_split = found.word_split, found.whisper_split
    return choice


def _add_reference(record: Record, reference: str, counts: list[ErrorCounts]) -> None:
    record.writing, record.reference_digest = writing_of(reference), reference_digest(reference)
    record.unscored = not counts and (record.outcome == "ok" or bool(record.refused))
    if counts:
        for name, count in counts[0]._asdict().items():
            setattr(record, name, count)


def _cost(exchange: Exchange) -> float | None:
    costs = _costs(exchange)
    for part in exchange.parts:
        costs += _costs(part)
    return sum(filter(None, costs)) if costs and None not in costs else None


def _costs(exchange: Exchange) -> list[float | None]:
    """One amount for each thing that has a price, or None where that thing was not counted."""
    attempt, route = exchange.attempt, exchange.route
    if not attempt.target or not (prices := attempt.target.settings.prices):
        return []
    heard = 0 if attempt.target.settings.transcriber and exchange.parts else exchange.audio_seconds
    tokens_in, tokens_out, _ = counts_in(attempt.stats.usage)
    priced = [
        (prices.input_per_million / 1e6, tokens_in),
        (prices.output_per_million / 1e6, tokens_out if route.reply.generates else 0),
        (prices.audio_per_minute / 60, (heard or 0) + attempt.resent_seconds),
    ]
    return [None if price and amount is None else price * (amount or 0) for price, amount in priced]
