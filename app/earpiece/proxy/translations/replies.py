"""Rewrites an answer on its way to the client, where its form is not the one that was asked for."""

from contextlib import aclosing
from typing import Protocol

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


class EventRewriter(Protocol):
    """Turns the events of one stream into the events that the client gets."""

    change: str | None  # set once there is something to report in `x-earpiece-changes`

    def rewrite(self, event: Json) -> bytes | None:
        """Returns what to send in the event's place, or None to send it as it is."""

    def end(self, done: bytes) -> bytes:
        """Returns the stream's last bytes. `done` is its `[DONE]` event, if it had one."""


def for_client(answer: Answer, exchange: Exchange, request: Request, plan: Plan) -> Answer:
    """`request` is the client's own. Most answers need nothing, and are returned as they are."""
    if exchange.route is RESPONSES and (plan.route is not RESPONSES or plan.is_joined):
        if request.stream:
            return _rewritten(answer, ResponseEvents(request.body))
        return _as_response(answer, request.body)
    if not request.stream or plan.is_joined:
        return answer
    # Mistral's SDK knows only Mistral's own events.
    if plan.route.is_form and "mistral-client" not in exchange.headers.get("user-agent", ""):
        return _rewritten(answer, TranscriptEvents(plan.rules))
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


async def _rewritten(answer: Answer, rewriter: EventRewriter) -> Answer:
    reported, stats = None, ReplyStats()
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, Findings):
                stats = item.stats or stats
                yield item
                continue
            events = split_events(item if isinstance(item, bytes) else item.data)
            data = b"".join([_rewrite(event, rewriter) for event in events])
            if rewriter.change and rewriter.change != reported:
                reported = rewriter.change
                yield Findings([reported])
                if reported == TRUNCATED:
                    stats.finish_reason = "length"
            if isinstance(item, FinalBody):
                has_done = any(field_of(event) == b"[DONE]" for event in events)
                yield FinalBody(data + rewriter.end(DONE if has_done else b""))
            else:
                yield data  # even if it is empty, it starts the stream


def _rewrite(event: bytes, rewriter: EventRewriter) -> bytes:
    if (data := field_of(event)) == b"[DONE]":
        return b""
    rewritten = rewriter.rewrite(parsed) if isinstance(parsed := loads(data), dict) else None
    return event if rewritten is None else rewritten
