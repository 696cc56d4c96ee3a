"""Word errors on phone calls, on long gaps and on read speech, with each `guard` and with `vad`.

    python -m benchmarks.hard_speech --calls FOLDER --background FOLDER --speech FOLDER

It uploads each recording to a real gateway in front of the local Whisper. The model's answers are
kept, so a run that was stopped goes on where it was. Retries have a fixed seed.

In --calls and --speech, each .flac, .ogg or .wav has its transcript in a .txt beside it. With
--background too, 120 s go into a pause of macaulay.ogg from --speech: A-law silence, hiss at
-70 dBFS, a ring tone, and each .opus, with music 6 dB below the speech and noise 15 dB below.

It exits with 1 if a target is missed. "plain" is an upload with no option, which repairs loops.
"""

import argparse
import csv
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.support.cached_model import CachedModel
from benchmarks.support.targets import at_most, judge
from tests.support.audio import RATE, samples, to_wav
from tests.support.gateway import Gateway
from tests.support.upstream import Upstream

MODES = {"plain": {}, "flag": {"guard": "flag"}, "vad": {"vad": "1"}}
TARGETS = [  # the most for a set, a mode and a figure
    ("calls", "plain", "WER %", 14),
    ("gaps", "plain", "inserted per 100", 10),
    ("gaps", "vad", "inserted per 100", 3),
]
GAP_SECONDS, GAP_AT, SPEECH_SECONDS = 120, 19.27, 39  # both times fall in pauses of the recording
MUSIC = ("jazz", "celesta", "strings")


def with_texts(folder):
    """Yields the name, bytes and reference of each recording that has a .txt beside it."""
    for path in sorted(folder.iterdir()):
        if path.suffix in (".flac", ".ogg", ".wav") and path.with_suffix(".txt").exists():
            yield path.stem, path.read_bytes(), path.with_suffix(".txt").read_text("utf-8")


def gaps(recording, backgrounds):
    """Yields 39 s of speech with two minutes of something else in the middle."""
    speech = samples(recording.read_bytes())[: SPEECH_SECONDS * RATE]
    with recording.with_suffix(".words.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        text = " ".join(row["word"] for row in rows if float(row["end"]) < SPEECH_SECONDS)
    time = np.arange(GAP_SECONDS * RATE) / RATE
    ringing = (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 480 * time)) * (time % 6 < 2)
    fillings = {
        "A-law silence": np.full(len(time), 8),  # A-law has no code for 0, and decodes to this
        "hiss": np.random.default_rng(0).normal(0, 32768 * 10 ** (-70 / 20), len(time)),
        "ring tone": below(speech, 6, ringing),
    }
    for path in sorted(backgrounds.glob("*.opus")):
        sound = np.resize(samples(path.read_bytes()), len(time))
        fillings[path.stem] = below(speech, 6 if path.stem in MUSIC else 15, sound)
    before, after = np.split(speech, [round(GAP_AT * RATE)])
    for name, filling in fillings.items():
        yield name, to_wav(np.concatenate([before, filling.clip(-32768, 32767), after])), text


def below(speech, decibels, sound):
    return sound * (speech.std() / sound.std() * 10 ** (-decibels / 20))


def measure(gateway, recordings, options, normalise):
    """Returns the figures and the table's cells for one set, and prints each flagged chunk."""
    headers = {f"x-earpiece-{name}": value for name, value in options.items()}
    references, heard, chunks = [], [], []
    for name, audio, text in recordings:
        form = {"data": {"model": "whisper"}, "files": {"file": (name, audio)}, "timeout": None}
        reply = gateway.http.post("/v1/audio/transcriptions", headers=headers, **form)
        body = reply.raise_for_status().json()
        references.append(normalise(text))
        heard.append(normalise(body["text"]))
        for chunk in body["earpiece"]["chunks"]:
            chunks.append(chunk)
            if chunk.get("flags"):
                print(f"    loop in {name} at {chunk['start']:.0f} s: ...{chunk['text'][-70:]!r}")
    counts = jiwer.process_words(references, heard)
    words = sum(map(len, counts.references))
    inserted = 100 * counts.insertions / words
    return {"WER %": 100 * counts.wer, "inserted per 100": inserted}, (
        f"{words:,} words, WER {counts.wer:.1%}, {inserted:.1f} inserted "
        f"per 100; of {len(chunks)} chunks, {sum('flags' in one for one in chunks)} flagged and "
        f"{sum('first_answer' in one for one in chunks)} repaired"
    )


def checks(found):
    """The targets of the sets and modes that were run."""
    for name, mode, figure, most in TARGETS:
        if (name, mode) in found:
            yield at_most(f"{name}, {mode}: {figure}", found[name, mode][figure], most)
    plain, flag = (found.get(("read speech", mode)) for mode in ("plain", "flag"))
    if plain and flag:
        yield at_most("read speech: WER % with repairs", plain["WER %"], flag["WER %"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("calls", "background", "speech"):
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/earpiece-hard-speech")
    arguments = parser.parse_args()
    sets = {}
    if arguments.calls:
        sets["calls"] = list(with_texts(arguments.calls))
    if arguments.speech and arguments.background:
        sets["gaps"] = list(gaps(arguments.speech / "macaulay.ogg", arguments.background))
    if arguments.speech:
        sets["read speech"] = list(with_texts(arguments.speech))
    if not sets:
        parser.error("give --calls or --speech")

    from transformers import WhisperTokenizer

    normalise = WhisperTokenizer.from_pretrained(arguments.model).normalize
    found = {}
    with ExitStack() as stack:
        model = CachedModel(arguments.model, arguments.cache)
        stack.callback(model.close)
        upstream = Upstream(model.answer).start()
        stack.callback(upstream.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        gateway = Gateway(folder, upstream=upstream.url, provider="vllm").start()
        stack.callback(gateway.kill)
        for name, recordings in sets.items():
            for mode in arguments.modes:
                found[name, mode], cells = measure(gateway, recordings, MODES[mode], normalise)
                print(f"{name}, {mode}: {cells}", flush=True)
    return judge(checks(found))


if __name__ == "__main__":
    sys.exit(main())
