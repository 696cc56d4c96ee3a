"""The checks of the loads with real audio can fail, and their clips defeat the cache."""

import json

import pytest

from benchmarks.peers.clips import CLIP_LOADS
from benchmarks.peers.contenders import EARPIECE
from benchmarks.support.load import Reply


def test_a_missing_chunk_is_a_fault():
    _, fault = CLIP_LOADS["cut"].next_request(EARPIECE)

    def reply(*seconds):
        chunks = [{"text": f"audio_url:{(44 + 32000 * s) * 4 // 3}:0"} for s in seconds]
        return Reply(200, pieces=[json.dumps({"earpiece": {"chunks": chunks}}).encode()])

    assert fault(reply(28, 27, 15)) is None
    assert fault(reply(28, 27)) == "heard 55.0 s"


@pytest.mark.parametrize(("name", "different"), [("flac", 3), ("mp3", 3), ("mp3-again", 1)])
def test_only_the_repeated_load_sends_the_same_clip_again(name, different):
    assert len({CLIP_LOADS[name].next_request(EARPIECE)[0] for _ in range(3)}) == different
