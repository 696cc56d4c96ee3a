"""A large row group is streamed, and gives the same clips as pyarrow does."""

import random
from pathlib import Path

import pytest

from earpiece.errors import BadAudio
from earpiece.evaluation.clips import clip_bytes
from earpiece.evaluation.tasks import files_of
from tests.support.datasets import cell, parquet, read, write

pq = pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture(autouse=True)
def every_group_is_large(monkeypatch):
    monkeypatch.setattr("earpiece.evaluation.datasets.parquet._LARGE_CHUNK_BYTES", 0)


def clips_of_rows(seed):
    """Noise, silence and repeated stretches. Some clips come twice, and some rows have none."""
    draw = random.Random(seed)
    pieces = [draw.randbytes(size) for size in (1, 5, 70, 3000, 70_000)] + [bytes(500), b"ab" * 99]
    clips = [b"".join(draw.choices(pieces, k=draw.randint(1, 12))) for _ in range(30)]
    return [draw.choices(clips, k=draw.randint(0, 3)) for _ in range(60)]


def write_rows(rows, shape, **options):
    cells = {
        "list": lambda clips: [cell(clip, "a.wav") for clip in clips] or None,
        "struct": lambda clips: cell(clips[0]) if clips else None,
    }[shape]
    table = [{"audio": cells(clips), "question": "Who?", "answer": "x"} for clips in rows]
    write({"t.parquet": parquet(table, **options)})
    return rows if shape == "list" else [clips[:1] for clips in rows]


def sent(tasks):
    return [[clip_bytes(file) for file in files_of(task.messages)] for task in tasks]


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "brotli", "none"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("shape", ["struct", "list"])
@pytest.mark.parametrize(
    "layout", [{}, {"use_dictionary": False}, {"write_batch_size": 8, "row_group_size": 50}]
)
def test_clips_are_streamed_without_pyarrows_reader(
    compression, version, shape, layout, monkeypatch
):
    options = {"compression": compression, "data_page_version": version, **layout}
    rows = write_rows(clips_of_rows(f"{options}{shape}"), shape, **options)
    tasks = read("t.parquet").tasks
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    assert sent([*tasks, *tasks[7:3:-1]]) == rows + rows[7:3:-1]


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lz4"},
        {"use_dictionary": False, "column_encoding": {"audio.bytes": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_other_codecs_and_encodings_are_left_to_pyarrow(options):
    rows = write_rows(clips_of_rows(1), "struct", **options)
    assert sent(read("t.parquet").tasks) == rows


def test_a_damaged_page_is_named():
    write_rows(clips_of_rows(2), "struct")
    tasks, data = read("t.parquet").tasks, Path("t.parquet").read_bytes()
    write({"t.parquet": data[:4] + bytes(200) + data[204:]})
    with pytest.raises(BadAudio, match=r"t\.parquet is damaged"):
        sent(tasks)
