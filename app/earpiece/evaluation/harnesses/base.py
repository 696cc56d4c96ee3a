"""What an importer makes of a harness's output, and how it reads the JSON there."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntFlag
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from earpiece.errors import UsageError
from earpiece.scoring.translation import translation_scores
from earpiece.wire.body import Json, as_dict

T = TypeVar("T")


class MatchKey(IntFlag):
    """Something that both a harness and the gateway know of a request."""

    ID = 1
    PROMPT = 2
    REPLY = 4
    SEED = 8
    PROMPT_TOKENS = 16


class HarnessSample(msgspec.Struct, array_like=True, gc=False):
    """One repeat of one task as a harness reports it, with the match keys that find its request."""

    place: str  # where it stands in its file, such as "line 3"
    task: str
    repeat: int = 0
    scores: dict[str, float] = {}
    counts: dict[str, tuple[float, ...]] = {}  # as in `Score`
    signatures: dict[str, str] = {}
    subset: str | None = None
    benchmark: str = ""
    index: int = 0  # tells apart two tasks of a benchmark that have the same name
    model: str | None = None
    id: str | None = None
    prompt_digest: str | None = None
    reply_digest: str | None = None
    seed: int | None = None
    prompt_tokens: int | None = None


@dataclass
class OutputFile:
    """A file to import. Its importer adds to `notes` whatever it leaves out or changes."""

    path: Path
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        self.notes[text] = None


@dataclass(frozen=True)
class Harness:
    """One harness's importer."""

    name: str
    recognises: Callable[[Json], bool]  # given a file's first JSON object
    read: Callable[[OutputFile], Iterator[HarnessSample]]
    exact: MatchKey  # the match keys that it logs as they were sent; the others only break ties


class BadRow(Exception):
    """What is wrong with one row. Whoever reads the file adds its name and the line."""


def optional_int(value: Any) -> int | None:
    """Also takes `3.0`, which a file has after it went through a data frame."""
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole and abs(value) < 2**63 else None


def optional_text(*values: Any) -> str | None:
    """The first value that can be a label."""
    for value in values:
        if isinstance(value, str) and value.strip():
            return value
        if value is not None and (number := optional_int(value)) is not None:
            return str(number)
    return None


def task_name(value: Any, key: str) -> str:
    if (name := optional_text(value)) is None:
        raise BadRow(f"'{key}' must be text or a whole number.")
    return name


def whole_number(row: Json, key: str, lowest: int = 0) -> int:
    value = optional_int(row.get(key))
    if value is None or not lowest <= value < 2**31:
        raise BadRow(f"'{key}' must be a whole number from {lowest}, without quotes.")
    return value


def read_scores(values: Mapping[str, Any], file: OutputFile) -> dict[str, float]:
    """Takes the numbers and booleans. A harness writes null or NaN for what it did not score."""
    scores = {}
    for name, value in values.items():
        if isinstance(value, int | float):
            if abs(value) < 1e300:
                scores[name] = float(value)
            elif isinstance(value, int) or not math.isnan(value):
                raise BadRow(f"the score '{name}' is not a finite number.")
            else:
                file.note(f"'{name}' is left out where it is NaN.")
        elif value is not None:
            file.note(f"'{name}' is left out where it is not a number.")
    return scores


def recount_bleu(
    sample: HarnessSample, reference: str, said: str, tokeniser: str, file: OutputFile
) -> None:
    """A corpus BLEU needs each sample's counts, which no harness logs."""
    try:
        bleu = translation_scores(said, [reference], tokeniser)["bleu"]
    except ImportError:
        file.note("The corpus BLEU is left out. It needs the extra 'data'.")
    except UsageError as error:
        file.note(f"The corpus BLEU is left out. {error}")
    else:
        sample.scores["recounted_bleu"] = bleu["value"]
        sample.counts["recounted_bleu"] = tuple(bleu["statistics"])
        sample.signatures["recounted_bleu"] = bleu["signature"]


def bad_file(path: Path, cause: str, place: str = "") -> UsageError:
    return UsageError(f"{path}{place and ', '}{place}: {cause} Nothing was imported.")


def decode(text: str | bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        try:
            return json.loads(text)  # Python writes NaN, which is not JSON
        except (ValueError, RecursionError) as error:
            cause = str(getattr(error, "msg", error)).removesuffix(" at")
            raise BadRow(f"not valid JSON ({cause}). Is the file cut off, or edited?") from None


def decode_object(text: str | bytes) -> Json:
    if not isinstance(value := decode(text), dict):
        raise BadRow("this is not a JSON object. Give the file as the harness wrote it.")
    return value


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with path.open(encoding=encoding) as text:
            yield text
    except OSError as error:
        raise bad_file(path, f"{error.strerror}.") from None
    except UnicodeError:
        raise bad_file(path, "this is not UTF-8 text. Give it as the harness wrote it.") from None


def read_document(path: Path) -> Json:
    """Reads a file that is one JSON value. Any value but an object counts as an empty one."""
    with open_text(path) as text:
        try:
            return as_dict(decode(text.read()))
        except BadRow as fault:
            raise bad_file(path, str(fault)) from None


def read_lines(path: Path, convert: Callable[[Json, str], Iterable[T]]) -> Iterator[T]:
    """Streams JSON Lines through `convert`, which gets each row and its place."""
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            if not line.isspace():
                place = f"line {number}"
                try:
                    yield from convert(decode_object(line), place)
                except BadRow as fault:
                    raise bad_file(path, str(fault), place) from None
