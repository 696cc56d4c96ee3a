"""Tunes this process's memory for speed under load, and gives freed memory back after it."""

import asyncio
import ctypes
import gc
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_TRIM_SECONDS = 2

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def tune_heap() -> None:
    gc.freeze()  # what exists now lives for ever, so no collection need look at it
    gc.set_threshold(20_000)  # requests leave no cycles, so a collection seldom finds anything
    if mallopt := getattr(_libc, "mallopt", None):
        # glibc would hand each clip's pages back to the kernel, and fault them in for the next.
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena is not trimmed at its top


async def trim_heap() -> None:
    """Runs until it is cancelled. glibc keeps freed pages that lie below one still in use."""
    while malloc_trim := getattr(_libc, "malloc_trim", None):
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(malloc_trim, 0)
