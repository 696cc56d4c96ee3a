"""Long recordings with their text, laid out as in benchmarks/cuts.py, and where cuts fall."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earpiece.audio.decode import decode
from earpiece.audio.headers import RATE
from earpiece.audio.split import Splitter

LIMIT = 30
OFFSETS = (0, 8, 16)  # seconds by which the first chunk is shortened, so that the cuts move


@dataclass
class Recording:
    name: str
    samples: np.ndarray
    text: str
    utterances: list  # (start, end) in seconds
    words: list  # the same; empty if they are not known

    def cuts_inside_words(self, cuts):
        return sum(any(start < cut / RATE < end for start, end in self.words) for cut in cuts)


def read_recordings(folder):
    recordings = []
    for table in sorted(Path(folder).glob("*.utterances.tsv")):
        name = table.name.removesuffix(".utterances.tsv")
        files = [table.with_name(f"{name}.{kind}") for kind in ("ogg", "wav", "flac", "mp3", "m4a")]
        audio = next(filter(Path.exists, files), files[0]).read_bytes()
        text = table.with_name(f"{name}.txt").read_text(encoding="utf-8")
        words = table.with_name(f"{name}.words.tsv")
        spans = _spans(table), _spans(words) if words.exists() else []
        recordings.append(Recording(name, np.concatenate(list(decode(audio))), text, *spans))
    return recordings


def product_cuts(samples, offset, *, at_pauses):
    """The gateway's own cuts, as if the recording began `offset` seconds into a chunk."""
    splitter = Splitter(LIMIT, at_pauses=at_pauses)
    splitter.feed(np.zeros(offset * RATE, np.int16))
    return [cut - offset * RATE for cut in splitter.feed(samples) + splitter.finish()]


def _spans(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [(float(row["start"]), float(row["end"])) for row in rows]
