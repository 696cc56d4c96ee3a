"""Work that repeats in a thread of its own, away from the event loop."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from contextlib import closing

from earpiece.store.database import JOURNAL_ERRORS
from earpiece.store.journal import Journal

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2


class PeriodicTask(threading.Thread, ABC):
    """A thread that calls `step` five times a second, and once more after `stop`.

    It is a daemon, so that a Redis or disk that hangs cannot hold up the exit.
    """

    def __init__(self, journal: Journal) -> None:
        super().__init__(name=f"earpiece-{type(self).__name__.lower()}", daemon=True)
        self.journal = journal
        self.stepped = threading.Event()
        self.stopping = threading.Event()
        self._fault = ""

    @abstractmethod
    def step(self) -> None: ...

    def run(self) -> None:
        with closing(self.journal):
            self._try_step()
            self.stepped.set()
            while not self.stopping.wait(_TICK_SECONDS):
                self._try_step()
            self._try_step()

    def stop(self, seconds: float) -> None:
        self.stopping.set()
        self.join(seconds)

    def _try_step(self) -> None:
        try:
            self.journal.follow()
            self.step()
        except Exception as error:
            if repr(error) != self._fault:
                unexpected = not isinstance(error, JOURNAL_ERRORS)
                log.warning("%s will try again: %s", self.name, error, exc_info=unexpected)
            self._fault = repr(error)
        else:
            self._fault = ""


class Interval:
    """A timer that is `due` at once, and then after each interval."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + self._seconds
        return True


def check_interval(lifetime_seconds: float) -> Interval:
    return Interval(min(max(lifetime_seconds / 10, 1), 60))
