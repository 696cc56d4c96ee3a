"""`earpiece delete`: removes a run for good, with or without a running gateway."""

import argparse
from urllib.parse import quote

from earpiece.cli.support import terminal
from earpiece.cli.support.sources import StoredRecords, add_source_arguments, open_run
from earpiece.errors import UsageError
from earpiece.evaluation.gateway import judge_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("name", nargs="?", metavar="RUN", help="the run's whole name")
    which.add_argument("--run", metavar="RUN", help="the same")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.name or arguments.run):  # an unset variable must not mean the newest run
        raise UsageError("The run's name is empty. Nothing was deleted.")
    with open_run(arguments) as (source, name):
        if isinstance(source, StoredRecords):
            source.delete(name)
        else:
            # A name such as ".." would otherwise be taken for part of the path.
            with source.call("DELETE", "/runs/" + quote(name, safe="").replace(".", "%2E")):
                pass
        has_judge = judge_run(name) in source.runs()
    print(terminal.visible(f"Deleted the run {name}."))
    if has_judge:
        terminal.note(f"Its judge's requests are a run of their own, and stay: {judge_run(name)}")
    return 0
