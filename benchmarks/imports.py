"""`earpiece import` of a million samples, each with its request: time and memory.

    python -m benchmarks.imports [--samples N] [--repeats N]

The files are NeMo-Skills' for a speech benchmark. The gateway's memory is the sum of the peaks of
its processes, over the import and the /stats that follows, as in `benchmarks.stats`. It exits
with 1 if that is over the same target.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks.stats import MOST_MIB
from benchmarks.support.meter import Meter
from benchmarks.support.mock import mock_upstream
from benchmarks.support.targets import at_most, judge
from earpiece.records import Record, new_request_id
from earpiece.settings import Settings
from earpiece.store.store import Store
from earpiece.wire.conversation import prompt_digest, reply_digest
from tests.support.gateway import Gateway, clean_environment

RUN = "large"
PROMPT = "Transcribe the following audio."


def write_output(folder, tasks, repeats):
    """Writes the harness's files, and yields the record of each sample's request."""
    rng, start = random.Random(0), time.time() - 3600
    folder.mkdir(parents=True)
    for seed in range(repeats):
        with (folder / f"output-rs{seed}.jsonl").open("w") as file:
            for task in range(tasks):
                said, errors = f"these are the words of clip number {task}", rng.randrange(8)
                row = {"id": f"clip-{task}", "subset_for_metrics": f"set-{task % 8}"}
                row |= {"messages": [{"role": "user", "content": PROMPT}], "generation": said}
                row |= {"is_correct": errors < 4, "wer_errors": errors, "wer_ref_words": 8}
                print(json.dumps(row), file=file)
                prompt, completion = rng.randrange(200, 900), rng.randrange(5, 300)
                yield Record(
                    request_id=new_request_id(RUN),
                    run=RUN,
                    time=start + (seed * tasks + task) / 1000 - rng.random() / 2,
                    route="chat",
                    status=200,
                    outcome="ok",
                    model="m",
                    task=f"{task:032x}",
                    seed=seed,
                    latency_s=rng.lognormvariate(0, 0.5),
                    prompt_tokens=prompt,
                    completion_tokens=completion,
                    total_tokens=prompt + completion,
                    audio_seconds=rng.uniform(1, 30),
                    chunks=1,
                    reply_id=f"chatcmpl-{seed}-{task}",
                    prompt_digest=prompt_digest(PROMPT),
                    reply_digest=reply_digest(said),
                    conversation=f"{rng.getrandbits(64):016x}",
                )


async def fill(data_dir, records):
    store = Store(Settings(data_dir=data_dir))
    await store.start()
    while batch := list(islice(records, 5000)):
        assert await store.append(*batch)
    await store.close()


def run_import(output, gateway):
    """Returns what the command printed, its CPU seconds and its peak MiB."""
    command = [sys.executable, "-m", "earpiece", "import", output, "--run", RUN]
    command += ["--gateway", gateway.url]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE) as process:
        printed = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, printed
    return printed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=8)
    arguments = parser.parse_args()
    tasks = arguments.samples // arguments.repeats
    count = tasks * arguments.repeats
    with tempfile.TemporaryDirectory() as temporary, mock_upstream() as port:
        folder = Path(temporary)
        output = folder / "eval-results/asr"
        asyncio.run(fill(folder / "data", write_output(output, tasks, arguments.repeats)))
        upstream = f"http://127.0.0.1:{port}/v1"
        gateway = Gateway(folder, upstream=upstream).start()
        try:
            meter = Meter(gateway.process.pid)
            for name, wanted in (("import", "new"), ("the same again", "unchanged")):
                printed, seconds, peak = run_import(output, gateway)
                assert f"{count:,} {wanted}" in printed, printed
                print(f"{name}: {seconds:.0f} CPU s, peak {peak:.0f} MiB", flush=True)
            reply = gateway.http.get("/stats", params={"run": RUN}, timeout=600)
            (model,) = reply.raise_for_status().json()["agent_metrics"]
            assert model["sample_count"] == model["count/latency_s"] == count, model
            what = f"The gateway's peak MiB, with /stats on {count:,} samples"
            return judge([at_most(what, meter.peak_mib(), MOST_MIB)])
        finally:
            gateway.kill()


if __name__ == "__main__":
    sys.exit(main())
