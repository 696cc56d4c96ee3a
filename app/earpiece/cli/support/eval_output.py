"""What `earpiece eval` prints: how it read the data set, and the results."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from earpiece.cli.support import terminal
from earpiece.cli.support.report import print_report
from earpiece.cli.support.summary import summary_report
from earpiece.cli.support.tables import HIGH, LOW
from earpiece.evaluation.datasets.read import Dataset
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.evaluation.plan import RunPlan
from earpiece.evaluation.tasks import Task, files_of
from earpiece.reports.bodies.comparison import read_together
from earpiece.reports.wording import number
from earpiece.scoring.scorers import SCORERS

_LONGEST_EXAMPLE = 200


def print_dataset(dataset: Dataset) -> None:
    tasks, first = dataset.tasks, dataset.tasks[0]
    layouts = (name + f" ({n:,} files)" * (n > 1) for name, n in dataset.layouts.items())
    counts = [f"{len(tasks):,}" + f" of {dataset.rows:,} read" * (dataset.rows > len(tasks))]
    for label in ("subset", "group"):
        if count := len({getattr(task, label) for task in tasks} - {None}):
            counts.append(f"in {count:,} {label}{'s' * (count > 1)}")
    methods = Counter(task.method for task in tasks)
    scorers = (
        f"{name} ({SCORERS[name].description})" + f" for {count:,}" * (len(methods) > 1)
        for name, count in methods.items()
    )
    lines = {
        "Layout": ", ".join(layouts),
        "Tasks": ", ".join(counts),
        "Columns": " ".join(f"{role}={','.join(names)}" for role, names in dataset.columns.items()),
        "Ignored": ", ".join(dataset.ignored) or "none",
        "Scorer": ", ".join(scorers),
        "First task": _clips(first) or "no audio file",
        "  prompt": _shortened(first.question),
        "  expected": " | ".join(map(_shortened, first.expected)) or "nothing",
    }
    for label, text in lines.items():
        terminal.note(f"{label:<12}{text}")
    for warning in dataset.warnings:
        terminal.warn(warning)


def _clips(task: Task) -> str:
    return ", ".join(
        file.file_name
        + (f", channel {file.channel}" if file.channel is not None else "")
        + (f" from {file.offset:g} s" if file.offset is not None else "")
        + (f" for {file.duration:g} s" if file.duration else "")
        for file in files_of(task.messages)
    )


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text[:_LONGEST_EXAMPLE] + "…" * (len(text) > _LONGEST_EXAMPLE)


def print_summary(
    plan: RunPlan, gateway: GatewayClient, gains: list[dict[str, Any]], form: str
) -> None:
    stats = gateway.stats(plan.run, shared=form != "json")
    if gains:
        stats["listening_gains"] = gains
    if comparisons := read_together(list(_comparisons(plan, stats, gateway))):
        stats["comparisons"] = comparisons
    report = summary_report(stats, form=form)
    verdicts = (found["verdict"] for found in comparisons)
    findings = [*report.findings, *verdicts, *map(_gain_line, gains)]
    print_report(replace(report, findings=findings), form)
    for finding in findings if form == "json" else ():
        terminal.note(finding)


def _comparisons(
    plan: RunPlan, stats: dict[str, Any], gateway: GatewayClient
) -> Iterator[dict[str, Any]]:
    """The first model against each of the others. The choice must not depend on the results."""
    scored = {entry["agent_ref"]["name"] for entry in stats["agent_metrics"]}
    models = [model for model in plan.models if model in scored]
    for field in (entry["name"] for entry in stats["fields"] if entry.get("leads")):
        for other in models[1:]:
            with suppress(Refused):  # a model with no such score, of which the ranking warns
                yield gateway.compare(plan.run, field=field, model=models[0], other_model=other)


def _gain_line(gain: dict[str, Any]) -> str:
    interval = "too few tasks for an interval"
    if LOW in gain:
        interval = f"95% interval {number(gain[LOW])} to {number(gain[HIGH])}"
    return (
        f"Gain from listening for {gain['model']}: {number(gain['gain'])} ({interval}). "
        f"{gain['field']} is {number(gain['with_audio'])} with the audio and "
        f"{number(gain['without_audio'])} without it. Paired tasks: {gain['tasks']:,}."
    )
