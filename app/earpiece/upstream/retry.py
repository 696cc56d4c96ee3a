"""Which failures are worth another try, and after how long."""

import random

from earpiece.errors import GatewayError, TimedOut

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 8
_LONGEST_RETRY_AFTER = 60  # a longer wait is passed on, for the client to decide


def is_transient(error: GatewayError) -> bool:
    """Is the upstream down or overloaded, rather than the request wrong?"""
    return error.status in (408, 409, 429) or (error.status >= 500 and error.status != 501)


def pause_before_retry(error: GatewayError, retries_so_far: int) -> float | None:
    """Seconds to wait; None if another try would be useless."""
    may_help = is_transient(error) and not isinstance(error, TimedOut)
    wanted = may_help if error.should_retry is None else error.should_retry
    if not wanted or (error.retry_after or 0) > _LONGEST_RETRY_AFTER:
        return None
    if error.retry_after:
        return error.retry_after * random.uniform(1, 1.2)
    longest = min(_FIRST_PAUSE_SECONDS * 2.0 ** min(retries_so_far, 16), _LONGEST_PAUSE_SECONDS)
    return longest * random.uniform(0.5, 1)
