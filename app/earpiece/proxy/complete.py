"""Gets the reply to a clip or a chunk, and sees to it that a transcript misses no stretch."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TypeVar

from earpiece.audio.decoders import Chunk
from earpiece.audio.headers import read_wav
from earpiece.errors import BadReply, BadRequest, GatewayError
from earpiece.proxy.call import BufferedReply, send_once
from earpiece.proxy.plan import Plan
from earpiece.settings import Cut
from earpiece.upstream.upstream import Caller
from earpiece.wire.body import Json, as_dict, dumps, text_of
from earpiece.wire.reply.answers import answer_text, answers, move_reasoning, without_asr_header
from earpiece.wire.reply.chat import reasoning_of
from earpiece.wire.reply.joining import sum_usage
from earpiece.wire.reply.loops import has_loop
from earpiece.wire.reply.reasoning import said_text, split_reasoning
from earpiece.wire.reply.segments import length_of, timed_parts, untimed_text, with_untimed_text
from earpiece.wire.reply.stats import gravest
from earpiece.wire.reply.subtitles import are_usable
from earpiece.wire.reply.timing import Sound, gaps, holds_sound
from earpiece.wire.reply.transcripts import (
    DIARIZED,
    ESTIMATED,
    SUBTITLES,
    asks_for_speakers,
    has_segments,
    raise_if_withheld,
    wants_words_only,
)
from earpiece.wire.request.content import AudioBytes
from earpiece.wire.request.shapes import AudioPart

T = TypeVar("T")

EMPTY_CHUNK = "empty_chunk"  # the flag for a chunk that has sound and got no text

# vLLM gives times for only some models, and fails a clip in which it finds no speaker's turn.
_NO_SEGMENTS = re.compile("not support verbose_json|not contain a valid diarized transcript")
_SHORTEST_RECUT, _LONGEST_PIECE = 60, 120  # seconds; less speech than the first fits any limit
_INLINE_BYTES = 2000  # of a reply. A longer one's words are timed in a thread.


def send_complete(
    plan: Plan, caller: Caller, seconds: float | None, chunk: AudioPart | None = None
) -> Awaitable[BufferedReply]:
    """Returns the reply to the plan's request, or to one chunk. `seconds` is the audio's length."""
    if plan.audio.long or plan.route.reply.transcript_format(plan.request.body):
        return _Transcription(plan, caller, seconds, chunk).reply()
    return send_once(plan, caller, chunk)


async def off_loop(reply: BufferedReply, work: Callable[[], T]) -> T:
    """Does work on a reply's words, in a thread if they are many."""
    return await asyncio.to_thread(work) if len(reply.raw) > _INLINE_BYTES else work()


class _Transcription:
    """The calls that it takes to write down one clip or chunk. Mostly that is one."""

    def __init__(
        self, plan: Plan, caller: Caller, seconds: float | None, chunk: AudioPart | None
    ) -> None:
        self._plan, self._caller, self._seconds, self._chunk = plan, caller, seconds, chunk
        self._wanted = plan.route.reply.transcript_format(plan.request.body) or ""  # none in chat
        self._known_sound: Sound | None = None

    async def reply(self) -> BufferedReply:
        plan, reply = self._plan, await self._written()
        if self._wanted and _is_cut_off(reply.parsed):
            reply = await self._in_pieces(reply)
        if not has_segments(self._wanted):
            return reply
        if plan.is_joined:
            return replace(reply, sound=await self._sound())
        if reply.changes or not await off_loop(reply, lambda: self._is_usable(reply)):
            return await self._rebuilt(reply)
        return reply

    async def _written(self) -> BufferedReply:
        """Sees to it that sound which got no text leaves no unmarked hole.

        An empty text can be right, for music or noise. A null, or only reasoning, is no transcript.
        """
        reply = await self._try()
        blanks = self._blanks(reply)
        is_missing = any(map(_is_missing, blanks))
        if not (is_missing or (blanks and self._chunk)) or await self._is_silent():
            return reply
        if is_missing:
            again = await self._try()
            again.resent_seconds += reply.resent_seconds
            reply, blanks = self._counting(again, reply), self._blanks(again)
        if any(map(_is_missing, blanks)):
            raise BadReply(
                "The model was asked twice, and wrote no text or only reasoning, so the transcript "
                "would have a gap. Turn its reasoning off, or use another model for this clip.",
                code="no_transcript",
            )
        return replace(reply, flags=(EMPTY_CHUNK,)) if blanks and self._chunk else reply

    def _blanks(self, reply: BufferedReply) -> list[Json]:
        return list(filter(_is_blank, self._plan.rules.route.reply.as_choices(reply.parsed)))

    async def _is_silent(self) -> bool:
        """Silence reaches a model that is being measured, and a short clip is sent as it is."""
        is_silent = False
        with suppress(GatewayError):
            async with aclosing(self._cut(30, "fixed")) as pieces:
                async for piece in pieces:
                    if not (is_silent := piece.silent):
                        break
            return is_silent
        return False

    def _try(self) -> Awaitable[BufferedReply]:
        sent = self._plan.rules.route.reply.transcript_format(self._plan.body)
        return self._with_times() if sent in ("verbose_json", DIARIZED) else self._ask(self._plan)

    async def _ask(self, plan: Plan) -> BufferedReply:
        reply = await send_once(plan, self._caller, self._chunk)
        raise_if_withheld(reply.parsed)
        return reply

    async def _with_times(self) -> BufferedReply:
        """Also asks without times, if the model refuses them or its segments leave sound out."""
        plan = self._plan
        fields = {k: v for k, v in plan.body.items() if k != "timestamp_granularities"}
        without_times = replace(plan, body=fields | {"response_format": "json"})
        try:
            reply = await self._ask(plan)
        except GatewayError as error:
            if not (error.status == 400 and _NO_SEGMENTS.search(error.message)):
                raise
            plain = await self._ask(without_times)
            return replace(plain, changes=(*plain.changes, "changed:response_format"))
        seconds = self._seconds or length_of(reply.parsed)
        if text_of(reply.parsed["text"]).strip() and not await self._may_lack_text(reply, seconds):
            return reply
        plain, sound = await self._ask(without_times), await self._sound()
        text = text_of(plain.parsed["text"])
        parsed = await off_loop(
            plain, lambda: with_untimed_text(reply.parsed, text, seconds, sound)
        )
        changes = () if parsed is reply.parsed else (ESTIMATED, *plain.changes)
        reply = replace(reply, parsed=parsed, changes=(*reply.changes, *changes))
        return self._counting(reply, plain)

    async def _may_lack_text(self, reply: BufferedReply, seconds: float) -> bool:
        """vLLM builds a timed reply from timed segments alone, and drops what has no times."""
        if not (self._plan.rules.drops_untimed_text and (parts := timed_parts(reply.parsed))):
            return False
        if not (long_gaps := [gap for gap in gaps(parts, seconds) if holds_sound(gap, ())]):
            return False
        sound = await self._sound()
        if not any(holds_sound(gap, sound) for gap in long_gaps):
            return False
        return not await off_loop(reply, lambda: untimed_text(reply.parsed, seconds))

    async def _in_pieces(self, cut_off: BufferedReply) -> BufferedReply:
        """Sends audio again in shorter pieces, if its text was too long for the model's limit."""
        plan, seconds, body = self._plan, self._seconds or 0, self._plan.request.body
        text = answer_text(answers(cut_off.parsed)[0])
        is_own_limit = "max_tokens" in body or "max_completion_tokens" in body
        if seconds < _SHORTEST_RECUT or is_own_limit or asks_for_speakers(body) or has_loop(text):
            if text.strip():
                return cut_off
            raise BadRequest(
                "The model reached its limit on tokens before it wrote any of the transcript. "
                "Raise max_completion_tokens, or lower the model's reasoning effort.",
                code="transcript_cut_off",
            )
        joiner = plan.rules.route.reply.joiner(plan.body, "", plan.target.name)
        changes, flags, resent = ["recut:length"], list[str](), cut_off.resent_seconds
        # A cut falls in the last 5 s before its limit, so this makes two halves.
        async with aclosing(self._cut(min(seconds / 2 + 5, _LONGEST_PIECE), "pause")) as pieces:
            async for piece in pieces:
                if not piece.silent:
                    reply = await self._for_piece(piece)
                    changes += reply.changes
                    flags += reply.flags
                    if move_reasoning(reply.parsed):
                        changes.append("moved:reasoning")
                    joiner.add(reply.parsed, piece.start, piece.end)
                    resent += reply.resent_seconds
        parsed = joiner.reply(seconds)
        whole = replace(cut_off, raw=dumps(parsed), parsed=parsed, changes=tuple(changes))
        return self._counting(replace(whole, flags=tuple(flags), resent_seconds=resent), cut_off)

    async def _for_piece(self, piece: Chunk) -> BufferedReply:
        plan, part = self._plan, AudioPart(AudioBytes.of(piece.wav), "wav")
        audio = replace(plan.audio, long=None, parts={plan.request.slots[0]: [part]})
        alone = replace(plan, audio=audio, is_joined=True)
        try:
            return await _Transcription(alone, self._caller, piece.end - piece.start, part).reply()
        except GatewayError as error:
            error.message += f" (in the piece from {piece.start:.1f} s to {piece.end:.1f} s)"
            raise

    def _counting(self, reply: BufferedReply, other: BufferedReply) -> BufferedReply:
        """Adds what another call for the same audio has cost."""
        reply = replace(reply, resent_seconds=reply.resent_seconds + (self._seconds or 0))
        if usage := sum_usage([reply.parsed.get("usage"), other.parsed.get("usage")]):
            reply.parsed = reply.parsed | {"usage": usage}
            reply.raw = dumps(reply.parsed)
        return reply

    def _is_usable(self, reply: BufferedReply) -> bool:
        """Can the upstream's own timed reply go to the client as it is?"""
        if self._wanted in SUBTITLES:
            return are_usable(reply.raw.decode("utf-8-sig", errors="replace"), self._wanted)
        if wants_words_only(self._plan.request.body) and reply.parsed.get("words"):
            return True
        return not untimed_text(reply.parsed, self._seconds or length_of(reply.parsed))

    async def _rebuilt(self, reply: BufferedReply) -> BufferedReply:
        joiner = self._plan.route.reply.joiner(self._plan.request.body, "", None)
        sound = await self._sound()
        added = await off_loop(reply, lambda: joiner.add(reply.parsed, 0, self._seconds, sound))
        parsed = joiner.reply(self._seconds)
        raw, content_type = joiner.write(parsed)
        reflowed = ["reflowed:subtitles"] if self._wanted in SUBTITLES else []
        changes = (*reply.changes, *added.changes, *reflowed)
        return replace(reply, raw=raw, content_type=content_type, parsed=parsed, changes=changes)

    async def _sound(self) -> Sound:
        """Where the audio is not quiet. Without that, times are only estimated less well."""
        from earpiece.proxy.pauses import SoundFinder  # NumPy is slow to import

        if self._known_sound is None:
            self._known_sound, finder = (), SoundFinder()
            with suppress(GatewayError):
                async with aclosing(self._cut(30, "fixed")) as pieces:
                    async for piece in pieces:
                        finder.add(piece.wav)
                self._known_sound = finder.spans()
        return self._known_sound

    async def _cut(self, limit: float, cut: Cut) -> AsyncGenerator[Chunk, None]:
        """Yields the audio in pieces, or nothing if only the upstream can get it."""
        audio = self._plan.audio
        if self._chunk and (content := self._chunk.content):
            info = read_wav(content.head, content.size)
        elif clip := audio.clips.get(self._plan.request.slots[0]):
            content, info = clip.content, clip.info
        else:
            return
        assert audio.cut is not None
        async with aclosing(audio.cut(content, limit=limit, cut=cut, info=info)) as pieces:
            async for piece in pieces:
                yield piece


def _is_cut_off(reply: Json) -> bool:
    return any(gravest(None, one.get("finish_reason")) == "length" for one in answers(reply))


def _is_blank(choice: Json) -> bool:
    said, text = as_dict(choice.get("message")), without_asr_header(answer_text(choice))
    return not (text.strip() or said.get("audio") or said.get("tool_calls"))


def _is_missing(blank: Json) -> bool:
    """Did the model not answer at all? A reply that was cut off has its finish reason to say so."""
    said = as_dict(blank.get("message"))
    thought = reasoning_of(said) or split_reasoning(said_text(said.get("content")))[1]
    return (said.get("content") is None or bool(thought.strip())) and not _is_cut_off(blank)
