"""/samples?q= on 100,000 captured samples.

    python -m benchmarks.search [--samples N]

Each sample has a prompt, and a reference and a reply of 30 words, in English, Russian, Hindi or
Chinese. A search keeps nothing for the next, so each figure is that of one search, once the page
has listed the run. The exit status is 1 if one takes a second of CPU.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.stats import report
from benchmarks.support.meter import Meter
from benchmarks.support.targets import judge
from earpiece.capture.archive import Archive, QueuedCapture
from earpiece.capture.content import Capture, Draft
from earpiece.records import Record, new_request_id
from earpiece.settings import Settings
from earpiece.store.store import Store
from tests.support.gateway import Gateway

RUN = "searched"
WORDS = [
    "the quick brown fox jumps over a lazy dog",
    "Съешь ещё этих мягких французских булок да выпей чаю",
    "यह एक बहुत पुरानी और सुंदर कहानी है",
    "今天 天气 很好 我们 一起 去 公园 散步",
]
PROMPT = [{"role": "user", "content": [{"type": "text", "text": "Transcribe the audio."}]}]


async def fill(settings, count):
    store, archive, rng = Store(settings), Archive(settings), random.Random(0)
    await store.start()
    for start in range(0, count, 5000):
        records, captures = [], []
        for number in range(start, min(start + 5000, count)):
            words = WORDS[number % len(WORDS)].split()
            reference, reply = (" ".join(rng.choices(words, k=30)) for _ in range(2))
            reply += " Незабудка" if number == count // 2 else ""
            labels = {"run": RUN, "model": "m", "task": f"clip-{number:06}", "captured": True}
            ended = {"time": time.time(), "route": "chat", "status": 200, "outcome": "ok"}
            records.append(record := Record(request_id=new_request_id(RUN), **labels, **ended))
            text = msgspec.json.encode(Capture(PROMPT, reply, reference=reference))
            captures.append(
                QueuedCapture(record.request_id, RUN, record.time, Draft(text, {}), True)
            )
        assert await store.append(*records)
        assert not archive.add(captures)
    await store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=100_000)
    count = parser.parse_args().samples
    searches = {  # each with the fewest samples that it must find
        "a rare word": ("НЕЗАБУДКА", 1),
        "a common word": ("Fox", count // 5),
        "part of a task": ("p-00001", 10),
    }
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(Settings(data_dir=Path(folder, "data")), count))
        gateway, found = Gateway(Path(folder)).start(), {}
        try:
            gateway.http.get("/samples", params={"run": RUN}).raise_for_status()
            meter = Meter(gateway.process.pid)
            for name, (text, fewest) in searches.items():
                cpu, started = meter.cpu_seconds(), time.perf_counter()
                reply = gateway.http.get("/samples", params={"run": RUN, "q": text})
                found[f"{name}, s"] = time.perf_counter() - started
                found[f"{name}, CPU s"] = meter.cpu_seconds() - cpu
                assert reply.json()["total"] >= fewest, reply.text[:200]
        finally:
            gateway.kill()
    targets = {f"{name}, CPU s": 1 for name in searches}
    return judge(report(f"{count:,} samples", found, targets))


if __name__ == "__main__":
    sys.exit(main())
