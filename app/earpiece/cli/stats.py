"""`earpiece stats`: a run's summary."""

import argparse

from earpiece.cli.support.sources import add_run_argument, add_source_arguments, open_run
from earpiece.cli.support.summary import (
    add_direction_arguments,
    add_format_argument,
    directions,
    print_report,
    summary_report,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--model", help="only this model")
    parser.add_argument(
        "--by",
        choices=("model", "subset", "repeat", "task", "step", "step,subset"),
        metavar="model|subset|repeat|task|step|step,subset",
        default="model",
        help="what a row stands for (default: %(default)s)",
    )
    add_direction_arguments(parser)
    add_format_argument(parser)
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_run(arguments) as (source, name):
        by = arguments.by if arguments.by.startswith(("subset", "step")) else None
        tasks, shared = arguments.by == "task", arguments.format != "json"
        stats = source.stats(name, arguments.model, tasks, by, shared, **directions(arguments))
    print_report(summary_report(stats, arguments.by, arguments.format), arguments.format)
    return 0
