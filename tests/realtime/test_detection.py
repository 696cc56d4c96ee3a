"""Silero's batches."""

import asyncio

from earpiece.audio.turns import TurnFinder, TurnRules
from earpiece.realtime.detection import SileroBatches, load_vad_model
from tests.realtime.support import quiet, voice
from tests.support.audio import RATE, samples
from tests.support.shared import ROOT


async def test_sessions_in_one_batch_get_the_turns_that_each_would_get_alone():
    model, batches = await load_vad_model(None), SileroBatches()
    speech = samples((ROOT / "app/earpiece/recordings/check.wav").read_bytes()).tobytes()
    streams = [before + speech + quiet(1, RATE) for before in (b"", quiet(1, RATE), voice(2, RATE))]

    async def in_batches(audio, size):
        finder, edges = TurnFinder(TurnRules(), RATE, model), []
        for start in range(0, len(audio), size):
            edges += await batches.feed(finder, audio[start : start + size])
        return edges

    batches.feed(TurnFinder(TurnRules(), RATE, model), speech[:4000]).cancel()  # a hang-up
    together = await asyncio.gather(*map(in_batches, streams, (900, 4000, 16000)))
    assert together == [TurnFinder(TurnRules(), RATE, model).feed(audio) for audio in streams]
    assert all(together)
