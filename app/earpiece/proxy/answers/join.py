"""Answers with a reply that the gateway builds: from chunks, or from another route's reply."""

from contextlib import aclosing
from functools import partial

from earpiece.errors import ReplyTooLarge
from earpiece.proxy.answers.transform import debug_field
from earpiece.proxy.audio.chunks import ChunkReply, run_chunks
from earpiece.proxy.complete import off_loop
from earpiece.proxy.exchange import Answer, Exchange, FinalBody, Findings
from earpiece.proxy.plan import Plan
from earpiece.wire.body import Json, as_dict
from earpiece.wire.reply.answers import AsrHeaderFilter, main_language, move_reasoning
from earpiece.wire.reply.dialogue import Dialogue
from earpiece.wire.reply.joining import Addition, Joiner
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.stats import ReplyStats
from earpiece.wire.reply.timing import Sound
from earpiece.wire.reply.transcripts import ESTIMATED


async def join(exchange: Exchange, plan: Plan) -> Answer:
    joiner = plan.route.reply.joiner(plan.request.body, exchange.id, plan.target.name)
    stats, long, chunks = ReplyStats(), plan.audio.long, _JoinedChunks(joiner, plan)
    yield Findings(stats=stats, joined=long is not None)
    async with aclosing(run_chunks(exchange, plan)) as results:
        async for result in results:
            if isinstance(result, Findings):
                if result.chunk_entries:  # a chunk has failed, and a capture shows which
                    known = chunks.turns() if plan.is_split else chunks.entries
                    result.chunk_entries = [*known, *result.chunk_entries]
                yield result
                continue
            events, findings = await chunks.add(result)
            yield findings
            if events and plan.request.stream:
                yield b"".join(map(write_event, events))
                stats.note_token()

    language = chunks.settle_language()
    about: Json = {}  # the reply's `earpiece` field
    entries, decoded = chunks.entries, chunks.entries[-1]["end"]
    if long and plan.is_split:
        entries, decoded = chunks.turns(), round(long.clip.info.seconds, 3)
    if long or "first_answer" in entries[0]:
        count = len(chunks.entries)
        about = {"num_audio_chunks": count, "audio_duration": decoded, "chunks": entries}
        clip = plan.request.slots.index(long.clip.slot) if long else 0
        yield Findings(
            chunk_entries=[entry | {"clip": clip} for entry in entries] if clip else entries
        )
    # Until now, a long clip's length was an estimate from its packets.
    if long and abs(error := decoded - long.clip.info.seconds) > 0.001 and exchange.audio_seconds:
        yield Findings(audio_seconds=round(exchange.audio_seconds + error, 3))
    about |= debug_field(plan.transform.blocks if plan.transform else [])
    reply = joiner.reply(exchange.audio_seconds) | language
    stats.add(reply if exchange.attempt.caller.tries else reply | {"usage": None})
    if not plan.request.stream:
        yield FinalBody(*joiner.write(reply | {"earpiece": about} if about else reply))
        return
    events = joiner.last_events(reply)
    about |= {"flags": list(exchange.attempt.flags)} if exchange.attempt.flags else {}
    if about:  # the headers left before all changes and flags were known
        events[0]["earpiece"] = about | {"changes": list(exchange.attempt.changes)}
    yield b"".join(map(write_event, events))
    yield FinalBody(DONE)


class _JoinedChunks:
    """Passes each chunk's reply to the joiner, and keeps the entries of `earpiece.chunks`."""

    def __init__(self, joiner: Joiner, plan: Plan) -> None:
        self._joiner, self._plan = joiner, plan
        self._headers = AsrHeaderFilter(keeps_first=not plan.is_split)
        self._languages: list[tuple[str, Json]] = []  # each with its chunk's entry
        self._size = 0  # of all replies, which the joiner keeps
        self._dialogue = Dialogue()
        self._turns: list[list[Json]] = []  # of each entry, if the clip is split
        self.entries: list[Json] = []

    async def add(self, chunk: ChunkReply) -> tuple[list[Json], Findings]:
        """Returns the chunk's events for a stream, and its findings."""
        plan, end = self._plan, chunk.end and round(chunk.end, 3)
        entry: Json = {"start": round(chunk.start, 3), "end": end, "text": ""}
        self.entries.append(entry)
        if chunk.answer is None:
            entry["silent"] = True
            return [], Findings()
        reply, flags, first_answer, resent_seconds = chunk.answer
        parsed, changes = reply.parsed, list(reply.changes)
        flags += reply.flags
        self._size += len(reply.raw)
        if self._size > (most := plan.target.upstream.address.max_reply_bytes):
            raise ReplyTooLarge(most)
        if move_reasoning(parsed):
            changes.append("moved:reasoning")
        if plan.audio.long and self._headers.strip(parsed):
            changes.append("stripped:asr_header")
        if isinstance(language := parsed.get("language"), str) and language:
            self._languages.append((language, entry))
        if plan.translate_reply:
            parsed = plan.translate_reply(parsed)
        if plan.transform:
            await plan.transform.edit_complete(parsed)
            changes += plan.transform.changes
        added = await off_loop(reply, partial(self._join, parsed, chunk, reply.sound))
        extras = {"flags": list(flags), "first_answer": first_answer, "unmerged": added.unmerged}
        entry |= {"text": added.text} | {key: value for key, value in extras.items() if value}
        changes += added.changes
        resent_seconds += reply.resent_seconds
        return added.events, Findings(
            changes, flags, upstream_headers=reply.headers, resent_seconds=resent_seconds
        )

    def _join(self, parsed: Json, chunk: ChunkReply, sound: Sound) -> Addition:
        if chunk.pack is None:
            return self._joiner.add(parsed, chunk.start, chunk.end, sound)
        added = self._joiner.add_lines(parsed, partial(self._dialogue.add, chunk.pack))
        self._turns.append(turns := self._dialogue.turns)
        estimated = [ESTIMATED] if self._dialogue.is_estimated else []
        text = " ".join(turn["text"] for turn in turns)
        return added._replace(text=text, changes=(*added.changes, *estimated))

    def turns(self) -> list[Json]:
        """A split clip's turns, by time. A pack's flags stand on its first turn."""
        merged: list[Json] = []
        for entry, (first, *others) in zip(self.entries, self._turns, strict=False):
            merged += [entry | first, *others]
        return sorted(merged, key=lambda turn: turn["start"])

    def settle_language(self) -> Json:
        """Returns the reply's `language` field. A chunk in another language keeps its own."""
        main = main_language((language, entry["text"]) for language, entry in self._languages)
        for language, entry in self._languages:
            unmerged = as_dict(entry.pop("unmerged", None)) | {"language": language}
            if language == main:
                del unmerged["language"]
            entry |= {"unmerged": unmerged} if unmerged else {}
        return {"language": main} if main else {}
