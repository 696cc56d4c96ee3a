"""The gateway's CPU time per request, with capture off and on. It includes the writing thread.

python -m benchmarks.capture [--rounds 5] [--requests 200]
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.support.meter import Meter
from earpiece.capture.reader import CaptureReader
from earpiece.settings import load_settings
from tests.support.audio import tone
from tests.support.chat import with_audio
from tests.support.gateway import Gateway
from tests.support.upstream import Upstream

IN_FLIGHT = 8
CLIP = tone(10)
LOADS = {
    "text": lambda: "Hello",
    "10 s WAV, repeated": lambda: with_audio(CLIP),
    "10 s WAV, each new": lambda: with_audio(CLIP[:-16] + os.urandom(16)),
}


def cost(gateway, content, count, capture):
    """Milliseconds of CPU per request, up to the moment when all its content is on disk."""
    meter, headers = Meter(gateway.process.pid), {"x-earpiece-capture": str(capture).lower()}
    began = meter.cpu_seconds()
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        replies = list(pool.map(lambda _: gateway.chat(content(), headers=headers), range(count)))
    reader, ended = CaptureReader(load_settings(gateway.config)), time.time() if capture else 0
    for reply in replies:
        request_id = reply.raise_for_status().headers["x-earpiece-request-id"]
        assert bool(reader.size(request_id, ended=ended)) == capture
    return (meter.cpu_seconds() - began) / count * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=200)
    arguments = parser.parse_args()
    upstream = Upstream().start()
    with tempfile.TemporaryDirectory() as folder:
        gateway = Gateway(Path(folder), upstream=upstream.url, log_level="warning").start()
        try:
            for name, content in LOADS.items():
                cost(gateway, content, 20, True)  # warms up
                rounds = []
                for _ in range(arguments.rounds):
                    rounds.append(
                        [cost(gateway, content, arguments.requests, on) for on in (False, True)]
                    )
                    upstream.calls.clear()
                off, on = map(statistics.median, zip(*rounds, strict=True))
                print(f"{name}: {off:.2f} ms off, {on:.2f} ms on, {on / off:.2f} times")
        finally:
            gateway.kill()
            upstream.stop()


if __name__ == "__main__":
    main()
