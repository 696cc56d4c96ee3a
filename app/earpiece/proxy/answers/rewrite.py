"""Rewrites an answer on its way to the client, where its form is not the one that was asked for."""

from collections.abc import Iterable
from contextlib import aclosing
from itertools import chain

from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.routes.base import Rewriter
from earpiece.wire.body import loads
from earpiece.wire.reply.sse import DONE, field_of, split_events
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.transcripts import TRUNCATED
from earpiece.wire.request import Request

_BATCH_BYTES = 1 << 16  # events are sent together, up to about this size


def for_client(answer: Answer, exchange: Exchange, request: Request, plan: Plan) -> Answer:
    """`request` is the client's own. Most answers need nothing, and are returned as they are."""
    reply, max_bytes = exchange.route.reply, plan.target.upstream.address.max_reply_bytes
    if plan.is_joined or plan.route is not exchange.route:
        rewriter = reply.from_built(request.body, max_bytes)
    elif request.stream:
        user_agent = exchange.headers.get("user-agent", "")
        rewriter = reply.relayed_stream(request.body, plan.rules, user_agent, max_bytes)
    else:
        return answer
    if rewriter is None:
        return answer
    return _stream(answer, rewriter) if request.stream else _whole(answer, rewriter)


async def _whole(answer: Answer, rewriter: Rewriter) -> Answer:
    async with aclosing(answer):
        async for item in answer:
            yield FinalBody(rewriter.whole(item.data)) if isinstance(item, FinalBody) else item


async def _stream(answer: Answer, rewriter: Rewriter) -> Answer:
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


def _rewrite(event: bytes, rewriter: Rewriter) -> Iterable[bytes]:
    if (data := field_of(event)) == b"[DONE]":
        return []
    rewritten = rewriter.rewrite(parsed) if isinstance(parsed := loads(data), dict) else None
    return [event] if rewritten is None else rewritten
