"""A reply's errors, by kind and by cause."""

import random

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpiece.scoring import edits
from earpiece.scoring.error_rates import count_errors

SAID = "the old ferry crossed a grey river before anyone in town was awake"
RATES = {
    "word_split": "word_errors",
    "whisper_split": "whisper_errors",
    "char_split": "char_errors",
}
words = st.lists(st.sampled_from(["red", "fox", "ran", "far", "off"]), min_size=1, max_size=30)
phrases = st.sampled_from(["I'm", "twenty", "five", "um", "红", "Mr.", "[noise]", "no no no " * 9])
texts = st.lists(phrases, max_size=8).map(" ".join)


def joined(reference, *chunks, language=None):
    return count_errors(reference, " ".join(chunks), language, chunks)


@given(words, words)
def test_the_kinds_equal_jiwers(expected, heard):
    theirs = jiwer.process_words(reference := " ".join(expected), reply := " ".join(heard))
    ours = count_errors(reference, reply).word_split or (0, 0, 0)
    assert ours[:3] == (theirs.substitutions, theirs.deletions, theirs.insertions)


@given(texts, st.lists(texts, min_size=1, max_size=4))
def test_the_parts_add_up_in_every_rate(reference, chunks):
    found = joined(reference, *chunks)._asdict()
    for split, errors in RATES.items():
        parts = found[split] or (0,) * 5
        assert sum(parts[:3]) == found[errors] >= sum(parts[3:])


@pytest.mark.parametrize(
    ("first", "second", "split"),
    [
        ("the old ferry crossed a grey", "river before anyone in town was awake", None),
        ("the old ferry crossed a", "river before anyone in town was awake", (0, 1, 0, 0, 1)),
        ("the old ferry crossed a grey", "grey river before anyone in town was", (0, 1, 1, 0, 1)),
        ("the old ferry crossed a great", "liver before anyone in town was awake", (2, 0, 0, 0, 2)),
        ("the old ferry crossed the grey", "river after anyone in town was awake", (2, 0, 0, 0, 0)),
        ("the old ferry", "anyone in town was awake", (0, 5, 0, 0, 2)),
    ],
)
def test_only_the_word_on_each_side_of_a_cut_is_the_cuts(first, second, split):
    found = joined(SAID, first, second)
    assert found.word_split == found.whisper_split == split


def test_a_cut_keeps_its_place_when_the_normaliser_joins_or_drops_words():
    start = "um we paid twenty five dollars and uh one hundred and six cents for the"
    found = joined(f"{start} red kite at home", f"{start} bed", "kite at Rome")
    assert found.whisper_split == (2, 0, 0, 0, 1)


def test_a_character_is_a_word_in_a_script_without_spaces():
    found = joined("我们今天去公园看花", "他们今天来", "公园看花", language="zh")
    assert found.char_split == (2, 0, 0, 0, 1)


@pytest.mark.parametrize("phrase", ["Thank you. ", "I'm sorry, ", "谢谢观看"])
def test_a_loop_takes_the_errors_in_it_and_no_others(phrase):
    found = count_errors(SAID, SAID.replace("old", "cold") + ". " + phrase * 40)
    for substitutions, deletions, insertions, loop, cut in found[6:8]:
        assert (substitutions, deletions, loop, cut) == (1, 0, insertions, 0)
    assert found.char_split[3] == found.char_errors - 1


def test_a_loop_takes_the_speech_that_it_replaced_even_at_a_cut():
    found = joined(SAID, "the old ferry " + "and so on " * 20, "town was awake")
    assert found.word_split[3:] == (found.word_errors, 0)


def test_a_chorus_that_was_sung_is_no_loop():
    chorus = "we will rock you tonight " * 12
    assert count_errors(chorus + "now", chorus[25:] + "now").word_split == (0, 5, 0, 0, 0)


def test_a_loop_beyond_the_aligned_part_is_still_a_loop():
    found = count_errors("红狐狸", "红狐狸" + "语" * 130_000, "zh")
    assert found.word_split == (0, 0, 130_000, 130_000, 0)


@pytest.mark.parametrize("seed", range(5))
def test_long_texts_are_aligned_in_pieces_with_no_extra_edit(seed, monkeypatch):
    monkeypatch.setattr(edits, "_MOST_CELLS", 100_000)
    draw = random.Random(seed)
    expected = [f"w{draw.randrange(300)}" for _ in range(3000)]
    ways = [lambda word: [word], lambda word: [], lambda word: ["x"], lambda word: [word, "y"]]
    heard = [out for word in expected for out in draw.choices(ways, [30, 1, 1, 1])[0](word)]
    found, mended = edits.align(expected, heard), list(expected)
    assert len(found) == edits.edit_distance(expected, heard)
    for kind, ours, theirs in reversed(found):
        mended[ours : ours + (kind != "insert")] = [] if kind == "delete" else [heard[theirs]]
    assert mended == heard
    assert edits.align(expected, draw.sample(expected, len(expected))) is None
