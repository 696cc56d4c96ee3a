"""Counts replies' errors outside the event loop. Keys take turns, as they do at the decoders."""

import asyncio
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from earpiece.audio.decoders.scheduler import Scheduler
from earpiece.errors import Overloaded
from earpiece.proxy.exchange import Exchange
from earpiece.scoring.error_rates import ErrorCounts, check_reference, count_errors

# A long text takes seconds to score, so those have a thread of their own.
_LONG_CHARACTERS = 20_000
_SHORT_THREAD, _LONG_THREAD = ThreadPoolExecutor(1, "scorer"), ThreadPoolExecutor(1, "long-scorer")


class ErrorCounter:
    """The scoring queue. It refuses a request before its model is asked, so no answer is lost."""

    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._scheduler = Scheduler(2, sys.maxsize)
        self._places: defaultdict[str, set[Exchange]] = defaultdict(set)  # by key

    async def admit(self, exchange: Exchange) -> None:
        """A long reference takes its place in the queue here, and a short one once answered."""
        if (reference := exchange.options.reference) is None:
            return
        key = exchange.lease.owner[0]
        if len(self._places.get(key, ())) >= self._max_waiting:
            raise Overloaded(
                f"{self._max_waiting} of your requests already wait for their errors to be "
                "counted. Send fewer at once, or raise `max_waiting`."
            )
        if len(reference) > _LONG_CHARACTERS // 2:
            self._places[key].add(exchange)
            async with self._scheduler.slot(exchange.lease.owner, len(reference), long=False):
                await asyncio.wrap_future(_SHORT_THREAD.submit(check_reference, reference))

    async def count(self, exchange: Exchange, replies: list[str]) -> list[ErrorCounts]:
        """Each different reply waits for a turn of its own. If cancelled, the rest are dropped."""
        reference, language = exchange.options.reference or "", exchange.options.language
        self._places[exchange.lease.owner[0]].add(exchange)
        counts = {}
        for reply in dict.fromkeys(replies):
            size = len(reference) + len(reply)
            is_long = size > _LONG_CHARACTERS
            cost = 100 + size + len(reference) * len(reply) / 100_000
            async with self._scheduler.slot(exchange.lease.owner, cost, long=is_long):
                thread = _LONG_THREAD if is_long else _SHORT_THREAD
                counting = thread.submit(count_errors, reference, reply, language)
                counts[reply] = await asyncio.wrap_future(counting)
        return [counts[reply] for reply in replies]

    def release(self, exchange: Exchange) -> None:
        key = exchange.lease.owner[0]
        self._places[key].discard(exchange)
        if not self._places[key]:
            del self._places[key]
