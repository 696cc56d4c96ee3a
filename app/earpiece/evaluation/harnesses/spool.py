"""Holds the samples of an import on disk, from when they are read until they are stored."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from earpiece.evaluation.harnesses.files import bad_file
from earpiece.evaluation.harnesses.matching import KeyRows, number_key, text_key
from earpiece.evaluation.harnesses.samples import Clue, Harness, HarnessSample, OutputFile

_BLOCK = 2000
_decode_block = msgspec.msgpack.Decoder(list[HarnessSample]).decode


@dataclass
class SpooledFile:
    """One imported file, and where its samples are among all of them."""

    path: Path
    harness: Harness
    rows: slice


class SampleSpool:
    """Reads every file to its end, so that a bad one is found before anything is stored.

    Only a few keys for each sample stay in memory.
    """

    def __init__(self, outputs: Sequence[tuple[Path, Harness]]) -> None:
        self.files: list[SpooledFile] = []
        self.notes: dict[str, None] = {}
        self.models: set[str | None] = set()  # as the files name them
        self.benchmarks: set[str] = set()
        self._disk = tempfile.TemporaryFile()  # noqa: SIM115
        self._keys, self._count = KeyRows(10), 0
        try:
            for path, harness in outputs:
                self._add(OutputFile(path, self.notes), harness)
        except BaseException:
            self.close()
            raise
        self.model, self.subset, self.task, self.repeat, self.index, *clues = self._keys.columns()
        self.clues = dict(zip(Clue, clues, strict=True))
        self.exact = np.zeros(self._count, np.uint8)
        for file in self.files:
            self.exact[file.rows] = file.harness.exact

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[SpooledFile, HarnessSample]]:
        self._disk.seek(0)
        for file in self.files:
            for _ in range(file.rows.start, file.rows.stop, _BLOCK):
                for sample in _decode_block(pickle.load(self._disk)):
                    yield file, sample

    def close(self) -> None:
        self._disk.close()

    def _add(self, file: OutputFile, harness: Harness) -> None:
        start, samples = self._count, harness.read(file)
        while block := list(islice(samples, _BLOCK)):
            try:
                pickle.dump(msgspec.msgpack.encode(block), self._disk)
            except UnicodeEncodeError:
                raise bad_file(file.path, "a name in it holds half a Unicode character.") from None
            for sample in block:
                self._add_keys(sample)
            self._count += len(block)
        self.files.append(SpooledFile(file.path, harness, slice(start, self._count)))

    def _add_keys(self, sample: HarnessSample) -> None:
        self.models.add(sample.model)
        self.benchmarks.add(sample.benchmark)
        self._keys.add(
            (
                text_key(sample.model),
                text_key(sample.subset or sample.benchmark),
                text_key(f"{sample.benchmark}\0{sample.task}"),
                sample.repeat,
                sample.index,
                text_key(sample.id),
                text_key(sample.prompt_digest),
                text_key(sample.reply_digest),
                number_key(sample.seed),
                number_key(sample.prompt_tokens),
            )
        )
