"""/stats on a run of a million records: time, memory, and what a proxied request feels meanwhile.

    python -m benchmarks.stats [--records N] [--store sqlite|redis] [--shape NAME] [--against APP]

Each record has every numeric field, with the counts of all three error rates. "Cold" is the first
answer with no saved columns; with Redis, the gateway's own journal is empty. "Warm" is the median
of five answers, each after one more request to that run, so none comes from a cache. "Restart" is
the first answer after that gateway was killed and started again. Memory is the sum of the peaks of
all the gateway's processes. `--against` names the `app` folder of another checkout, which then
answers for the same records. The exit status is 1 if this checkout misses a target.

`--shape steps` is 1,000 steps of 512 scored samples, whatever `--records` is. It gives the CPU time
of /stats?by=step as a multiple of that of /stats on the same samples with no steps.
"""

import argparse
import asyncio
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import namedtuple
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from benchmarks.support import chat, load
from benchmarks.support.meter import Meter
from benchmarks.support.mock import mock_upstream
from benchmarks.support.targets import at_most, judge
from earpiece.records import Record, Score, new_request_id
from earpiece.settings import Settings
from earpiece.store.store import Store
from tests.support.gateway import Gateway
from tests.support.redis import RedisServer

RUN = "large"
# The number of models and of repeats, whether repeats are labelled, and what scores there are.
SHAPES = {
    "many-repeats": (2, 1000, True, None),
    "many-tasks": (1, 1, False, None),
    "scored": (2, 8, False, "posted"),
    "imported": (2, 8, False, "imported"),
}
# Each step has 64 tasks with 8 repeats. The shape "steps" says which step, and "no-steps" does not.
TRAINING, STEPS, STEP_SIZE = (1, 8, False, "posted"), 1000, 512
MOST_MIB = 500
STEP_TARGETS = {"cold ratio": 1.5, "warm ratio": 1.5}
POSTING_TARGETS = {"peak MiB": MOST_MIB, "p99 ms": 50}
TARGETS = {
    "cold s": 15,
    "warm s": 0.5,
    "restart CPU s": 3,
    "restart MiB": MOST_MIB,
    **POSTING_TARGETS,
}
Answer = namedtuple("Answer", "seconds cpu body")


def entries(count, shape):
    models, repeats, labelled, scored = SHAPES.get(shape, TRAINING)
    tasks, rng, start = max(1, count // models // repeats), random.Random(0), time.time() - 3600
    for number in range(count):
        prompt, completion = rng.randrange(200, 900), rng.randrange(5, 300)
        errors, words = rng.randrange(8), rng.randrange(10, 80)
        task, repeat = number // models % tasks, number // models // tasks
        if shape not in SHAPES:
            task = number // repeats % (10_000 if shape == "steps" else tasks)
        record = Record(
            request_id=new_request_id(RUN),
            run=RUN,
            time=start + number / 1000 - rng.random() / 2,  # they end out of order
            route="chat",
            status=200,
            outcome="ok",
            model=f"model-{number % models}",
            task=f"{task:032x}",
            repeat=repeat if labelled else None,
            step=number // STEP_SIZE if shape == "steps" else None,
            upstream="local",
            latency_s=rng.lognormvariate(0, 0.5),
            ttft_s=rng.random() / 5,
            prompt_tokens=prompt,
            completion_tokens=completion,
            total_tokens=prompt + completion,
            audio_seconds=rng.uniform(1, 30),
            chunks=1,
            cost=(prompt + 4 * completion) / 1e6,
            word_errors=errors,
            reference_words=words,
            whisper_errors=errors // 2,
            whisper_words=words,
            char_errors=3 * errors,
            reference_chars=5 * words,
            reply_id=f"chatcmpl-{number:024x}",
            conversation=f"{number:016x}",
            sampling={"temperature": 0.0},
        )
        yield record
        if scored:
            scores = {"reward": rng.randrange(2)}
            score = Score(run=RUN, time=record.time, request_id=record.request_id, scores=scores)
            if scored == "imported":
                score.model, score.task, score.repeat = record.model, f"doc-{task}", repeat
                score.imported, score.counts = "gym", {"harness_wer": (errors, words)}
            yield score


async def fill(settings, count, shape):
    store, batch = Store(settings), []
    await store.start()
    for entry in entries(count, shape) if count else []:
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


async def timed_stats(client, meter, by=""):
    started, cpu = time.perf_counter(), meter.cpu_seconds()
    reply = (await client.get("/stats", params={"run": RUN, "by": by})).raise_for_status()
    return Answer(time.perf_counter() - started, meter.cpu_seconds() - cpu, reply.json())


async def cold_and_warm(client, meter, by=""):
    answers = [await timed_stats(client, meter, by)]
    for _ in range(5):
        sent = await client.post(f"/run/{RUN}/v1/chat/completions", json=chat.text_body())
        sent.raise_for_status()
        answers.append(await timed_stats(client, meter, by))
    return answers


async def count_records(client):
    async with client.stream("GET", "/records", params={"run": RUN}) as reply:
        return sum([piece.count(b"\n") async for piece in reply.aiter_raw()])


async def measure(gateway, count):
    meter = Meter(gateway.process.pid)
    async with httpx.AsyncClient(base_url=gateway.url, timeout=600, trust_env=False) as client:
        work = cold_and_warm(client, ChildrenMeter(gateway.process.pid))
        (cold, *warm), p99 = await beside_traffic(gateway, work)
        totals = [answer.body["requests"]["total"] for answer in (cold, *warm)]
        assert totals == list(range(totals[0], totals[0] + 6)), totals
        assert totals[0] in (count, count + 5), totals
        found = {
            "cold s": cold.seconds,
            "warm s": statistics.median(answer.seconds for answer in warm),
            "cold CPU s": cold.cpu,
            "warm CPU s": statistics.median(answer.cpu for answer in warm),
            "peak MiB": meter.peak_mib(),
            "p99 ms": p99,
        }
        lines, found["p99 ms in /records"] = await beside_traffic(gateway, count_records(client))
        assert lines == totals[-1], lines
    return found


async def measure_restart(gateway, count):
    meter = Meter(gateway.process.pid)
    async with httpx.AsyncClient(base_url=gateway.url, timeout=600, trust_env=False) as client:
        first = await timed_stats(client, meter)
    assert first.body["requests"]["total"] > count, first.body["requests"]
    return {"restart CPU s": first.cpu, "restart MiB": meter.peak_mib()}


async def measure_posting(gateway, count):
    rows = (
        {"model": "m", "task": f"t{n}", "repeat": 0, "scores": {"reward": n % 2}}
        for n in range(count)
    )
    scores = "\n".join(map(json.dumps, rows)).encode()
    async with httpx.AsyncClient(base_url=gateway.url, timeout=600, trust_env=False) as client:
        posting = client.post("/scores", params={"run": "posted"}, content=scores)
        reply, p99 = await beside_traffic(gateway, posting)
    assert reply.json()["stored"] == count, reply.text
    return {"peak MiB": Meter(gateway.process.pid).peak_mib(), "p99 ms": p99}


async def answers_of(gateway, by):
    async with httpx.AsyncClient(base_url=gateway.url, timeout=600, trust_env=False) as client:
        return await cold_and_warm(client, Meter(gateway.process.pid), by)


def measure_steps(store):
    found = {}
    for shape, by in {"no-steps": "", "steps": "step"}.items():
        with filled_store(store, shape, STEPS * STEP_SIZE) as start, start(None) as gateway:
            cold, *warm = asyncio.run(answers_of(gateway, by))
        assert len(cold.body.get("step_level_metrics", ())) == (STEPS if by else 0)
        found[f"{shape} cold CPU s"] = cold.cpu
        found[f"{shape} warm CPU s"] = statistics.median(answer.cpu for answer in warm)
    for kind in ("cold", "warm"):
        found[f"{kind} ratio"] = found[f"steps {kind} CPU s"] / found[f"no-steps {kind} CPU s"]
    return found


class ChildrenMeter(Meter):
    """The reports process alone, without the gateway that serves the other traffic."""

    def cpu_seconds(self):
        return super().cpu_seconds() - sum(self.root.cpu_times()[:4])


@contextmanager
def filled_store(store, shape, count):
    """Yields a function that starts a gateway on the records, from a given `app` folder."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"data_dir": folder / "filled"}
        if store == "redis":
            redis = RedisServer(folder / "redis").start()
            stack.callback(redis.kill)
            settings["redis_url"] = redis.url
        asyncio.run(fill(Settings(**settings), count, shape))
        upstream = f"http://127.0.0.1:{stack.enter_context(mock_upstream())}/v1"

        @contextmanager
        def gateway_of(app, cold=True):
            own = Path(tempfile.mkdtemp(dir=folder))
            data_dir = folder / ("empty" if store == "redis" else "filled")
            if cold:
                shutil.rmtree(data_dir / "columns", ignore_errors=True)
            chosen = settings | {"data_dir": data_dir}
            env = {"PYTHONPATH": str(app.resolve())} if app else {}
            gateway = Gateway(own, env=env, upstream=upstream, **chosen).start()
            try:
                yield gateway
            finally:
                gateway.kill()

        yield gateway_of


def report(label, found, targets):
    """Prints the figures, and returns their checks. `targets` gives the most for some of them."""
    figures = ", ".join(f"{name} {value:.3g}" for name, value in found.items())
    print(f"{label}: {figures}", flush=True)
    return [at_most(f"{label}: {name}", found[name], most) for name, most in targets.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--store", choices=["sqlite", "redis"], action="append")
    parser.add_argument("--shape", choices=[*SHAPES, "posting", "steps"], action="append")
    parser.add_argument("--against", type=Path, metavar="APP")
    arguments = parser.parse_args()
    count, apps = arguments.records, [None, *filter(None, [arguments.against])]
    print(f"{count:,} records, or for 'posting' one batch of as many scores.")
    checks = []
    for store in arguments.store or ["sqlite", "redis"]:
        for shape in arguments.shape or [*SHAPES, "posting", "steps"]:
            if shape == "steps":
                checks += report(f"{store}, steps", measure_steps(store), STEP_TARGETS)
                continue
            posting = shape == "posting"
            with filled_store(store, shape, 0 if posting else count) as gateway_of:
                for app in apps:
                    with gateway_of(app) as gateway:
                        found = asyncio.run(
                            (measure_posting if posting else measure)(gateway, count)
                        )
                    if not posting:
                        with gateway_of(app, cold=False) as gateway:
                            found |= asyncio.run(measure_restart(gateway, count))
                    if app:
                        report(f"{store}, {shape}, {app}", found, {})
                    else:
                        targets = POSTING_TARGETS if posting else TARGETS
                        checks += report(f"{store}, {shape}", found, targets)
    return judge(checks)


if __name__ == "__main__":
    sys.exit(main())
