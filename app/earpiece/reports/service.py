"""Reports, as the gateway's routes see them."""

import asyncio
from collections.abc import Sequence

import msgspec

from earpiece.errors import BadRequest, Unavailable
from earpiece.records import Score
from earpiece.reports.bodies.runs import ForgetQuery
from earpiece.reports.scores.batch import ScoresQuery
from earpiece.reports.worker.process import ReportsProcess
from earpiece.settings import Settings
from earpiece.store.store import Store

# Another replica's record takes up to 2 s to arrive, and its score may be quicker.
_REPLICA_WAITS = (0.1, 0.4, 1.5)
_decode_scores = msgspec.json.Decoder(list[Score]).decode


class Reports(ReportsProcess):
    """The reports process, plus the two operations that also write to the store."""

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__(settings)
        self._store = store

    async def add_scores(self, run: str | None, body: Sequence[bytes]) -> int:
        """Stores every row of the body, or none. Returns how many there were."""
        scores = await self._read_scores(ScoresQuery(run), body)
        if scores and not await self._store.append(*scores):
            message = "The journal cannot be written, so the scores are not safe. Post them again."
            raise Unavailable(message, retry_after=5)
        return len(scores)

    async def delete(self, run: str) -> None:
        async for _ in self.ask(ForgetQuery(run)):
            pass
        await self._store.delete_run(run)

    async def _read_scores(self, query: ScoresQuery, body: Sequence[bytes]) -> list[Score]:
        waits = list(_REPLICA_WAITS) if self._settings.redis_url else []
        while True:
            try:
                return [s async for block in self.ask(query, body) for s in _decode_scores(block)]
            except BadRequest as error:
                if error.code != "unknown_request_id" or not waits:
                    raise
            await asyncio.sleep(waits.pop(0))
