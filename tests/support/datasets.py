"""Tiny data sets whose clips are told apart by their length, and a model that never mishears."""

import base64
import io
import json
import tarfile
from pathlib import Path

import numpy as np

from earpiece.evaluation.clips import with_audio
from earpiece.evaluation.datasets.locate import data_sets
from earpiece.evaluation.datasets.read import ReadOptions, Wanted, read_datasets
from earpiece.evaluation.tasks import parts_of
from tests.support.audio import RATE, seconds, to_wav

WORDS = {1.0: "red fox", 1.5: "blue jay", 2.0: "green frog"}


def noise(length):
    return to_wav(np.random.default_rng(1).normal(0, 2000, round(length * RATE)))


FOX, JAY, FROG, RECORDING = map(noise, (1, 1.5, 2, 4.5))


def words_in(messages):
    """What is said in the messages' inline audio."""
    clips = []
    for part in parts_of(messages):
        if "input_audio" in part or "audio_url" in part:
            text = part.get("input_audio", {}).get("data") or part["audio_url"]["url"]
            clips.append(base64.b64decode(text.rpartition(",")[2]))
    return " ".join(WORDS.get(round(seconds(clip) * 4) / 4, "mumble") for clip in clips)


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write(files):
    """Writes texts and bytes under the current folder."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def parquet(rows, features=None, **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, out = pa.Table.from_pylist(rows), io.BytesIO()
    if features:
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    pq.write_table(table, out, **options)
    return out.getvalue()


def cell(clip, path=None):
    """An audio cell as the Hugging Face Hub stores it."""
    return {"bytes": clip, "path": path}


def tar(files, mode="w"):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode) as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return out.getvalue()


def read_dataset(sources, options):
    named = data_sets(sources)
    return read_datasets([Wanted(n if len(named) > 1 else None, named[n], options) for n in named])


def read(*sources, **options):
    return read_dataset([str(source) for source in sources], ReadOptions(**options))


def heard_and_expected(dataset):
    return [(words_in(with_audio(task.messages)), *task.expected) for task in dataset.tasks]
