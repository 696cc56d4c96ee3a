"""A closed-loop HTTP load generator that sends ready-made bytes and checks every reply."""

import asyncio
import json
import math
import resource
import time
from collections import Counter
from dataclasses import dataclass, field

import httptools


def allow_many_files():
    """Lifts the limit on open files, for this process and those that it starts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 16384 if hard == resource.RLIM_INFINITY else min(16384, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def post(body, path="/v1/chat/completions", headers=None):
    """The bytes of a POST request with `body` as JSON."""
    data = json.dumps(body).encode()
    fields = {"host": "127.0.0.1", "content-type": "application/json", "content-length": len(data)}
    head = "".join(f"{name}: {value}\r\n" for name, value in {**fields, **(headers or {})}.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + data


@dataclass
class Reply:
    status: int = 0
    headers: dict = field(default_factory=dict)  # bytes to bytes, with names in lower case
    pieces: list = field(default_factory=list)

    @property
    def body(self):
        return b"".join(self.pieces)


class Client(asyncio.Protocol):
    """One request at a time to a port on loopback, over a connection that is kept alive."""

    def __init__(self, port):
        self.port, self._transport = port, None

    async def send(self, request, hang_up_after=math.inf, upload_seconds=0):
        """The whole reply, or its first `hang_up_after` pieces. Raises OSError if it breaks."""
        loop = asyncio.get_running_loop()
        self._reply, self._done, self._wanted = Reply(), loop.create_future(), hang_up_after
        if self._transport is None:
            self._parser = httptools.HttpResponseParser(self)
            self._transport, _ = await loop.create_connection(lambda: self, "127.0.0.1", self.port)
        steps = math.ceil(upload_seconds) or 1
        size = math.ceil(len(request) / steps)
        for step in range(steps):
            if step:
                await asyncio.sleep(1)
            if self._transport:
                self._transport.write(memoryview(request)[step * size : (step + 1) * size])
        return await self._done

    def close(self):
        if transport := self._transport:
            self._transport = None
            transport.set_protocol(asyncio.Protocol())  # its end must not fail the next request
            transport.abort()

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        self._transport = None
        if not self._done.done():
            self._done.set_exception(error or ConnectionError("closed before the reply's end"))

    def on_header(self, name, value):
        self._reply.headers[name.lower()] = value

    def on_body(self, piece):
        self._reply.pieces.append(piece)
        if len(self._reply.pieces) >= self._wanted:
            self.close()
            self.on_message_complete()

    def on_message_complete(self):
        if not self._done.done():
            self._reply.status = self._parser.get_status_code()
            self._done.set_result(self._reply)
            if not self._parser.should_keep_alive():
                self.close()


@dataclass
class Result:
    latencies: list = field(default_factory=list)  # of the right replies, in seconds
    errors: Counter = field(default_factory=Counter)  # by what was wrong
    seconds: float = 0

    def percentile(self, percent):
        """By nearest rank, in seconds."""
        return sorted(self.latencies)[math.ceil(len(self.latencies) * percent / 100) - 1]


def status_fault(reply):
    return None if reply.status == 200 else f"status {reply.status}: {reply.body[:160]!r}"


async def drive(port, request, *, in_flight, seconds, fault=status_fault, ramp=0, pause=0):
    """Sends `request` again and again on each connection, and at least once.

    `fault(reply)` says what is wrong with a reply, or None. The connections start evenly spread
    over `ramp` seconds, and each rests `pause` seconds between its requests.
    """
    result, started = Result(), time.perf_counter()

    async def one_connection(number):
        client = Client(port)
        await asyncio.sleep(ramp * number / in_flight)
        while True:
            await _measure(client, request, fault, result)
            if time.perf_counter() - started >= seconds:
                return client.close()
            if pause:
                await asyncio.sleep(pause)

    await asyncio.gather(*map(one_connection, range(in_flight)))
    result.seconds = time.perf_counter() - started
    return result


async def _measure(client, request, fault, result):
    sent = time.perf_counter()
    try:
        async with asyncio.timeout(120):
            reply = await client.send(request)
    except OSError as error:
        client.close()
        result.errors[repr(error)] += 1
        return
    latency = time.perf_counter() - sent
    if wrong := fault(reply):
        result.errors[wrong] += 1
    else:
        result.latencies.append(latency)
