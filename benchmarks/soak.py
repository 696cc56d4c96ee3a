"""Keeps a gateway under a mixed load for a long time, then checks stalls, memory and records.

With --overload, further clients try the gateway's limits: slow models, slow uploads, streams that
nobody reads, and one key that sends long clips by the hundred.
"""

import argparse
import asyncio
import base64
import random
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.support import chat, mock
from benchmarks.support.load import Client, allow_many_files, post, status_fault
from benchmarks.support.meter import Meter
from benchmarks.support.targets import at_most, judge, none_of
from earpiece.settings import Settings
from tests.support.audio import encode, speechlike
from tests.support.gateway import Gateway
from tests.support.redis import RedisServer

FLAT = 1.1  # the most that the last quarter's median may be of the second quarter's
IN_FLIGHT, PEAK_MIB = 512, 500  # the target for one worker, without --overload
LONG_SECONDS = 70
STALL_SECONDS = 30  # an ordinary request takes 1 to 2 s
SEND_TIMEOUT_SECONDS = 10


@dataclass
class Kind:
    """One kind of request. Its name is also its run, so that its records can be told apart."""

    name: str
    weight: int
    body: dict
    fault: Callable = status_fault
    pieces: float = float("inf")  # hangs up after this many pieces of the reply
    patience: float | None = None  # or after this many seconds
    key: str = "ordinary"
    connections: int = 0  # of its own; without any, it takes its share of the common ones
    upload_seconds: float = 0
    sent: int = 0
    latencies: list = field(default_factory=list)
    answered: set = field(default_factory=set)  # request ids
    errors: Counter = field(default_factory=Counter)

    def __post_init__(self):
        self.request = post(self.body, headers={"x-earpiece-run": self.name, "api-key": self.key})
        self.hangs_up = bool(self.patience) or self.pieces < float("inf")

    async def send(self, client):
        self.sent, started = self.sent + 1, time.monotonic()
        try:
            async with asyncio.timeout(self.patience or 600):
                reply = await client.send(self.request, self.pieces, self.upload_seconds)
        except OSError as error:
            client.close()
            if not (self.patience and isinstance(error, TimeoutError)):
                self.errors[repr(error)] += 1
            return
        if wrong := self.fault(reply):
            self.errors[wrong] += 1
        else:
            self.answered.add(reply.headers[b"x-earpiece-request-id"].decode())
            self.latencies.append(time.monotonic() - started)


class Unread(Kind):
    """Asks for a stream and reads none of it, until the gateway must have dropped it."""

    async def send(self, client):
        self.sent, self.hangs_up = self.sent + 1, True
        with socket.create_connection(("127.0.0.1", client.port)) as connection:
            connection.sendall(self.request)
            await asyncio.sleep(2 * SEND_TIMEOUT_SECONDS)


def says(text):
    return lambda reply: chat.text_fault(reply, text)


def mix():
    wav, long = chat.noise(5), base64.b64encode(speechlike(LONG_SECONDS)).decode()
    mp3 = base64.b64encode(encode(speechlike(5), "mp3")).decode()
    stream, long_body = chat.text_body(stream=True), chat.audio_body(long, "slow")
    return [
        Kind("text", 55, chat.text_body("slow"), says(mock.TEXT)),
        Kind("stream", 15, stream, says("".join(mock.WORDS))),
        Kind("wav", 15, chat.audio_body(wav, "slow"), says(mock.heard("audio_url", wav))),
        Kind("mp3", 3, chat.audio_body(mp3, "slow", "mp3"), says(mock.heard("audio_url", mp3))),
        Kind("long", 2, long_body, long_fault),
        Kind("stream-hang-up", 5, stream, pieces=3),
        Kind("text-hang-up", 4, chat.text_body("slow"), patience=0.3),
        Kind("long-hang-up", 1, long_body, patience=0.3),
    ]


def overload():
    wav, large = chat.noise(5), chat.noise(25)
    minutes = speechlike(300)
    long, mp3 = (base64.b64encode(data).decode() for data in (minutes, encode(minutes, "mp3")))
    heard, adds_up = says(mock.heard("audio_url", large)), partial(long_fault, seconds=300)
    return [
        Kind("stuck-model", 0, chat.audio_body(wav, "stuck"), connections=20),
        Kind("slow-upload", 0, chat.audio_body(large), heard, connections=20, upload_seconds=20),
        Unread("unread", 0, chat.text_body("flood", stream=True), connections=8),
        Kind("heavy-wav", 0, chat.audio_body(long, "slow"), adds_up, key="heavy", connections=90),
        Kind("heavy-mp3", 0, chat.audio_body(mp3, "slow", "mp3"), key="heavy", connections=20),
    ]


def long_fault(reply, seconds=LONG_SECONDS):
    """The chunks that the mock names must add up to the clip, to within base64's padding."""
    if wrong := status_fault(reply):
        return wrong
    lengths = [int(name.split(":")[1]) for name in chat.text_of(reply.body).split()]
    spare = sum(length * 3 // 4 - 44 for length in lengths) - seconds * chat.SAMPLE_RATE * 2
    return None if 0 <= spare <= 2 * len(lengths) else f"the chunks are off by {spare} bytes"


async def soak(gateway, kinds, seconds, in_flight):
    """Returns the samples of memory and of file handles, one of each a second."""
    started, weights = time.monotonic(), [kind.weight for kind in kinds]

    async def one_connection(seed, own=None):
        client, dice = Client(gateway.port), random.Random(seed)
        await asyncio.sleep(seed / in_flight)
        while time.monotonic() - started < seconds:
            await (own or dice.choices(kinds, weights)[0]).send(client)
        client.close()

    others = [one_connection(0, kind) for kind in kinds for _ in range(kind.connections)]
    clients = asyncio.gather(*map(one_connection, range(in_flight)), *others)
    meter, memory, handles = Meter(gateway.process.pid), [], []
    print("seconds  requests  errors    MiB  handles")
    for second in range(1, seconds + 1):
        await asyncio.sleep(started + second - time.monotonic())
        memory.append(meter.memory_mib())
        handles.append(meter.handles())
        if second % max(1, seconds // 20) == 0:
            sent, errors = sum(k.sent for k in kinds), sum(k.errors.total() for k in kinds)
            print(f"{second:7} {sent:9} {errors:7} {memory[-1]:6.0f} {handles[-1]:8}", flush=True)
    await clients
    return {"memory in MiB": memory, "file handles": handles}


def growth_faults(samples):
    for name, values in samples.items():
        quarter = len(values) // 4
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        if late > FLAT * early:
            yield f"{name} grew from {early:.0f} to {late:.0f}"


def memory_checks(peak, kinds, options):
    """The sum is that of docs/limits.md."""
    settings = Settings()
    connections = options.in_flight + sum(kind.connections for kind in kinds)
    largest = max(len(kind.request) for kind in kinds) / 2**20
    allowed = options.workers * (130 + 3 * largest) + (2.5 + 0.125) * options.max_inflight_mb
    allowed += 1.1 * connections + 70 * settings.decode_workers
    yield at_most("Peak MiB, against what the settings allow", peak, allowed)
    if options.workers == 1 and options.in_flight <= IN_FLIGHT and not options.overload:
        yield at_most("Peak MiB", peak, PEAK_MIB)


def stall_faults(kind):
    """Only the ordinary clients are owed a quick answer. The others must just get theirs."""
    if not kind.latencies:
        return [] if kind.hangs_up else [f"{kind.name}: no answer"]
    longest = max(kind.latencies)
    print(f"{kind.name}: median {median(kind.latencies):.2f} s, longest {longest:.2f} s")
    return [f"{kind.name}: stalled"] if longest > STALL_SECONDS and not kind.connections else []


def record_faults(kind, records):
    """Each answer has one record. A client that left before any answer has at most one."""
    outcomes = Counter(record["outcome"] for record in records)
    print(f"{kind.name}: {kind.sent} sent, {len(kind.answered)} answered, records {dict(outcomes)}")
    ids = {record["request_id"] for record in records}
    counts = {
        **kind.errors,
        "answers with no record": len(kind.answered - ids),
        "records doubled": len(records) - len(ids),
        "more records than requests": max(0, len(ids) - kind.sent),
        "records of failure": outcomes["failed"],
        "successes miscounted": 0 if kind.hangs_up else outcomes["ok"] - len(kind.answered),
    }
    return [f"{kind.name}: {what}: {count}" for what, count in counts.items() if count]


def start_gateway(stack, options):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    upstream = {"base_url": f"http://127.0.0.1:{stack.enter_context(mock.mock_upstream())}"}
    settings = {"upstreams": {"mock": {**upstream, "audio_format": "audio_url"}}}
    settings |= {"api_keys": ["ordinary", "heavy"], "max_inflight_mb": options.max_inflight_mb}
    settings["send_timeout_seconds"] = SEND_TIMEOUT_SECONDS
    if options.redis:
        redis = RedisServer(folder / "redis")
        redis.start()
        stack.callback(redis.kill)
        settings["redis_url"] = redis.url
    gateway = Gateway(folder / "gateway", workers=options.workers, **settings).start()
    stack.callback(gateway.kill)
    gateway.http.headers["api-key"] = "ordinary"
    return gateway


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="default: %(default)s")
    parser.add_argument("--in-flight", type=int, default=IN_FLIGHT, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--redis", action="store_true", help="ship records to a new redis-server")
    parser.add_argument("--overload", action="store_true", help="add clients that try the limits")
    parser.add_argument("--max-inflight-mb", type=float, default=Settings().max_inflight_mb)
    options = parser.parse_args()
    if options.seconds < 4:
        parser.error("--seconds must be at least 4")
    allow_many_files()
    with ExitStack() as stack:
        gateway, kinds = (
            start_gateway(stack, options),
            mix() + (overload() if options.overload else []),
        )
        samples = uvloop.run(soak(gateway, kinds, options.seconds, options.in_flight))
        stalls, miscounts = [], []
        for kind in kinds:
            stalls += stall_faults(kind)
            miscounts += record_faults(kind, gateway.records(kind.name))
        crashes = [f"its exit status was {status}"] if (status := gateway.stop()) else []
        with (gateway.folder / "log").open() as log:
            crashes += [f"in the log: {line[:500]}" for line in log if "Traceback" in line][:3]
    return judge(
        [
            *memory_checks(max(samples["memory in MiB"]), kinds, options),
            none_of("Growth", list(growth_faults(samples))),
            none_of("Stalls", stalls),
            none_of("Errors, and faults in the records", miscounts),
            none_of("Failures of the gateway", crashes),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
