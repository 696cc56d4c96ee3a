"""What each way of cutting long audio costs in word errors, with a real Whisper.

    python -m benchmarks.cuts FOLDER

Needs the extra `local` and `pip install ctranslate2`. For each English recording, the folder has:

    NAME.ogg              the audio; or .wav, .flac, .mp3 or .m4a
    NAME.txt              what is said
    NAME.utterances.tsv   the columns start and end, in seconds, under a header line
    NAME.words.tsv        the same for each word; optional

Every rule has a limit of 30 s. Three passes are pooled, with the first chunk shortened by 0, 8 and
16 s so that the cuts move. Each chunk is decoded alone, and the texts are joined with spaces.
Transcripts are kept by chunk under --cache, so a run that was stopped goes on where it was.
"""

import argparse
import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.support.targets import at_most, holds, judge
from earpiece.audio.headers import RATE
from tests.support.speech import LIMIT, OFFSETS, product_cuts, read_recordings

CORES = os.cpu_count() or 1
BLOCK_WORDS = 70  # about 30 s of read speech


def pause_cuts(recording, offset, *, at_pauses=True):
    return product_cuts(recording.samples, offset, at_pauses=at_pauses)


def cuts_by(choose, recording, offset):
    """Asks `choose` for the cut before each limit."""
    cuts, start = [], -offset * RATE
    while len(recording.samples) - start > LIMIT * RATE:
        start = choose(recording, max(start, 0), start + LIMIT * RATE)
        cuts.append(start)
    return cuts


def last_border(recording, start, limit):
    borders = (round(end * RATE) for _, end in recording.utterances[:-1])
    return max((border for border in borders if start < border <= limit), default=limit)


def quietest_tenth(recording, start, limit):
    """vLLM's rule: the start of the quietest 100 ms in the last second."""
    windows = recording.samples[limit - RATE : limit].astype(float).reshape(10, -1)
    return limit - RATE + int((windows**2).mean(axis=1).argmin()) * RATE // 10


RULES = {
    "pause": pause_cuts,
    "true borders": partial(cuts_by, last_border),
    "vLLM's rule": partial(cuts_by, quietest_tenth),
    "fixed": partial(pause_cuts, at_pauses=False),
}


class Whisper:
    """CTranslate2 in int8: English, greedy, no timestamps, no previous text, one 30 s window."""

    PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")

    def __init__(self, name, cache):
        import ctranslate2
        from transformers import WhisperProcessor

        self.folder = cache / name.replace("/", "--")
        weights = self.folder / "int8"
        if not (weights / "model.bin").exists():
            converter = ctranslate2.converters.TransformersConverter(name)
            converter.convert(str(weights), quantization="int8", force=True)
        self.processor = WhisperProcessor.from_pretrained(name)
        self.model = ctranslate2.models.Whisper(str(weights), inter_threads=CORES, intra_threads=1)
        self.as_input = ctranslate2.StorageView.from_array

    def transcribe(self, samples):
        kept = self.folder / f"{hashlib.sha256(samples.tobytes()).hexdigest()[:32]}.txt"
        if not kept.exists():
            audio = samples.astype(np.float32) / 32768
            features = self.processor(audio, sampling_rate=RATE, return_tensors="np").input_features
            features = np.ascontiguousarray(features)
            [result] = self.model.generate(self.as_input(features), [self.PROMPT], beam_size=1)
            text = self.processor.decode(result.sequences_ids[0], skip_special_tokens=True)
            kept.with_suffix(".part").write_text(text, encoding="utf-8")
            kept.with_suffix(".part").replace(kept)
        return kept.read_text(encoding="utf-8")

    def normalise(self, text):
        return self.processor.tokenizer.normalize(text)


def errors_by_block(reference, heard):
    """(word errors, words) for each block of the reference. Blocks are the bootstrap's units."""
    result = jiwer.process_words(reference, heard)
    count = len(result.references[0])
    errors = np.zeros(count)
    for edit in result.alignments[0]:
        if edit.type == "insert":
            errors[min(edit.ref_start_idx, count - 1)] += edit.hyp_end_idx - edit.hyp_start_idx
        elif edit.type != "equal":
            errors[edit.ref_start_idx : edit.ref_end_idx] += 1
    blocks = np.array_split(errors, max(1, round(count / BLOCK_WORDS)))
    return [(block.sum(), len(block)) for block in blocks]


def one_pass(whisper, recordings, rule, offset):
    blocks = []
    for recording in recordings:
        borders = [0, *RULES[rule](recording, offset), len(recording.samples)]
        chunks = [recording.samples[start:end] for start, end in pairwise(borders)]
        with ThreadPoolExecutor(CORES) as pool:
            heard = " ".join(pool.map(whisper.transcribe, chunks))
        blocks += errors_by_block(whisper.normalise(recording.text), whisper.normalise(heard))
    blocks = np.array(blocks)
    print(f"{rule}, offset {offset} s: {wer(blocks):.2f}%", file=sys.stderr)
    return blocks


def wer(blocks):
    totals = blocks.sum(axis=-2)
    return 100 * totals[..., 0] / totals[..., 1]


def difference(one, other):
    """`one` minus `other`, with a 95% interval from a paired bootstrap."""
    draws = np.random.default_rng(0).integers(len(one), size=(10_000, len(one)))
    low, high = np.percentile(wer(one[draws]) - wer(other[draws]), (2.5, 97.5))
    return f"{wer(one) - wer(other):+.2f} [{low:+.2f}, {high:+.2f}]"


def inside_words(recordings, rule):
    passes = [(r, RULES[rule](r, offset)) for r in recordings if r.words for offset in OFFSETS]
    inside = sum(recording.cuts_inside_words(cuts) for recording, cuts in passes)
    return f"{inside} of {sum(len(cuts) for _, cuts in passes)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/earpiece/cuts")
    arguments = parser.parse_args()
    recordings = read_recordings(arguments.folder)
    if not recordings:
        parser.error(f"{arguments.folder} has no NAME.utterances.tsv; see --help")
    try:
        whisper = Whisper(arguments.model, arguments.cache)
    except ModuleNotFoundError as error:
        parser.error(f'{error}; run: pip install ".[local]" ctranslate2')

    pooled = {
        rule: sum(one_pass(whisper, recordings, rule, offset) for offset in OFFSETS)
        for rule in RULES
    }
    words = pooled["pause"][:, 1].sum() / len(OFFSETS)
    print(f"{arguments.model}, {words:.0f} words in {len(pooled['pause'])} blocks.")
    print(f"{Whisper.__doc__}\n")
    print(
        "| Rule | WER % | `pause` minus this rule [95%] | Cuts inside a word |\n|---|---|---|---|"
    )
    for rule, blocks in pooled.items():
        gap = "" if rule == "pause" else difference(pooled["pause"], blocks)
        print(f"| {rule} | {wer(blocks):.2f} | {gap} | {inside_words(recordings, rule)} |")

    pause, borders, vllm, fixed = map(wer, pooled.values())
    return judge(
        [
            at_most("WER points above that of true borders", pause - borders, 0.5),
            holds(
                "The WER is below that of vLLM's rule and of fixed cuts", pause < min(vllm, fixed)
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
