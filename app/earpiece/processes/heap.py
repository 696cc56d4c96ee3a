"""Tunes this process's memory for speed under load, and gives freed memory back after it."""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_CHECK_SECONDS, _MOST_SECONDS = 3, 15

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def tune_heap() -> None:
    gc.freeze()  # what exists now lives for ever, so no collection need look at it
    gc.set_threshold(20_000)  # requests leave no cycles, so a collection seldom finds anything
    if mallopt := getattr(_libc, "mallopt", None):
        # glibc would hand each clip's pages back to the kernel, and fault them in for the next.
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena is not trimmed at its top


async def trim_heap(take_peak: Callable[[], int]) -> None:
    """Runs until it is cancelled. glibc keeps freed pages that lie below one still in use.

    `take_peak` returns the most bytes that requests have held since it was last called. Under a
    steady load it trims seldom, since most of those pages are only faulted in again.
    """
    highest = checks = 0
    while malloc_trim := getattr(_libc, "malloc_trim", None):
        await asyncio.sleep(_CHECK_SECONDS)
        recent = take_peak()
        highest, checks = max(highest, recent), checks + 1
        if recent < highest / 4 or checks * _CHECK_SECONDS >= _MOST_SECONDS:
            highest, checks = recent, 0
            await asyncio.to_thread(malloc_trim, 0)
