"""Reports, as the gateway sees them. All the work on them happens in another process."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

import msgspec

from earpiece.errors import BadRequest, Unavailable
from earpiece.records import Score
from earpiece.reports.process import ReportsProcess
from earpiece.settings import Settings
from earpiece.store.store import Store

Pieces = AsyncGenerator[bytes, None]

# Another replica's record takes up to 2 s to arrive, and its score may be quicker.
_REPLICA_WAITS = (0.1, 0.4, 1.5)
_decode_scores = msgspec.json.Decoder(list[Score]).decode


class Reports:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._process = ReportsProcess(settings)

    async def close(self) -> None:
        await self._process.close()

    def runs(self) -> Pieces:
        return self._process.ask("runs")

    def stats(self, run: str, model: str | None, with_tasks: bool) -> Pieces:
        return self._process.ask("stats", run, model, with_tasks)

    def compare(
        self,
        run: str,
        model: str | None,
        other_run: str | None,
        other_model: str | None,
        field: str | None,
    ) -> Pieces:
        if other_run is None and other_model is None:
            message = "Give other_model or other_run: there is nothing to compare with."
            raise BadRequest(message, param="other_model")
        return self._process.ask("compare", run, model, other_run or run, other_model, field)

    async def records(self, run: str) -> tuple[bool, Pieces]:
        """Whether the view is partial, and the run's request records as JSON Lines."""
        pieces = self._process.ask("records", run)
        return await anext(pieces) == b"true", pieces

    async def add_scores(self, run: str | None, body: Sequence[bytes]) -> int:
        """Stores every row of the body, or none. Returns how many there were."""
        if run and len(run) > self._settings.max_label_length:
            limit = self._settings.max_label_length
            raise BadRequest(f"run is longer than max_label_length ({limit}).", param="run")
        scores = await self._read_scores_patiently(run, body)
        if scores and not await self._store.append(*scores):
            message = "The journal cannot be written, so the scores are not safe. Post them again."
            raise Unavailable(message, retry_after=5)
        return len(scores)

    async def delete(self, run: str) -> None:
        async for _ in self._process.ask("forget", run):
            pass
        await self._store.delete_run(run)

    async def _read_scores_patiently(self, run: str | None, body: Sequence[bytes]) -> list[Score]:
        for wait in _REPLICA_WAITS if self._settings.redis_url else ():
            try:
                return await self._read_scores(run, body)
            except BadRequest as error:
                if error.code != "unknown_request_id":
                    raise
            await asyncio.sleep(wait)
        return await self._read_scores(run, body)

    async def _read_scores(self, run: str | None, body: Sequence[bytes]) -> list[Score]:
        scores: list[Score] = []
        async for block in self._process.ask("scores", run, body=body):
            scores += _decode_scores(block)
        return scores
