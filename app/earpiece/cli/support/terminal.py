"""Prints what users, models and servers wrote as plain text: no markup and no escapes."""

import io
import sys

from rich.console import Console
from rich.text import Text

from earpiece.reports.wording import visible as visible

_PIPE_WIDTH = 1000


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def reconfigure(stream: object, encoding: str | None = None, errors: str | None = None) -> None:
    """A notebook's stream, or a StringIO, holds text and has no encoding to set."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=encoding, errors=errors)


def console(*, errors: bool = False) -> Console:
    """Wraps lines only in a terminal, so that a pipe gets each row whole."""
    stream = sys.stderr if errors else sys.stdout
    reconfigure(stream, errors="backslashreplace")
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(stderr=errors, markup=False, emoji=False, highlight=False, width=width)


def note(text: str) -> None:
    console(errors=True).print(plain(text))


def warn(text: str, out: Console | None = None) -> None:
    (out or console(errors=True)).print(Text.assemble(("Warning: ", "yellow"), plain(text)))
