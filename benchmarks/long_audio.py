"""Long audio through a real gateway: time side by side, memory, growth, and others' latency.

    python -m benchmarks.long_audio

Linux only, for the kernel's record of peak memory. Exits with 1 if a target is missed.
"""

import asyncio
import base64
import json
import math
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.support import chat, load
from benchmarks.support.meter import MIB, Meter
from benchmarks.support.mock import TEXT, mock_upstream
from benchmarks.support.targets import at_least, at_most, judge
from tests.support.audio import encode, speechlike
from tests.support.gateway import Gateway

BIT_RATE = 128_000
SMALL = load.post(chat.text_body())


class Run(NamedTuple):
    seconds: float
    chunks: int
    added_mib: float
    small: load.Result


def mp3(minutes):
    """44.1 kHz stereo at a constant bit rate: one minute's frames, again and again."""
    bare = {"write_xing": "0", "id3v2_version": "0"}
    minute = encode(speechlike(60), "mp3", rate=44100, channels=2, bit_rate=BIT_RATE, options=bare)
    return minute * minutes


@contextmanager
def gateway(upstream_port, **settings):
    with tempfile.TemporaryDirectory() as folder:
        upstream = f"http://127.0.0.1:{upstream_port}/v1"
        started = Gateway(Path(folder), upstream=upstream, **settings).start()
        try:
            yield started
        finally:
            started.kill()


def chunks_in(reply, minutes):
    """Checks that every part of the clip was answered."""
    assert reply.status == 200, load.status_fault(reply)
    chunks = json.loads(reply.body)["earpiece"]["chunks"]
    assert all(chunk["text"] for chunk in chunks)
    assert all(one["end"] == following["start"] for one, following in pairwise(chunks))
    assert chunks[0]["start"] == 0
    assert math.isclose(chunks[-1]["end"], 60 * minutes, rel_tol=0.01)
    return len(chunks)


async def small_requests(port, until):
    """One at a time, 10 ms apart."""
    result, client = load.Result(), load.Client(port)
    while not until.done():
        sent = time.perf_counter()
        fault = chat.text_fault(await client.send(SMALL), TEXT)
        assert fault is None, fault
        result.latencies.append(time.perf_counter() - sent)
        await asyncio.sleep(0.01)
    client.close()
    return result


async def send_clip(gateway, request, minutes):
    """The gateway has seen no audio yet, so the decoder's start and memory count too."""
    await load.drive(gateway.port, SMALL, in_flight=1, seconds=0.5)
    meter = Meter(gateway.process.pid)
    before = meter.memory_mib()
    meter.reset_peak()

    def send():  # in a thread, so that the upload does not delay the small requests' clock
        started = time.perf_counter()
        reply = asyncio.run(load.Client(gateway.port).send(request))
        return reply, time.perf_counter() - started

    clip = asyncio.create_task(asyncio.to_thread(send))
    small = await small_requests(gateway.port, until=clip)
    reply, seconds = await clip
    return Run(seconds, chunks_in(reply, minutes), meter.peak_mib() - before, small)


def measure(upstream_port, minutes, model, **settings):
    data = mp3(minutes)
    request = load.post(chat.audio_body(base64.b64encode(data).decode(), model, "mp3"))
    with gateway(upstream_port, **settings) as started:
        run = asyncio.run(send_clip(started, request, minutes))
    print(
        f"{minutes} min ({len(data) / MIB:.0f} MiB of MP3), {model} upstream {settings or ''}: "
        f"{run.chunks} chunks in {run.seconds:.2f} s, +{run.added_mib:.0f} MiB; "
        f"{len(run.small.latencies)} small requests, the slowest {max(run.small.latencies):.3f} s"
    )
    return run


def main():
    with mock_upstream() as port:
        side_by_side = measure(port, 10, "slow")
        in_turn = measure(port, 10, "slow", chunk_concurrency=1)
        short, long = measure(port, 6, "instant"), measure(port, 60, "instant")

    speed_up, growth = in_turn.seconds / side_by_side.seconds, long.seconds / short.seconds
    return judge(
        [
            at_least("10 minutes: time in turn over side by side", speed_up, 5),
            at_most("60 minutes: added MiB, all processes", long.added_mib, 300),
            at_most("60 minutes: time over 6 minutes'", growth, 10),
            at_most("60 minutes: a small request's p99, ms", 1000 * long.small.percentile(99), 50),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
