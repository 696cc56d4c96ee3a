"""`/v1/chat/completions`: the answer is a transcript of the last message that holds audio."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any

import pybase64
from aiohttp import web
from pydantic import BaseModel, Field, PositiveInt

from earpiece.errors import BadAudio, BadRequest
from earpiece.local_model.common import WHISPER, CommonFields, read_fields, send_events
from earpiece.local_model.whisper import AudioWindow, Job, Whisper


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatFields(CommonFields):
    """The fields of a chat request."""

    messages: list[dict[str, Any]]
    n: Annotated[int, Field(ge=1, le=16)] = 1
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stream_options: StreamOptions = StreamOptions()


@dataclass
class ChatChoice:
    """One answer: the transcripts of the message's clips, in order, within one token budget."""

    whisper: Whisper
    jobs: list[Job]
    budget: int | None
    tokens: int = 0
    finish_reason: str = "stop"

    async def text(self) -> AsyncGenerator[str]:
        begun = False
        for job in self.jobs:
            async with aclosing(self.whisper.run(job)) as tokens:
                async for token in tokens:
                    if self.tokens == self.budget:
                        self.finish_reason = "length"
                        return
                    self.tokens += 1
                    if piece := (token.text if begun else token.text.lstrip()):
                        begun = True
                        yield piece
            if job.finish_reason == "length":
                self.finish_reason = "length"


async def chat(request: web.Request) -> web.StreamResponse:
    whisper = request.app[WHISPER]
    fields = read_fields(ChatFields, await _read_json(request), whisper)
    clips = await asyncio.to_thread(_read_clips, fields.messages)
    choices = []
    for index in range(fields.n):
        # Multiplied by the largest `n`, so that no two seeds share a choice.
        seed = None if fields.seed is None else fields.seed * 16 + index
        jobs = [Job(clip, fields.language, fields.temperature, seed) for clip in clips]
        choices.append(ChatChoice(whisper, jobs, fields.max_completion_tokens or fields.max_tokens))
    prompt = sum(map(whisper.input_tokens, jobs))
    head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time())}
    head["model"] = whisper.name
    if fields.stream:
        counted = prompt if fields.stream_options.include_usage else None
        return await send_events(request, _chunks(head, choices, counted))
    answers = [await _whole(index, choice) for index, choice in enumerate(choices)]
    body = {"object": "chat.completion", "choices": answers, "usage": _usage(prompt, choices)}
    return web.json_response(head | body)


async def _whole(index: int, choice: ChatChoice) -> dict[str, Any]:
    message = {"role": "assistant", "content": "".join([piece async for piece in choice.text()])}
    return {"index": index, "message": message, "finish_reason": choice.finish_reason}


async def _chunks(
    head: dict[str, Any], choices: list[ChatChoice], prompt_tokens: int | None
) -> AsyncGenerator[dict[str, Any]]:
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


def _usage(prompt: int, choices: list[ChatChoice]) -> dict[str, int]:
    written = sum(choice.tokens for choice in choices)
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}


async def _read_json(request: web.Request) -> Any:
    try:
        return await request.json()
    except (ValueError, LookupError, RecursionError):
        raise BadRequest("The body is not valid JSON.") from None


def _read_clips(messages: list[dict[str, Any]]) -> list[AudioWindow]:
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


def _read_clip(part: dict[str, Any], param: str) -> AudioWindow:
    source = part.get(part["type"])
    text = source.get("data") or source.get("url") if isinstance(source, dict) else source
    if not isinstance(text, str) or (part["type"] == "audio_url" and not text.startswith("data:")):
        message = "Send the audio as base64 or a data: URL. This model opens no URLs or files."
        raise BadAudio(message, param=param)
    try:
        data = pybase64.b64decode(text.rpartition(",")[2])
    except ValueError:
        raise BadAudio("The audio is not valid base64.", param=param) from None
    return AudioWindow.read(data, param)
