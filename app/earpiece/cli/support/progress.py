"""Runs an evaluation under a progress bar, and says what failed."""

import asyncio
import time
from collections import defaultdict
from contextlib import AbstractAsyncContextManager

from rich import progress
from rich.console import Console

from earpiece.cli.support import terminal
from earpiece.evaluation.answers import Send
from earpiece.evaluation.runner import FailedSample, Runner

LOG_EVERY_SECONDS = 10
MOST_CAUSES_SHOWN = 10
FAILURES_SHOWN_AT_ONCE = 3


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
        label = f"{failed:,} failed" if failed else ""
        self.bar.update(self._task, completed=runner.done + failed, failed=label)
        for failure in runner.failures[self._failures : FAILURES_SHOWN_AT_ONCE]:
            self._out.print(terminal.plain(f"Failed: {_name(failure)}: {failure.cause}", "red"))
        self._failures = failed
        if runner.stopping and not self._stopping:
            self._stopping = True
            self._out.print("Stopping. Ctrl-C again drops the requests in flight.")
        due = time.monotonic() > self._logged + LOG_EVERY_SECONDS
        if self.bar.disable and (due or runner.done + failed == runner.total):
            self._logged = time.monotonic()
            self._out.print(f"{self._title}: {runner.done}/{runner.total} {label}".rstrip())


def run_with_progress(
    runner: Runner, sender: AbstractAsyncContextManager[Send], title: str, concurrency: int
) -> None:
    display = _Display(runner, terminal.visible(title), terminal.console(errors=True))

    async def run() -> None:
        async with sender as send:
            await runner.run(send, concurrency, display.update)

    with display.bar:
        display.update()
        asyncio.run(run())


def print_failures(runner: Runner) -> None:
    headings = {True: "were refused, and count as wrong", False: "failed, and are in no figure"}
    for is_refused, heading in headings.items():
        if failures := [failure for failure in runner.failures if failure.is_refused == is_refused]:
            _print_causes(f"\n{len(failures):,} of {runner.total:,} samples {heading}:", failures)


def _print_causes(heading: str, every: list[FailedSample]) -> None:
    by_cause = defaultdict(list)
    for failure in every:
        by_cause[failure.cause].append(failure)
    out = terminal.console(errors=True)
    out.print(heading, style="bold red")
    for cause, failures in list(by_cause.items())[:MOST_CAUSES_SHOWN]:
        more = f" and {len(failures) - 1:,} more" if len(failures) > 1 else ""
        out.print(terminal.plain(f"  {_name(failures[0])}{more}: {cause}"))
    if (hidden := len(by_cause) - MOST_CAUSES_SHOWN) > 0:
        out.print(f"  … and {hidden:,} other causes.")


def _name(failure: FailedSample) -> str:
    model, task, repeat = failure.sample
    return f"{task.place} ({model}, repeat {repeat})"
