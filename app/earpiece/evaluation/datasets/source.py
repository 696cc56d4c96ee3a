"""One file or folder of a data set, with the views of it that readers need."""

import gzip
import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

from earpiece.errors import BadRequest, UsageError
from earpiece.evaluation.datasets.parquet import parquet_rows
from earpiece.evaluation.tasks import AudioFile, Member
from earpiece.tables.cells import is_missing, is_nan
from earpiece.tables.rows import Row, decode_text, detect_encoding, iter_rows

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
MOST_TABLE_BYTES = 2 << 30
_WHOLE_FLOAT = re.compile(r"-?\d+[.,]0")
# How a file starts, what that makes it, and what to do about it.
_NOT_TABLES = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"version https://git-lfs": "a Git LFS pointer, without the data. Run: git lfs pull",
    b"ARROW1": "an Arrow file. Save the data set with to_parquet()",
    b"\xff\xff\xff\xff": "an Arrow file. Save the data set with to_parquet()",
    b"BZh9": "compressed with bzip2. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    b"%PDF": "a PDF document. Give a table, a folder or Parquet",
    b"<!DOCTYPE": "a web page, perhaps from a failed download",
    b"<!doctype": "a web page, perhaps from a failed download",
    b"<html": "a web page, perhaps from a failed download",
}


class Members(NamedTuple):
    """The files of a folder or an archive, by their paths inside it."""

    clips: dict[str, AudioFile]
    texts: dict[str, Callable[[], bytes]]


@dataclass
class DataSource:
    """A file or folder to read. Each view is worked out once, when a reader first asks for it."""

    path: Path
    header: tuple[str, ...] = ()  # names for a table that has none
    encoding: str | None = None  # None: detected
    # These two are shared with the files beside it that a reader opens.
    flags_used: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)

    def beside(self, name: str) -> Self:
        return replace(self, path=self.path.with_name(name), header=())

    def warn(self, warning: str) -> None:
        self.warnings[warning] = None

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @cached_property
    def is_tar(self) -> bool:
        return self.path.name.lower().endswith(TAR_ENDINGS) and not self.is_folder

    @cached_property
    def is_parquet(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return file.read(4) == b"PAR1"

    @cached_property
    def members(self) -> Members:
        if self.is_folder:
            return _folder_members(self.path)
        return _tar_members(self.path) if self.is_tar else Members({}, {})

    @cached_property
    def data(self) -> bytes:
        """The content of a text file, unzipped."""
        if AUDIO_FILE.search(self.path.name):
            raise UsageError(f"{self.path} is one clip. Give its folder, or a table that names it.")
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rb") as file:
                data = bytearray()
                while len(data) <= MOST_TABLE_BYTES and (block := file.read(1 << 20)):
                    data += block
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UsageError(f"{self.path} is damaged or cut off ({error}).") from None
        for start, kind in _NOT_TABLES.items():
            if data.startswith(start):
                raise UsageError(f"{self.path} is {kind}.")
        if len(data) > MOST_TABLE_BYTES:
            raise UsageError(f"{self.path} holds over 2 GiB of text. Split it, or use Parquet.")
        return bytes(data)

    @cached_property
    def text(self) -> str:
        return self.decode({"": self.data})[""]

    def decode(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Decodes texts, which are given by their names inside this source."""
        encodings = {name: self.encoding or detect_encoding(data) for name, data in files.items()}
        guessed = [n for n, found in encodings.items() if not found.startswith(("ascii", "utf"))]
        if guessed and not self.encoding:
            # One clip's transcript is too short to tell code pages apart.
            taken = detect_encoding(b"\n".join(files[name] for name in guessed))
            encodings |= dict.fromkeys(guessed, taken)
            self.warn(
                f"{self.path} is not UTF-8, and was read as {re.sub('^cp', 'Windows-', taken)} "
                f"({taken}). If its letters look wrong, name its encoding with --encoding."
            )
        if files:
            self.flags_used.add("encoding")
        texts = {}
        for name, data in files.items():
            try:
                texts[name] = decode_text(data, encodings[name])
            except BadRequest as error:
                cause = f"{error.message} Or name its encoding with --encoding."
                raise BadRequest(f"{name}, {cause}" if name else cause) from None
        return texts

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yields the place and the text of each line that is not blank."""
        lines = enumerate(re.split(r"\r\n?|\n", self.text), 1)
        return ((f"line {number}", line) for number, line in lines if line.strip())

    @cached_property
    def first_line(self) -> str:
        """Empty unless the source is a text file whose columns `header` does not name."""
        if self.is_parquet or self.header:
            return ""
        return re.split(r"[\r\n]", self.text.lstrip()[: 1 << 16], maxsplit=1)[0]

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of a Parquet, JSON, CSV or TSV file, without the cells that are NaN."""
        rows = parquet_rows(self.path) if self.is_parquet else iter_rows(self.text, self.header)
        renamed: dict[tuple[str, ...], list[str]] = {}
        found = []
        for row in rows:
            if (written := tuple(row.fields)) not in renamed:
                renamed[written] = list(map(column_name, written))
            cells = zip(renamed[written], row.fields.values(), strict=True)
            fields = {name: cell for name, cell in cells if not is_nan(cell)}
            found.append(Row(row.place, fields, row.delimiter))
        if found and found[0].delimiter:
            self.flags_used.add("header")
            _restore_whole_numbers(found)
        return found

    @cached_property
    def columns(self) -> set[str]:
        return {name for row in self.rows for name in row.fields}


def _restore_whole_numbers(rows: list[Row]) -> None:
    """pandas writes 4 as 4.0 all down a column of whole numbers that has a gap."""
    for name in {name for row in rows for name in row.fields}:
        filled = [row.fields for row in rows if not is_missing(row.fields.get(name))]
        if len(filled) > 1 and all(_WHOLE_FLOAT.fullmatch(fields[name]) for fields in filled):
            for fields in filled:
                fields[name] = fields[name][:-2]


def column_name(written: str) -> str:
    return re.sub(r"[\s-]+", "_", written.strip().lower())


def key_and_rest(line: str) -> tuple[str, str]:
    """Splits a line of a Kaldi or LibriSpeech file after its first word."""
    key, *rest = line.split(None, 1)
    return key, "".join(rest).strip()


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


def _folder_members(folder: Path) -> Members:
    members = Members({}, {})
    for name in walk(folder):
        if AUDIO_FILE.search(name):
            members.clips[name] = AudioFile(name, folder / name)
        elif name.lower().endswith(_TEXT_ENDINGS):
            members.texts[name] = (folder / name).read_bytes
    return members


def _tar_members(path: Path) -> Members:
    """Nothing is unpacked. Texts are read on the way, since seeking back in gzip is slow."""
    members = Members({}, {})
    try:
        with tarfile.open(path) as archive:
            for entry in archive:
                name = entry.name.removeprefix("./")
                if not entry.isfile() or any(map(_hidden, name.split("/"))):
                    continue
                if AUDIO_FILE.search(name):
                    read = partial(_extract, path, path.stat().st_mtime_ns, entry)
                    extract = Member(read, ("tar", entry.name))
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


def read_member(path: Path, name: str) -> bytes:
    """The clip at a `Member.place`."""
    try:
        archive = _open(path, path.stat().st_mtime_ns)
        return _read(archive, archive.getmember(name))
    except (KeyError, tarfile.TarError, EOFError, zlib.error):
        raise UsageError(f"{path.name} is damaged, or lacks {name}.") from None


def _extract(path: Path, modified: int, entry: tarfile.TarInfo) -> bytes:
    return _read(_open(path, modified), entry)


@lru_cache(maxsize=2)
def _open(path: Path, modified: int) -> tarfile.TarFile:
    return tarfile.open(path)
