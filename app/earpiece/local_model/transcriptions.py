"""`/v1/audio/transcriptions` and `/v1/audio/translations`."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Iterator
from statistics import fmean
from typing import Any, Literal

from aiohttp import web

from earpiece.errors import BadRequest
from earpiece.local_model.common import WHISPER, CommonFields, read_fields, send_events
from earpiece.local_model.whisper import AudioWindow, Job, Token, Whisper, WhisperTask


class FormFields(CommonFields):
    """The fields of an upload."""

    prompt: str = ""
    response_format: Literal["json", "text", "verbose_json"] = "json"
    timestamp_granularities: tuple[Literal["segment"], ...] = ()


async def transcribe(request: web.Request, task: WhisperTask) -> web.StreamResponse:
    whisper = request.app[WHISPER]
    values, data = await _read_form(request)
    fields = read_fields(FormFields, values, whisper)
    audio = await asyncio.to_thread(AudioWindow.read, data, "file")
    verbose = fields.response_format == "verbose_json"
    job = Job(audio, fields.language, fields.temperature, fields.seed, task, fields.prompt, verbose)
    if fields.stream:
        return await send_events(request, _deltas(whisper, job))
    text = _text([token async for token in whisper.run(job)]).strip()
    if fields.response_format == "text":
        return web.Response(text=text + "\n")
    if not verbose:
        return web.json_response(_result(whisper, job))
    details = {"task": task, "language": job.spoken_language, "duration": audio.seconds}
    segments = [_segment(n, *span, job) for n, span in enumerate(_spans(job.tokens, audio.seconds))]
    return web.json_response({**details, "text": text, "segments": segments})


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


async def _deltas(whisper: Whisper, job: Job) -> AsyncGenerator[dict[str, Any]]:
    async for token in whisper.run(job):
        if delta := (token.text if _text(job.tokens[:-1]).strip() else token.text.lstrip()):
            yield {"type": "transcript.text.delta", "delta": delta}
    yield {"type": "transcript.text.done", **_result(whisper, job)}


def _text(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)


def _result(whisper: Whisper, job: Job) -> dict[str, Any]:
    counts = {"input_tokens": whisper.input_tokens(job), "output_tokens": len(job.tokens)}
    usage = {"type": "tokens", **counts, "total_tokens": sum(counts.values())}
    return {"text": _text(job.tokens).strip(), "usage": usage}


def _spans(tokens: list[Token], seconds: float) -> Iterator[tuple[float, float, list[Token]]]:
    """Yields each segment's start, end and words. One with no closing timestamp ends the clip."""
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
        "no_speech_prob": job.no_speech_prob,
        "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
    }
