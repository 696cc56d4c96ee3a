"""Answers an upload with a transcript that the gateway builds, or checks before it passes."""

from dataclasses import replace

from earpiece.proxy.chunks import hear
from earpiece.proxy.exchange import Exchange, Last
from earpiece.proxy.plan import Plan
from earpiece.proxy.replies import Whole, ask
from earpiece.proxy.uploads import wanted_format
from earpiece.wire.body import Json
from earpiece.wire.messages import text_of
from earpiece.wire.reply.sse import DONE, write_event
from earpiece.wire.reply.transcripts import (
    TIMED_FORMATS,
    Transcript,
    transcript_event,
    write_transcript,
)
from earpiece.wire.request.parts import AudioPart


def is_built(plan: Plan) -> bool:
    """False if the upstream's own reply will do."""
    wanted = wanted_format(plan.request)
    is_same = wanted == plan.body.get("response_format", "json")
    return bool(plan.audio.long) or not is_same or wanted == "verbose_json"


async def answer_upload(exchange: Exchange, plan: Plan) -> Last:
    wanted, attempt = wanted_format(plan.request), exchange.attempt
    transcript, is_timed = Transcript(), wanted in TIMED_FORMATS
    as_it_came: list[Whole] = []
    if wanted == "diarized_json":  # speaker A of one chunk need not be speaker A of the next
        attempt.report("unchecked:speakers")

    async def ask_one(chunk: AudioPart | None) -> Json:
        whole = await ask(exchange, plan, chunk)
        if plan.body.get("response_format") == "verbose_json" and not _text(whole.parsed):
            # vLLM builds this format from timed segments only, and loses text that has no times.
            fields = {k: v for k, v in plan.body.items() if k != "timestamp_granularities"}
            plain = await ask(
                exchange, replace(plan, body=fields | {"response_format": "json"}), chunk
            )
            if _text(plain.parsed):
                return whole.parsed | {"text": plain.parsed["text"], "segments": []}
        if chunk is None and plan.body.get("response_format") == wanted:
            as_it_came.append(whole)
        return whole.parsed

    async def take(reply: Json, start: float, end: float) -> tuple[str, Json]:
        text, before = _text(reply), len(transcript.text)
        if is_timed and text and not reply.get("segments") and not as_it_came:
            attempt.report("estimated:timestamps")
        unmerged = transcript.add(reply, start, end, timed=is_timed)
        if plan.request.stream and text:
            await exchange.send_events(write_event(transcript_event(transcript.text[before:])))
            attempt.stats.note_token()
        return text, unmerged

    about = await hear(exchange, plan, ask_one, take)
    whole = transcript.whole(exchange.audio_seconds, timed=is_timed)
    attempt.stats.add(whole)
    whole |= {"earpiece": about} if about else {}
    if plan.request.stream:
        await exchange.send_events(
            write_event(whole | transcript_event(whole["text"], is_last=True))
        )
        return Last(DONE)
    if as_it_came:
        return Last(as_it_came[0].raw, as_it_came[0].content_type)
    return Last(*write_transcript(whole, wanted))


def _text(reply: Json) -> str:
    return text_of(reply.get("text")).strip()
