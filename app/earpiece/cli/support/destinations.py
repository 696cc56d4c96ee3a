"""Where `earpiece import` writes: a named gateway, or the data folder and Redis directly."""

import argparse
import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from earpiece.cli.support import terminal
from earpiece.cli.support.sources import STORE_FLAGS, named_gateway
from earpiece.errors import GatewayError, UsageError
from earpiece.evaluation.gateway import GatewayClient, Refused
from earpiece.reports.imports import read_imported
from earpiece.settings import Settings, load_settings
from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.gaps.causes import REDIS_DOWN, Gap, read_gap_headers
from earpiece.store.reader import Reader
from earpiece.store.store import Store

_STALLED_SECONDS = 10


class GatewayDestination:
    """A running gateway."""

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
            _check_gaps([REDIS_DOWN] if REDIS_DOWN.text in str(error) else [])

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
    flags = {"data_dir": arguments.data_dir, "redis_url": arguments.redis_url}
    return StoreDestination(load_settings(arguments.config, flags))
