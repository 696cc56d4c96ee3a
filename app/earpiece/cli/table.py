"""`earpiece table`: a run's models by its subsets, for a terminal or a paper."""

import argparse

from earpiece.cli.support.sources import add_run_argument, add_source_arguments, open_run
from earpiece.cli.support.summary import add_direction_arguments, directions, print_table
from earpiece.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument(
        "--format",
        choices=("table", "markdown", "latex", "csv", "json"),
        default="table",
        help="default: %(default)s",
    )
    parser.add_argument("--field", help="a score or a corpus figure (default: each subset's own)")
    parser.add_argument("--step", type=int, metavar="N", help="one step of training (default: all)")
    parser.add_argument(
        "--different-audio", action="store_true", help="pair tasks even if their audio differs"
    )
    add_direction_arguments(parser)
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if (arguments.step or 0) < 0:
        raise UsageError("--step must be a whole number from 0.")
    with open_run(arguments) as (source, name):
        choices = {"field": arguments.field, "different_audio": arguments.different_audio}
        table = source.table(name, step=arguments.step, **choices, **directions(arguments))
    print_table(table, arguments.format)
    return 0
