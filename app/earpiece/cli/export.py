"""`earpiece export`: a run's records, one request a line."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from earpiece.cli.support import terminal
from earpiece.cli.support.sources import add_run_argument, add_source_arguments, open_run
from earpiece.cli.support.tables import write_csv
from earpiece.errors import UsageError
from earpiece.records import Record
from earpiece.reports.warnings import PARTIAL

# A stored record leaves out each field that has its default, which a table must spell out.
DEFAULTS = {"client_retry": 0, "stream": False, "empty": False, "joined": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
        partial, records = source.records(name)
        if arguments.model:
            source.stats(name, arguments.model)  # refuses a model that the run does not have
            records = (record for record in records if record.get("model") == arguments.model)
        # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
        with _output(path, "utf-8-sig" if as_csv else "utf-8") as out:
            if as_csv:
                write_csv(out, Record.__struct_fields__, map(_flat, records))
            else:
                out.writelines(json.dumps(record) + "\n" for record in records)
    if partial:
        terminal.warn(PARTIAL)
    return 1 if partial else 0


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    return {**DEFAULTS, **record, "changes": ",".join(record.get("changes", ()))}


@contextmanager
def _output(path: Path | None, encoding: str) -> Iterator[IO[str]]:
    """A file is replaced only once all of it is written."""
    if path is None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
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
