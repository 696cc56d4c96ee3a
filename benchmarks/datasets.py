"""`earpiece eval` on large data sets: its memory, its time to the first reply, and their growth.

    python -m benchmarks.datasets [shards] [one_group] [rows] [segments]

Each case runs the real command through a real gateway to a mock model. The figures are those of
the command's own process. It needs Linux, the extra `data` and 3 GB of disk, and exits with 1 if
a limit is passed.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.mock import mock_upstream
from benchmarks.support.targets import at_most, judge
from tests.support.audio import encode, speechlike, tone
from tests.support.gateway import Gateway, clean_environment

SENTENCE = "the quick brown fox jumps over the lazy dog"
MOST_MIB = 400


class Cost(NamedTuple):
    first_reply_seconds: float
    cpu_seconds: float
    peak_mib: float


def evaluate(gateway, source, samples, name, *flags):
    """Runs the command to its end, and checks that every sample was answered."""
    output = source.parent / name
    words = ["eval", source, "--model=instant", f"--run={name}", "--output", output, *flags]
    command = [sys.executable, "-m", "earpiece", *words, "--gateway", gateway.url]
    replies, started, first, peak = output / "replies.jsonl", time.monotonic(), None, 0
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, env=clean_environment(), stdout=log, stderr=log)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            # ru_maxrss would include the memory that this process had when it forked.
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                peak = int(found[1]) / 1024
            if first is None and replies.exists() and replies.stat().st_size:
                first = time.monotonic() - started
            time.sleep(0.05)
        child.returncode, usage = ended[1:]
        log.seek(0)
        assert child.returncode == 0, log.read()
    assert gateway.stats(name)["requests"]["ok"] == samples
    cost = Cost(first, usage.ru_utime + usage.ru_stime, peak)
    print(f"{name:<22}{first:>12.1f} s{cost.cpu_seconds:>10.1f} s{peak:>10.0f} MiB", flush=True)
    return cost


def write_shard(path, rows, seconds, rows_per_group):
    """Each clip is different noise, so that nothing shrinks."""
    clip = tone(seconds)
    cells = [clip[:44] + os.urandom(len(clip) - 44) for _ in range(rows)]
    audio = [{"bytes": cell, "path": f"{n}.wav"} for n, cell in enumerate(cells)]
    ids = [f"{path.stem}-{n}" for n in range(rows)]
    path.parent.mkdir(exist_ok=True)
    table = pa.table({"id": ids, "audio": audio, "text": [SENTENCE] * rows})
    pq.write_table(table, path, row_group_size=rows_per_group)


def shards(gateway, folder, name="2GB-hub", rows_per_group=100):
    """2 GB in four shards of 10 s clips, in row groups of 100 as on the Hub. Returns the cost."""
    for number in range(4):
        write_shard(folder / f"data/test-{number}.parquet", 1600, 10, rows_per_group)
    cost = evaluate(gateway, folder / "data", 6400, name)
    yield at_most(f"{name}: MiB", cost.peak_mib, MOST_MIB)
    yield at_most(f"{name}: seconds to the first reply", cost.first_reply_seconds, 5)
    return cost


def one_group(gateway, folder):
    """The same with one row group per shard, in which pyarrow writes pages of 1,024 clips.

    Then as many samples from one shard, which must cost no more: two models, and two repeats.
    """
    once = yield from shards(gateway, folder, "2GB-one-group", None)
    name, flags = "2-models-2-repeats", ("--model=other", "--repeats=2")
    cost = evaluate(gateway, folder / "data/test-0.parquet", 6400, name, *flags)
    yield at_most(f"{name}: MiB", cost.peak_mib, MOST_MIB)
    ratio = cost.cpu_seconds / once.cpu_seconds
    yield at_most(f"{name}: CPU, over that of four shards sent once", ratio, 1.25)


def rows(gateway, folder):
    costs = []
    for count in (10_000, 100_000):
        write_shard(path := folder / f"{count}.parquet", count, 0.2, 100)
        costs.append(evaluate(gateway, path, count, f"{count}-rows"))
    for name, small, large in zip(Cost._fields, *costs, strict=True):
        yield at_most(f"10 times the rows: growth of {name}", large / small, 12)


def segments(gateway, folder):
    """Segments of an hour of MP3. Decoding it for each would cost 1,000 times one segment."""
    bare = {"write_xing": "0", "id3v2_version": "0"}
    (folder / "hour.mp3").write_bytes(encode(speechlike(60), "mp3", options=bare) * 60)
    costs = []
    for count in (1, 1000):
        times = ({"start": 3.5 * n, "end": 3.5 * n + 3} for n in range(count))
        lines = (json.dumps({"audio": "hour.mp3", "text": SENTENCE, **one}) for one in times)
        (path := folder / f"{count}.jsonl").write_text("\n".join(lines))
        costs.append(evaluate(gateway, path, count, f"{count}-segments").cpu_seconds)
    yield at_most("1,000 segments: CPU, over that of one", costs[1] / costs[0], 5)


def main(names):
    cases = {case.__name__: case for case in (shards, one_group, rows, segments)}
    checks = []
    print(f"{'':<22}{'first reply':>14}{'CPU':>12}{'peak memory':>14}")
    for name in names or cases:
        with mock_upstream() as port, tempfile.TemporaryDirectory() as folder:
            upstream, models = f"http://127.0.0.1:{port}/v1", {"other": {"name": "instant"}}
            gateway = Gateway(Path(folder, "gateway"), upstream=upstream, models=models)
            try:
                checks += cases[name](gateway.start(), Path(folder))
            finally:
                gateway.kill()
    return judge(checks)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
