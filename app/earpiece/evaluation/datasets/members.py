"""Lists the clips and texts in a folder or a tar archive, in one form for both."""

import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from earpiece.errors import UsageError
from earpiece.evaluation.tasks import AudioFile

AUDIO_ENDING = r"\.(?:wav|mp3|flac|og[ga]|opus|m4a|mp4|webm|aac|aiff?|caf|wma|amr|sph)"
AUDIO_FILE = re.compile(rf"{AUDIO_ENDING}$", re.IGNORECASE)
TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")
RESULTS = "earpiece-results"
TRANSCRIPT_ENDINGS = (".txt", ".lab", ".text", ".transcript", ".transcription", ".sentence")
_TEXT_ENDINGS = (
    *TRANSCRIPT_ENDINGS,
    *(".json", ".cls", ".translation", ".question", ".prompt", ".answer", ".speaker"),
)
_MOST_TEXT_BYTES = 16 << 20


class Members(NamedTuple):
    """The files of a folder or an archive, by their paths inside it."""

    clips: dict[str, AudioFile]
    texts: dict[str, Callable[[], bytes]]


def walk(folder: Path) -> Iterator[str]:
    """Yields the paths under a folder in order, but for hidden files and our own results."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not (
                _hidden(name) or name == RESULTS or os.path.realpath(f"{parent}/{name}") in seen
            )
        )
        inside = Path(parent).relative_to(folder)
        yield from ((inside / name).as_posix() for name in sorted(names) if not _hidden(name))


def key_and_ending(name: str) -> tuple[str, str]:
    """Splits a path at the first dot of its file's name, as WebDataset does."""
    folder, slash, file = name.rpartition("/")
    key, _, ending = file.partition(".")
    return folder + slash + key, ending


def _hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def folder_members(folder: Path) -> Members:
    members = Members({}, {})
    for name in walk(folder):
        if AUDIO_FILE.search(name):
            members.clips[name] = AudioFile(name, folder / name)
        elif name.lower().endswith(_TEXT_ENDINGS):
            members.texts[name] = (folder / name).read_bytes
    return members


def tar_members(path: Path) -> Members:
    """Nothing is unpacked. Texts are read on the way, since seeking back in gzip is slow."""
    members = Members({}, {})
    try:
        with tarfile.open(path) as archive:
            for entry in archive:
                name = entry.name.removeprefix("./")
                if not entry.isfile() or any(map(_hidden, name.split("/"))):
                    continue
                if AUDIO_FILE.search(name):
                    extract = partial(_extract, path, path.stat().st_mtime_ns, entry)
                    members.clips[name] = AudioFile(f"{path.name}/{name}", path, extract=extract)
                elif name.lower().endswith(_TEXT_ENDINGS) and entry.size <= _MOST_TEXT_BYTES:
                    members.texts[name] = partial(bytes, _read(archive, entry))
            # tarfile takes a cut-off between two entries for the end of the archive.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end mark")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(f"{path} is damaged or cut off. Download it again. ({cause})") from None
    return members


def _read(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(entry)
    return file.read() if file else b""


def _extract(path: Path, modified: int, entry: tarfile.TarInfo) -> bytes:
    return _read(_open(path, modified), entry)


@lru_cache(maxsize=2)
def _open(path: Path, modified: int) -> tarfile.TarFile:
    return tarfile.open(path)
