"""Rewrites an answer on its way to the client, where its form is not the one that was asked for."""

import re
from collections.abc import Iterable
from contextlib import aclosing
from itertools import chain
from typing import Protocol

from earpiece.errors import GatewayError
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.proxy.translations.events import FinalUsage, TranscriptEvents
from earpiece.proxy.translations.responses.reply import ResponseEvents, to_response
from earpiece.routes.responses import RESPONSES
from earpiece.wire.body import Json, dumps, loads
from earpiece.wire.reply.sse import DONE, field_of, split_events
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.transcripts import TRUNCATED
from earpiece.wire.request import Request

_SEQUENCE_NUMBER = re.compile(rb'"sequence_number":\s*(\d{1,15})')
_BATCH_BYTES = 1 << 16  # events are sent together, up to about this size


class EventRewriter(Protocol):
    """Turns the events of one stream into the events that the client gets."""

    changes: dict[str, None]  # an ordered set, for `x-earpiece-changes`

    def rewrite(self, event: Json) -> Iterable[bytes] | None:
        """Returns what to send in the event's place, or None to send it as it is."""

    def end(self, done: bytes) -> Iterable[bytes]:
        """Returns the stream's last events, at least one. `done` is its `[DONE]`, if it had one."""


def for_client(answer: Answer, exchange: Exchange, request: Request, plan: Plan) -> Answer:
    """`request` is the client's own. Most answers need nothing, and are returned as they are."""
    max_bytes = plan.target.upstream.address.max_reply_bytes
    if exchange.route is RESPONSES:
        if plan.route is RESPONSES and not plan.is_joined:
            return _numbering_errors(answer) if request.stream else answer
        if request.stream:
            return _numbering_errors(_rewritten(answer, ResponseEvents(request.body, max_bytes)))
        return _as_response(answer, request.body)
    if not request.stream or plan.is_joined:
        return answer
    # Mistral's SDK knows only Mistral's own events.
    if plan.route.is_form and "mistral-client" not in exchange.headers.get("user-agent", ""):
        return _rewritten(answer, TranscriptEvents(plan.rules, max_bytes))
    if plan.rules.running_usage:
        return _rewritten(answer, FinalUsage(is_asked=plan.route.wants_usage(request.body)))
    return answer


async def _as_response(answer: Answer, body: Json) -> Answer:
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, FinalBody):
                yield FinalBody(dumps(to_response(body, loads(item.data))))
            else:
                yield item


async def _numbering_errors(answer: Answer) -> Answer:
    """An error's event in a Responses stream has the number after that of the last event."""
    sent = b""
    try:
        async with aclosing(answer):
            async for item in answer:
                if isinstance(item, bytes) and (at := item.rfind(b'"sequence_number"')) >= 0:
                    sent = item[at : at + 40]
                yield item
    except GatewayError as error:
        error.sequence_number = int(last[1]) + 1 if (last := _SEQUENCE_NUMBER.match(sent)) else 0
        raise


async def _rewritten(answer: Answer, rewriter: EventRewriter) -> Answer:
    reported, stats = 0, ReplyStats()
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, Findings):
                stats = item.stats or stats
                yield item
                continue
            events = split_events(item if isinstance(item, bytes) else item.data)
            written = [_rewrite(event, rewriter) for event in events]
            if isinstance(item, FinalBody):
                has_done = any(field_of(event) == b"[DONE]" for event in events)
                written.append(rewriter.end(DONE if has_done else b""))
            if len(rewriter.changes) > reported:
                reported = len(rewriter.changes)
                yield Findings(rewriter.changes)
                if TRUNCATED in rewriter.changes:
                    stats.finish_reason = "length"
            batch = b""
            for event in chain.from_iterable(written):
                if len(batch) > _BATCH_BYTES:
                    yield batch
                    batch = b""
                batch += event
            # Even an empty batch starts the stream.
            yield FinalBody(batch) if isinstance(item, FinalBody) else batch


def _rewrite(event: bytes, rewriter: EventRewriter) -> Iterable[bytes]:
    if (data := field_of(event)) == b"[DONE]":
        return []
    rewritten = rewriter.rewrite(parsed) if isinstance(parsed := loads(data), dict) else None
    return [event] if rewritten is None else rewritten
