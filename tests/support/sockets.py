"""Mocks of vLLM's and OpenAI's WebSockets for live transcription. `answer` is an upstream's."""

import asyncio
import base64
import itertools
import json

import numpy as np
from aiohttp import web
from openai.types.realtime import RealtimeClientEvent
from pydantic import TypeAdapter, ValidationError

_CLIENT_EVENT = TypeAdapter(RealtimeClientEvent)
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class _Mock:
    def __init__(self, call):
        self.call, self.socket = call, web.WebSocketResponse()
        self.got, self.audio, self.errors = [], bytearray(), []
        call.session = self

    @classmethod
    async def answer(cls, call):
        if call.path != "/v1/realtime":
            return web.Response(status=404)
        mock = cls(call)
        await mock.socket.prepare(call.request)
        await mock.begin()
        try:
            async for message in mock.socket:
                assert message.type is web.WSMsgType.TEXT
                mock.got.append(json.loads(message.data))
                await mock.handle(mock.got[-1])
        finally:
            mock.end()
        return mock.socket

    def end(self):
        pass

    async def send(self, kind, **fields):
        await self.socket.send_json({"type": kind, **fields})


class Vllm(_Mock):
    """Behaves as `RealtimeConnection` of vLLM 0.32.0. Its model says a word for each second."""

    words = ("Hello", " there", " again", " and", " again")

    async def begin(self):
        self.queue, self.is_validated, self.generation = asyncio.Queue(), False, None
        await self.send("session.created", id="sess-1", created=1)

    def end(self):
        if self.generation:
            self.generation.cancel()

    async def refuse(self, message, code):
        self.errors.append(code)
        await self.send("error", error=message, code=code)

    async def handle(self, event):
        if event.get("type") == "session.update":
            await self.update(event.get("model"))
        elif event.get("type") == "input_audio_buffer.append":
            pcm = base64.b64decode(event["audio"])
            if not pcm or len(pcm) % 2:
                await self.refuse("Invalid audio data", "invalid_audio")
            else:
                self.queue.put_nowait(pcm)
        elif event.get("type") != "input_audio_buffer.commit":
            await self.refuse(f"Unknown event type: {event.get('type')}", "unknown_event")
        elif not self.is_validated:
            await self.refuse("Model not validated.", "model_not_validated")
        elif event.get("final"):
            self.queue.put_nowait(None)
        elif not self.generation or self.generation.done():
            self.generation = asyncio.create_task(self.generate())

    async def update(self, model):
        if model is None:
            await self.refuse("Missing required field: model", "invalid_event")
        elif model != "voxtral":
            await self.refuse(f"The model `{model}` does not exist.", "model_not_found")
        else:
            self.is_validated = True

    async def generate(self):
        said = []
        while len(said) < len(self.words) and (pcm := await self.queue.get()) is not None:
            self.audio += pcm
            for word in self.words[len(said) : len(self.audio) // 32000]:
                said.append(word)
                await self.send("transcription.delta", delta=word)
        usage = {"prompt_tokens": 9, "completion_tokens": len(said), "total_tokens": 9 + len(said)}
        await self.send("transcription.done", text="".join(said), usage=usage)
        while not self.queue.empty():
            self.queue.get_nowait()


class OpenAI(_Mock):
    """Checks events by the SDK's types. For its detector, a turn lasts until an append of zeros."""

    async def begin(self):
        self.numbers, self.start, self.item = itertools.count(1), 0, None
        self.input = {"turn_detection": {"type": "server_vad", "silence_duration_ms": 100}}
        await self.send("session.created", session=self.described())

    def described(self):
        return {"type": "transcription", "id": "sess_theirs", "audio": {"input": self.input}}

    async def send(self, kind, **fields):
        await super().send(kind, event_id=f"event_theirs_{next(self.numbers)}", **fields)

    async def refuse(self, event, message, code):
        self.errors.append(code)
        fields = {"type": "invalid_request_error", "code": code, "event_id": event.get("event_id")}
        await self.send("error", error={"message": message, **fields})

    async def handle(self, event):
        try:
            _CLIENT_EVENT.validate_python(event)
        except ValidationError as error:
            return await self.refuse(event, str(error), "invalid_event")
        await getattr(self, event["type"].rpartition(".")[2])(event)
        return None

    async def update(self, event):
        asked = event["session"]["audio"]["input"]
        if self.call.request.query.get("intent") != "transcription":
            await self.refuse(event, "This is a conversation.", "invalid_model")
        elif asked["transcription"]["model"] != "gpt-transcribe":
            await self.refuse(event, "No such model.", "invalid_value")
        elif asked["transcription"].get("language") == "xx":
            await self.refuse(event, "No such language.", "invalid_value")
        else:
            self.input = self.input | asked
            await self.send("session.updated", session=self.described())

    async def append(self, event):
        pcm, before = base64.b64decode(event["audio"]), len(self.audio)
        self.audio += pcm
        if not self.input["turn_detection"]:
            return
        if (is_sound := np.frombuffer(pcm, "<i2").any()) and not self.item:
            self.item, self.start = f"item_theirs_{next(self.numbers)}", before
            kind = "input_audio_buffer.speech_started"
            await self.send(kind, item_id=self.item, audio_start_ms=before // 48)
        elif self.item and not is_sound:
            kind = "input_audio_buffer.speech_stopped"
            await self.send(kind, item_id=self.item, audio_end_ms=len(self.audio) // 48)
            await self.commit(event)

    async def commit(self, event):
        if (size := len(self.audio) - self.start) < 4800:
            return await self.refuse(event, "Too short.", "input_audio_buffer_commit_empty")
        item, self.item = self.item or f"item_theirs_{next(self.numbers)}", None
        self.start = len(self.audio)
        await self.send("input_audio_buffer.committed", item_id=item)
        return await self.transcribe(item, f"{size / 48000:g} seconds")

    async def clear(self, event):
        self.item, self.start = None, len(self.audio)
        await self.send("input_audio_buffer.cleared")

    async def transcribe(self, item, text):
        usage = {"type": "tokens", "input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
        await self.tell("delta", item, delta=text)
        await self.tell("completed", item, transcript=text, usage=usage)

    async def tell(self, step, item, **fields):
        await self.send(f"{_TRANSCRIPTION}.{step}", item_id=item, content_index=0, **fields)
