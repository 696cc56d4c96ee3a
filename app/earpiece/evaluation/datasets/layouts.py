"""The table of data-set layouts. The first that matches a source reads it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from earpiece.evaluation.datasets import folders, lhotse, manifests
from earpiece.evaluation.datasets.source import DataSource
from earpiece.tables.rows import Row


class DataLayout(NamedTuple):
    """One way in which data sets ship."""

    name: str
    matches: Callable[[DataSource], bool]
    read: Callable[[DataSource], Iterator[Row]]
    # Further folders where relative paths may start. {stem} is the table's name, and {cwd} the
    # current folder.
    audio_folders: tuple[str, ...] = ()
    scored: bool = True
    no_reference: str | None = None  # what is missing, if a reference is not a table's cell
    text_is_reply: bool = False  # `text` is a model's reply, which need not be a transcript
    counts_channels_from_zero: bool = False


class DataFile(NamedTuple):
    """One file or folder of a data set, and those of its rows that are tasks."""

    path: Path
    layout: DataLayout
    rows: list[Row]


def _is_container(source: DataSource) -> bool:
    return source.is_folder or source.is_tar


def _is_webdataset(source: DataSource) -> bool:
    return source.is_tar and folders.has_texts(source)


_NO_TEXT = "the row has no 'text' in a file beside its clip, or under --column text=NAME."

LAYOUTS = (
    DataLayout(
        "LibriSpeech",
        folders.is_librispeech,
        folders.read_librispeech,
        no_reference="'{task}' has no line in a .trans.txt file.",
    ),
    DataLayout("WebDataset", _is_webdataset, folders.read_clips, no_reference=_NO_TEXT),
    DataLayout(
        "clips with texts beside them", folders.has_texts, folders.read_clips, no_reference=_NO_TEXT
    ),
    DataLayout(
        "clips alone", _is_container, folders.read_clips, scored=False, no_reference=_NO_TEXT
    ),
    DataLayout(
        "Kaldi",
        folders.is_kaldi,
        folders.read_kaldi,
        ("{cwd}", "../.."),
        no_reference="the utterance '{task}' has no line in the file 'text'.",
        counts_channels_from_zero=True,
    ),
    DataLayout("LJSpeech", manifests.is_ljspeech, manifests.read_ljspeech, ("wavs",)),
    DataLayout("FLEURS", manifests.is_fleurs, manifests.read_fleurs, ("audio/{stem}", "{stem}")),
    DataLayout(
        "Common Voice Spontaneous Speech",
        manifests.is_spontaneous_speech,
        manifests.read_spontaneous_speech,
        ("audios",),
    ),
    DataLayout("Common Voice", manifests.is_common_voice, manifests.read_common_voice, ("clips",)),
    DataLayout(
        "Lhotse",
        lhotse.is_lhotse,
        lhotse.read_lhotse,
        ("{cwd}", "../.."),
        counts_channels_from_zero=True,
    ),
    DataLayout("NeMo Gym", manifests.is_gym, manifests.read_gym, ("{cwd}",)),
    DataLayout("Canary", manifests.is_canary, manifests.read_canary),
    DataLayout("AudioBench", manifests.is_audiobench, manifests.read_audiobench),
    DataLayout(
        "chat rows for training", manifests.is_chat, manifests.read_chat, text_is_reply=True
    ),
    DataLayout("Parquet", lambda source: source.is_parquet, manifests.read_table),
    DataLayout("table", lambda source: True, manifests.read_table),
)


def layout_of(source: DataSource) -> DataLayout:
    return next(layout for layout in LAYOUTS if layout.matches(source))
