"""`earpiece.evaluate`: the command `earpiece eval` as a function."""

import argparse
import asyncio
import csv
import logging
import os
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from earpiece.cli import eval as command
from earpiece.cli.support.eval_output import describe_dataset, describe_failures
from earpiece.errors import UsageError, did_you_mean
from earpiece.evaluation import evaluate as evaluation
from earpiece.evaluation.datasets.read import Dataset
from earpiece.results import Results
from earpiece.tables.rows import allow_long_cells

_log = logging.getLogger("earpiece")
_PATHS = ("suite", "output", "config", "data_dir")
_FOR_THE_TERMINAL = ("format", "set", "datasets")

T = TypeVar("T")


def evaluate(datasets: Any = (), **flags: Any) -> Results:
    """Runs `earpiece eval`, whose flags are the keywords, and returns the results.

    A data set is a path, or a dict with the keys that it has in a suite. It also works inside a
    running event loop. Warnings and failed samples go to the logger `earpiece`. What stops the
    command raises `earpiece.errors.UsageError`.
    """
    arguments = _arguments(flags)
    arguments.datasets = datasets or []
    options = command.eval_options(arguments)
    with _long_cells():
        gateway = command.open_gateway(arguments)
        runners = _wait_for(evaluation.evaluate(options, gateway, _Logger()))
    for runner in runners:
        for lines in describe_failures(runner):
            _log.warning("%s", "\n".join(lines))
    return Results(runners[0].replies.folder if runners else None)


def _arguments(flags: dict[str, Any]) -> argparse.Namespace:
    command.add_arguments(parser := argparse.ArgumentParser())
    arguments = parser.parse_args([])
    known = [name for name in vars(arguments) if name not in _FOR_THE_TERMINAL]
    for flag, value in flags.items():
        name = {"model": "models", "column": "columns"}.get(flag, flag)
        if name not in known:
            raise TypeError(f"evaluate() has no keyword '{flag}'.{did_you_mean(flag, known)}")
        if value is not None:
            setattr(arguments, name, Path(os.path.expanduser(value)) if name in _PATHS else value)
    if not (isinstance(arguments.concurrency, int) and arguments.concurrency > 0):
        raise UsageError("concurrency must be a whole number, 1 or more.")
    return arguments


class _Logger(evaluation.Listener):
    def dataset(self, dataset: Dataset) -> None:
        _log.info("%s", "\n".join(describe_dataset(dataset)))
        for warning in dataset.warnings:
            self.warn(warning)

    def note(self, text: str) -> None:
        _log.info("%s", text)

    def warn(self, text: str) -> None:
        _log.warning("%s", text)


@contextmanager
def _long_cells() -> Iterator[None]:
    """The `csv` module has one limit for the whole program, so the caller's is put back."""
    before = csv.field_size_limit()
    allow_long_cells()
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs it in a loop and a thread of its own. An interrupt stops it as Ctrl-C does."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(run)
        try:
            ended.result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
    return task.result()
