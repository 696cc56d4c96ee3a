"""`earpiece export`: a run's records, one request or choice a line."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from msgspec.structs import fields

from earpiece.cli.support import terminal
from earpiece.cli.support.sources import add_run_argument, add_source_arguments, open_run
from earpiece.errors import UsageError
from earpiece.records import Record, as_choice
from earpiece.reports.columns.fields import USAGE
from earpiece.reports.formats import write_csv
from earpiece.reports.wording import partial_view

COLUMNS = tuple("choice" if name == "choices" else name for name in Record.__struct_fields__)
# A stored record leaves out each field that has its default, which a table must spell out.
DEFAULTS = {f.name: f.default for f in fields(Record) if not f.required and f.name in COLUMNS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each choice of a reply is a line. Only the first has the request's tokens, audio and "
        "cost, so that those columns add up. In CSV, a name that a spreadsheet would run or "
        "convert, such as =1+1 or 007, gets a leading apostrophe. If records may be missing, "
        "the command writes those that it finds, and exits with 1."
    )
    add_run_argument(parser)
    parser.add_argument("--model", help="only this model")
    parser.add_argument(
        "--format", choices=("jsonl", "csv"), help="default: csv for a .csv file, else jsonl"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: print them")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    path: Path | None = arguments.output
    as_csv = (arguments.format or (path.suffix.lower()[1:] if path else "")) == "csv"
    with open_run(arguments) as (source, name):
        gaps, records = source.records(name)
        if arguments.model:
            source.stats(name, arguments.model)  # refuses a model that the run does not have
            records = (record for record in records if record.get("model") == arguments.model)
        records = chain.from_iterable(map(_by_choice, records))
        # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
        with _output(path, "utf-8-sig" if as_csv else "utf-8") as out:
            if as_csv:
                write_csv(out, COLUMNS, map(_flat, records))
            else:
                out.writelines(json.dumps(record) + "\n" for record in records)
    for gap in gaps:
        terminal.warn(partial_view(gap))
    return 1 if gaps else 0


def _by_choice(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A line for each choice. Only the first has the request's usage, so that columns add up."""
    yield as_choice(record, 0) if "choices" in record else record
    for choice in range(1, len(record.get("choices", ()))):
        yield {k: v for k, v in as_choice(record, choice).items() if k not in (*USAGE, "cost")}


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    return {name: _cell(value) for name, value in (DEFAULTS | record).items()}


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value


@contextmanager
def _output(path: Path | None, encoding: str) -> Iterator[IO[str]]:
    """A file is replaced only once all of it is written."""
    if path is None:
        terminal.reconfigure(sys.stdout, "utf-8")
        yield sys.stdout
        return
    special = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if special else path.with_name(f"{path.name}.part")
    try:
        with draft.open("w", encoding=encoding, newline="") as out:
            yield out
        if not special:
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if not special and draft.is_file():
            draft.unlink()
