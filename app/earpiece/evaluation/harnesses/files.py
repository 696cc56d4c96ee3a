"""Reads the JSON that harnesses write, and names the place of whatever is wrong in it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from earpiece.errors import UsageError
from earpiece.evaluation.harnesses.samples import BadRow
from earpiece.wire.body import Json, as_dict

T = TypeVar("T")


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
