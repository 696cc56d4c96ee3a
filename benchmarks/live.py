"""Live transcription: the gateway's own delay under load, and the word errors on phone calls.

    python -m benchmarks.live delay [--sessions 100] [--seconds 20]
    python -m benchmarks.live calls FOLDER

`delay` streams speech to one worker at its real pace, in front of a mock that answers at once. It
times each turn from the sending of its last silence to its final event, with each turn detector.
`calls` opens a session for each channel of each call, in front of the local Whisper. It takes
NAME.flac, with the caller on the left, and NAME.turns.tsv. The model's answers are kept.
Each exits with 1 if it misses its target.
"""

import argparse
import asyncio
import base64
import csv
import json
import math
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import av
import jiwer
import numpy as np
import uvloop

from benchmarks.support.cached_model import CachedModel
from benchmarks.support.meter import Meter
from benchmarks.support.mock import TEXT, mock_upstream
from benchmarks.support.targets import at_most, judge
from earpiece.audio.decoders.vad_model import has_vad
from tests.realtime.support import COMPLETED, RATE, quiet, session
from tests.support.gateway import Gateway
from tests.support.shared import ROOT
from tests.support.upstream import Upstream

MOST_DELAY_MS, MOST_WER = 20, 18
# Silero is the default where it is installed. `vad=true` would also check each turn once more.
DETECTORS = {"energy": "/with/vad=false", "silero": "/with/subset=silero"}
FRAME_MS = 50  # as LiveKit sends them
SPEAKERS = ("caller", "agent")  # by channel


def channels(path):
    """Each channel of a recording, as 24 kHz samples."""
    with av.open(str(path)) as file:
        resampler = av.AudioResampler("s16p", file.streams.audio[0].layout, RATE)
        frames = [out for frame in file.decode(audio=0) for out in resampler.resample(frame)]
    samples = np.concatenate([frame.to_ndarray() for frame in frames], axis=1)
    return [channel.tobytes() for channel in samples]


def as_appends(audio):
    size = 2 * RATE * FRAME_MS // 1000
    pieces = (audio[at : at + size] for at in range(0, len(audio) - size + 1, size))
    kind = {"type": "input_audio_buffer.append"}
    return [json.dumps(kind | {"audio": base64.b64encode(piece).decode()}) for piece in pieces]


async def talk(socket, appends, start, seconds):
    """Streams one session from the time `start`, and returns each turn's delay in seconds."""
    sent, ends, delays = [], {}, []

    async def listen():
        async for message in socket:
            now, event = time.monotonic(), json.loads(message.data)
            assert not event["type"].endswith(("error", "failed")), event
            if "audio_end_ms" in event:
                ends[event["item_id"]] = sent[math.ceil(event["audio_end_ms"] / FRAME_MS) - 1]
            elif event["type"] == COMPLETED:
                assert event["transcript"] == TEXT
                delays.append(now - ends.pop(event["item_id"]))
            if event["type"] == "input_audio_buffer.cleared":
                ends.pop("the stream")
            if not ends:
                return

    ends["the stream"] = None
    listening = asyncio.create_task(listen())
    for number in range(round(seconds * 1000 / FRAME_MS)):
        await asyncio.sleep(start + number * FRAME_MS / 1000 - time.monotonic())
        sent.append(time.monotonic())
        await socket.send_str(appends[number % len(appends)])
    await socket.send_json({"type": "input_audio_buffer.clear"})
    await listening
    await socket.close()
    return delays


async def load(gateway, prefix, appends, sessions, seconds):
    """Each session begins at another place in the speech, and at another moment of a frame."""
    url = f"{gateway.url}{prefix}/v1/realtime?model=m"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        sockets = [await http.ws_connect(url) for _ in range(sessions)]
        talks, start = [], time.monotonic()
        for number, socket in enumerate(sockets):
            at = len(appends) * number // sessions
            offset = (number * 0.618 % 1) * FRAME_MS / 1000
            talks.append(talk(socket, appends[at:] + appends[:at], start + offset, seconds))
        return [delay for some in await asyncio.gather(*talks) for delay in some]


def measure_delay(arguments, stack, folder):
    (speech,) = channels(ROOT / "app/earpiece/recordings/check.wav")
    appends = as_appends(speech + quiet(1.5))
    port = stack.enter_context(mock_upstream())
    gateway = Gateway(folder, upstream=f"http://127.0.0.1:{port}/v1").start()
    stack.callback(gateway.kill)
    meter = Meter(gateway.process.pid)
    for name in arguments.detectors:
        uvloop.run(load(gateway, DETECTORS[name], appends, 10, 2))  # warms up
        before = meter.cpu_seconds()
        delays = uvloop.run(
            load(gateway, DETECTORS[name], appends, arguments.sessions, arguments.seconds)
        )
        cores = (meter.cpu_seconds() - before) / arguments.seconds
        median, p95 = 1000 * np.percentile(delays, (50, 95))
        print(
            f"{name}: {arguments.sessions} sessions, {len(delays)} turns; median {median:.1f} ms, "
            f"p95 {p95:.1f} ms; {cores:.0%} of a core, {meter.memory_mib():.0f} MiB",
            flush=True,
        )
        yield at_most(f"{name}: p95 ms", p95, MOST_DELAY_MS)


def transcript(gateway, prefix, audio):
    """The turns do not depend on the pace, so the audio is sent at once."""
    with session(gateway, f"{prefix}/v1/realtime", ping_interval=None) as live:
        live.update(transcription={"model": "whisper", "language": "en"})
        live.append(audio + quiet(1))
        live.send("input_audio_buffer.clear")
        live.until("cleared")

        def of_kind(ending):
            return [event for event in live.events if event["type"].endswith(ending)]

        while len(of_kind(COMPLETED)) < len(of_kind("committed")):
            assert not of_kind("failed"), of_kind("failed")
            live.receive(timeout=None)
        return [event["transcript"] for event in of_kind(COMPLETED)]


def measure_calls(arguments, stack, folder):
    from transformers import WhisperTokenizer

    normalise = WhisperTokenizer.from_pretrained(arguments.model).normalize
    model = CachedModel(arguments.model, arguments.cache)
    stack.callback(model.close)
    upstream = Upstream(model.answer).start()
    stack.callback(upstream.stop)
    gateway = Gateway(folder, upstream=upstream.url, provider="vllm").start()
    stack.callback(gateway.kill)
    for name in arguments.detectors:
        references, heard, turns = [], [], 0
        for path in sorted(arguments.folder.glob("*.flac")):
            with path.with_suffix(".turns.tsv").open(encoding="utf-8", newline="") as file:
                rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
            for speaker, audio in zip(SPEAKERS, channels(path), strict=True):
                texts = transcript(gateway, DETECTORS[name], audio)
                said = " ".join(row["text"] for row in rows if row["speaker"] == speaker)
                references.append(normalise(said))
                heard.append(normalise(" ".join(texts)))
                turns += len(texts)
                wer = jiwer.wer(references[-1], heard[-1])
                print(f"    {path.stem} {speaker}, {wer:.0%}: {' | '.join(texts)}", flush=True)
        counts = jiwer.process_words(references, heard)
        words = sum(map(len, counts.references))
        print(
            f"{name}: {len(heard)} sessions, {turns} turns, {words:,} words, WER {counts.wer:.1%}"
        )
        yield at_most(f"{name}: WER %", 100 * counts.wer, MOST_WER)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    delay, calls = commands.add_parser("delay"), commands.add_parser("calls")
    delay.add_argument("--sessions", type=int, default=100)
    delay.add_argument("--seconds", type=float, default=20)
    calls.add_argument("folder", type=Path)
    calls.add_argument("--model", default="openai/whisper-base")
    calls.add_argument("--cache", type=Path, default=Path.home() / ".cache/earpiece-hard-speech")
    for command, measure in ((delay, measure_delay), (calls, measure_calls)):
        command.add_argument("--detectors", nargs="+", choices=DETECTORS, default=list(DETECTORS))
        command.set_defaults(measure=measure)
    arguments = parser.parse_args()
    if "silero" in arguments.detectors and not has_vad():
        parser.error("silero needs the extra `vad`")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return judge(arguments.measure(arguments, stack, folder))


if __name__ == "__main__":
    sys.exit(main())
