"""`earpiece errors`: why a model's transcripts are wrong."""

import argparse

from earpiece.cli.support.sources import add_run_argument, add_source_arguments, open_run
from earpiece.cli.support.summary import FOR_PEOPLE, Report, add_format_argument, print_report
from earpiece.cli.support.tables import FigureTable

_CAUSES = (
    "refused: the sample was refused, and counts as an empty reply. loop: in a phrase that the "
    "model repeated. cut: within a word of a cut between chunks."
)
_CONFUSIONS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--model", help="needed if the run has several")
    parser.add_argument("--subset", help="only the tasks of this subset")
    add_format_argument(parser)
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_run(arguments) as (source, name):
        found = source.errors(name, model=arguments.model, subset=arguments.subset)
    errors, words = found["errors"], found["words"]

    def share(count: int, of: int) -> float | str | None:
        if not of:
            return None
        return f"{count / of:7.2%}" if arguments.format in FOR_PEOPLE else count / of

    unsplit = {"unsplit": found["unsplit"]} if found["unsplit"] else {}
    kinds = {kind: found[kind] for kind in ("substitutions", "deletions", "insertions")}
    # The key `failed` is public, but elsewhere that word means a sample that could not be run.
    labels = {"failed": "refused"} if arguments.format in FOR_PEOPLE else {}
    rows = [
        {
            "by": by,
            "part": labels.get(part, part),
            "errors": count,
            "of errors": share(count, errors),
            "of reference": share(count, words),
        }
        for by, parts in (("kind", kinds), ("cause", found["causes"]))
        for part, count in (parts | unsplit).items()
    ]
    confusions = found["confusions"][:_CONFUSIONS_SHOWN]
    tables = [
        FigureTable("Errors", list(rows[0]), rows, split_by="by"),
        FigureTable("Commonest confusions", ["reference", "reply", "count"], confusions),
    ]
    rate = f" {found['label']} is {errors / words:.2%}." if words else ""
    heading = (
        f"{found['model']} in {name}: {errors:,} {found['unit']} errors, "
        f"for a reference length of {words:,}.{rate}"
    )
    print_report(Report(found, heading, tables, [_CAUSES]), arguments.format)
    return 0
