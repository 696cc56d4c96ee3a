"""A model's `transcriber`: another model writes down each clip, and the text takes its place."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from msgspec import structs

from earpiece.proxy.audio.read import Clips
from earpiece.proxy.exchange import Attempt, Exchange, Findings, Outcome
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.wire.body import Json
from earpiece.wire.languages import language_code
from earpiece.wire.reply.answers import without_asr_header
from earpiece.wire.reply.reasoning import without_reasoning
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot, fill

NO_SPEECH = "[no speech]"  # some providers refuse an empty text part

Run = Callable[..., Awaitable[Outcome]]  # `Pipeline.run`


async def transcribe_clips(
    run: Run, exchange: Exchange, request: Request, clips: Clips, model: str
) -> tuple[Request, Findings]:
    """Returns the request with `model`'s transcript in place of each clip."""
    texts: dict[Slot, str] = {}
    changes, flags, chunks = [f"transcribed:{model}"], list[str](), 0
    entries: list[Json] = []
    for number, slot in enumerate(request.slots):
        if exchange.route.dry_run_of:
            texts[slot] = f"[the transcript by {model}]"
            continue
        # A fallback with the same transcriber need not ask again.
        if (model, slot) not in exchange.transcribed:
            exchange.transcribed[model, slot] = await _upload(run, exchange, slot, clips, model)
        attempt = exchange.transcribed[model, slot]
        said = without_reasoning("".join(attempt.stats.texts))
        texts[slot] = without_asr_header(said).strip() or NO_SPEECH
        changes += attempt.changes
        flags += attempt.flags
        entries += [entry | {"clip": number} for entry in attempt.chunk_entries]
        chunks += (attempt.chunks or 1) - 1
    key = request.messages_key
    parts = {slot: [_text_part(slot, text, key)] for slot, text in texts.items()}
    body = {**request.body, key: fill(request.body[key], parts)}
    findings = Findings(changes, flags, chunks=chunks + 1, chunk_entries=entries)
    return replace(request, body=body, slots=[]), findings


async def _upload(run: Run, exchange: Exchange, slot: Slot, clips: Clips, model: str) -> Attempt:
    """Sends one clip as a client's upload would go."""
    options, fields = structs.replace(exchange.options, task_type="asr"), {"model": model}
    # For any other intent, the option names the language of the reply, and not of the speech.
    if exchange.intent == "transcript" and (language := language_code(options.language)):
        fields["language"] = language
    clip = {slot: clips[slot]} if slot in clips else {}
    outcome = await run(
        Request(fields, slots=[slot]), clip, route=TRANSCRIPTIONS, options=options, part_of=exchange
    )
    if error := outcome.error:
        error.message = f"The transcriber '{model}' failed: {error.message}"
        raise error
    return outcome.exchange.attempt


def _text_part(slot: Slot, text: str, messages_key: str) -> Json:
    kind = "text"
    if messages_key == "input":
        kind = "output_text" if slot.role == "assistant" else "input_text"
    extras = {name: value for name, value in slot.extras.items() if name != "uuid"}
    return {"type": kind, "text": text, **extras}
