"""`earpiece compare`: is the difference between two models, or two runs, real?"""

import argparse
import math
from contextlib import suppress
from typing import Any

from earpiece.cli.support import terminal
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
from earpiece.reports.wording import number

FIGURES = ["tasks", "mean", "other_mean", "difference", "se", LOW, HIGH, "p_value", "groups"]
SIDES = ["run", "model", "other_run", "other_model", "field"]
WORSE, CANNOT_TELL = 3, 4  # exit statuses
FEWEST_UNITS = 6  # with fewer, not even a loss on every one of them is clear


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument(
        "--model", action="append", default=[], help="side A; give it twice for A and B"
    )
    parser.add_argument("--other-model", metavar="MODEL", help="side B")
    parser.add_argument("--other-run", metavar="RUN", help="side B's run, if it is another")
    parser.add_argument("--step", type=int, metavar="N", help="side A's step of training")
    parser.add_argument("--other-step", type=int, metavar="N", help="side B's, if it is another")
    parser.add_argument("--field", help="a score or a corpus figure (default: the run's headline)")
    parser.add_argument("--subset", help="only the tasks of this subset")
    parser.add_argument(
        "--different-audio",
        action="store_true",
        help="pair tasks even if their audio differs, as with clean and noisy copies",
    )
    parser.add_argument(
        "--fail-if-worse",
        nargs="?",
        const=0.0,
        type=_margin,
        metavar="MARGIN",
        help=f"exit with {WORSE} if side A is clearly worse than B by more than MARGIN (default 0; "
        f"0.01 is one point of a rate), and with {CANNOT_TELL} if the runs cannot tell",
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
        if not arguments.other_run and arguments.other_step is None and not (model and other):
            model, other = _the_two(source, name, model, other)
        sides = {"model": model, "other_model": other, "other_run": arguments.other_run}
        sides |= {"step": arguments.step, "other_step": arguments.other_step}
        choices = {"field": arguments.field, "subset": arguments.subset, **directions(arguments)}
        found = source.compare(name, **sides, **choices, different_audio=arguments.different_audio)
    ablated = {key: ", ".join(found[key]) for key in ("ablated", "other_ablated")}
    steps = [key for key in ("step", "other_step") if key in found]
    columns = [*SIDES, *FIGURES, *ablated, *steps] if arguments.format == "csv" else FIGURES
    title = "Paired by group" if "groups" in found else "Paired by task"
    table = FigureTable(title, columns, [found | ablated])
    heading = f"{found['field']}: {' minus '.join(side_names(found))}"
    print_report(Report(found, heading, [table], findings=[found["verdict"]]), arguments.format)
    if arguments.fail_if_worse is None:
        return 0
    status, reason = _gate(found, arguments.fail_if_worse)
    terminal.note(reason)
    return status


def _margin(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (margin := float(text)) < math.inf:
            return margin
    message = f"{text!r} is not a number from 0 up, such as 0.01. A run's name goes before the flag"
    raise argparse.ArgumentTypeError(message)


def _gate(found: dict[str, Any], margin: float) -> tuple[int, str]:
    """The exit status and its reason. A clear loss fails, whatever else the runs lack."""
    (a, b), field = side_names(found), found["field"]
    if "lower_is_better" not in found:
        return CANNOT_TELL, (
            f"Cannot tell: it is unknown which way {field} is better. "
            f"Give --lower-is-better {field} or --higher-is-better {field}."
        )

    def amount(value: float) -> str:
        points = f" ({100 * value:z.2f} points)" if found.get("percent") else ""
        return number(value) + points

    # The least and the most that A may have lost.
    least, most = found.get(LOW, -math.inf), found.get(HIGH, math.inf)
    if not found["lower_is_better"]:
        least, most = -most, -least
    worse = f"worse than {b} in {field}" + (f" by more than {amount(margin)}" if margin else "")
    if least > margin:
        return WORSE, f"Failed: {a} is clearly {worse}. It loses at least {amount(least)}."
    reasons, unit = list(found["incomplete"]), "group" if "groups" in found else "task"
    size = found[f"{unit}s"]
    # Error rates are small, so less doubt hides a model that is several times worse.
    most_doubt = max(abs(found.get("other_mean", 0)) / 2, 0.2 if found["lower_is_better"] else 0.5)
    if size < FEWEST_UNITS or math.isinf(most):
        reasons.append(f"too few {unit}s: the sides share {size}, and a test needs {FEWEST_UNITS}")
    elif most - margin > most_doubt:
        reasons.append(f"too few {unit}s: {size} cannot rule out a loss of {amount(most)}")
    if reasons:
        return CANNOT_TELL, f"Cannot tell if {a} is {worse}: {'; '.join(reasons)}."
    return 0, f"Passed: {a} is not clearly {worse}. It may lose up to {amount(max(most, 0.0))}."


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
