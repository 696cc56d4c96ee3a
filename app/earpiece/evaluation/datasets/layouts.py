"""The table of data-set layouts. The first that matches a source reads it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from earpiece.evaluation.datasets.readers import conventions, folders, kaldi, lhotse, tables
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
    speaker: str | None = None  # the column that groups tasks, unless the user names another
    scored: bool = True


def _is_container(source: DataSource) -> bool:
    return source.is_folder or source.is_tar


LAYOUTS = (
    DataLayout("LibriSpeech", folders.is_librispeech, folders.read_librispeech, speaker="speaker"),
    DataLayout("WebDataset", lambda s: s.is_tar and folders.has_texts(s), folders.read_clips),
    DataLayout("clips with texts beside them", folders.has_texts, folders.read_clips),
    DataLayout("clips alone", _is_container, folders.read_clips, scored=False),
    DataLayout("Kaldi", kaldi.is_kaldi, kaldi.read_kaldi, ("{cwd}", "../.."), "speaker"),
    DataLayout("LJSpeech", tables.is_ljspeech, tables.read_ljspeech, ("wavs",)),
    DataLayout("FLEURS", tables.is_fleurs, tables.read_fleurs, ("audio/{stem}", "{stem}")),
    DataLayout(
        "Common Voice", tables.is_common_voice, tables.read_common_voice, ("clips",), "client_id"
    ),
    DataLayout("Lhotse", lhotse.is_lhotse, lhotse.read_lhotse, ("{cwd}", "../.."), "speaker"),
    DataLayout("NeMo Gym", conventions.is_gym, conventions.read_gym, ("{cwd}",)),
    DataLayout("Canary", conventions.is_canary, conventions.read_canary),
    DataLayout("AudioBench", conventions.is_audiobench, conventions.read_audiobench),
    DataLayout("chat rows for training", conventions.is_chat, conventions.read_chat),
    DataLayout("Parquet", lambda source: source.is_parquet, tables.read_table),
    DataLayout("table", lambda source: True, tables.read_table),
)


def layout_of(source: DataSource) -> DataLayout:
    return next(layout for layout in LAYOUTS if layout.matches(source))
