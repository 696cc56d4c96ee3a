"""A suite of 10 data sets, 100,000 clips and 3 models: its memory, and a resume after `kill -9`.

    python -m benchmarks.suite [CLIPS [KILLS]]

The real command runs through a real gateway to a mock model. It is killed, once by default, and run
again. Each kill may lose the replies in flight, which are then asked for twice. Every clip is a
file of its own, with its own audio, and the mock's reply is a digest of what it heard, so a reply
that was saved for the wrong sample shows. It needs Linux, and exits with 1 on a miss.
"""

import base64
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.support.meter import Meter
from benchmarks.support.mock import heard, mock_upstream
from benchmarks.support.targets import at_most, holds, judge
from tests.support.audio import tone
from tests.support.gateway import Gateway, clean_environment

SETS, MODELS, MOST_MIB = 10, ("first", "second", "third"), 500
CONCURRENCY = 32
SENTENCE = "and so the boats went out again before the sun came up over the small town by the sea"


def write_suite(folder, clips):
    """Returns what the mock should answer to each task. Every set numbers its tasks from 0."""
    clip, replies = tone(0.1), {}
    for number in range(SETS):
        (own := folder / f"set-{number}").mkdir()
        with (own / "metadata.jsonl").open("w") as manifest:
            for task in range(clips // SETS):
                audio = clip[:-4] + len(replies).to_bytes(4)
                (own / f"{task}.wav").write_bytes(audio)
                replies[own.name, str(task)] = heard("audio_url", base64.b64encode(audio).decode())
                row = {"id": task, "audio": f"{task}.wav", "text": f"{SENTENCE} {number} {task}"}
                print(json.dumps(row | {"speaker": task % 50}), file=manifest)
    own = [{"score": "exact"}, {"language": "de"}, {"prompt": "Write down what is said."}]
    sets = [{"source": f"set-{n}", **own[n % len(own)]} for n in range(SETS)]
    (folder / "large.yaml").write_text(json.dumps({"models": MODELS, "datasets": sets}))
    return replies


def evaluate(folder, gateway, kill_at=None):
    """Runs the command to its end, or until it has saved `kill_at` replies. Returns its peak."""
    words = ["eval", "--suite=large.yaml", f"--concurrency={CONCURRENCY}", "--gateway", gateway.url]
    command, started = [sys.executable, "-m", "earpiece", *words], time.monotonic()
    replies, lines, size, peak, cpu = folder / "earpiece-results/large/replies.jsonl", 0, 0, 0, 0
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, cwd=folder, env=clean_environment(), stdout=log, stderr=log
        ) as child,
    ):
        process = psutil.Process(child.pid)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                cpu, status = sum(process.cpu_times()[:2]), Path(f"/proc/{child.pid}/status")
                if found := re.search(r"VmHWM:\s+(\d+)", status.read_text()):  # a zombie has none
                    peak = int(found[1]) / 1024
            if kill_at and replies.exists():
                with replies.open("rb") as file:
                    file.seek(size)
                    size, lines = size + len(added := file.read()), lines + added.count(b"\n")
                if lines >= kill_at:
                    child.kill()
            time.sleep(0.1)
        log.seek(0)
        said = log.read()
    assert child.returncode == (-9 if kill_at else 0), said
    name = f"killed at {lines:,} replies" if kill_at else re.search("Resuming: [^.]*", said)[0]
    print(
        f"{name}: {peak:.0f} MiB, {cpu:.0f} s of CPU, {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return peak


def checks(folder, gateway, clips, kills):
    right = write_suite(folder, clips)
    total, meter = len(right) * len(MODELS), Meter(gateway.process.pid)
    kills_at = [total * (number + 1) // (kills + 1) for number in range(kills)]
    peak = max(evaluate(folder, gateway, kill_at) for kill_at in [*kills_at, None])
    print(
        f"the gateway's processes: {meter.peak_mib():.0f} MiB, {meter.cpu_seconds():.0f} s of CPU"
    )
    assert peak, "the command's memory was not measured"
    yield at_most("The command's peak MiB", peak, MOST_MIB)

    saved, wrong = Counter(), 0
    with (folder / "earpiece-results/large/replies.jsonl").open() as file:
        for row in map(json.loads, file):
            saved[row["model"], row["subset"], row["task"]] += 1
            wrong += row["text"] != right[row["subset"], row["task"]]
    yield holds(f"All {total:,} samples are saved ({len(saved):,})", len(saved) == total)
    yield at_most("Samples saved twice", saved.total() - len(saved), 0)
    yield at_most("Samples with the reply to another clip", wrong, 0)

    stats = gateway.stats("large")
    counted = sum(model["sample_count"] for model in stats["agent_metrics"])
    answered, again = stats["samples"]["answered"], stats["requests"]["ok"] - total
    yield holds(f"The summary counts each once ({counted:,})", counted == answered == total)
    yield holds("Each sample has a request", again >= 0)
    yield at_most(
        f"Answered twice, with {CONCURRENCY} in flight a kill", again, CONCURRENCY * kills
    )
    table = json.loads((folder / "earpiece-results/large/table.json").read_text())
    sizes = [
        cell["tasks"]
        for row in table["rows"]
        for cell, column in zip(row["cells"], table["columns"], strict=True)
        if not column["average"]
    ]
    whole = [clips // SETS] * SETS * len(MODELS)
    yield holds("Each cell of the table has all its tasks", sizes == whole)


def main(clips=100_000, kills=1):
    with mock_upstream() as port, tempfile.TemporaryDirectory() as folder:
        models = {name: {"name": "instant"} for name in MODELS}
        upstream = {"base_url": f"http://127.0.0.1:{port}/v1", "provider": "vllm"}
        gateway = Gateway(Path(folder, "gateway"), upstreams={"mock": upstream}, models=models)
        try:
            return judge(checks(Path(folder), gateway.start(), clips, kills))
        finally:
            gateway.kill()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
