"""The store alone: the cost of a record, of reading a large run, and the event loop's worst wait.

python -m benchmarks.records [--records 1000000]
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import uvloop

from earpiece.records import Record, new_request_id
from earpiece.settings.model import Settings
from earpiece.store.reader import Reader
from earpiece.store.store import Store
from tests.support.redis import RedisServer


def record(run, number=0):
    return Record(
        request_id=new_request_id(run),
        run=run,
        time=time.time(),
        route="chat",
        status=200,
        outcome="ok",
        model="qwen",
        task=f"{number:032x}",
        upstream="local",
        upstream_model="Qwen/Qwen2-Audio-7B-Instruct",
        tries=1,
        finish_reason="stop",
        latency_s=0.123456,
        prompt_tokens=700,
        completion_tokens=30,
        total_tokens=730,
    )


async def cost_of_a_record(store, in_flight, each):
    async def client():
        one = record("small")
        for _ in range(each):
            assert await store.append(one)

    began = time.process_time()
    await asyncio.gather(*(client() for _ in range(in_flight)))
    await shipped(store)
    spent = (time.process_time() - began) / in_flight / each
    print(f"  CPU per record, {in_flight} in flight: {spent * 1e6:.0f} µs")


async def shipped(store):
    await asyncio.sleep(0.5)
    while store.health().backlog:
        await asyncio.sleep(0.1)


@asynccontextmanager
async def beside_live_records(store, what):
    """Reports how long the block took, and what it did to the loop and to single appends."""
    lags, waits = [], []

    async def live():
        while True:
            began = time.perf_counter()
            await asyncio.sleep(0.002)
            woke = time.perf_counter()
            assert await store.append(record("live"))
            lags.append(woke - began - 0.002)
            waits.append(time.perf_counter() - woke)

    task, began = asyncio.create_task(live()), time.perf_counter()
    yield
    assert not task.done()
    task.cancel()
    print(
        f"  {what}: {time.perf_counter() - began:.1f} s;"
        f" loop lag {spread(lags)}; an append {spread(waits)}"
    )


def spread(seconds):
    ordered = sorted(seconds)
    return (
        f"p99 {ordered[len(ordered) * 99 // 100] * 1000:.1f} ms, most {ordered[-1] * 1000:.0f} ms"
    )


def read_cold_and_warm(settings, expected):
    with closing(Reader(settings)) as reader:
        began, page = time.perf_counter(), reader.read("large")
        count = len(page.entries)
        while page.more:
            page = reader.read("large", page.cursor)
            count += len(page.entries)
        cold = time.perf_counter()
        assert count == expected
        assert not any(reader.read("large", page.cursor).entries for _ in range(100))
        warm = (time.perf_counter() - cold) / 100
    print(f"  read: {cold - began:.1f} s cold, {warm * 1000:.2f} ms warm")


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.glob("journal*")) / 1e6


async def measure(settings, count, redis=None):
    store = Store(settings)
    await store.start()
    await cost_of_a_record(store, 1, 5000)
    await cost_of_a_record(store, 32, 1000)
    before = megabytes(settings.data_dir)
    batch = [record("large", number) for number in range(count)]
    async with beside_live_records(store, f"one batch of {count:,}, until it is stored"):
        assert await store.append(*batch)
        await shipped(store)
    del batch
    size = megabytes(settings.data_dir)
    print(f"  journal: {size:.0f} MB")
    if redis:
        print(f"  Redis: {redis.client.info()['used_memory'] / 1e6:.0f} MB")
    read_cold_and_warm(settings, count)
    async with beside_live_records(store, "delete, until the space is free"):
        await store.delete_run("large")
        while megabytes(settings.data_dir) > before + size / 10:
            await asyncio.sleep(0.1)
    await store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    count = parser.parse_args().records
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print("Journal alone")
        uvloop.run(measure(Settings(data_dir=folder / "alone"), count))
        print("With Redis")
        redis = RedisServer(folder / "redis").start()
        try:
            uvloop.run(
                measure(Settings(data_dir=folder / "spool", redis_url=redis.url), count, redis)
            )
        finally:
            redis.kill()


if __name__ == "__main__":
    main()
