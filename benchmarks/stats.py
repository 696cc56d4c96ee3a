"""/stats on a run of a million records: time, memory, and what a proxied request feels meanwhile.

    python -m benchmarks.stats [--records N] [--store sqlite|redis] [--shape NAME]

Each record has every numeric field. "Cold" is a fresh gateway's first answer; with Redis, its own
journal is empty. "Warm" is the median of five answers, each after one more request to that run,
so none comes from a cache. Memory is the sum of the peaks of all the gateway's processes.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from benchmarks.support import chat, load
from benchmarks.support.meter import Meter
from benchmarks.support.mock import mock_upstream
from earpiece.records import Record, Score, new_request_id
from earpiece.settings import Settings
from earpiece.store.store import Store
from tests.support.gateway import Gateway
from tests.support.redis import RedisServer

RUN = "large"
# The number of models and of repeats, whether repeats are labelled, and whether each has a score.
SHAPES = {
    "many-repeats": (2, 1000, True, False),
    "many-tasks": (1, 1, False, False),
    "scored": (2, 8, False, True),
}
TARGETS = {"cold s": 15, "warm s": 0.5, "peak MiB": 500, "p99 ms": 50}


def entries(count, shape):
    models, repeats, labelled, scored = SHAPES[shape]
    tasks, rng, start = max(1, count // models // repeats), random.Random(0), time.time() - 3600
    for number in range(count):
        prompt, completion = rng.randrange(200, 900), rng.randrange(5, 300)
        record = Record(
            request_id=new_request_id(RUN),
            run=RUN,
            time=start + number / 1000 - rng.random() / 2,  # they end out of order
            route="chat",
            status=200,
            outcome="ok",
            model=f"model-{number % models}",
            task=f"{number // models % tasks:032x}",
            repeat=number // models // tasks if labelled else None,
            upstream="local",
            latency_s=rng.lognormvariate(0, 0.5),
            ttft_s=rng.random() / 5,
            prompt_tokens=prompt,
            completion_tokens=completion,
            total_tokens=prompt + completion,
            audio_seconds=rng.uniform(1, 30),
            chunks=1,
            cost=(prompt + 4 * completion) / 1e6,
            word_errors=rng.randrange(8),
            reference_words=rng.randrange(10, 80),
        )
        yield record
        if scored:
            scores = {"reward": rng.randrange(2)}
            yield Score(run=RUN, time=record.time, request_id=record.request_id, scores=scores)


async def fill(settings, count, shape):
    store, batch = Store(settings), []
    await store.start()
    for entry in entries(count, shape):
        batch.append(entry)
        if len(batch) == 5000:
            assert await store.append(*batch)
            batch = []
    assert await store.append(*batch)
    await asyncio.sleep(1)
    while store.health().backlog:
        await asyncio.sleep(0.2)
    await store.close()


async def beside_traffic(gateway, work):
    """The result of `work`, and the p99 in ms of small requests sent while it ran."""
    task, latencies = asyncio.ensure_future(work), []
    while not task.done():
        request = load.post(chat.text_body())
        result = await load.drive(gateway.port, request, in_flight=1, seconds=0.5, pause=0.005)
        assert not result.errors, result.errors
        latencies += result.latencies
    return task.result(), 1000 * load.Result(latencies).percentile(99)


async def timed_stats(client):
    started = time.perf_counter()
    reply = await client.get("/stats", params={"run": RUN})
    return time.perf_counter() - started, reply.raise_for_status().content


async def cold_and_warm(client):
    answers = [await timed_stats(client)]
    for _ in range(5):
        sent = await client.post(f"/run/{RUN}/v1/chat/completions", json=chat.text_body())
        sent.raise_for_status()
        answers.append(await timed_stats(client))
    return answers


async def count_records(client):
    async with client.stream("GET", "/records", params={"run": RUN}) as reply:
        return sum([piece.count(b"\n") async for piece in reply.aiter_raw()])


async def measure(gateway, count):
    meter = Meter(gateway.process.pid)
    rows = (
        {"model": "m", "task": f"t{n}", "repeat": 0, "scores": {"reward": n % 2}}
        for n in range(count // 5)
    )
    scores = "\n".join(map(json.dumps, rows)).encode()
    async with httpx.AsyncClient(base_url=gateway.url, timeout=600, trust_env=False) as client:
        answers, p99 = await beside_traffic(gateway, cold_and_warm(client))
        totals = [json.loads(body)["requests"]["total"] for _, body in answers]
        assert totals == list(range(count, count + 6)), totals
        peak = meter.peak_mib()
        lines, records_p99 = await beside_traffic(gateway, count_records(client))
        assert lines == count + 5, lines
        posting = client.post("/scores", params={"run": "posted"}, content=scores)
        reply, scores_p99 = await beside_traffic(gateway, posting)
        assert reply.json() == {"stored": count // 5}, reply.text
    return {
        "cold s": answers[0][0],
        "warm s": statistics.median(seconds for seconds, _ in answers[1:]),
        "peak MiB": peak,
        "p99 ms": p99,
        "p99 ms in /records": records_p99,
        "p99 ms in /scores": scores_p99,
    }


@contextmanager
def filled_gateway(store, shape, count):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"data_dir": folder / "filled"}
        if store == "redis":
            redis = RedisServer(folder / "redis").start()
            stack.callback(redis.kill)
            settings["redis_url"] = redis.url
        asyncio.run(fill(Settings(**settings), count, shape))
        if store == "redis":
            settings["data_dir"] = folder / "empty"
        upstream = f"http://127.0.0.1:{stack.enter_context(mock_upstream())}/v1"
        gateway = Gateway(folder / "gateway", upstream=upstream, **settings).start()
        stack.callback(gateway.kill)
        yield gateway


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--store", choices=["sqlite", "redis"], action="append")
    parser.add_argument("--shape", choices=SHAPES, action="append")
    arguments = parser.parse_args()
    print(f"{arguments.records:,} records; /scores posts a fifth as many. Targets: {TARGETS}")
    for store in arguments.store or ["sqlite", "redis"]:
        for shape in arguments.shape or SHAPES:
            with filled_gateway(store, shape, arguments.records) as gateway:
                found = asyncio.run(measure(gateway, arguments.records))
            figures = ", ".join(f"{name} {value:.3g}" for name, value in found.items())
            missed = [name for name, most in TARGETS.items() if found[name] > most]
            print(f"{store}, {shape}: {figures}; missed: {', '.join(missed) or 'none'}", flush=True)


if __name__ == "__main__":
    main()
