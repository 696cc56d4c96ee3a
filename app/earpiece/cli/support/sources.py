"""Where a command reads and writes records: a named gateway, or the data folder and Redis."""

import argparse
import asyncio
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from earpiece.cli.support import terminal
from earpiece.errors import GatewayError, UsageError
from earpiece.evaluation.gateway import GatewayClient, Refused, judge_run
from earpiece.reports.cache import RunCache
from earpiece.reports.imports import read_imported
from earpiece.reports.queries import (
    CompareQuery,
    ErrorsQuery,
    Query,
    RecordsQuery,
    RunsQuery,
    StatsQuery,
    TableQuery,
)
from earpiece.settings import Settings, load_settings
from earpiece.store.database import FILE_NAME, JOURNAL_ERRORS
from earpiece.store.gaps.causes import REDIS_DOWN, Gap, read_gap_headers
from earpiece.store.reader import Reader
from earpiece.store.store import Store

STORE_FLAGS = ("config", "data_dir", "redis_url")
_STALLED_SECONDS = 10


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


def _settings(arguments: argparse.Namespace) -> Settings:
    flags = {"data_dir": arguments.data_dir, "redis_url": arguments.redis_url}
    return load_settings(arguments.config, flags)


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
        **directions: Any,
    ) -> dict[str, Any]:
        by_subset, by_step = ("subset" in (by or ""), "step" in (by or ""))
        return self.ask(StatsQuery(run, model, tasks, by_subset, shared, by_step, **directions))

    def compare(self, run: str, **choices: Any) -> dict[str, Any]:
        return self.ask(CompareQuery(run, **choices))

    def table(self, run: str, **choices: Any) -> dict[str, Any]:
        return self.ask(TableQuery(run, **choices))

    def errors(self, run: str, **choices: Any) -> dict[str, Any]:
        return self.ask(ErrorsQuery(run, **choices))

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
    settings, advice = _settings(arguments), " Or name a running one with --gateway."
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


class GatewayDestination:
    """A running gateway, as `earpiece import` writes to it."""

    def __init__(self, gateway: GatewayClient) -> None:
        self._gateway = gateway

    def entries(self, run: str) -> Iterator[bytes]:
        try:
            with self._gateway.call("GET", "/records", run=run, scores=True) as reply:
                _check_gaps(read_gap_headers(reply.headers))
                rest = b""
                for block in reply.iter_bytes():
                    *lines, rest = (rest + block).split(b"\n")
                    yield from lines
        except Refused as error:
            if error.status != 404:  # else the import starts the run, unless Redis has it
                raise
            with self._gateway.call("GET", "/runs") as reply:
                if REDIS_DOWN.code in json.loads(reply.read()).get("gap_codes", ()):
                    _check_gaps([REDIS_DOWN])

    def check(self, batch: bytes) -> None:
        with self._gateway.call("POST", "/imports", batch, check=True):
            pass

    def store(self, batches: Iterable[bytes]) -> None:
        for batch in batches:
            with self._gateway.call("POST", "/imports", batch):
                pass


class StoreDestination:
    """The journal, and the Redis that it ships to. A gateway may be using both."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def entries(self, run: str) -> Iterator[bytes]:
        try:
            self._settings.data_dir.mkdir(parents=True, exist_ok=True)
            with closing(Reader(self._settings)) as reader:
                page = reader.read(run)
                yield from page.entries
                while page.more:
                    if (page := reader.read(run, page.cursor)).reset:
                        raise UsageError("The run was deleted while it was read. Import again.")
                    yield from page.entries
                _check_gaps(page.gaps)
        except (GatewayError, *JOURNAL_ERRORS) as error:
            raise UsageError(f"Cannot use {self._settings.data_dir}: {error}") from None

    def check(self, batch: bytes) -> None:
        try:
            read_imported(batch, self._settings.max_label_length)
        except GatewayError as error:
            raise UsageError(error.message) from None

    def store(self, batches: Iterable[bytes]) -> None:
        asyncio.run(self._store(batches))

    async def _store(self, batches: Iterable[bytes]) -> None:
        store = Store(self._settings)
        await store.start()
        try:
            for batch in batches:
                if not await store.append(*read_imported(batch, self._settings.max_label_length)):
                    cause = store.health().journal_error
                    raise UsageError(f"The journal cannot be written: {cause}.")
            await _wait_for_redis(store)
        finally:
            await store.close()


def _check_gaps(gaps: Iterable[Gap]) -> None:
    """Waiting mends a Redis that is down. Records that were lost only leave samples unjoined."""
    for gap in gaps:
        if gap.code == REDIS_DOWN.code:
            raise UsageError(f"{gap}. Import when it is back. Nothing was imported.")
        terminal.warn(f"Some of the run's requests may be missing: {gap}.")


async def _wait_for_redis(store: Store) -> None:
    """Waits while the backlog shrinks. Closing the store ships the last of it."""
    left, moved = None, time.monotonic()
    while backlog := store.health().backlog:
        if backlog != left:
            left, moved = backlog, time.monotonic()
        elif time.monotonic() - moved > _STALLED_SECONDS:
            terminal.warn("Redis does not answer. A gateway on this data folder sends the rest.")
            return
        await asyncio.sleep(0.1)


def open_destination(arguments: argparse.Namespace) -> GatewayDestination | StoreDestination:
    if arguments.gateway:
        return GatewayDestination(named_gateway(arguments, STORE_FLAGS))
    return StoreDestination(_settings(arguments))
