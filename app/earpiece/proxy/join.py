"""Answers with a reply that the gateway builds: from chunks, or from another route's reply."""

from contextlib import aclosing

from earpiece.proxy.audio.chunks import ChunkReply, run_chunks
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.proxy.transform import debug_field
from earpiece.wire.body import Json
from earpiece.wire.reply.joining import Joiner
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.stats import ReplyStats


async def join(exchange: Exchange, plan: Plan) -> Answer:
    joiner = plan.route.joiner(plan.request.body, exchange.id, plan.target.name)
    stats, entries, long = ReplyStats(), [], plan.audio.long
    yield Findings(stats=stats, joined=long is not None)
    async with aclosing(run_chunks(exchange, plan)) as results:
        async for result in results:
            if isinstance(result, Findings):
                yield result
                continue
            entry, events, findings = await _add(result, joiner, plan)
            entries.append(entry)
            yield findings
            if events and plan.request.stream:
                yield b"".join(map(write_event, events))
                stats.note_token()

    about: Json = {}  # the reply's `earpiece` field
    if long:
        decoded = entries[-1]["end"]
        about = {"num_audio_chunks": len(entries), "audio_duration": decoded, "chunks": entries}
        # Until now, a long clip's length was an estimate from its packets.
        if abs(error := decoded - long.clip.info.seconds) > 0.001 and exchange.audio_seconds:
            yield Findings(audio_seconds=round(exchange.audio_seconds + error, 3))
    about |= debug_field(plan.transform.blocks if plan.transform else [])
    reply = joiner.reply(exchange.audio_seconds)
    stats.add(reply if exchange.attempt.caller.tries else reply | {"usage": None})
    if not plan.request.stream:
        yield FinalBody(*joiner.write(reply | {"earpiece": about} if about else reply))
        return
    events = joiner.last_events(reply)
    if about:  # the headers left before all changes were known
        events[0]["earpiece"] = about | {"changes": list(exchange.attempt.changes)}
    yield b"".join(map(write_event, events))
    yield FinalBody(DONE)


async def _add(chunk: ChunkReply, joiner: Joiner, plan: Plan) -> tuple[Json, list[Json], Findings]:
    """Joins one chunk's reply. Returns its entry in `earpiece.chunks`, its events and findings."""
    entry: Json = {"start": round(chunk.start, 3), "end": round(chunk.end, 3)}
    if chunk.reply is None:
        return entry | {"text": "", "silent": True}, [], Findings()
    parsed, changes = chunk.reply.parsed, list(chunk.reply.changes)
    if plan.translation:
        parsed = plan.translation.reply(parsed)
    if plan.transform:
        await plan.transform.edit_complete(parsed)
        changes += plan.transform.changes
    added = joiner.add(parsed, chunk.start, chunk.end)
    entry |= {"text": added.text} | ({"unmerged": added.unmerged} if added.unmerged else {})
    findings = Findings([*changes, *added.changes], upstream_headers=chunk.reply.headers)
    return entry, added.events, findings
