"""A time-out for many calls at once. A timer for each call would cost 3% of a small request."""

import asyncio
from types import TracebackType


class Deadlines:
    """Like `asyncio.timeout(seconds)` around each `with` block, but with one timer for them all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: dict[asyncio.Task[object] | None, float] = {}  # earliest first
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        loop = asyncio.get_running_loop()
        self._due[asyncio.current_task()] = loop.time() + self._seconds
        self._timer = self._timer or loop.call_later(self._seconds, self._expire)

    def __exit__(self, kind: object, _: BaseException | None, __: TracebackType | None) -> None:
        task = asyncio.current_task()
        is_late = self._due.pop(task, None) is None
        # A task that was also cancelled for another reason stays cancelled.
        if task and is_late and task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TimeoutError

    def _expire(self) -> None:
        loop, self._timer = asyncio.get_running_loop(), None
        for task, due in list(self._due.items()):
            if due > loop.time():
                self._timer = loop.call_at(due + 0.001, self._expire)  # timers round to 1 ms
                return
            del self._due[task]
            if task:
                task.cancel()
