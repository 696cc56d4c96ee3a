"""Finding turns of speech in a stream."""

from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import earpiece
from earpiece.audio.decoders.vad_model import find_vad_model
from earpiece.audio.turns import Started, Turn, TurnFinder, TurnRules
from tests.support.audio import RATE, bursts, samples
from tests.support.shared import missing

WORDS = samples((Path(earpiece.__file__).parent / "recordings/check.wav").read_bytes())
SPANS = [(1, 2), (2.3, 3), (4.5, 5.5)]


def events_of(signal, rules=None, rate=RATE, cuts=(), model=None):
    finder, pcm = TurnFinder(rules or TurnRules(), rate, model), signal.astype("<i2").tobytes()
    events = []
    for start, end in pairwise([0, *sorted(cuts), len(pcm)]):
        kept_from = finder.keep_from
        events += (more := finder.feed(pcm[start:end]))
        assert all(event.start >= kept_from for event in more)
    return events + list(filter(None, [finder.finish()]))


def times(events, rate=RATE):
    return np.array([event for event in events if isinstance(event, Turn)]) / rate


@pytest.fixture
def silero():
    if not find_spec("onnxruntime"):
        missing("needs the extra `vad`")
    return find_vad_model(None)


@pytest.mark.parametrize("rate", [8000, 16000, 24000])
@pytest.mark.parametrize(("level", "hiss"), [(5000, 0), (5000, 300), (100, 3)])
def test_a_turn_has_its_padding_and_its_silence_at_any_level(rate, level, hiss):
    found = times(events_of(bursts(SPANS, 7, rate=rate, level=level, hiss=hiss), rate=rate), rate)
    assert found == pytest.approx(np.array([[0.7, 3.5, 1, 3], [4.2, 6, 4.5, 5.5]]), abs=0.04)


def test_the_rules_decide_what_a_turn_is():
    signal = bursts(SPANS, 7, level=1200, hiss=200)
    assert len(times(events_of(signal, TurnRules(silence_duration_ms=200)))) == 3
    assert len(times(events_of(signal, TurnRules(silence_duration_ms=2000)))) == 1
    assert times(events_of(signal, TurnRules(prefix_padding_ms=5000)))[0, 0] == 0
    assert events_of(signal, TurnRules(threshold=0.9)) == []


def test_hiss_an_offset_and_clicks_are_no_speech():
    signal = bursts([], 6, hiss=500) + 4000
    signal[RATE::RATE] = 30000
    assert events_of(signal) == []


def test_the_floor_follows_noise_that_sets_in():
    signal = np.concatenate([bursts([], 2, hiss=5), bursts([(7, 8)], 10, hiss=300)])
    assert times(events_of(signal))[-1, 2:] == pytest.approx([9, 10], abs=0.04)


def test_finishing_ends_the_open_turn_and_the_next_starts_after_it():
    finder, pcm = TurnFinder(TurnRules()), bursts([(1, 3)], 4).astype("<i2").tobytes()
    finder.feed(pcm[: 4 * RATE + 2])
    assert finder.finish().end == 2 * RATE + 1
    assert [event.start for event in finder.feed(pcm[4 * RATE + 2 :])] == [2 * RATE + 1] * 2


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(0, 6), max_size=12),
    st.builds(TurnRules, st.floats(0, 1), st.integers(0, 1000), st.integers(0, 1000)),
    st.lists(st.integers(0, 12 * 8000), max_size=30),
)
def test_turns_are_in_order_and_do_not_depend_on_the_pieces(borders, rules, cuts):
    borders.sort()
    signal = bursts(zip(borders[::2], borders[1::2], strict=False), 6, rate=8000, hiss=30)
    events = events_of(signal, rules, 8000)
    assert events_of(signal, rules, 8000, cuts) == events
    assert events[::2] == [Started(turn.start) for turn in events[1::2]]
    marks = [n for t in events[1::2] for n in (t.start, t.speech_start, t.speech_end, t.end)]
    assert [0, *marks, len(signal)] == sorted([0, *marks, len(signal)])


@pytest.mark.parametrize("rate", [8000, 16000, 24000])
def test_silero_hears_words_and_no_tone_whatever_the_pieces(silero, rate):
    size = len(WORDS) * rate // RATE
    words = np.fft.irfft(np.fft.rfft(WORDS), size)[: 3 * rate] * rate / RATE
    signal = np.concatenate([bursts([(0.5, 1.5)], 3, rate=rate), words]).clip(-32768, 32767)
    events = events_of(signal, rate=rate, model=silero)
    assert 3 <= times(events, rate)[0, 2] < 3.7
    assert events_of(signal, rate=rate, cuts=range(1, 6 * rate, 777), model=silero) == events
