"""`earpiece compare`: is the difference between two models, or two runs, real?"""

import argparse

from earpiece.cli.support.sources import Source, add_run_argument, add_source_arguments, open_run
from earpiece.cli.support.summary import (
    Report,
    add_direction_arguments,
    add_format_argument,
    directions,
    print_report,
)
from earpiece.cli.support.tables import HIGH, LOW, FigureTable
from earpiece.errors import UsageError
from earpiece.reports.comparison import side_names

FIGURES = ["tasks", "mean", "other_mean", "difference", "se", LOW, HIGH, "p_value", "groups"]
SIDES = ["run", "model", "other_run", "other_model", "field"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument(
        "--model", action="append", default=[], help="side A; give it twice for A and B"
    )
    parser.add_argument("--other-model", metavar="MODEL", help="side B")
    parser.add_argument("--other-run", metavar="RUN", help="side B's run, if it is another")
    parser.add_argument("--field", help="a score or a corpus figure (default: the run's headline)")
    parser.add_argument("--subset", help="only the tasks of this subset")
    parser.add_argument(
        "--different-audio",
        action="store_true",
        help="pair tasks even if their audio differs, as with clean and noisy copies",
    )
    add_direction_arguments(parser)
    add_format_argument(parser)
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.model) + bool(arguments.other_model) > 2:
        raise UsageError("A comparison has two sides. Name at most two models.")
    model, other = [*arguments.model, None, None][:2]
    other = arguments.other_model or other
    with open_run(arguments) as (source, name):
        if not arguments.other_run and not (model and other):
            model, other = _the_two(source, name, model, other)
        sides = {"model": model, "other_model": other, "other_run": arguments.other_run}
        choices = {"field": arguments.field, "subset": arguments.subset, **directions(arguments)}
        found = source.compare(name, **sides, **choices, different_audio=arguments.different_audio)
    ablated = {key: ", ".join(found[key]) for key in ("ablated", "other_ablated")}
    columns = [*SIDES, *FIGURES, *ablated] if arguments.format == "csv" else FIGURES
    title = "Paired by group" if "groups" in found else "Paired by task"
    table = FigureTable(title, columns, [found | ablated])
    heading = f"{found['field']}: {' minus '.join(side_names(found))}"
    print_report(Report(found, heading, [table], findings=[found["verdict"]]), arguments.format)
    return 0


def _the_two(source: Source, run: str, model: str | None, other: str | None) -> tuple[str, str]:
    """If the run has exactly two models, fills in the sides that were not named."""
    known = [entry["agent_ref"]["name"] for entry in source.stats(run)["agent_metrics"]]
    if len(known) != 2:
        raise UsageError(
            f"The run '{run}' has samples of: {', '.join(known) or 'no model'}. "
            "Give --model and --other-model, or --other-run."
        )
    left = [name for name in known if name not in (model, other)]
    return model or left[0], other or left[-1]
