"""Word errors and changes of speaker on two-channel calls, with `channels: split`.

    python -m benchmarks.calls FOLDER

The folder has each call as a stereo FLAC, the caller first, and beside it NAME.turns.tsv with the
columns start, end, speaker (caller or agent) and text. Each is uploaded to a real gateway in front
of the local Whisper, whose answers are kept for the next run. A missed target gives status 1.
"""

import argparse
import csv
import sys
import tempfile
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import jiwer

from benchmarks.support.cached_model import CachedModel
from benchmarks.support.targets import at_least, at_most, judge
from tests.support.gateway import Gateway
from tests.support.upstream import Upstream

MOST_WER, LEAST_PLACED, TOLERANCE_SECONDS = 14, 90, 0.5
CHANNELS = {"caller": 0, "agent": 1}


def read_turns(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        turns = [
            {"start": float(row["start"]), "channel": CHANNELS[row["speaker"]], "text": row["text"]}
            for row in rows
        ]
    return sorted(turns, key=lambda turn: turn["start"])


def transcribe(gateway, path):
    reply = gateway.http.post(
        "/with/channels=split/v1/audio/transcriptions",
        data={"model": "whisper", "response_format": "verbose_json"},
        files={"file": (path.name, path.read_bytes())},
        timeout=None,
    )
    return reply.raise_for_status().json()["segments"]


def word_errors(calls, sides, normalise):
    """Each side, a set of channels, is scored as one text for each call."""
    references, heard = (
        [
            normalise(" ".join(turn["text"] for turn in turns if turn["channel"] in side))
            for turns in of_calls
            for side in sides
        ]
        for of_calls in zip(*calls, strict=True)
    )
    return jiwer.wer(references, heard)


def changes_placed(calls):
    """For each change of speaker: does a segment of the new speaker start near it?"""
    return [
        any(
            one["channel"] == turn["channel"]
            and abs(one["start"] - turn["start"]) <= TOLERANCE_SECONDS
            for one in segments
        )
        for turns, segments in calls
        for before, turn in pairwise(turns)
        if before["channel"] != turn["channel"]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--no-times", action="store_true", help="keep the model's times back")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/earpiece-hard-speech")
    arguments = parser.parse_args()
    if not (paths := sorted(arguments.folder.glob("*.flac"))):
        parser.error(f"{arguments.folder} has no .flac files")

    from whisper_normalizer.english import EnglishTextNormalizer

    with ExitStack() as stack:
        model = CachedModel(arguments.model, arguments.cache)
        stack.callback(model.close)

        async def text_alone(call):
            return {"text": (await model.answer(call))["text"]}

        upstream = Upstream(text_alone if arguments.no_times else model.answer).start()
        stack.callback(upstream.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        gateway = Gateway(folder, upstream=upstream.url, provider="vllm").start()
        stack.callback(gateway.kill)
        calls = [(read_turns(p.with_suffix(".turns.tsv")), transcribe(gateway, p)) for p in paths]

    normalise = EnglishTextNormalizer()
    wer, placed = word_errors(calls, [{0}, {1}], normalise), changes_placed(calls)
    print(f"{len(calls)} calls, in {len(upstream.calls)} requests to the model")
    print(f"WER, merged by time: {word_errors(calls, [{0, 1}], normalise):.1%}")
    changes = f"% of {len(placed)} changes of speaker placed within {TOLERANCE_SECONDS} s"
    return judge(
        [
            at_most("WER %, each speaker apart", 100 * wer, MOST_WER),
            at_least(changes, 100 * sum(placed) / len(placed), LEAST_PLACED),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
