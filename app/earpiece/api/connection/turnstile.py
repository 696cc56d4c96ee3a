"""Lets only a few large bodies be read in each turn of the event loop, so that turns stay short."""

import asyncio

from earpiece.audio.fairness import FairQueue, Owner

_PIECES_PER_TURN = 3
# Bodies that have begun go first. If all advanced together, they would fill the memory half read.
_COST_TO_GO_ON, _COST_TO_BEGIN = 1, 1000


class Turnstile:
    """The large uploads of one worker, which take turns by key and then by run."""

    def __init__(self) -> None:
        self._queue = FairQueue()

    def ask(self, owner: Owner, *, has_begun: bool) -> asyncio.Future[None]:
        """Returns a future that is done when the body's next piece may be read."""
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._open)
        turn = loop.create_future()
        self._queue.add((*owner, turn), _COST_TO_GO_ON if has_begun else _COST_TO_BEGIN)
        return turn

    def _open(self) -> None:
        for _ in range(_PIECES_PER_TURN):
            if self._queue and not (turn := self._queue.pop()[-1]).done():
                turn.set_result(None)
        if self._queue:
            asyncio.get_running_loop().call_soon(self._open)
