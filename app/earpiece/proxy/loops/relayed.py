"""Repairs an upload that is relayed, so that a transcript with no loop passes as it came."""

from contextlib import aclosing
from dataclasses import replace
from functools import reduce

from earpiece.proxy.answers.join import join
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.loops.guard import LOOP
from earpiece.proxy.loops.repair import send_guarded
from earpiece.proxy.plan import Plan
from earpiece.wire.reply.answers import answer_text
from earpiece.wire.reply.joining import join_texts
from earpiece.wire.reply.loops import has_loop, outside_loops, repeats_itself
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.transcripts import transcript_event

_TAIL_PIECES = 600  # of a stream's text, searched for a loop: three copies of the longest phrase


async def repair_relayed(answer: Answer, exchange: Exchange, plan: Plan) -> Answer:
    """A stream's events are held back for as long as its text repeats itself."""
    stats, held, sent, loops = ReplyStats(), bytearray(), list[str](), False
    async with aclosing(answer):
        async for item in answer:
            if isinstance(item, Findings):
                stats, loops = item.stats or stats, loops or LOOP in item.flags
                item.flags = [flag for flag in item.flags if flag != LOOP]
                yield item
            elif isinstance(item, FinalBody):
                final = item
            elif not loops:
                held += item
                pieces = stats.choices()[0].texts
                tail = "".join(pieces[-_TAIL_PIECES:])
                if not ((loops := has_loop(tail)) or repeats_itself(tail)):
                    sent += pieces[len(sent) :]
                    yield bytes(held)
                    held.clear()
    if not loops:
        if held:
            yield bytes(held)
        yield final
        return

    body, _ = plan.route.reply.fields_for(plan.body, plan.rules, is_cut=True)
    if plan.request.stream:
        first = {"text": stats.choices()[0].text, "usage": stats.usage or None}
    else:
        first = plan.route.reply.parse(final.data, final.content_type, plan.body)
    plan = replace(plan, body=body, first_reply=first, is_joined=True)
    rest = _end_stream(exchange, plan, "".join(sent)) if sent else join(exchange, plan)
    async with aclosing(rest):
        async for item in rest:
            yield item


async def _end_stream(exchange: Exchange, plan: Plan, sent: str) -> Answer:
    """The client has the text `sent`. A repair is used only if it carries that text on."""
    assert plan.first_reply is not None
    first, seconds = answer_text(plan.first_reply), exchange.audio_seconds
    repaired = await send_guarded(plan, exchange.attempt.caller, seconds)
    text, flags = answer_text(repaired.reply.parsed).lstrip(), repaired.flags
    if not text.startswith(sent.lstrip()):
        kept = (first[max(start, len(sent)) : end] for start, end in outside_loops(first, seconds))
        text, flags = reduce(join_texts, kept, sent).lstrip(), (LOOP,)
    joiner = plan.route.reply.joiner(plan.request.body, exchange.id, plan.target.name)
    joiner.add(repaired.reply.parsed | {"text": text}, 0, seconds or 0)
    reply, stats = joiner.reply(seconds), ReplyStats()
    stats.add(reply)
    changes = repaired.reply.changes
    yield Findings(changes, flags, stats=stats, resent_seconds=repaired.resent_seconds)
    events = joiner.last_events(reply)
    events[0]["earpiece"] = {"flags": list(flags), "changes": list(exchange.attempt.changes)}
    if rest := text[len(sent.lstrip()) :]:
        events.insert(0, transcript_event(rest))
    yield b"".join(map(write_event, events))
    yield FinalBody(DONE)
