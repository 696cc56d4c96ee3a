"""A page of /samples from a run of a million records.

    python -m benchmarks.samples [--records N] [--store sqlite|redis] [--shape NAME]

One gateway reads the run and is killed. The "first" /stats and page are those of the next one. Each
other figure is the median of three answers, each after one more request to that run, so none comes
from a cache. Each figure is given as wall time and as the gateway's CPU time. The exit status is 1
if a target is missed.
"""

import argparse
import statistics
import sys
import time

from benchmarks.stats import MOST_MIB, RUN, SHAPES, filled_store, report
from benchmarks.support import chat
from benchmarks.support.meter import Meter
from benchmarks.support.targets import at_most, judge

TARGETS = {"first /stats, CPU s": 3, "first page, CPU s": 1, "peak MiB": MOST_MIB}
MOST_WARM_SECONDS = 0.5  # for a page; benchmarks.stats holds the target for /stats


def questions(count):
    return {
        "/stats": ("/stats", {}),
        "by time": ("/samples", {}),
        "highest wer": ("/samples", {"sort": "-wer"}),
        "the middle page, by latency": ("/samples", {"sort": "latency_s", "offset": count // 2}),
        "by task name": ("/samples", {"sort": "task"}),
        "filtered": ("/samples", {"model": "model-0", "where": "wer>0.1", "sort": "-latency_s"}),
    }


def timed(gateway, path, params):
    meter = Meter(gateway.process.pid)
    gateway.http.post(f"/run/{RUN}/v1/chat/completions", json=chat.text_body()).raise_for_status()
    cpu, started = meter.cpu_seconds(), time.perf_counter()
    reply = gateway.http.get(path, params={"run": RUN, **params}, timeout=900).raise_for_status()
    seconds = time.perf_counter() - started, meter.cpu_seconds() - cpu
    assert path == "/stats" or len(reply.json()["samples"]) == 50, reply.text[:200]
    return seconds


def show(name, answers):
    wall, cpu = map(statistics.median, zip(*answers, strict=True))
    print(f"  {name}: {wall:.2f} s, {cpu:.2f} s of CPU", flush=True)
    return wall


def measure(gateway, shape, count):
    meter = Meter(gateway.process.pid)
    found = {
        "first /stats, CPU s": timed(gateway, "/stats", {})[1],
        "first page, CPU s": timed(gateway, "/samples", {})[1],
        "peak MiB": meter.peak_mib(),
    }
    for name, question in questions(count).items():
        seconds = show(name, [timed(gateway, *question) for _ in range(3)])
        if question[0] == "/samples":
            yield at_most(f"{shape}, warm: {name}, s", seconds, MOST_WARM_SECONDS)
    found["peak MiB after all of these"] = meter.peak_mib()
    yield from report(f"{shape}, after a restart", found, TARGETS)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--store", choices=["sqlite", "redis"], default="sqlite")
    parser.add_argument("--shape", choices=SHAPES, action="append")
    arguments = parser.parse_args(words)
    checks = []
    for shape in arguments.shape or SHAPES:
        print(f"{arguments.records:,} records, {arguments.store}, {shape}", flush=True)
        with filled_store(arguments.store, shape, arguments.records) as start:
            with start(None) as gateway:
                show("/stats with no saved columns", [timed(gateway, "/stats", {})])
            with start(None, cold=False) as gateway:
                checks += measure(gateway, shape, arguments.records)
    return judge(checks)


if __name__ == "__main__":
    sys.exit(main())
