"""`/v1/chat/completions`: the answer is a transcript of the last message that holds audio."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import pybase64
from aiohttp import web
from pydantic import BaseModel, Field, PositiveInt

from earpiece.errors import BadAudio, BadRequest
from earpiece.local_model.engine import Ticket
from earpiece.local_model.jobs import Clip, Job, Token
from earpiece.local_model.protocol import ENGINE, Fields, read_fields, send_events


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatFields(Fields):
    messages: list[dict[str, Any]]
    n: Annotated[int, Field(ge=1, le=16)] = 1
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stream_options: StreamOptions = StreamOptions()


@dataclass
class Choice:
    """One answer: the transcripts of the message's clips, in order, within one token budget."""

    tickets: Sequence[Ticket]
    budget: int | None
    tokens: int = 0
    finish_reason: str = "stop"

    async def text(self) -> AsyncIterator[str]:
        begun = False
        for ticket in self.tickets:
            while isinstance(event := await ticket.next(), Token):
                if self.tokens == self.budget:
                    self.finish_reason = "length"
                    for unwanted in self.tickets:
                        unwanted.wanted = False
                    return
                self.tokens += 1
                if piece := (event.text if begun else event.text.lstrip()):
                    begun = True
                    yield piece
            if event.finish_reason == "length":
                self.finish_reason = "length"


async def chat(request: web.Request) -> web.StreamResponse:
    engine = request.app[ENGINE]
    fields = read_fields(ChatFields, await _read_json(request), engine)
    clips = await asyncio.to_thread(_read_clips, fields.messages)
    jobs = [_job(clip, index, fields) for clip in clips for index in range(fields.n)]
    prompt = sum(job.clip.tokens + engine.vocabulary.prefix_length(job) for job in jobs) // fields.n
    head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time())}
    head["model"] = engine.name
    with engine.submit(jobs) as tickets:
        budget = fields.max_completion_tokens or fields.max_tokens
        choices = [Choice(tickets[index :: fields.n], budget) for index in range(fields.n)]
        if fields.stream:
            counted = prompt if fields.stream_options.include_usage else None
            return await send_events(request, _chunks(head, choices, counted))
        answers = [await _whole(index, choice) for index, choice in enumerate(choices)]
    body = {"object": "chat.completion", "choices": answers, "usage": _usage(prompt, choices)}
    return web.json_response(head | body)


def _job(clip: Clip, index: int, fields: ChatFields) -> Job:
    # Choices of one seed must differ from those of the next seed too, hence the stride.
    seed = None if fields.seed is None else fields.seed * 16 + index
    return Job(clip, language=fields.language, temperature=fields.temperature, seed=seed)


async def _whole(index: int, choice: Choice) -> dict[str, Any]:
    message = {"role": "assistant", "content": "".join([piece async for piece in choice.text()])}
    return {"index": index, "message": message, "finish_reason": choice.finish_reason}


async def _chunks(
    head: dict[str, Any], choices: list[Choice], prompt_tokens: int | None
) -> AsyncIterator[dict[str, Any]]:
    head = head | {"object": "chat.completion.chunk"}

    def chunk(index: int, delta: dict[str, str], reason: str | None = None) -> dict[str, Any]:
        return head | {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]}

    for index, choice in enumerate(choices):
        yield chunk(index, {"role": "assistant", "content": ""})
        async for piece in choice.text():
            yield chunk(index, {"content": piece})
        yield chunk(index, {}, choice.finish_reason)
    if prompt_tokens is not None:
        yield head | {"choices": [], "usage": _usage(prompt_tokens, choices)}


def _usage(prompt: int, choices: list[Choice]) -> dict[str, int]:
    written = sum(choice.tokens for choice in choices)
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}


async def _read_json(request: web.Request) -> Any:
    try:
        return await request.json()
    except (ValueError, LookupError, RecursionError):
        raise BadRequest("The body is not valid JSON.") from None


def _read_clips(messages: list[dict[str, Any]]) -> list[Clip]:
    for number, message in reversed(list(enumerate(messages))):
        content = message.get("content")
        clips = [
            _read_clip(part, f"messages[{number}].content[{place}]")
            for place, part in enumerate(content if isinstance(content, list) else [])
            if isinstance(part, dict) and part.get("type") in ("input_audio", "audio_url")
        ]
        if clips:
            return clips
    raise BadRequest(
        "This model only transcribes. Send it an 'input_audio' or 'audio_url' part.",
        param="messages",
        code="no_audio",
    )


def _read_clip(part: dict[str, Any], param: str) -> Clip:
    source = part.get(part["type"])
    text = source.get("data") or source.get("url") if isinstance(source, dict) else source
    if not isinstance(text, str) or (part["type"] == "audio_url" and not text.startswith("data:")):
        message = "Send the audio as base64 or a data: URL. This model opens no URLs or files."
        raise BadAudio(message, param=param)
    try:
        data = pybase64.b64decode(text.rpartition(",")[2])
    except ValueError:
        raise BadAudio("The audio is not valid base64.", param=param) from None
    return Clip.read(data, param)
