"""A scriptable upstream on a real socket. It notes each call, and by default answers politely."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.gateway import free_port

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


@dataclass
class Call:
    request: web.Request
    raw: bytes = b""
    json: dict | None = None
    form: list = field(default_factory=list)  # (name, text) pairs, in order
    file: tuple | None = None  # (name, content type, bytes)
    cancelled: bool = False

    @property
    def path(self):
        return self.request.path

    @property
    def headers(self):
        return self.request.headers


def completion(text="Hi there.", finish_reason="stop", **fields):
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
    return {**head, "choices": [choice], "usage": USAGE, **fields}


def chunk(delta=None, finish_reason=None, index=0, **fields):
    choice = {"index": index, "delta": delta or {}, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return {**head, "choices": [choice], **fields}


def event(data):
    return b"data: %s\n\n" % (data if isinstance(data, bytes) else json.dumps(data).encode())


async def stream(call, pieces):
    """Sends each dict as an event and bytes as they are; awaits a callable; sleeps for a number."""
    reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await reply.prepare(call.request)
    for piece in pieces:
        if isinstance(piece, int | float):
            await asyncio.sleep(piece)
        elif callable(piece):
            await piece()
        else:
            await reply.write(piece if isinstance(piece, bytes) else event(piece))
    return reply


async def say(call, text="Hi there.", finish_reason="stop"):
    """Answers a chat call with `text`, streamed if it asks for that."""
    if not call.json.get("stream"):
        return completion(text, finish_reason)
    words = [text[start : start + 4] for start in range(0, len(text), 4)]
    pieces = [chunk({"role": "assistant", "content": ""})]
    pieces += [chunk({"content": word}) for word in words] + [chunk(None, finish_reason)]
    if (call.json.get("stream_options") or {}).get("include_usage"):
        pieces.append(chunk(choices=[], usage=USAGE))
    return await stream(call, [*pieces, event(b"[DONE]")])


async def polite(call):
    return {"text": "Hi there."} if call.file else await say(call)


class Upstream:
    """Set `answer` to a function of a `Call` that returns a dict or an aiohttp response.

    GET /v1/models is answered from `models`, and is noted in `probes` and not in `calls`.
    GET /health is answered with the status in `health`, and is noted in `health_checks`.
    """

    def __init__(self, answer=polite):
        self.answer, self.calls, self.probes = answer, [], []
        self.models = [{"id": "m", "object": "model", "max_model_len": 2048}]
        self.health, self.health_checks = 200, []
        self.in_flight = self.most_in_flight = 0
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.loop = None

    def as_new(self, answer=polite):
        """Forgets what the last test did."""
        self.answer, self.calls, self.most_in_flight, self.health = answer, [], 0, 200
        return self

    def start(self):
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._listen(), self.loop).result()
        return self

    def stop(self):
        if self.loop:
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self.loop).result()
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.loop = None

    async def _listen(self):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()

    async def _handle(self, request):
        call = await _read(request)
        if request.method == "GET" and request.path.endswith("/models"):
            self.probes.append(call)
            return web.json_response({"object": "list", "data": self.models})
        if request.method == "GET" and request.path.endswith("/health"):
            self.health_checks.append(call)
            return web.Response(status=self.health)
        self.calls.append(call)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.answer(call)
            reply = await reply if inspect.isawaitable(reply) else reply
        except (asyncio.CancelledError, ConnectionResetError):
            call.cancelled = True
            raise
        finally:
            self.in_flight -= 1
        return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)


async def _read(request):
    call = Call(request)
    if request.content_type == "multipart/form-data":
        async for part in await request.multipart():
            data = bytes(await part.read())
            if part.filename is None:
                call.form.append((part.name, data.decode()))
            else:
                call.file = (part.filename, part.headers.get("content-type"), data)
    else:
        call.raw = await request.read()
        call.json = json.loads(call.raw) if request.content_type == "application/json" else None
    return call
