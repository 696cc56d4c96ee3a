"""Runs Silero for all of a worker's sessions: off the event loop, and in batches."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import cast

from earpiece.audio.decoders.vad_model import find_vad_model
from earpiece.audio.turns import Started, Turn, TurnFinder, detector

Edges = list[Started | Turn]

_THREAD = ThreadPoolExecutor(1, "vad")
_GATHER_SECONDS = 0.003  # a batch waits this long for more sessions, if the last one had several


async def load_vad_model(chosen: Path | None) -> str:
    """Returns the model's path. Once it is loaded, a detector is quick to make."""
    return await asyncio.wrap_future(_THREAD.submit(_load, chosen))


@cache
def _load(chosen: Path | None) -> str:
    path = find_vad_model(chosen)
    detector(path)
    return path


class SileroBatches:
    """What arrives while one batch is scored makes the next, so a busier worker pays less for each
    frame."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[Edges], tuple[TurnFinder, bytes]] = {}
        self._scoring: asyncio.Task[None] | None = None

    def feed(self, finder: TurnFinder, pcm: bytes) -> asyncio.Future[Edges]:
        """As `finder.feed`. Await each result before the same finder is fed again."""
        edges: asyncio.Future[Edges] = asyncio.get_running_loop().create_future()
        self._waiting[edges] = finder, pcm
        if self._scoring is None or self._scoring.done():
            self._scoring = asyncio.create_task(self._score())
        return edges

    async def _score(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, {}
            work = asyncio.wrap_future(_THREAD.submit(_feed_together, list(batch.values())))
            await asyncio.wait([work])
            for number, edges in enumerate(batch):
                if edges.cancelled():
                    continue
                if fault := work.exception():
                    edges.set_exception(fault)
                else:
                    edges.set_result(work.result()[number])
            if len(batch) > 1:
                await asyncio.sleep(_GATHER_SECONDS)


def _feed_together(batch: list[tuple[TurnFinder, bytes]]) -> list[Edges]:
    from earpiece.audio.vad import Silero  # needs the extra `vad`

    streams = [(cast(Silero, finder.detect), finder.whole_frames(pcm)) for finder, pcm in batch]
    return [
        [edge for score in scores if (edge := finder.step(score))]
        for (finder, _), scores in zip(batch, Silero.score_together(streams), strict=True)
    ]
