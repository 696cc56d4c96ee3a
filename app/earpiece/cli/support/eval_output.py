"""What `earpiece eval` prints: how it read the data set, its progress, and the results."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from rich import progress
from rich.console import Console

from earpiece.cli.support import terminal
from earpiece.cli.support.summary import FOR_PEOPLE, print_report, print_table, summary_report
from earpiece.cli.support.tables import HIGH, LOW
from earpiece.evaluation.datasets.read import Dataset
from earpiece.evaluation.evaluate import Listener
from earpiece.evaluation.runner import FailedSample, Runner
from earpiece.evaluation.tasks import Task, files_of
from earpiece.reports.comparison import read_together
from earpiece.reports.wording import number
from earpiece.scoring.scorers import SCORERS

LOG_EVERY_SECONDS = 10
MOST_CAUSES_SHOWN = 10
FAILURES_SHOWN_AT_ONCE = 3
_LONGEST_EXAMPLE = 200


class Printer(Listener):
    def __init__(self, form: str) -> None:
        self._form = form

    def dataset(self, dataset: Dataset) -> None:
        for line in describe_dataset(dataset):
            terminal.note(line)
        for warning in dataset.warnings:
            terminal.warn(warning)

    def note(self, text: str) -> None:
        terminal.note(text)

    def warn(self, text: str) -> None:
        terminal.warn(text)

    def progress(self, runner: Runner) -> AbstractContextManager[Callable[[], None]]:
        return show_progress(runner, runner.plan.run)

    def summary(self, stats: dict[str, Any], table: dict[str, Any]) -> None:
        if comparisons := read_together(stats.get("comparisons", [])):
            stats["comparisons"] = comparisons
        if "perturbations" in table:
            stats["perturbations"] = table["perturbations"]
        report = summary_report(stats, form=self._form, ranking=False)
        verdicts = (found["verdict"] for found in comparisons)
        findings = [*report.findings, *verdicts, *map(_gain_line, stats.get("listening_gains", ()))]
        if self._form != "latex":
            print_report(replace(report, findings=findings), self._form)
        for finding in findings if self._form in ("json", "latex") else ():
            terminal.note(finding)
        if self._form in FOR_PEOPLE:
            print()
        if self._form in (*FOR_PEOPLE, "latex"):
            print_table(table, self._form)


def describe_dataset(dataset: Dataset) -> list[str]:
    tasks, first = dataset.tasks, dataset.tasks[0]
    layouts = (f"{name} ({n:,} files)" if n > 1 else name for name, n in dataset.layouts.items())
    counts = [f"{len(tasks):,}"]
    if dataset.rows > len(tasks):
        counts[0] += f" of {dataset.rows:,} read"
    methods, subsets, groups = Counter[str](), set(), set()
    for task in tasks:
        methods[task.method] += 1
        subsets.add(task.subset)
        groups.add(task.group)
    for label, names in (("subset", subsets), ("group", groups)):
        if count := len(names - {None}):
            counts.append(f"in {terminal.counted(count, label)}")
    scorers = (
        f"{name} ({SCORERS[name].description})" + (f" for {count:,}" if len(methods) > 1 else "")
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
    return [f"{label:<12}{text}" for label, text in lines.items()]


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
    return f"{text[:_LONGEST_EXAMPLE]}…" if len(text) > _LONGEST_EXAMPLE else text


def _gain_line(gain: dict[str, Any]) -> str:
    interval = "too few tasks for an interval"
    if LOW in gain:
        interval = f"95% interval {number(gain[LOW])} to {number(gain[HIGH])}"
    return (
        f"Gain from listening for {gain['model']}: {number(gain['gain'])} ({interval}). "
        f"{gain['field']} is {number(gain['with_audio'])} with the audio and "
        f"{number(gain['without_audio'])} without it. Paired tasks: {gain['tasks']:,}."
    )


@contextmanager
def show_progress(runner: Runner, title: str) -> Iterator[Callable[[], None]]:
    """Gives the function to call whenever the runner has moved on."""
    display = _Display(runner, terminal.visible(title), terminal.console(errors=True))
    with display.bar:
        display.update()
        yield display.update


class _Display:
    """A bar in a terminal; in a log, a line now and then."""

    def __init__(self, runner: Runner, title: str, out: Console) -> None:
        self._runner, self._title, self._out = runner, title, out
        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[failed]}", style="red"),
            console=out,
            transient=True,
            disable=not out.is_interactive,
        )
        self._task = self.bar.add_task(title, total=runner.total, completed=runner.done, failed="")
        self._logged, self._failures, self._stopping = 0.0, 0, False

    def update(self) -> None:
        runner, failed = self._runner, len(self._runner.failures)
        label = f"{failed:,} refused or failed" if failed else ""
        self.bar.update(self._task, completed=runner.done + failed, failed=label)
        for failure in runner.failures[self._failures : FAILURES_SHOWN_AT_ONCE]:
            fate = "Refused" if failure.is_refused else "Failed"
            self._out.print(terminal.plain(f"{fate}: {_name(failure)}: {failure.cause}", "red"))
        self._failures = failed
        if runner.stopping and not self._stopping:
            self._stopping = True
            self._out.print("Stopping. Ctrl-C again drops the requests in flight.")
        due = time.monotonic() > self._logged + LOG_EVERY_SECONDS
        if self.bar.disable and (due or runner.done + failed == runner.total):
            self._logged = time.monotonic()
            self._out.print(f"{self._title}: {runner.done}/{runner.total} {label}".rstrip())


def print_failures(runner: Runner) -> None:
    out = terminal.console(errors=True)
    for heading, *causes in describe_failures(runner):
        out.print()
        out.print(terminal.plain(heading, "bold red"))
        for cause in causes:
            out.print(terminal.plain(cause))


def describe_failures(runner: Runner) -> Iterator[list[str]]:
    """The lines about the refused samples, and then those about the failed ones."""
    headings = {True: "were refused, and count as wrong", False: "failed, and are in no figure"}
    for is_refused, heading in headings.items():
        if failures := [failure for failure in runner.failures if failure.is_refused == is_refused]:
            count = f"{len(failures):,} of {runner.total:,} samples"
            yield [f"In the run {runner.plan.run}, {count} {heading}:", *_causes(failures)]


def _causes(every: list[FailedSample]) -> Iterator[str]:
    by_cause = defaultdict(list)
    for failure in every:
        by_cause[failure.cause].append(failure)
    for cause, failures in list(by_cause.items())[:MOST_CAUSES_SHOWN]:
        more = f" and {len(failures) - 1:,} more" if len(failures) > 1 else ""
        yield f"  {_name(failures[0])}{more}: {cause}"
    if (hidden := len(by_cause) - MOST_CAUSES_SHOWN) > 0:
        yield f"  … and {hidden:,} other causes."


def _name(failure: FailedSample) -> str:
    model, task, repeat = failure.sample
    return f"{task.place} ({model}, repeat {repeat})"
