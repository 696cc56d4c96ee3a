"""A fast chat upstream in a process of its own. The model's name says how it behaves.

`instant` answers at once, `slow` after a second and `stuck` after a minute. A stream has `EVENTS`
paced words, except that of `flood`, which is 8 MB at once and never ends. The reply
to audio is `heard(...)` for each clip, so that a client can tell that all of it arrived.
An upload gets `TEXT` at once.
"""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httptools
import msgspec
import uvloop
import xxhash

DELAYS = {"instant": 0, "slow": 1, "stuck": 60}
EVENTS, EVENT_GAP = 200, 0.01
TEXT = "The quick brown fox jumps over the lazy dog."
WORDS = [f"w{number} " for number in range(EVENTS)]  # all differ: LiteLLM cuts a stream of repeats

# Without this, glibc hands back each large body's pages, and the next must fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_USAGE = {"prompt_tokens": 250, "completion_tokens": EVENTS, "total_tokens": 250 + EVENTS}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "instant"}
_MODELS = {"object": "list", "data": [{"id": name, "object": "model"} for name in DELAYS]}


@contextmanager
def mock_upstream():
    """Runs the mock on loopback, and gives its port."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, "-m", __name__, str(listener.fileno())]
        root = Path(__file__).parents[2]
        options = {"cwd": root, "env": os.environ | _KEEP_MEMORY, "pass_fds": [listener.fileno()]}
        with subprocess.Popen(command, **options) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()


def heard(shape, encoded):
    """Names a clip by its kind of content part, and the length and digest of its base64 text."""
    return f"{shape}:{len(encoded)}:{xxhash.xxh3_64_hexdigest(encoded.encode())}"


def _clips(messages):
    for message in messages:
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] == "input_audio":
                yield heard("input_audio", part["input_audio"]["data"])
            elif part["type"] == "audio_url":
                yield heard("audio_url", part["audio_url"]["url"].partition(",")[2])


def _json_reply(body, status=b"200 OK"):
    data = msgspec.json.encode(body)
    head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(data)) + data


def _completion(text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}}
    choices = [{**choice, "finish_reason": "stop"}]
    return _json_reply({**_HEAD, "object": "chat.completion", "choices": choices, "usage": _USAGE})


def _framed(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def _event(delta, finish_reason=None, **fields):
    choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}]
    chunk = {**_HEAD, "object": "chat.completion.chunk", "choices": choices, **fields}
    return _framed(msgspec.json.encode(chunk))


_STREAM_START = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    + _event({"role": "assistant", "content": ""})
)
_WORD_EVENTS = [_event({"content": word}) for word in WORDS]


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)
        self.loop = asyncio.get_running_loop()
        self.url, self.pieces = b"", []

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, piece):
        self.url += piece

    def on_body(self, piece):
        self.pieces.append(piece)

    def on_message_complete(self):
        url, body = self.url, b"".join(self.pieces)
        self.url, self.pieces = b"", []
        if url == b"/v1/chat/completions":
            self.chat(msgspec.json.decode(body))
        elif url == b"/v1/audio/transcriptions":
            self.send(_json_reply({"text": TEXT}))
        elif url in (b"/health", b"/v1/models"):
            self.send(_json_reply(_MODELS))
        else:
            self.send(_json_reply({"detail": "Not Found"}, b"404 Not Found"))

    def chat(self, request):
        if request["model"] == "flood":
            self.send(_STREAM_START + _event({"content": "x" * 40_000}) * 200)
            return
        if request.get("stream"):
            self.send(_STREAM_START)
            usage = (request.get("stream_options") or {}).get("include_usage")
            self.pace(0, self.loop.time(), usage)
            return
        reply = _completion(" ".join(_clips(request["messages"])) or TEXT)
        if delay := DELAYS[request["model"]]:
            self.loop.call_later(delay, self.send, reply)
        else:
            self.send(reply)

    def pace(self, number, started, usage):
        """Times each event from the stream's start, so that a late one delays no other."""
        self.loop.call_at(started + (number + 1) * EVENT_GAP, self.stream, number, started, usage)

    def stream(self, number, started, usage):
        if number == EVENTS:
            counts = _event({}, choices=[], usage=_USAGE) if usage else b""
            self.send(_event({}, "stop") + counts + _framed(b"[DONE]") + b"0\r\n\r\n")
        elif not self.transport.is_closing():
            self.transport.write(_WORD_EVENTS[number])
            self.pace(number + 1, started, usage)

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


async def _serve(listener):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(_Connection, sock=listener, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
