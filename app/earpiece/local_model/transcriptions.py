"""`/v1/audio/transcriptions` and `/v1/audio/translations`."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator
from statistics import fmean
from typing import Any, Literal

from aiohttp import web

from earpiece.errors import BadRequest
from earpiece.local_model.engine import Ticket
from earpiece.local_model.jobs import Clip, Job, Task, Token
from earpiece.local_model.protocol import ENGINE, Fields, read_fields, send_events


class FormFields(Fields):
    prompt: str = ""
    response_format: Literal["json", "text", "verbose_json"] = "json"
    timestamp_granularities: tuple[Literal["segment"], ...] = ()


async def transcribe(request: web.Request, task: Task) -> web.StreamResponse:
    engine = request.app[ENGINE]
    values, data = await _read_form(request)
    fields = read_fields(FormFields, values, engine)
    clip = await asyncio.to_thread(Clip.read, data, "file")
    verbose = fields.response_format == "verbose_json"
    job = Job(clip, task, fields.language, fields.prompt, verbose, fields.temperature, fields.seed)
    prompt_tokens = clip.tokens + engine.vocabulary.prefix_length(job)
    with engine.submit([job]) as [ticket]:
        if fields.stream:
            return await send_events(request, _deltas(ticket, prompt_tokens))
        tokens = []
        while isinstance(event := await ticket.next(), Token):
            tokens.append(event)
    if fields.response_format == "text":
        return web.Response(text=_text(tokens).strip() + "\n")
    if not verbose:
        return web.json_response(_result(tokens, prompt_tokens))
    details = {"task": task, "language": event.language, "duration": clip.seconds}
    segments = [_segment(n, *found, job) for n, found in enumerate(_spans(tokens, clip.seconds))]
    return web.json_response({**details, "text": _text(tokens).strip(), "segments": segments})


async def _read_form(request: web.Request) -> tuple[dict[str, Any], bytes]:
    try:
        form = await request.post()
    except (ValueError, LookupError):
        raise BadRequest("The body is not a valid multipart form.") from None
    if not isinstance(upload := form.get("file"), web.FileField):
        raise BadRequest("Send the audio as the 'file' of a multipart form.", param="file")
    values: dict[str, Any] = {name: value for name, value in form.items() if value != ""}
    values["timestamp_granularities"] = [
        value for name, value in form.items() if name.startswith("timestamp_granularities")
    ]
    return values, upload.file.read()


async def _deltas(ticket: Ticket, prompt_tokens: int) -> AsyncIterator[dict[str, Any]]:
    tokens: list[Token] = []
    while isinstance(event := await ticket.next(), Token):
        if delta := (event.text if _text(tokens).strip() else event.text.lstrip()):
            yield {"type": "transcript.text.delta", "delta": delta}
        tokens.append(event)
    yield {"type": "transcript.text.done", **_result(tokens, prompt_tokens)}


def _text(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)


def _result(tokens: list[Token], prompt_tokens: int) -> dict[str, Any]:
    counts = {"input_tokens": prompt_tokens, "output_tokens": len(tokens)}
    usage = {"type": "tokens", **counts, "total_tokens": sum(counts.values())}
    return {"text": _text(tokens).strip(), "usage": usage}


def _spans(tokens: list[Token], seconds: float) -> Iterator[tuple[float, float, list[Token]]]:
    """The start, end and words between timestamps. Words with none after them run to the end."""
    start = 0.0
    words: list[Token] = []
    for token in tokens:
        if token.time is None:
            words.append(token)
            continue
        time = min(token.time, seconds)
        if words:
            yield start, time, words
        start, words = time, []
    if words:
        yield start, seconds, words


def _segment(number: int, start: float, end: float, words: list[Token], job: Job) -> dict[str, Any]:
    text = _text(words)
    return {
        "id": number,
        "seek": 0,
        "start": start,
        "end": end,
        "text": text,
        "tokens": [word.id for word in words],
        "temperature": job.temperature,
        "avg_logprob": fmean(word.logprob for word in words),
        "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
    }
