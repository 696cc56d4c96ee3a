"""Reports, as the gateway's routes see them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from earpiece.errors import BadRequest, Unavailable
from earpiece.processes.turns import Shares
from earpiece.reports.bodies.runs import ForgetQuery, RecordsQuery
from earpiece.reports.query import Query
from earpiece.reports.scores.batch import ScoreBlock, ScoresQuery, decode_block
from earpiece.reports.worker.process import Pieces, ReportsProcess
from earpiece.settings import Settings
from earpiece.store.store import Store

# Another replica's record takes up to 2 s to arrive, and its score may be quicker.
_REPLICA_WAITS = (0.1, 0.4, 1.5)
_MOST_DOWNLOADS = 64  # each holds a page of records for as long as its client takes to read


class Reports(ReportsProcess):
    """The reports process, plus the two operations that also write to the store."""

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__(settings)
        self._store = store
        self._downloads = Shares(_MOST_DOWNLOADS)

    def ask(self, query: Query, body: Sequence[bytes] = ()) -> Pieces:
        pieces = super().ask(query, body)
        return self._download(pieces) if isinstance(query, RecordsQuery) else pieces

    async def _download(self, pieces: Pieces) -> Pieces:
        with self._downloads.holding_one("downloads of records"):
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece

    async def add_scores(self, run: str | None, body: Sequence[bytes]) -> dict[str, Any]:
        """Stores every row of the body, or none. Returns the reply to POST /scores."""
        blocks = await self._read_scores(ScoresQuery(run), body)
        per_run: Counter[str] = Counter()
        for block in blocks:
            per_run.update(block.per_run)
        if len(blocks) > 1:
            stored = await self._store.append_blocks(per_run, map(ScoreBlock.scores, blocks))
        else:
            stored = not per_run or await self._store.append(*blocks[0].scores())
        if not stored:
            message = "The journal cannot be written, so the scores are not safe. Post them again."
            raise Unavailable(message, retry_after=5)
        reply = {"stored": per_run.total(), "ignored": blocks[-1].ignored if blocks else []}
        return reply | ({"left_out": blocks[-1].left_out} if blocks and blocks[-1].left_out else {})

    async def delete(self, run: str) -> None:
        async for _ in self.ask(ForgetQuery(run)):
            pass
        await self._store.delete_run(run)

    async def _read_scores(self, query: ScoresQuery, body: Sequence[bytes]) -> list[ScoreBlock]:
        waits = list(_REPLICA_WAITS) if self._settings.redis_url else []
        while True:
            try:
                return [decode_block(piece) async for piece in self.ask(query, body)]
            except BadRequest as error:
                if error.code != "unknown_request_id" or not waits:
                    raise
            await asyncio.sleep(waits.pop(0))
