"""A model's `transcriber`: another model writes down each clip, and the text takes its place."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from msgspec import structs

from earpiece.errors import GatewayError
from earpiece.proxy.audio.read import Clips
from earpiece.proxy.exchange import Exchange, Findings
from earpiece.routes.transcription import TRANSCRIPTIONS
from earpiece.wire.body import Json
from earpiece.wire.languages import language_code
from earpiece.wire.reply.answers import without_asr_header
from earpiece.wire.reply.reasoning import without_reasoning
from earpiece.wire.request import Request
from earpiece.wire.request.shapes import Slot, fill

NO_SPEECH = "[no speech]"  # some providers refuse an empty text part

# Serves an upload that the gateway makes for itself, and adds it to `exchange.uploads`.
ServeUpload = Callable[[Exchange, Request, Clips], Awaitable[None]]


async def transcribe_clips(
    exchange: Exchange, request: Request, clips: Clips, model: str, serve: ServeUpload
) -> tuple[Request, Findings]:
    """Returns the request with `model`'s transcript in place of each clip."""
    texts: dict[Slot, str] = {}
    changes, flags, chunks = [f"transcribed:{model}"], list[str](), 0
    entries: list[Json] = []
    for number, slot in enumerate(request.slots):
        if exchange.route.dry_run_of:
            texts[slot] = f"[the transcript by {model}]"
            continue
        attempt = (await _upload(exchange, slot, clips, model, serve)).attempt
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


async def _upload(
    exchange: Exchange, slot: Slot, clips: Clips, model: str, serve: ServeUpload
) -> Exchange:
    """Sends one clip as a client's upload would go: cut, guarded, retried, with fallbacks."""
    for earlier in exchange.uploads:  # a fallback with the same transcriber need not ask again
        if (earlier.model, earlier.task) == (model, slot.place):
            return earlier
    upload = Exchange(
        TRANSCRIPTIONS, exchange.headers, exchange.who, exchange.client, exchange.lease
    )
    upload.model, upload.task = model, slot.place
    long_audio = "join" if exchange.options.long_audio == "parts" else exchange.options.long_audio
    upload.options = structs.replace(exchange.options, task_type="asr", long_audio=long_audio)
    upload.audio_seconds = clips[slot].info.seconds if slot in clips else None
    upload.intent, fields = "transcript", {"model": model}
    # For any other intent, the option names the language of the reply, and not of the speech.
    if exchange.intent == "transcript" and (language := language_code(exchange.options.language)):
        fields["language"] = language
    try:
        await serve(upload, Request(fields, slots=[slot]), clips)
    except GatewayError as error:
        error.message = f"The transcriber '{model}' failed: {error.message}"
        raise
    return upload


def _text_part(slot: Slot, text: str, messages_key: str) -> Json:
    kind = "text"
    if messages_key == "input":
        kind = "output_text" if slot.role == "assistant" else "input_text"
    extras = {name: value for name, value in slot.extras.items() if name != "uuid"}
    return {"type": kind, "text": text, **extras}
