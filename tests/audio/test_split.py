from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.audio.decode import decode
from earpiece.audio.raw import wrap_raw
from earpiece.audio.split import Splitter, cut_up
from earpiece.wire.request.shapes import RawFormat
from tests.support.audio import RATE, samples, speechlike, to_wav
from tests.support.shared import shared
from tests.support.speech import OFFSETS, product_cuts, read_recordings

limits = st.sampled_from([2, 2.001, 30]) | st.floats(2, 12)


@st.composite
def signals(draw, rate=RATE, channels=1):
    """Stretches of silence, hiss, loud noise and full-scale hum, from one sample to 12 s each."""
    random = np.random.default_rng(draw(st.integers(0, 9)))
    lengths = st.integers(1, 12 * rate) | st.integers(1, 12).map(lambda whole: whole * rate)
    levels = st.sampled_from([0, 2, 300, 32767, None])
    parts = [
        np.full((count, channels), -32768)
        if level is None
        else random.integers(-level, level + 1, (count, channels))
        for count, level in draw(st.lists(st.tuples(lengths, levels), min_size=1, max_size=4))
    ]
    return np.concatenate(parts).astype(np.int16)


def cuts_of(signal, limit, *, at_pauses=True, block=RATE):
    splitter = Splitter(limit, at_pauses=at_pauses)
    blocks = (signal[at : at + block] for at in range(0, len(signal), block))
    return [cut for block in blocks for cut in splitter.feed(block)] + splitter.finish()


@given(signals(), limits, st.integers(300, 200_000))
def test_pause_chunks_are_within_the_limit_and_no_slivers_whatever_the_blocks(signal, limit, block):
    signal = signal[:, 0]
    cuts = cuts_of(signal, limit, block=block)
    lengths = np.diff([0, *cuts, len(signal)])
    assert lengths.max() <= limit * RATE + 1e-3
    assert lengths.min() >= RATE or not cuts
    assert cuts == cuts_of(signal, limit, block=len(signal))


@given(st.integers(1, 70 * RATE), st.integers(2, 30), st.integers(3000, 200_000))
def test_fixed_cuts_come_every_limit_and_merge_a_short_tail(count, limit, block):
    cuts = cuts_of(np.zeros(count, np.int16), limit, at_pauses=False, block=block)
    assert cuts == list(range(limit * RATE, count - RATE + 1, limit * RATE))


@settings(max_examples=40)
@given(st.data(), st.sampled_from([8000, 11025, 16000, 44100]), st.integers(1, 3), limits)
def test_chunks_hold_each_sample_once_at_any_rate_and_channel_count(data, rate, channels, limit):
    signal = data.draw(signals(rate, channels).filter(lambda signal: len(signal) > 100))
    wav, at_pauses = to_wav(signal, rate), data.draw(st.booleans())
    whole = np.concatenate(list(decode(wav)))
    chunks = list(cut_up(decode(wav), Splitter(limit, at_pauses=at_pauses)))

    assert len(whole) == pytest.approx(len(signal) * RATE / rate, abs=2)
    assert b"".join(chunk.wav[44:] for chunk in chunks) == whole.tobytes()
    assert all(chunk.wav == to_wav(whole[chunk.start : chunk.end]) for chunk in chunks)
    assert all(one.end == following.start for one, following in pairwise(chunks))
    assert [chunk.last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    for chunk in chunks:
        assert chunk.end - chunk.start <= (limit if at_pauses else limit + 1) * RATE + 1e-3
        assert chunk.end - chunk.start >= RATE or len(chunks) == 1


@pytest.mark.parametrize("hiss", [0, 10, 1000])
def test_the_cut_is_in_the_middle_of_the_longest_pause_of_the_last_five_seconds(hiss):
    signal = 8000 * np.sin(np.arange(40 * RATE) / 5)
    for start, end in [(20, 23), (26, 26.6), (29, 29.3), (30.1, 32)]:
        signal[int(start * RATE) : int(end * RATE)] = 0
    signal += np.random.default_rng(0).normal(0, hiss, len(signal))
    [cut] = cuts_of(signal.astype(np.int16), 30)
    assert cut / RATE == pytest.approx(26.3, abs=0.02)


def test_only_digital_silence_is_called_silent():
    dither = np.random.default_rng(0).integers(-1, 2, 2 * RATE)
    faint = samples(speechlike(2)) // 1000
    blocks = [block.astype(np.int16) for block in (np.zeros(2 * RATE), dither, faint)]
    chunks = cut_up(blocks, Splitter(2, at_pauses=False))
    assert [chunk.silent for chunk in chunks] == [True, True, False]


@pytest.mark.parametrize(
    ("law", "codes"),
    [("alaw", [0xD5]), ("alaw", [0xD5, 0x55]), ("ulaw", [0xFF, 0x7F, 0xFE, 0x7E, 0xFF, 0xFF])],
)
def test_an_idle_telephone_line_is_silent_but_a_faint_word_on_it_is_not(law, codes):
    line = np.random.default_rng(0).choice(codes, 4 * 8000).astype(np.uint8).tobytes()
    signal = np.frombuffer(wrap_raw(line, RawFormat(f"g711_{law}", 8000))[44:], "<i2").copy()
    signal[-4000:-2000] = 16 * np.sin(np.arange(2000) / 3)
    chunks = cut_up(decode(to_wav(signal, 8000)), Splitter(2, at_pauses=False))
    assert [chunk.silent for chunk in chunks] == [True, False]


def test_at_most_one_cut_in_fifty_falls_inside_a_word_in_babble_too():
    recordings = read_recordings(shared("speech"))

    def share_inside(recordings, at_pauses):
        passes = [
            (recording, product_cuts(recording.samples, offset, at_pauses=at_pauses))
            for recording in recordings
            for offset in OFFSETS
        ]
        inside = sum(recording.cuts_inside_words(cuts) for recording, cuts in passes)
        return inside / sum(len(cuts) for _, cuts in passes)

    assert share_inside(recordings, at_pauses=True) <= 0.02
    assert share_inside([r for r in recordings if "babble" in r.name], at_pauses=True) <= 0.02
    assert share_inside(recordings, at_pauses=False) > 0.3
