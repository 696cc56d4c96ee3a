"""Where a command gets its records: a named gateway, or the data folder and Redis directly."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from earpiece.cli.support import terminal
from earpiece.errors import GatewayError, UsageError
from earpiece.evaluation.gateway import GatewayClient
from earpiece.evaluation.plan import judge_run
from earpiece.reports.bodies.comparison import CompareQuery
from earpiece.reports.bodies.runs import RecordsQuery, RunsQuery
from earpiece.reports.bodies.summary import StatsQuery
from earpiece.reports.cache import RunCache
from earpiece.reports.query import Query
from earpiece.settings import Settings, load_settings
from earpiece.store.database import FILE_NAME
from earpiece.store.gaps.causes import Gap

STORE_FLAGS = ("config", "data_dir", "redis_url")


def add_source_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Returns the group of flags that apply when no gateway is named."""
    named = parser.add_argument_group("a running gateway")
    named.add_argument("--gateway", metavar="URL", help="such as http://127.0.0.1:8080")
    named.add_argument("--api-key", metavar="KEY", help="its key (default: $EARPIECE_API_KEY)")
    local = parser.add_argument_group("without --gateway, as for 'earpiece serve'")
    local.add_argument("--config", type=Path, metavar="FILE", help="the YAML settings")
    local.add_argument("--data-dir", type=Path, metavar="DIR", help="the journal's folder")
    local.add_argument("--redis-url", metavar="URL", help="the Redis that holds the records")
    return local


def add_run_argument(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("name", nargs="?", metavar="RUN", help="default: the newest run")
    which.add_argument("--run", metavar="RUN", help="the same")


def named_gateway(arguments: argparse.Namespace, local_flags: tuple[str, ...]) -> GatewayClient:
    if given := [name for name in local_flags if getattr(arguments, name)]:
        flag = "--" + given[0].replace("_", "-")
        raise UsageError(f"{flag} has no effect on a running gateway. Give it or --gateway.")
    return GatewayClient(arguments.gateway, arguments.api_key or os.environ.get("EARPIECE_API_KEY"))


class StoredRecords(RunCache):
    """Answers the same questions as a gateway, from the store and in this process."""

    def ask(self, query: Query) -> dict[str, Any]:
        return dict(json.loads(b"".join(query.answer(self))))

    def stats(
        self,
        run: str,
        model: str | None = None,
        tasks: bool = False,
        by: str | None = None,
        shared: bool = False,
    ) -> dict[str, Any]:
        return self.ask(StatsQuery(run, model, tasks, by == "subset", shared))

    def compare(self, run: str, **choices: Any) -> dict[str, Any]:
        return self.ask(CompareQuery(run, **choices))

    def runs(self) -> list[str]:
        return [entry["run"] for entry in self.ask(RunsQuery())["runs"]]

    def records(self, run: str, scores: bool = False) -> tuple[list[Gap], Iterator[dict[str, Any]]]:
        """Returns the reasons why records may be missing, and the records."""
        pieces = RecordsQuery(run, scores).answer(self)
        gaps = [Gap(*gap) for gap in json.loads(next(pieces))]
        return gaps, (json.loads(line) for piece in pieces for line in piece.splitlines())


Source = GatewayClient | StoredRecords


@contextmanager
def open_run(arguments: argparse.Namespace) -> Iterator[tuple[Source, str]]:
    """The source of records, and the name of the run that the command is about."""
    if arguments.gateway:
        gateway = named_gateway(arguments, STORE_FLAGS)
        yield gateway, _chosen_run(arguments, gateway)
        return
    flags = {"data_dir": arguments.data_dir, "redis_url": arguments.redis_url}
    settings = load_settings(arguments.config, flags)
    advice = " Or name a running one with --gateway."
    with readable_store(settings, advice) as usable, closing(StoredRecords(usable)) as stored:
        try:
            yield stored, _chosen_run(arguments, stored)
        except GatewayError as error:
            raise UsageError(error.message) from None


@contextmanager
def readable_store(settings: Settings, more_advice: str = "") -> Iterator[Settings]:
    """Settings to read with, such that reading creates no new, empty journal."""
    if (settings.data_dir / FILE_NAME).exists():
        yield settings
    elif settings.redis_url:
        with TemporaryDirectory() as folder:
            yield settings.model_copy(update={"data_dir": Path(folder)})
    else:
        raise UsageError(
            f"There are no records in {settings.data_dir}. "
            f"Give the gateway's --config, --data-dir or --redis-url.{more_advice}"
        )


def _chosen_run(arguments: argparse.Namespace, source: Source) -> str:
    if name := arguments.name or arguments.run:
        return str(name)
    runs = source.runs()
    judges = {judge_run(run) for run in runs}
    if not (runs := [run for run in runs if run not in judges]):
        raise UsageError("No run was found. Is this the right gateway, data folder or Redis?")
    if len(runs) > 1:
        terminal.note(f"Using the newest run, {runs[0]}. Others: {', '.join(runs[1:6])}")
    return runs[0]
