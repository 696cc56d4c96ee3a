"""Takes a request from its model to that model's fallbacks, until one answers."""

import logging
from collections.abc import Iterator
from types import TracebackType

from earpiece.errors import (
    GatewayError,
    OutOfMemory,
    Unavailable,
    release_frames,
)
from earpiece.proxy.exchange import Attempt, Exchange, Findings
from earpiece.proxy.routing import Target
from earpiece.upstream.retry import is_transient

log = logging.getLogger(__name__)


class Fallbacks:
    """The targets of one request, to iterate over. Try each inside `with`, which swallows an
    error if the next target may still answer."""

    def __init__(self, exchange: Exchange, targets: tuple[Target, ...]) -> None:
        self._exchange = exchange
        self._targets = targets[:1] if exchange.options.fallbacks is False else targets
        self._first_failure: tuple[Attempt, GatewayError] | None = None
        exchange.attempt.target = targets[0]

    def __iter__(self) -> Iterator[Target]:
        yield self._targets[0]
        for target in self._targets[1:]:
            self._exchange.begin_attempt(target)
            self._exchange.note(Findings([f"fallback:{target.label}"]))
            yield target

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        attempt = self._exchange.attempt
        if not isinstance(error, GatewayError) or self._exchange.client.is_streaming:
            return False
        if self._first_failure:
            assert attempt.target
            log.warning("The fallback '%s' failed with %d.", attempt.target.label, error.status)
        elif is_transient(error) and not isinstance(error, Unavailable | OutOfMemory):
            self._first_failure = attempt, error
        else:  # the request is wrong, or the fault is the gateway's own and would strike again
            return False
        release_frames(error)
        return True

    def first_error(self) -> GatewayError:
        """If no fallback answers, the request is recorded and refused as its model left it."""
        assert self._first_failure
        self._exchange.attempt, error = self._first_failure
        return error
