import pytest

from earpiece.audio.decoders import Decoders
from earpiece.audio.decoders.pool import DecoderPool
from earpiece.settings import Settings


@pytest.fixture
async def make_decoders():
    made = []

    def make(**settings):
        made.append(Decoders(Settings(**settings)))
        return made[-1]

    yield make
    for one in made:
        await one.close()


@pytest.fixture
def decoders(make_decoders):
    return make_decoders()


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that reach a decoder."""
    seen, run = [], DecoderPool.run
    monkeypatch.setattr(DecoderPool, "run", lambda *args: seen.append(args[1]) or run(*args))
    return seen
