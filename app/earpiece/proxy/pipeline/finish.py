"""The one place where a request is counted: its record, its metrics and its log line."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from earpiece.capture.content import Draft, draft_capture
from earpiece.errors import GatewayError, HungUp
from earpiece.proxy.exchange import Exchange, FinalBody
from earpiece.proxy.routing import UNNAMED
from earpiece.records import Record
from earpiece.scoring.error_rates import count_errors
from earpiece.store.store import Store
from earpiece.telemetry.logs import flush_requests, queue_request
from earpiece.telemetry.metrics import Metrics
from earpiece.wire.conversation import kept_id

# A long reference takes seconds to score, so those have a thread of their own.
_LONG_CHARACTERS = 20_000
_SCORER, _LONG_SCORER = ThreadPoolExecutor(1, "scorer"), ThreadPoolExecutor(1, "long-scorer")


async def finish(
    exchange: Exchange, error: GatewayError | None, store: Store, metrics: Metrics
) -> Record:
    record = _record(exchange, error)
    if error is None:
        await _add_results(record, exchange)
    queue_request(record)
    if exchange.route.is_recorded:
        await store.append(record)
    metrics.count(record, sum(caller.retries for caller in exchange.callers))
    flush_requests()
    return record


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
    )


def _record(exchange: Exchange, error: GatewayError | None) -> Record:
    options, attempt = exchange.options, exchange.attempt
    target, stats = attempt.target, attempt.stats
    first_token_at = stats.first_token_at if exchange.stream else None
    sent_on, conversation = attempt.upstream_route, exchange.conversation
    retry = exchange.headers.get("x-stainless-retry-count", "")
    model = target.label if target else exchange.model
    return Record(
        request_id=exchange.id,
        run=options.run,
        time=exchange.arrived,
        route=exchange.route.name,
        status=error.status if error else 200,
        outcome="hung_up" if isinstance(error, HungUp) else "failed" if error else "ok",
        model=model,
        task=exchange.task or options.task,
        repeat=options.repeat,
        seed=exchange.seed,
        client_retry=int(retry) if retry.isdecimal() and len(retry) < 6 else 0,
        task_type=options.task_type,
        client=exchange.who.name,
        upstream=target.upstream.name if target else None,
        upstream_model=target.name if target else None,
        upstream_route=sent_on.name if sent_on and sent_on is not exchange.route else None,
        fallback_from=None if model in (exchange.model, UNNAMED) else exchange.model or UNNAMED,
        stream=exchange.stream,
        tries=sum(caller.tries for caller in exchange.callers) or None,
        error=(error.code if isinstance(error.code, str) else error.type)[:64] if error else None,
        finish_reason=stats.finish_reason,
        latency_s=round(time.monotonic() - exchange.started, 6),
        ttft_s=round(first_token_at - exchange.started, 6) if first_token_at else None,
        prompt_tokens=stats.count("prompt_tokens"),
        completion_tokens=stats.count("completion_tokens"),
        total_tokens=stats.count("total_tokens"),
        audio_seconds=exchange.audio_seconds,
        chunks=attempt.chunks,
        joined=attempt.joined,
        language=options.language,
        subset=options.subset,
        group=options.group,
        changes=tuple(attempt.changes),
        flags=tuple(attempt.flags),
        ablate=options.ablate,
        captured=exchange.captured is not None,
        sampling=exchange.sampling,
        prompts=conversation.prompts,
        loglikelihood=exchange.loglikelihood,
        reply_id=stats.reply_id,
        client_request_id=kept_id(exchange.passed_headers.get("x-request-id")),
        prompt_digest=conversation.prompt_digest,
        continues=conversation.continues,
    )


async def _add_results(record: Record, exchange: Exchange) -> None:
    route, stats = exchange.route, exchange.attempt.stats
    record.empty = route.generates and route.is_recorded and not stats.has_output
    if route.generates:
        record.reply_digest = stats.digest()
        record.conversation = exchange.conversation.with_reply(record.reply_digest)
    costs = _costs(exchange)
    for upload in exchange.uploads:
        costs += _costs(upload)
    if costs and None not in costs:
        record.cost = sum(filter(None, costs))
    if (reference := exchange.options.reference) is not None:
        said = "".join(stats.texts)
        scorer = _LONG_SCORER if len(reference) + len(said) > _LONG_CHARACTERS else _SCORER
        counting = scorer.submit(count_errors, reference, said, exchange.options.language)
        with suppress(asyncio.CancelledError):  # a shutdown costs the scores, and not the record
            for name, count in (await asyncio.wrap_future(counting))._asdict().items():
                setattr(record, name, count)


def _costs(exchange: Exchange) -> list[float | None]:
    """One amount for each thing that has a price, or None where that thing was not counted."""
    attempt, route = exchange.attempt, exchange.route
    if not attempt.target or not (prices := attempt.target.settings.prices):
        return []
    heard = (
        0 if attempt.target.settings.transcriber and exchange.uploads else exchange.audio_seconds
    )
    priced = [
        (prices.input_per_million / 1e6, attempt.stats.count("prompt_tokens")),
        (
            prices.output_per_million / 1e6,
            attempt.stats.count("completion_tokens") if route.generates else 0,
        ),
        (prices.audio_per_minute / 60, (heard or 0) + attempt.resent_seconds),
    ]
    return [None if price and amount is None else price * (amount or 0) for price, amount in priced]
